//! A stand-in for the three calls of GitHub's REST API that the runners example makes, after its OpenAPI description.
//!
//! That lists 422 for a removal without giving the cause. actions-runner-controller records it for a busy runner.

use std::net::TcpListener;
use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use chrono::{TimeDelta, Utc};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::support::World;

/// Both kinds of token hold this, so that one search finds either.
pub const MARKER: &str = "MARKER7Q4Z";
const ACCESS_TOKEN: &str = "github_pat_MARKER7Q4Z_access";
const SCOPE: &str = "orgs/example-org";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Offline,
    Idle,
    Busy,
    /// It is listed as idle, and has a job by the time of the next call.
    AboutToBeBusy,
}

pub struct Runner {
    pub id: u64,
    pub name: String,
    pub status: Status,
}

#[derive(Default)]
pub struct Organization {
    pub runners: Vec<Runner>,
    /// The registration tokens given out.
    pub tokens: Vec<String>,
    pub refused_removals: usize,
    /// As on GitHub Enterprise Server 3.1.
    pub has_no_name_filter: bool,
    pub fails_to_give_tokens: bool,
    last_id: u64,
}

impl Organization {
    pub fn register(&mut self, name: &str, status: Status) {
        assert!(self.runner(name).is_none(), "a runner named {name} exists");
        self.last_id += 1;
        self.runners.push(Runner { id: self.last_id, name: name.to_owned(), status });
    }

    pub fn runner(&mut self, name: &str) -> Option<&mut Runner> {
        self.runners.iter_mut().find(|runner| runner.name == name)
    }
}

type Shared = Arc<Mutex<Organization>>;

pub struct GitHub {
    organization: Shared,
    _serving: DropGuard,
}

impl GitHub {
    /// Also gives the world the variables that lead to it.
    pub fn start(world: &mut World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        world.set_env("GITHUB_API_URL", format!("http://{}", listener.local_addr().unwrap()));
        world.set_env("GITHUB_SCOPE", SCOPE);
        world.set_env("GITHUB_TOKEN", ACCESS_TOKEN);
        let organization = Shared::default();
        let runners = format!("/{SCOPE}/actions/runners");
        let router = Router::new()
            .route(&runners, get(list))
            .route(&format!("{runners}/{{id}}"), delete(remove))
            .route(&format!("{runners}/registration-token"), post(give_token))
            .fallback(async || error(StatusCode::NOT_FOUND, "Not Found"))
            .layer(from_fn(authenticate))
            .with_state(organization.clone());
        let stop = CancellationToken::new();
        let serving = stop.clone().drop_guard();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                stop.run_until_cancelled(axum::serve(listener, router).into_future()).await
            })
        });
        Self { organization, _serving: serving }
    }

    /// No request is answered while this is held.
    pub fn organization(&self) -> MutexGuard<'_, Organization> {
        self.organization.lock()
    }
}

fn error(status: StatusCode, message: &str) -> Response {
    let body =
        json!({"message": message, "documentation_url": "https://docs.github.com/rest", "status": status.as_str()});
    (status, Json(body)).into_response()
}

async fn authenticate(request: Request, next: Next) -> Response {
    match request.headers().get("authorization") {
        None => error(StatusCode::UNAUTHORIZED, "Requires authentication"),
        Some(given) if *given != format!("Bearer {ACCESS_TOKEN}") => error(StatusCode::UNAUTHORIZED, "Bad credentials"),
        Some(_) => next.run(request).await,
    }
}

#[derive(Deserialize)]
struct Listing {
    name: Option<String>,
    per_page: Option<usize>,
    page: Option<usize>,
}

async fn list(State(shared): State<Shared>, Query(listing): Query<Listing>) -> Json<Value> {
    let organization = shared.lock();
    let name = listing.name.filter(|_| !organization.has_no_name_filter);
    let is_wanted = |runner: &&Runner| name.as_ref().is_none_or(|name| *name == runner.name);
    let all = Vec::from_iter(organization.runners.iter().filter(is_wanted).map(describe));
    let mut pages = all.chunks(listing.per_page.unwrap_or(30).clamp(1, 100));
    let page = pages.nth(listing.page.unwrap_or(1).saturating_sub(1)).unwrap_or_default();
    Json(json!({"total_count": all.len(), "runners": page}))
}

fn describe(runner: &Runner) -> Value {
    json!({
        "id": runner.id,
        "name": runner.name,
        "os": "linux",
        "status": if runner.status == Status::Offline { "offline" } else { "online" },
        "busy": runner.status == Status::Busy,
        "labels": [{"id": 1, "name": "self-hosted", "type": "read-only"}],
    })
}

async fn remove(State(shared): State<Shared>, Path(id): Path<u64>) -> Response {
    let mut organization = shared.lock();
    let Some(runner) = organization.runners.iter_mut().find(|runner| runner.id == id) else {
        return error(StatusCode::NOT_FOUND, "Not Found");
    };
    if matches!(runner.status, Status::Busy | Status::AboutToBeBusy) {
        runner.status = Status::Busy;
        let message = format!("Bad request - Runner \"{}\" is still running a job", runner.name);
        organization.refused_removals += 1;
        return error(StatusCode::UNPROCESSABLE_ENTITY, &message);
    }
    organization.runners.retain(|runner| runner.id != id);
    StatusCode::NO_CONTENT.into_response()
}

async fn give_token(State(shared): State<Shared>) -> Response {
    let mut organization = shared.lock();
    if organization.fails_to_give_tokens {
        return error(StatusCode::INTERNAL_SERVER_ERROR, "Server Error");
    }
    let token = format!("{MARKER}{:019}", organization.tokens.len());
    organization.tokens.push(token.clone());
    (StatusCode::CREATED, Json(json!({"token": token, "expires_at": Utc::now() + TimeDelta::hours(1)}))).into_response()
}
