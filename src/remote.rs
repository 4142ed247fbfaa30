//! The service of a daemon, over its HTTP API.
//!
//! Nothing that writes is ever sent twice. Only following, which just reads, reconnects by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use eventsource_stream::Eventsource;
use futures::{StreamExt, stream};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use url::Url;

use crate::api::wire::{
    self, Answer, Client, PreviewQuery, Problem, ResolveRequest, RetryRequest, RollbackRequest, RunRequest,
};
use crate::api::{
    AccountStatus, AdoptRequest, Adoption, AuditPage, AuditQuery, Control, Diff, Error, Freeze, PoolStatus, Run,
    RunPage, RunQuery, RunStream, ScheduleStatus, Service, Status, StatusQuery, Submission, Submitted, Trigger,
};
use crate::transport;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// An event stream that is alive says something every 15 seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// How long a follower waits for a daemon to come back.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Remote {
    client: reqwest::Client,
    base: Url,
    /// Tells a daemon that is restarting from an address where none ever was.
    has_answered: Arc<AtomicBool>,
}

impl Remote {
    pub fn new(url: &str, token: &SecretString) -> Result<Self, Error> {
        // The URL is not quoted: it might be a token in the wrong variable, or hold a password.
        let base = Url::parse(url.trim()).ok().filter(is_plain_http).ok_or_else(|| {
            Error::Invalid(
                "the daemon's URL (REKINDLE_URL or daemon_url) must look like http://127.0.0.1:7420 or \
                 https://rekindle.example.com, with no user, password or query"
                    .into(),
            )
        })?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.expose_secret().trim())).map_err(|_| {
            Error::Invalid("the daemon's token holds a line break or another control character: remove it".into())
        })?;
        bearer.set_sensitive(true);
        let builder = reqwest::Client::builder()
            .user_agent(concat!("rekindle/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .connect_timeout(CONNECT_WITHIN)
            .read_timeout(LONGEST_SILENCE)
            // A write on a kept connection that a restart has closed would be in doubt for no reason.
            .pool_max_idle_per_host(0)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        // A proxy's loopback is not ours, and it would see the token.
        let client = if transport::is_loopback(&base) { builder.no_proxy() } else { builder }
            .build()
            .map_err(|error| Error::Unavailable(format!("cannot set up an HTTP client: {}", root_cause(&error))))?;
        Ok(Self { client, base, has_answered: Arc::default() })
    }

    /// Each of `path` is one segment, whatever it holds.
    fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Error> {
        if let Some(name) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            return Err(Error::NotFound(format!("nothing is named {name:?}: check the run's id or the pool's name")));
        }
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        Ok(self.client.request(method, url))
    }

    fn submission(&self, path: &str, submission: Submission) -> Result<RequestBuilder, Error> {
        let Submission { action, input, trigger, default_key, .. } = submission;
        let run = RunRequest { action, input, trigger: Client::of(trigger.kind) };
        let body = serde_json::to_vec(&run).expect("JSON has only text keys");
        if body.len() > run.largest_body() {
            let limit = run.largest_body() >> 20;
            return Err(Error::Invalid(format!(
                "the input is over the daemon's limit of {limit} MiB: make it smaller"
            )));
        }
        let request = self.request(Method::POST, &[path])?.header(CONTENT_TYPE, "application/json").body(body);
        Ok(match default_key {
            Some(key) => request.header(wire::IDEMPOTENCY_KEY, key),
            None => request,
        })
    }

    async fn send(&self, request: RequestBuilder) -> Result<(Response, Method), Error> {
        let request = request.build().map_err(|error| Error::Invalid(root_cause(&error)))?;
        let method = request.method().clone();
        let response = self.client.execute(request).await.map_err(|error| {
            if !error.is_connect() {
                return self.in_doubt(&method, &root_cause(&error));
            }
            Error::Unavailable(format!(
                "cannot reach the daemon at {} ({}), so nothing was done: check the URL, and that `rekindle serve` runs",
                self.base,
                root_cause(&error)
            ))
        })?;
        let status = response.status();
        if status.is_success() {
            self.has_answered.store(true, Ordering::Relaxed);
            return Ok((response, method));
        }
        Err(match response.json::<Problem>().await {
            Ok(_) if status == StatusCode::UNAUTHORIZED => Error::Denied(format!(
                "the daemon at {} did not accept the token: set REKINDLE_TOKEN (or daemon_token) to one of its tokens",
                self.base
            )),
            Ok(problem) => problem.into(),
            Err(_) if status.is_server_error() => self.in_doubt(&method, &format!("HTTP {status}")),
            Err(_) => {
                Error::Invalid(format!("{} answered {status}, and not as a daemon does: check the URL", self.base))
            }
        })
    }

    async fn exchange<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<(StatusCode, T), Error> {
        let (response, method) = self.send(request).await?;
        let status = response.status();
        let unreadable = |_| self.in_doubt(&method, "its reply is cut short, or is not this version's");
        Ok((status, response.json().await.map_err(unreadable)?))
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &[&str]) -> Result<T, Error> {
        Ok(self.exchange(self.request(method, path)?).await?.1)
    }

    fn in_doubt(&self, method: &Method, cause: &str) -> Error {
        let advice = match method.is_safe() {
            true => "check the URL, or try again",
            false => "it may have acted on the request, so look at `rekindle runs list` before you repeat it",
        };
        Error::Unavailable(format!("no usable answer from the daemon at {} ({cause}): {advice}", self.base))
    }

    /// One connection's worth of a run's updates. It starts with the run as it is, so a gap loses nothing that lasts.
    async fn updates(&self, id: &str) -> Result<RunStream, Error> {
        let (response, _) = self.send(self.request(Method::GET, &["runs", id, "events"])?).await?;
        let runs = response.bytes_stream().eventsource().filter_map(|event| async move {
            let parsed = match event {
                Ok(event) if event.event == "run" => serde_json::from_str(&event.data).map(Ok),
                Ok(event) if event.event == "problem" => {
                    serde_json::from_str(&event.data).map(|problem: Problem| Err(problem.into()))
                }
                Ok(_) => return None,
                Err(_) => return Some(Err(Error::Unavailable("the connection to the daemon broke".into()))),
            };
            let unreadable = |_| Err(Error::Invalid("the daemon's events cannot be read: use the same version".into()));
            Some(parsed.unwrap_or_else(unreadable))
        });
        Ok(runs.boxed())
    }
}

