//! CloudEvents 1.0. They go out in the structured JSON mode, and come in either in that or in the binary mode.

use chrono::{DateTime, Utc};
use percent_encoding::percent_decode;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::Run;

pub const CONTENT_TYPE: &str = "application/cloudevents+json";

/// News of a run. It never holds what a hook printed.
#[derive(Serialize)]
pub struct CloudEvent {
    specversion: &'static str,
    pub id: String,
    source: &'static str,
    #[serde(rename = "type")]
    kind: String,
    subject: String,
    time: DateTime<Utc>,
    datacontenttype: &'static str,
    pub data: Run,
}

impl CloudEvent {
    /// The run reached its state. A repeat has the same id, so that receivers can drop it.
    pub fn state(run: Run, now: DateTime<Utc>) -> Self {
        // A run comes back to a state only after a person's decision.
        let id = format!("{}.{}.{}", run.id, run.state, run.decisions.len());
        Self::new(id, run.state.as_str(), run.finished_at.unwrap_or(now), run)
    }

    pub fn progress(run: Run, now: DateTime<Utc>) -> Self {
        Self::new(format!("{}.progress.{:016x}", run.id, fastrand::u64(..)), "progress", now, run)
    }

    fn new(id: String, kind: &str, time: DateTime<Utc>, run: Run) -> Self {
        Self {
            specversion: "1.0",
            id,
            source: "rekindle",
            kind: format!("rekindle.run.{kind}"),
            subject: run.id.clone(),
            time,
            datacontenttype: "application/json",
            data: run.public(),
        }
    }
}

pub fn is_one(body: &Value) -> bool {
    body.get("specversion").is_some()
}

/// The source and id of a CloudEvent, which together name it, in whichever mode it came. The body goes first: a sender
/// in the structured mode may set the headers too.
pub fn key(
    body: &Value,
    headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
) -> Result<Option<String>, String> {
    if is_one(body)
        && let Some(key) = key_of(body["source"].as_str(), body["id"].as_str())
    {
        return Ok(Some(key));
    }
    let headers = Vec::from_iter(headers);
    Ok(key_of(attribute(&headers, "ce-source")?.as_deref(), attribute(&headers, "ce-id")?.as_deref()))
}

fn key_of(source: Option<&str>, id: Option<&str>) -> Option<String> {
    let (source, id) = source.zip(id).filter(|(source, id)| !source.is_empty() && !id.is_empty())?;
    Some(json!([source, id]).to_string())
}

/// The bindings for HTTP and for NATS agree: a name has any case, and a value is unquoted, then percent-decoded once.
fn attribute(headers: &[(impl AsRef<str>, impl AsRef<[u8]>)], name: &str) -> Result<Option<String>, String> {
    let mut found = None;
    for (_, value) in headers.iter().filter(|(header, _)| header.as_ref().eq_ignore_ascii_case(name)) {
        let decoded = percent_decode(&unquote(value.as_ref().trim_ascii())).collect();
        let text = String::from_utf8(decoded)
            .map_err(|_| format!("the header {name} is not percent-encoded UTF-8: write a % of its own as %25"))?;
        if found.as_ref().is_some_and(|earlier| *earlier != text) {
            return Err(format!("the header {name} has two different values: send it once"));
        }
        found = Some(text);
    }
    Ok(found)
}

fn unquote(value: &[u8]) -> Vec<u8> {
    let [b'"', inside @ .., b'"'] = value else { return value.to_vec() };
    let mut bytes = inside.iter().copied();
    std::iter::from_fn(|| bytes.next().map(|byte| if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_HEADERS: [(&str, &str); 0] = [];

    fn structured(source: &str, id: &str) -> Option<String> {
        key(&json!({"specversion": "1.0", "source": source, "id": id}), NO_HEADERS).unwrap()
    }

    fn binary(id: &str) -> Result<Option<String>, String> {
        key(&json!({}), [("Ce-Source", "/ci"), ("CE-ID", id)])
    }

    #[test]
    fn source_and_id_cannot_run_into_each_other() {
        assert_ne!(structured("a\",\"b", "c"), structured("a", "b\",\"c"));
        assert_ne!(structured("ab", "c"), structured("a", "bc"));
    }

    /// Stored runs have ids that derive from it.
    #[test]
    fn the_key_keeps_its_spelling() {
        assert_eq!(structured("/ci", "€ \"7\"").unwrap(), r#"["/ci","€ \"7\""]"#);
    }

    #[test]
    fn what_only_resembles_a_cloud_event_has_no_key() {
        assert_eq!(key(&json!({"source": "monitor", "id": "42"}), NO_HEADERS), Ok(None));
        assert_eq!(structured("monitor", ""), None);
        assert_eq!(key(&json!({"source": "monitor"}), [("ce-id", "42")]), Ok(None));
        assert_eq!(binary(""), Ok(None));
    }

    #[test]
    fn headers_give_the_key_that_the_same_event_has_in_the_structured_mode() {
        for (header, id) in [
            (" 7 ", "7"),
            ("%37", "7"),
            ("a+b%20%e2%82%AC", "a+b €"),
            ("%2541", "%41"),
            ("100%", "100%"),
            (r#""a \"b\" \\ %41""#, r#"a "b" \ A"#),
            ("%22a%22", "\"a\""),
            ("\"", "\""),
        ] {
            assert_eq!(binary(header), Ok(structured("/ci", id)), "{header}");
        }
    }

    #[test]
    fn a_structured_body_goes_before_the_headers() {
        let body = json!({"specversion": "1.0", "source": "/ci", "id": "7"});
        assert_eq!(key(&body, [("ce-source", "/relay"), ("ce-id", "%FF")]), Ok(structured("/ci", "7")));
    }

    #[test]
    fn a_header_that_cannot_be_read_in_one_way_is_refused() {
        assert!(binary("%C0%A0").unwrap_err().contains("ce-id is not percent-encoded UTF-8"));
        let twice = |second| key(&json!({}), [("ce-source", "/ci"), ("ce-id", "7"), ("Ce-Id", second)]);
        assert!(twice("8").unwrap_err().contains("two different values"));
        assert_eq!(twice("7"), binary("7"));
    }
}
