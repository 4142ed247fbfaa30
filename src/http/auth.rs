//! Who is calling, and what they may do.
//!
//! The role decides which routes a caller reaches. Which pools it acts in is for the engine, which a handler gets only
//! [within](crate::engine::Engine::within) the caller's scope.

use std::collections::BTreeSet;
use std::convert::Infallible;

use axum::Extension;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;

use super::App;
use crate::api::wire::Problem;
use crate::api::{Run, Scope, Trigger};
use crate::config::{Config, Role, Token};

/// The holder of a token.
#[derive(Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Caller {
    /// The token's name in the config file. It goes into the record of all that the caller does.
    pub name: String,
    pub role: Role,
    /// The pools that an operator is limited to. Left out if there is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pools: Option<BTreeSet<String>>,
    #[serde(skip)]
    rules: BTreeSet<String>,
    #[serde(skip)]
    scope: Scope,
}

impl Caller {
    pub(super) fn of(name: &str, token: &Token, config: &Config) -> Self {
        let rules = token.rules.clone().unwrap_or_default();
        let scope = match token.role {
            Role::Operator => token.pools.clone().map_or(Scope::Fleet, Scope::Pools),
            Role::Viewer => Scope::nowhere(),
            Role::Trigger => {
                let own = config.rules.iter().filter(|rule| rules.contains(&rule.name));
                Scope::Pools(own.map(|rule| rule.pool.clone()).collect())
            }
        };
        Self { name: name.to_owned(), role: token.role, pools: token.pools.clone(), rules, scope }
    }

    /// The run as this caller may see it.
    pub fn view(&self, run: Run) -> Run {
        self.scope.view(run)
    }

    /// The run as the reply to a webhook shows it. Senders log the replies that they get.
    pub fn view_as_sender(&self, run: Run) -> Run {
        let mut run = run.public();
        // An event may have joined the run of another rule, or of a person.
        if self.role == Role::Trigger && run.trigger.name.as_ref().is_none_or(|name| !self.rules.contains(name)) {
            run.trigger = Trigger::new(run.trigger.kind);
            run.input.clear();
            run.reason = None;
        }
        run
    }

    /// The engine checks only what is submitted, and a webhook need not lead to any run.
    pub fn require_pool_of_rule(&self, name: &str, config: &Config) -> Result<(), Problem> {
        let Some(rule) = config.rules.iter().find(|rule| rule.name == name) else { return Ok(()) };
        Ok(self.scope.require(&format!("rule {name}"), Some(&rule.pool))?)
    }

    fn posts_to_own_rule(&self, request: &Request) -> bool {
        let rule = request.uri().path().strip_prefix(WEBHOOKS);
        request.method() == Method::POST && rule.is_some_and(|rule| self.rules.contains(rule))
    }

    fn refusal(&self, is: &str) -> Problem {
        Problem::new(StatusCode::FORBIDDEN, format!("the token {:?} is {is}", self.name))
    }
}

/// Each rule's name follows this in the path of its webhook.
pub const WEBHOOKS: &str = "/hooks/";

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
        // One answer for every other path, so that it does not tell which rules exist.
        if caller.role == Role::Trigger && !caller.posts_to_own_rule(&request) {
            return Err(caller.refusal(
                "a trigger's, which may only post to the webhooks of its `rules`: use a viewer's or an operator's token",
            ));
        }
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

/// Guards and logs every route that is not a GET.
pub async fn no_viewers(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if caller.role == Role::Viewer {
        return Err(caller.refusal("a viewer's, which may only read: use an operator's token"));
    }
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let response = next.run(request).await;
    tracing::info!(by = caller.name, %method, path, status = response.status().as_u16(), "request");
    Ok(response)
}

/// As a handler's argument, the app has an engine that acts only within the caller's scope.
impl FromRequestParts<App> for App {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Infallible> {
        let scope = parts.extensions.get::<Caller>().map_or_else(Scope::nowhere, |caller| caller.scope.clone());
        Ok(Self { engine: app.engine.within(scope), ..app.clone() })
    }
}
