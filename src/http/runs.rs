//! Handlers that start, show and steer runs.

use std::convert::Infallible;

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;
use serde_json::json;

use super::App;
use super::auth::Caller;
use super::problem::{self, Reply, bad_request, parse, parse_if_given, parse_if_object};
use crate::api::wire::{
    Answer, Client, IDEMPOTENCY_KEY, LARGEST_BODY, PreviewQuery, Problem, ResolveRequest, RetryRequest,
    RollbackRequest, RunRequest, Runs, TOO_LARGE,
};
use crate::api::{Control, Diff, Run, RunPage, RunQuery, Service, Submission, Submitted, Trigger};
use crate::trigger::webhook;

type Who = Extension<Caller>;

pub const ANSWER: &str = r#"nothing, or {"question": "TEXT"}"#;

fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    match str::from_utf8(key.as_bytes()) {
        Ok(key) if !key.is_empty() => Ok(Some(key)),
        _ => Err(bad_request("the Idempotency-Key header is empty or not UTF-8: give it a value, or leave it out")),
    }
}

fn submission(caller: &Caller, headers: &HeaderMap, body: Bytes) -> Result<Submission, Problem> {
    let shape = r#"{"action": "NAME", "input": {...}}, and at most a "trigger" of "http", "cli" or "terraform""#;
    let request = parse(&body, shape);
    if body.len() > request.as_ref().map_or(LARGEST_BODY, RunRequest::largest_body) {
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, TOO_LARGE));
    }
    let RunRequest { action, input, trigger } = request?;
    let trigger = trigger_of(caller, trigger);
    let default_key = idempotency_key(headers)?.map(str::to_owned);
    Ok(Submission { default_key, ..Submission::new(action, input, trigger) })
}

fn trigger_of(caller: &Caller, client: Option<Client>) -> Trigger {
    Trigger { by: Some(caller.name.clone()), ..Trigger::new(client.unwrap_or(Client::Http).kind()) }
}

fn created_or_ok(created: bool) -> StatusCode {
    if created { StatusCode::CREATED } else { StatusCode::OK }
}

pub async fn submit(app: App, Extension(caller): Who, headers: HeaderMap, body: Bytes) -> Result<Response, Problem> {
    let submission = submission(&caller, &headers, body)?;
    let Submitted { run, created, .. } = app.engine.submit(submission).await?;
    // Relative, so that it also holds under a proxy's prefix.
    let location = [(header::LOCATION, format!("runs/{}", run.id))];
    Ok((created_or_ok(created), location, Json(caller.view(run))).into_response())
}