/// Follows one run across as many connections as it takes.
struct Follower {
    remote: Remote,
    id: String,
    updates: RunStream,
}

impl Follower {
    async fn next(&mut self) -> Result<Run, Error> {
        let mut lost_at = None;
        loop {
            let cause = match self.updates.next().await {
                Some(Err(Error::Unavailable(cause))) => cause,
                Some(update) => return update,
                None => "the daemon ended the stream".to_owned(),
            };
            if lost_at.get_or_insert_with(Instant::now).elapsed() > LONGEST_OUTAGE {
                return Err(Error::Unavailable(format!(
                    "the daemon has been away for {}, and the run goes on when it is back: {cause}",
                    humantime::format_duration(LONGEST_OUTAGE)
                )));
            }
            tracing::debug!(run_id = self.id, cause, "reconnecting to the daemon");
            sleep(RECONNECT_EVERY).await;
            self.updates = self.remote.updates(&self.id).await.unwrap_or_else(failed);
        }
    }
}

fn failed(error: Error) -> RunStream {
    stream::iter([Err(error)]).boxed()
}

#[async_trait]
impl Service for Remote {
    async fn submit(&self, submission: Submission) -> Result<Submitted, Error> {
        let (status, run) = self.exchange(self.submission("runs", submission)?).await?;
        Ok(Submitted { run, created: status == StatusCode::CREATED, skipped: None })
    }

    async fn preview(&self, submission: Submission) -> Result<Run, Error> {
        let query = PreviewQuery { diff: submission.with_diff };
        Ok(self.exchange(self.submission("preview", submission)?.query(&query)).await?.1)
    }

    async fn run(&self, id: &str) -> Result<Run, Error> {
        self.call(Method::GET, &["runs", id]).await
    }

    async fn runs(&self, query: RunQuery) -> Result<RunPage, Error> {
        Ok(self.exchange(self.request(Method::GET, &["runs"])?.query(&query)).await?.1)
    }

