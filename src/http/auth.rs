//! Who is calling, and what they may do.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::App;
use crate::api::wire::Problem;
use crate::api::{Diff, Error, Run};
use crate::config::{self, Config};

/// The holder of a token.
#[derive(Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Caller {
    /// The token's name in the config file. It goes into the record of all that the caller does.
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// May read everything except user data, boot logs and the output of hooks.
    Viewer,
    /// May also start, steer and stop runs.
    Operator,
}

/// The config's tokens, as they were when it was loaded.
pub struct Keyring(Vec<([u8; 32], Caller)>);

impl Keyring {
    pub fn read(config: &Config) -> Result<Self, Error> {
        let mut keys: Vec<([u8; 32], Caller)> = Vec::new();
        for (name, token) in &config.tokens {
            let secret = token.secret.read().map_err(|error| {
                Error::Invalid(format!("the daemon does not run without its token {name:?}: {error}"))
            })?;
            let digest = Sha256::digest(secret.expose_secret()).into();
            if let Some((_, other)) = keys.iter().find(|(known, _)| *known == digest) {
                return Err(Error::Invalid(format!(
                    "the tokens {:?} and {name:?} have the same value: give each its own, so that it names one caller",
                    other.name
                )));
            }
            let role = if token.role == config::Role::Operator { Role::Operator } else { Role::Viewer };
            keys.push((digest, Caller { name: name.clone(), role }));
        }
        if keys.is_empty() {
            return Err(Error::Invalid(
                "the daemon does not run without a token: set REKINDLE_TOKEN, or `token_file` in [server]".into(),
            ));
        }
        Ok(Self(keys))
    }

    pub fn identify(&self, headers: &HeaderMap) -> Option<Caller> {
        let (scheme, offered) = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        // Digests have one length, and every one is compared, so the time taken says nothing about any token.
        let offered = Sha256::digest(offered.trim());
        let mut found = None;
        for (digest, caller) in &self.0 {
            if digest.ct_eq(&offered).into() {
                found = Some(caller);
            }
        }
        found.cloned()
    }
}

impl Caller {
    /// The run as this caller may see it.
    pub fn view(&self, run: Run) -> Run {
        match self.role {
            Role::Operator => run,
            Role::Viewer => run.public(),
        }
    }

    pub fn view_diff(&self, diff: Diff) -> Diff {
        match self.role {
            Role::Operator => diff,
            Role::Viewer => diff.public(),
        }
    }
}

/// Decided by the path alone, so that a route cannot be added without it, and an unknown one gives nothing away.
pub fn needs_token(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("v1" | "hooks"))
}

pub async fn authenticate(State(app): State<App>, mut request: Request, next: Next) -> Result<Response, Problem> {
    if needs_token(request.uri().path()) {
        let caller = app.keyring.borrow().identify(request.headers()).ok_or_else(|| {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "the token is missing or unknown: send one of the daemon's tokens as `Authorization: Bearer TOKEN`",
            )
        })?;
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

pub async fn operators_only(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if caller.role != Role::Operator {
        let detail = format!("the token {:?} is a viewer's, which may only read: use an operator's token", caller.name);
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let response = next.run(request).await;
    tracing::info!(by = caller.name, %method, path, status = response.status().as_u16(), "request");
    Ok(response)
}
