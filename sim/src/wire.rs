//! Requests and replies as the clouds' handlers see them.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::Cloud;

/// A refusal is an `Err`, so that handlers can use `?`.
pub(crate) type Answer<T = Reply> = Result<T, Reply>;

#[derive(Clone)]
pub(crate) struct Call {
    pub cloud: Cloud,
    pub method: String,
    pub path: String,
    pub query: String,
    pub bearer: Option<String>,
    pub content_type: String,
    pub body: Bytes,
    parameters: Vec<(String, String)>,
}

impl Call {
    pub fn new(request: http::Request<Bytes>) -> Self {
        let (head, body) = request.into_parts();
        let header = |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let query = head.uri.query().unwrap_or_default();
        Self {
            cloud: Cloud::serving(&segments(head.uri.path())),
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: query.into(),
            bearer: header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).map(Into::into),
            content_type: header(CONTENT_TYPE).unwrap_or_default().into(),
            body,
            parameters: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        }
    }

    pub fn segments(&self) -> Vec<&str> {
        segments(&self.path)
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters(name).pop()
    }

    pub fn parameters(&self, name: &str) -> Vec<&str> {
        self.parameters.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
    }

    /// Whether `value` passes the filter `name`, which may be absent or repeated.
    pub fn admits(&self, name: &str, value: &str) -> bool {
        let mut wanted = self.parameters.iter().filter(|(key, _)| key == name).peekable();
        wanted.peek().is_none() || wanted.any(|(_, wanted)| wanted == value)
    }

    /// A paging parameter: a whole number from 1.
    pub fn count(&self, name: &str, default: usize) -> Result<usize, String> {
        self.parameter(name).map_or(Ok(default), |text| {
            text.parse().ok().filter(|count| *count > 0).ok_or_else(|| format!("{name} must be a positive integer"))
        })
    }

    /// No body reads as an empty object.
    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        if self.body.is_empty() {
            serde_json::from_str("{}")
        } else if self.content_type.contains("json") {
            serde_json::from_slice(&self.body)
        } else {
            Err(serde::de::Error::custom("Content-Type must be application/json"))
        }
    }
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').skip(1).collect()
}

/// Page `number`, counted from 1.
pub(crate) fn page<T>(items: &[T], number: usize, size: usize) -> &[T] {
    items.chunks(size.max(1)).nth(number - 1).unwrap_or_default()
}

pub(crate) struct Reply {
    pub status: u16,
    pub body: Bytes,
    pub content_type: &'static str,
    headers: Vec<(&'static str, String)>,
}

impl Reply {
    pub fn new(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { status, body: body.into(), content_type, headers: Vec::new() }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    pub fn empty(status: u16) -> Self {
        Self::new(status, "", Bytes::new())
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn into_http(self) -> http::Response<Bytes> {
        let mut response = http::Response::new(self.body);
        *response.status_mut() = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if !self.content_type.is_empty() {
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(self.content_type));
        }
        for (name, value) in self.headers {
            if let Ok(value) = HeaderValue::try_from(value) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }
}

/// Hetzner's and STACKIT's rule for a label's value. It may be empty.
pub(crate) fn is_label_value(value: &str) -> bool {
    const INNER: [char; 3] = ['-', '_', '.'];
    value.len() <= 63
        && value.chars().all(|character| character.is_ascii_alphanumeric() || INNER.contains(&character))
        && value.trim_matches(INNER) == value
}

/// Letters, digits, `.` and `-`, with a letter or digit at both ends.
pub(crate) fn is_hostname(name: &str) -> bool {
    !name.is_empty() && !name.contains('_') && is_label_value(name)
}

/// Tells an explicit null, `Some(None)`, from an absent field. Use it with `#[serde(default)]`.
pub(crate) fn nullable<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(field).map(Some)
}

/// JSON Merge Patch (RFC 7396).
pub(crate) fn merge(target: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        return target.clone_from(patch);
    };
    for (key, change) in changes {
        if change.is_null() {
            fields.remove(key);
        } else {
            merge(fields.entry(key).or_insert_with(|| Map::new().into()), change);
        }
    }
}