    async fn follow(&self, id: &str) -> Result<RunStream, Error> {
        let updates = match self.updates(id).await {
            Err(error @ Error::Unavailable(_)) if self.has_answered.load(Ordering::Relaxed) => failed(error),
            other => other?,
        };
        let follower = Follower { remote: self.clone(), id: id.to_owned(), updates };
        let updates = stream::unfold(Some(follower), |follower| async move {
            let mut follower = follower?;
            let update = follower.next().await;
            let more = update.as_ref().is_ok_and(|run| !run.state.is_settled());
            Some((update, more.then_some(follower)))
        });
        Ok(updates.boxed())
    }

    async fn answer(&self, id: &str, control: Control, question: Option<&str>, from: Trigger) -> Result<Run, Error> {
        let post = |verb| self.request(Method::POST, &["runs", id, verb]);
        let (question, trigger) = (question.map(str::to_owned), Client::of(from.kind));
        let request = match control {
            Control::Cancel => post("cancel")?,
            Control::Skip => post("skip")?,
            Control::Dismiss => post("dismiss")?,
            Control::Approve => post("approve")?.json(&Answer { question }),
            Control::Retry => post("retry")?.json(&RetryRequest { answer: Answer { question }, trigger }),
            Control::Resolve(resolution) => post("resolve")?.json(&ResolveRequest { resolution, question }),
        };
        Ok(self.exchange(request).await?.1)
    }

    async fn resume(&self, id: Option<&str>) -> Result<Vec<Run>, Error> {
        let path = id.map_or(vec!["resume"], |id| vec!["runs", id, "resume"]);
        Ok(self.call::<wire::Runs>(Method::POST, &path).await?.runs)
    }

    async fn diff(&self, id: &str) -> Result<Diff, Error> {
        self.call(Method::GET, &["runs", id, "diff"]).await
    }

    async fn rollback_diff(&self, id: &str) -> Result<Diff, Error> {
        self.call(Method::POST, &["runs", id, "rollback", "preview"]).await
    }

    async fn rollback(&self, id: &str, trigger: Trigger, reason: Option<String>) -> Result<Run, Error> {
        let body = RollbackRequest { reason, trigger: Client::of(trigger.kind) };
        Ok(self.exchange(self.request(Method::POST, &["runs", id, "rollback"])?.json(&body)).await?.1)
    }

    async fn status(&self, query: StatusQuery) -> Result<Status, Error> {
        Ok(self.exchange(self.request(Method::GET, &["status"])?.query(&query)).await?.1)
    }

    async fn adopt(&self, pool: &str, request: AdoptRequest, _by: &str) -> Result<Adoption, Error> {
        Ok(self.exchange(self.request(Method::POST, &["pools", pool, "adopt"])?.json(&request)).await?.1)
    }

    async fn audit(&self, query: AuditQuery) -> Result<AuditPage, Error> {
        Ok(self.exchange(self.request(Method::GET, &["audit"])?.query(&query)).await?.1)
    }

    async fn pools(&self) -> Result<Vec<PoolStatus>, Error> {
        Ok(self.call::<wire::Pools>(Method::GET, &["pools"]).await?.pools)
    }

    async fn reset_pool(&self, name: &str, _by: &str) -> Result<PoolStatus, Error> {
        self.call(Method::POST, &["pools", name, "reset"]).await
    }

    async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        Ok(self.call::<wire::Schedules>(Method::GET, &["schedules"]).await?.schedules)
    }

    async fn accounts(&self) -> Result<Vec<AccountStatus>, Error> {
        Ok(self.call::<wire::Accounts>(Method::GET, &["accounts"]).await?.accounts)
    }

    async fn freeze(&self) -> Result<Freeze, Error> {
        self.call(Method::GET, &["freeze"]).await
    }

    async fn set_freeze(&self, frozen: bool, _by: &str) -> Result<Freeze, Error> {
        self.call(if frozen { Method::PUT } else { Method::DELETE }, &["freeze"]).await
    }

    async fn close(&self) {}
}

fn is_plain_http(url: &Url) -> bool {
    let extras = !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some();
    matches!(url.scheme(), "http" | "https") && !extras
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
