//! Handlers for pools, schedules, accounts, the freeze, and the daemon itself.

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use rekindle_actions::{CloudKind, catalog};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::App;
use super::auth::Caller;
use super::problem::{self, Reply, parse_if_given, parse_if_object};
use super::runs::ANSWER;
use crate::api::wire::{Accounts, Answer, Pools, Problem, Schedules};
use crate::api::{AdoptRequest, Adoption, AuditPage, AuditQuery, Freeze, PoolStatus, Service, Status, StatusQuery};

pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Serialize, JsonSchema)]
pub struct Actions {
    actions: Vec<Action>,
}

#[derive(Serialize, JsonSchema)]
struct Action {
    name: &'static str,
    summary: &'static str,
    /// Whether it erases the disk. A rollout does if its members' action does.
    wipes: bool,
    clouds: &'static [CloudKind],
    /// The JSON Schema of its input.
    schema: &'static Value,
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    /// `ok`.
    status: &'static str,
}

pub async fn me(Extension(caller): Extension<Caller>) -> Json<Caller> {
    Json(caller)
}

pub async fn actions() -> Json<Actions> {
    let actions = catalog().iter().map(|action| Action {
        name: action.name,
        summary: action.summary,
        wipes: action.wipes,
        clouds: action.clouds,
        schema: action.schema(),
    });
    Json(Actions { actions: actions.collect() })
}

pub async fn status(app: App, query: Result<Query<StatusQuery>, QueryRejection>) -> Reply<Status> {
    Ok(Json(app.engine.status(problem::query(query)?).await?))
}

pub async fn adopt(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Adoption> {
    let shape = r#"nothing, or any of {"server_ids": ["ID"], "reason": "TEXT", "dry_run": true}"#;
    Ok(Json(app.engine.adopt(&name, parse_if_given::<AdoptRequest>(&body, shape)?, &caller.name).await?))
}

pub async fn audit(app: App, query: Result<Query<AuditQuery>, QueryRejection>) -> Reply<AuditPage> {
    Ok(Json(app.engine.audit(problem::query(query)?).await?))
}

pub async fn pools(app: App) -> Reply<Pools> {
    Ok(Json(Pools { pools: app.engine.pools().await? }))
}

pub async fn reset_pool(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<PoolStatus> {
    let Answer { question } = parse_if_object(&body, ANSWER)?;
    Ok(Json(app.engine.reset_pool_as_seen(&name, question.as_deref(), &caller.name).await?))
}

pub async fn schedules(app: App) -> Reply<Schedules> {
    Ok(Json(Schedules { schedules: app.engine.schedules().await? }))
}

pub async fn accounts(app: App) -> Reply<Accounts> {
    Ok(Json(Accounts { accounts: app.engine.accounts().await? }))
}

pub async fn frozen(app: App) -> Reply<Freeze> {
    Ok(Json(app.engine.freeze().await?))
}

pub async fn freeze(app: App, Extension(caller): Extension<Caller>) -> Reply<Freeze> {
    Ok(Json(app.engine.set_freeze(true, &caller.name).await?))
}

pub async fn unfreeze(
    app: App,
    Extension(caller): Extension<Caller>,
    query: Result<Query<Answer>, QueryRejection>,
) -> Reply<Freeze> {
    Ok(Json(app.engine.unfreeze_as_seen(problem::query(query)?.question.as_deref(), &caller.name).await?))
}

pub async fn alive() -> Json<Health> {
    Json(Health { status: "ok" })
}

pub async fn ready(app: App) -> Reply<Health> {
    let ready = app.engine.ready().and_then(|()| app.triggers.ready());
    ready.map_err(|reason| Problem::new(StatusCode::SERVICE_UNAVAILABLE, reason))?;
    Ok(alive().await)
}

pub async fn metrics(app: App) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPEN_METRICS)], app.engine.render_metrics().await)
}
