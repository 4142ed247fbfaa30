//! What a rule makes of an event, wherever it came from.

use serde_json::Value;

use super::address;
use crate::api::{Error, Submission, Trigger};
use crate::config::{Event, Rule, RuleServer};

const MOST_BYTES: usize = 1024 * 1024;
const LONGEST_REASON: usize = 500;

/// An error gives a line and column and never the text, which may be user data.
pub fn parse(body: &[u8]) -> Result<Value, String> {
    if body.len() > MOST_BYTES {
        return Err(format!("the body has {} bytes, and the limit is 1 MiB", body.len()));
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))
}

/// The rule's own input, for the server that the event names. None if the event does not match.
pub fn apply(
    rule: &Rule,
    body: &Value,
    trigger: Trigger,
    key: impl FnOnce() -> Option<String>,
) -> Result<Option<Submission>, String> {
    let event = Event::new(body);
    if let Some(when) = &rule.when
        && !when.matches(&event).map_err(|error| format!("`when` of rule {}: {error}", rule.name))?
    {
        return Ok(None);
    }
    let (field, expression) = match &rule.server {
        RuleServer::Id(expression) => ("server_id", expression),
        RuleServer::Name(expression) => ("server_name", expression),
        RuleServer::Ip(expression) => ("server_ip", expression),
    };
    let unusable = |error: String| format!("`{field}` of rule {}: {error}", rule.name);
    let server = expression.text(&event).map_err(|error| unusable(error.to_string()))?;
    let is_address = matches!(rule.server, RuleServer::Ip(_));
    let server_ip = is_address.then(|| address::parse(&server)).transpose().map_err(unusable)?;
    let mut input = rule.input.clone();
    match server_ip {
        Some(address) => input.insert("server_name".into(), address.to_string().into()),
        None => input.insert(field.to_owned(), server.into()),
    };
    let trigger = Trigger { name: Some(rule.name.clone()), ..trigger };
    Ok(Some(Submission {
        default_key: key().map(|key| format!("{}:{key}", rule.name)),
        pool: Some(rule.pool.clone()),
        server_ip,
        ..Submission::new(&rule.action, input.into(), trigger)
    }))
}

/// Whether the same request may be taken later.
pub fn may_pass(error: &Error) -> bool {
    matches!(error, Error::Unavailable(_) | Error::Unreadable(_) | Error::Full(_))
}

/// A reason can quote a name of any length that the sender chose, and must still fit into a message.
pub fn brief(reason: &str) -> String {
    reason.chars().take(LONGEST_REASON).collect()
}
