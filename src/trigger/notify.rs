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
use crate::plain::{count, one_line};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn start(scope: &Scope) {
    scope.follow_config(
        |config| config.notify.iter().map(|notify| notify.id.clone()).collect(),
        |scope, id: String| {
            let engine = scope.engine.clone();
            scope.spawn(async move {
                // A redirect would turn the POST into a GET, whose success says nothing.
                match Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none()).build() {
                    Ok(client) => engine.send_events(Sink::Notify(&id), |run| post(&engine, &client, &id, run)).await,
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
        (None, None, None) => count(run.members.len(), "server"),
    };
    let next = match run.state {
        State::AwaitingApproval => "approve",
        _ => "show",
    };
    let state = run.state.as_str().replace('_', " ");
    let target = slack_text(&target);
    let message = slack_text(&run.message);
    let reason = run.reason.as_ref().map(|reason| format!("\nreason: {}", slack_text(reason))).unwrap_or_default();
    let alert = run.trigger.alert.as_ref().map(|alert| format!("\nalert: {}", slack_text(&alert.to_string())));
    let alert = alert.unwrap_or_default();
    let text =
        format!("{} on {target}: {state}\n{message}{alert}{reason}\nrekindle runs {next} {}", run.action, run.id);
    json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
}

/// One line that neither mentions nor links.
///
/// With formatting off, Slack still reads `<!channel>` and `<url|label>`, and links whatever looks like a URL or a
/// domain. A space without width breaks those up, and also the `@channel` of receivers that only imitate Slack.
fn slack_text(text: &str) -> String {
    const NO_WIDTH: char = '\u{200b}';
    let mut escaped = String::new();
    let mut previous = ' ';
    for character in one_line(text).chars() {
        let continues_link = match previous {
            '@' => true,
            ':' => character == '/',
            '.' => character.is_alphabetic(),
            _ => false,
        };
        if continues_link {
            escaped.push(NO_WIDTH);
        }
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            _ => escaped.push(character),
        }
        previous = character;
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_neither_mention_nor_link_nor_begin_a_line() {
        let cases = [
            ("web-1 (42) failed: see 10.0.0.1. Then retry", "web-1 (42) failed: see 10.0.0.1. Then retry"),
            ("<!channel> &lt;", "&lt;!channel&gt; &amp;lt;"),
            ("@here", "@|here"),
            ("https://a.example/x www.example", "https:|//a.|example/x www.|example"),
            ("a\nrekindle runs approve\r\u{2028}\u{202e}\u{1b}b", "a rekindle runs approve    b"),
        ];
        for (name, shown) in cases {
            assert_eq!(slack_text(name).replace('\u{200b}', "|"), shown);
        }
    }
}
