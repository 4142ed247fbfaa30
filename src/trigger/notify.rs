//! `[[notify]]`: posts a run to a URL when it reaches a state.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, redirect};
use serde_json::{Value, json};

use super::Scope;
use super::cloud_event::{self, CloudEvent};
use crate::api::{Run, State};
use crate::config::NotifyFormat;
use crate::engine::{Engine, Sink};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn start(scope: &Scope) {
    scope.follow_config(
        |config| config.notify.iter().map(|notify| notify.id.clone()).collect(),
        |scope, id: String| {
            let engine = scope.engine.clone();
            scope.spawn(async move {
                // A redirect would turn the POST into a GET, whose success says nothing.
                match Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none()).build() {
                    Ok(client) => engine.drain(Sink::Notify(&id), |run| post(&engine, &client, &id, run)).await,
                    Err(error) => tracing::error!(%error, "cannot send notifications"),
                }
            });
        },
    );
}

/// The URL is the credential, so no error quotes it, nor the reply, which may echo it.
async fn post(engine: &Engine, client: &Client, notify: &str, run: Run) -> Result<(), String> {
    let config = engine.config();
    let mut targets = config.notify.iter().enumerate();
    let Some((index, target)) = targets.find(|(_, target)| target.id == notify) else { return Ok(()) };
    let id = run.id.clone();
    let request = client.post(target.read_url()?);
    let request = match target.format {
        NotifyFormat::Slack => request.json(&slack_message(&run)),
        NotifyFormat::CloudEvents => {
            request.header(CONTENT_TYPE, cloud_event::CONTENT_TYPE).json(&CloudEvent::state(run, engine.now()))
        }
    };
    let reply = request.send().await.map_err(|error| format!("{:#}", anyhow::Error::new(error.without_url())))?;
    match reply.status() {
        status if status.is_success() => Ok(()),
        // The fault is in this one message, and trying for ever would hold up the others.
        status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => {
            tracing::error!(run_id = id, notify = index, %status, "the receiver refused a notification: check its `format`");
            Ok(())
        }
        status => Err(format!("the receiver answered {status}")),
    }
}

fn slack_message(run: &Run) -> Value {
    let target = match (&run.server_name, &run.server_id, &run.pool) {
        (Some(name), Some(id), _) => format!("{name} ({id})"),
        (Some(server), None, _) | (None, Some(server), _) => server.clone(),
        (None, None, Some(pool)) => format!("pool {pool}"),
        (None, None, None) => format!("{} servers", run.members.len()),
    };
    let next = match run.state {
        State::AwaitingApproval => "approve",
        _ => "show",
    };
    let state = run.state.as_str().replace('_', " ");
    let text = format!("{} on {target}: {state}\n{}\nrekindle runs {next} {}", run.action, run.message, run.id);
    // Slack reads `<!channel>` and `<url|label>` even with formatting off.
    json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
}
