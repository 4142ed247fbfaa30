//! Request and reply on `rekindle.api.*`, as a NATS service that `nats micro` can list.

use async_nats::Message;
use async_nats::service::{self, Request, ServiceExt};
use futures::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::task::JoinSet;

use super::{Link, Part, intake};
use crate::api::{Error, Run, Service, Submission, Trigger, TriggerKind};
use crate::engine::Engine;
use crate::trigger::event;

const SUBMIT: &str = "rekindle.api.submit";
const AT_ONCE: usize = 128;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submit {
    action: String,
    input: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Status {
    id: String,
}

pub async fn serve(engine: Engine, link: Link) {
    loop {
        let outcome = listen(&engine, &link).await.map_err(anyhow::Error::from_boxed);
        link.recover(Part::Service, outcome).await;
    }
}

async fn listen(engine: &Engine, link: &Link) -> Result<(), async_nats::Error> {
    let builder = link.client.service_builder().description(env!("CARGO_PKG_DESCRIPTION")).queue_group("rekindle");
    let service = builder.start("rekindle", env!("CARGO_PKG_VERSION")).await?;
    let submits = service.endpoint_builder().name("submit").add(SUBMIT).await?;
    let statuses = service.endpoint_builder().name("status").add("rekindle.api.status").await?;
    link.client.flush().await?;
    link.health.working(Part::Service);
    let mut requests = futures::stream::select(submits, statuses);
    let mut answering = JoinSet::new();
    while let Some(request) = requests.next().await {
        while answering.len() >= AT_ONCE {
            answering.join_next().await;
        }
        answering.spawn(answer(engine.clone(), request));
    }
    service.stop().await
}

async fn submit(engine: &Engine, message: &Message) -> Result<Run, Error> {
    let Submit { action, input } = body(message, r#"{"action": "...", "input": {...}}"#)?;
    let submission = Submission::new(action, input, Trigger::new(TriggerKind::Nats));
    Ok(engine.submit(Submission { default_key: intake::message_id(message), ..submission }).await?.run)
}

async fn status(engine: &Engine, message: &Message) -> Result<Run, Error> {
    let Status { id } = body(message, r#"{"id": "..."}"#)?;
    engine.run(&id).await
}

/// Serde's own message would quote the value, which may be user data.
fn body<T: DeserializeOwned>(message: &Message, shape: &str) -> Result<T, Error> {
    let body = event::parse(&message.payload).map_err(Error::Invalid)?;
    serde_json::from_value(body)
        .map_err(|_| Error::Invalid(format!("the request must be {shape}, with no other field")))
}

async fn answer(engine: Engine, request: Request) {
    let result = match request.message.subject.as_str() {
        SUBMIT => submit(&engine, &request.message).await,
        _ => status(&engine, &request.message).await,
    };
    // The caller chooses the reply subject, and the daemon may publish where the caller may not, as to the store.
    let own = |subject: &str| subject.starts_with('$') || subject.starts_with("rekindle.");
    if request.message.reply.as_deref().is_none_or(own) {
        return;
    }
    let answer = result
        .and_then(|run| serde_json::to_vec(&run.public()).map_err(|e| Error::Unavailable(e.to_string())))
        .map(Into::into)
        .map_err(|error| service::error::Error { code: code(&error), status: event::brief(&error.to_string()) });
    if let Err(error) = request.respond(answer).await {
        tracing::warn!(%error, "cannot reply to a NATS request");
    }
}

fn code(error: &Error) -> usize {
    match error {
        Error::Invalid(_) => 400,
        Error::Denied(_) => 403,
        Error::NotFound(_) => 404,
        Error::Conflict(_) => 409,
        Error::Full(_) => 429,
        Error::Unavailable(_) | Error::Unreadable(_) => 503,
    }
}
