//! The daemon's HTTP API and dashboard.
//!
//! `routes` is the one list from which the router, the access rules and the OpenAPI document are all made.

mod auth;
mod connections;
mod dashboard;
mod fleet;
mod keyring;
mod openapi;
mod problem;
mod routes;
mod runs;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::keyring::Keyring;
use self::routes::Access;
use crate::api::wire::LARGEST_BODY;
use crate::engine::Engine;
use crate::trigger::Triggers;

/// No inline script or style, nothing from elsewhere, and no string may ever be parsed as HTML.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const ON_EVERY_REPLY: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// What the handlers work with. They take it as an argument of its own, never as `State`, whose engine has no limit.
#[derive(Clone)]
pub struct App {
    pub engine: Engine,
    pub triggers: Triggers,
    pub keyring: watch::Receiver<Keyring>,
    /// Ends the server and its event streams.
    pub stop: CancellationToken,
}

/// Serves until `app.stop` is cancelled and the requests in hand are answered.
pub async fn serve(app: App, listener: TcpListener) {
    let stop = app.stop.clone();
    let listener = listener.tap_io(|stream| {
        if let Err(error) = stream.set_nodelay(true) {
            tracing::debug!(%error, "cannot set TCP_NODELAY");
        }
    });
    connections::serve(listener, router(app), connections::capacity(), stop).await;
}

fn router(app: App) -> Router {
    let mut router = dashboard::router();
    for route in routes::all() {
        let handler = match route.access {
            Access::Operator | Access::Sender => route.handler.route_layer(from_fn(auth::no_viewers)),
            Access::Anyone | Access::Viewer => route.handler,
        };
        router = router.route(route.path, handler);
    }
    router
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(from_fn_with_state(app.clone(), auth::authenticate))
        .layer(from_fn(problem::always_answer))
        .layer(map_response(add_headers))
        .with_state(app)
}

async fn add_headers(mut response: Response) -> Response {
    response.headers_mut().extend(ON_EVERY_REPLY.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
