//! Whether a stream holds everything that a rule's subject matches.

use std::fmt;

use async_nats::jetstream::context::RequestErrorKind;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{Context, ErrorCode, stream};
use serde::Deserialize;
use serde_json::json;

/// How a rule gets its events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Stream(String),
    Queue,
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream(name) => write!(f, "JetStream, from the stream {name}: events wait while no daemon runs"),
            Self::Queue => {
                f.write_str("queue subscription, as no stream covers it: events are lost while no daemon runs")
            }
        }
    }
}

#[derive(Deserialize)]
struct Names {
    streams: Option<Vec<String>>,
}

/// Silence is an error and not a "no": a cluster without a leader still has its streams.
pub async fn stream_covering(jetstream: &Context, subject: &str) -> anyhow::Result<Option<stream::Stream>> {
    let not_enabled = [ErrorCode::JETSTREAM_NOT_ENABLED, ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT];
    let overlapping = match jetstream.request("STREAM.NAMES", &json!({"subject": subject})).await {
        Ok(Response::Ok(Names { streams })) => streams.unwrap_or_default(),
        Ok(Response::Err { error }) if not_enabled.contains(&error.error_code()) => return Ok(None),
        Ok(Response::Err { error }) => return Err(error.into()),
        Err(error) if error.kind() == RequestErrorKind::NoResponders => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    // Streams cannot overlap each other, so one that covers the subject is alone in the list.
    let [name] = overlapping.as_slice() else { return Ok(None) };
    let stream = jetstream.get_stream(name).await?;
    Ok(stream.cached_info().config.subjects.iter().any(|held| covers(held, subject)).then_some(stream))
}

/// Whether every subject that `narrow` matches is matched by `wide`.
fn covers(wide: &str, narrow: &str) -> bool {
    let mut narrow = narrow.split('.');
    for token in wide.split('.') {
        match (token, narrow.next()) {
            (">", Some(_)) => return true,
            ("*", Some(other)) if other != ">" => {}
            (_, Some(other)) if other == token => {}
            _ => return false,
        }
    }
    narrow.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequences(tokens: &[&'static str], longest: usize) -> Vec<Vec<&'static str>> {
        if longest == 0 {
            return Vec::new();
        }
        let mut tails = sequences(tokens, longest - 1);
        tails.push(Vec::new());
        tokens.iter().flat_map(|head| tails.iter().map(|tail| [&[*head], &tail[..]].concat())).collect()
    }

    fn matches(pattern: &[&str], subject: &[&str]) -> bool {
        match (pattern, subject) {
            ([], []) | ([">"], [_, ..]) => true,
            ([p, pattern @ ..], [s, subject @ ..]) => (p == s || *p == "*") && matches(pattern, subject),
            _ => false,
        }
    }

    #[test]
    fn a_stream_covers_a_rule_exactly_when_it_misses_none_of_its_subjects() {
        let subjects = sequences(&["a", "b", "c"], 4);
        let mut patterns = sequences(&["a", "b", "*", ">"], 3);
        patterns.retain(|pattern| !pattern[..pattern.len() - 1].contains(&">"));
        for wide in &patterns {
            for narrow in &patterns {
                let misses_none = subjects.iter().all(|subject| !matches(narrow, subject) || matches(wide, subject));
                assert_eq!(covers(&wide.join("."), &narrow.join(".")), misses_none, "{wide:?} and {narrow:?}");
            }
        }
    }
}
