//! Every failure is a problem document, and none repeats the request's body, which may hold user data.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::wire::{Problem, TOO_LARGE};

pub type Reply<T> = Result<Json<T>, Problem>;

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        (status, advice, [(header::CONTENT_TYPE, Problem::MEDIA_TYPE)], Json(self)).into_response()
    }
}

pub fn bad_request(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, detail)
}

/// Reads a JSON object. Serde would quote a value that does not fit, so `shape` is the whole complaint.
pub fn parse<T: DeserializeOwned>(body: &[u8], shape: &str) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let value: Value = serde_json::from_slice(body)
        .map_err(|error| bad_request(format!("the body is not JSON ({error}): send {shape}")))?;
    let parsed = value.is_object().then(|| serde_json::from_value(value).ok()).flatten();
    parsed.ok_or_else(|| bad_request(format!("the body has a missing, unknown or mistyped field: send {shape}")))
}

/// As [`parse`], for a body that may be left out.
pub fn parse_if_given<T: DeserializeOwned + Default>(body: &[u8], shape: &str) -> Result<T, Problem> {
    if body.trim_ascii().is_empty() { Ok(T::default()) } else { parse(body, shape) }
}

/// For a route that took any body before it had a use for one. Only a JSON object is read.
pub fn parse_if_object<T: DeserializeOwned + Default>(body: &[u8], shape: &str) -> Result<T, Problem> {
    if body.trim_ascii_start().starts_with(b"{") { parse(body, shape) } else { Ok(T::default()) }
}

pub fn query<T>(query: Result<Query<T>, QueryRejection>) -> Result<T, Problem> {
    query.map(|Query(query)| query).map_err(|rejection| bad_request(rejection.body_text()))
}

/// Carries a write to its end even if the client hangs up, and rewords the failures that the router itself answers.
pub async fn always_answer(request: Request, next: Next) -> Response {
    let response = if request.method().is_safe() {
        next.run(request).await
    } else {
        tokio::spawn(next.run(request)).await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    };
    let status = response.status();
    let worded = response.headers().get(header::CONTENT_TYPE) == Some(&HeaderValue::from_static(Problem::MEDIA_TYPE));
    if worded || status.as_u16() < 400 {
        return response;
    }
    let detail = match status {
        StatusCode::NOT_FOUND => "there is no such route: /openapi.json lists them",
        StatusCode::METHOD_NOT_ALLOWED => "this route does not take that method: see the Allow header",
        StatusCode::PAYLOAD_TOO_LARGE => TOO_LARGE,
        _ if status.is_client_error() => "the request's path or body could not be read: check its encoding",
        _ => "the daemon failed while it handled this request, which may have taken effect: see its log",
    };
    let allowed = response.headers().get(header::ALLOW).map(|methods| [(header::ALLOW, methods.clone())]);
    (allowed, Problem::new(status, detail)).into_response()
}