pub async fn preview(
    app: App,
    Extension(caller): Who,
    query: Result<Query<PreviewQuery>, QueryRejection>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Run> {
    let submission = Submission { with_diff: problem::query(query)?.diff, ..submission(&caller, &headers, body)? };
    Ok(Json(app.engine.preview(submission).await?))
}

pub async fn hook(
    app: App,
    Extension(caller): Who,
    Path(rule): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Json<Runs>), Problem> {
    caller.require_pool_of_rule(&rule, &app.engine.config())?;
    let submitted =
        webhook::receive(&app.engine, &rule, &body, idempotency_key(&headers)?, &headers, &caller.name).await?;
    let status = created_or_ok(submitted.iter().any(|one| one.created));
    Ok((status, Json(Runs { runs: submitted.into_iter().map(|one| caller.view_as_sender(one.run)).collect() })))
}

pub async fn list(app: App, Extension(caller): Who, query: Result<Query<RunQuery>, QueryRejection>) -> Reply<RunPage> {
    let RunPage { runs, next, unreadable } = app.engine.runs(problem::query(query)?).await?;
    Ok(Json(RunPage { runs: runs.into_iter().map(|run| caller.view(run)).collect(), next, unreadable }))
}

pub async fn halted(app: App, Extension(caller): Who) -> Reply<Runs> {
    Ok(Json(Runs { runs: app.engine.halted().await?.into_iter().map(|run| caller.view(run)).collect() }))
}

pub async fn show(app: App, Extension(caller): Who, Path(id): Path<String>) -> Reply<Run> {
    Ok(Json(caller.view(app.engine.run(&id).await?)))
}

/// The stream also ends when the daemon stops, and when a reload withdraws the caller's token or changes its rights.
pub async fn events(
    app: App,
    Extension(caller): Who,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let mut keyring = app.keyring;
    let admitted = Some(caller.clone());
    let ended = app.stop.run_until_cancelled_owned(async move {
        let _ = keyring.wait_for(|keyring| keyring.identify(&headers) != admitted).await;
    });
    let events = app.engine.follow(&id).await?.take_until(ended).map(move |update| {
        let (name, data) = match update {
            Ok(run) => ("run", json!(caller.view(run))),
            Err(error) => ("problem", json!(Problem::from(error))),
        };
        Ok::<_, Infallible>(Event::default().event(name).data(data.to_string()))
    });
    // The header keeps nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response())
}

pub async fn cancel(app: App, Extension(caller): Who, Path(id): Path<String>) -> Reply<Run> {
    Ok(Json(app.engine.control(&id, Control::Cancel, &caller.name).await?))
}

pub async fn skip(app: App, Extension(caller): Who, Path(id): Path<String>) -> Reply<Run> {
    Ok(Json(app.engine.control(&id, Control::Skip, &caller.name).await?))
}

pub async fn dismiss(app: App, Extension(caller): Who, Path(id): Path<String>) -> Reply<Run> {
    Ok(Json(app.engine.control(&id, Control::Dismiss, &caller.name).await?))
}

pub async fn approve(app: App, Extension(caller): Who, Path(id): Path<String>, body: Bytes) -> Reply<Run> {
    let Answer { question } = parse_if_object(&body, ANSWER)?;
    Ok(Json(app.engine.answer(&id, Control::Approve, question.as_deref(), trigger_of(&caller, None)).await?))
}

pub async fn retry(app: App, Extension(caller): Who, Path(id): Path<String>, body: Bytes) -> Reply<Run> {
    let RetryRequest { answer, trigger } = parse_if_object(&body, ANSWER)?;
    let run = app.engine.answer(&id, Control::Retry, answer.question.as_deref(), trigger_of(&caller, trigger)).await?;
    Ok(Json(caller.view(run)))
}

pub async fn diff(app: App, Path(id): Path<String>) -> Reply<Diff> {
    Ok(Json(app.engine.diff(&id).await?))
}

pub async fn rollback_diff(app: App, Path(id): Path<String>) -> Reply<Diff> {
    Ok(Json(app.engine.rollback_diff(&id).await?))
}

pub async fn rollback(app: App, Extension(caller): Who, Path(id): Path<String>, body: Bytes) -> Reply<Run> {
    let RollbackRequest { reason, trigger } = parse_if_given(&body, r#"nothing, or {"reason": "TEXT"}"#)?;
    Ok(Json(caller.view(app.engine.rollback(&id, trigger_of(&caller, trigger), reason).await?)))
}

pub async fn resolve(app: App, Extension(caller): Who, Path(id): Path<String>, body: Bytes) -> Reply<Run> {
    let shape = r#"{"as": "applied"}, {"as": "resend"}, {"as": "wait"} or {"as": "abandon"}, and at most a "question""#;
    let ResolveRequest { resolution, question } = parse(&body, shape)?;
    let resolve = Control::Resolve(resolution);
    Ok(Json(app.engine.answer(&id, resolve, question.as_deref(), trigger_of(&caller, None)).await?))
}

pub async fn resume_one(app: App, Path(id): Path<String>) -> Reply<Runs> {
    Ok(Json(Runs { runs: app.engine.resume(Some(&id)).await? }))
}

pub async fn resume_all(app: App) -> Reply<Runs> {
    Ok(Json(Runs { runs: app.engine.resume(None).await? }))
}
