//! What every entry point talks to: the engine in this process, or a daemon over HTTP.

mod audit;
mod diff;
mod fleet;
mod history;
mod run;
mod scope;
pub mod wire;

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::stream::BoxStream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use audit::{Act, AuditEntry, AuditPage, AuditQuery};
pub use diff::{Diff, DiffEffect, DiffGroup, FieldDiff, NamedServer};
pub use fleet::{
    AccountStatus, AdoptOutcome, AdoptRequest, AdoptedServer, Adoption, Allowance, Freeze, PoolStatus, ScheduleStatus,
    ServerStatus, Slot, Standing, Status, StatusError, StatusQuery,
};
pub use history::{RunPage, RunQuery};
pub use rekindle_actions::{Boot, Member, Progress, Proof, State};
pub use run::{Alert, Decision, HookOutput, Run, Step, Trigger, TriggerKind, WaitsFor, output_text};
pub use scope::Scope;

/// Why a call had no effect. Each message names the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request itself is wrong, so repeating it cannot help.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The request does not fit the run's state, or its idempotency key belongs to another input.
    #[error("{0}")]
    Conflict(String),
    /// The daemon did not accept the token, or the token may not do this.
    #[error("{0}")]
    Denied(String),
    /// Too many runs are queued. The same request may succeed later.
    #[error("{0}")]
    Full(String),
    /// The store, the daemon or a cloud did not answer. The same request may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// A document that the call needs cannot be read. The same request may succeed once a person has seen to it.
    #[error("{0}")]
    Unreadable(String),
}

impl Error {
    pub fn unreadable(key: &str) -> Self {
        Self::Unreadable(format!(
            "cannot read {key} in the store. If a newer rekindle wrote it, upgrade this one; otherwise restore a \
             backup, or clear it with `rekindle store discard {key}`"
        ))
    }

    pub fn shutting_down() -> Self {
        Self::Unavailable("rekindle is shutting down; send the request again".into())
    }
}

impl From<rekindle_actions::InputError> for Error {
    fn from(error: rekindle_actions::InputError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<rekindle_actions::LookupError> for Error {
    fn from(error: rekindle_actions::LookupError) -> Self {
        if error.is_final { Self::Invalid(error.message) } else { Self::Unavailable(error.message) }
    }
}

/// A request for a run. It holds user data, so it has no `Debug`.
#[derive(Clone)]
pub struct Submission {
    pub action: String,
    pub input: Value,
    pub trigger: Trigger,
    /// The idempotency key, when the input brings none.
    pub default_key: Option<String>,
    /// When the request was made, if earlier than now. `start_within` counts from here.
    pub published_at: Option<DateTime<Utc>>,
    /// A rule's pool: a target outside it is refused.
    pub pool: Option<String>,
    /// The target is the member of `pool` that has this address. The input's `server_name` only stands in for it.
    pub server_ip: Option<IpAddr>,
    /// Records the run as skipped, rather than carrying it out.
    pub skip: Option<Skip>,
    /// Stores the run but leaves it for another process to drive.
    pub detach: bool,
    /// For a preview: also gives the run's `diff`.
    pub with_diff: bool,
    /// For a schedule's tick: the rollout that ran out of time, whose untouched servers go first.
    pub takes_up: Option<String>,
    /// For an alert: its rule's `reset_first`.
    pub reset_first: Option<Duration>,
    /// For an alert that has outlasted this run. Records the new one as refused, rather than carrying it out.
    pub still_firing_after: Option<Box<Run>>,
}

impl Submission {
    pub fn new(action: impl Into<String>, input: Value, trigger: Trigger) -> Self {
        let action = action.into();
        Self {
            action,
            input,
            trigger,
            default_key: None,
            published_at: None,
            pool: None,
            server_ip: None,
            skip: None,
            detach: false,
            with_diff: false,
            takes_up: None,
            reset_first: None,
            still_firing_after: None,
        }
    }
}

#[derive(Clone)]
pub struct Skip {
    pub cause: SkipCause,
    pub message: String,
}

/// Why a schedule's tick started no rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipCause {
    /// No daemon could start it in time.
    Missed,
    /// The rollout of an earlier tick was unfinished.
    Overlapped,
}

pub struct Submitted {
    pub run: Run,
    /// False when the request repeated or joined an earlier run.
    pub created: bool,
    /// Why the request that made the run had it skipped, if it did.
    pub skipped: Option<SkipCause>,
}

/// What a person found out about a run that needs attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    /// The call took effect: go on and verify.
    Applied,
    /// The call did not take effect: send it once more.
    Resend,
    /// The cloud's job is still going: give it `timeout` once more.
    Wait,
    /// End the run as failed.
    Abandon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Cancel,
    /// Cancels a member that has not begun, and lets its rollout go on.
    Skip,
    /// Says that a rollout which halted needs no more attention.
    Dismiss,
    Approve,
    /// Starts a new run with the same input; for a rollout, over its unfinished members.
    Retry,
    Resolve(Resolution),
}

pub type RunStream = BoxStream<'static, Result<Run, Error>>;

/// `by` names the person in the run's record. A daemon puts the token's name in its place.
#[async_trait]
pub trait Service: Send + Sync {
    /// Stores a run, or finds the one that this request repeats or joins. Unless detached, the run is then driven.
    async fn submit(&self, submission: Submission) -> Result<Submitted, Error>;

    /// A dry run that is not stored. It ends skipped, refused, or failed when the cloud does not answer.
    /// `output.would_change` of a skipped one says whether the real run would write.
    async fn preview(&self, submission: Submission) -> Result<Run, Error>;

    async fn run(&self, id: &str) -> Result<Run, Error>;

    async fn runs(&self, query: RunQuery) -> Result<RunPage, Error>;

    /// The run as it is now and after each change. Ends with its first settled state. Following drives nothing.
    async fn follow(&self, id: &str) -> Result<RunStream, Error>;

    /// Returns the run to follow, which after a retry is the new one. With the `question` that the person saw, it is a
    /// [`Error::Conflict`] if the run has moved on since. A retry gets `from` as its trigger.
    async fn answer(&self, id: &str, control: Control, question: Option<&str>, from: Trigger) -> Result<Run, Error>;

    /// For a command's decision that holds whatever the run has come to.
    async fn control(&self, id: &str, control: Control, by: &str) -> Result<Run, Error> {
        self.answer(id, control, None, Trigger { by: Some(by.to_owned()), ..Trigger::new(TriggerKind::Cli) }).await
    }

    /// Drives one unfinished run, or all, as soon as no live process does. Returns them.
    async fn resume(&self, id: Option<&str>) -> Result<Vec<Run>, Error>;

    /// What the run changes, or has changed, on each of its servers. It reads only the store.
    async fn diff(&self, id: &str) -> Result<Diff, Error>;

    /// What [`Self::rollback`] would change, after the checks of a dry run. An error says why there can be none.
    async fn rollback_diff(&self, id: &str) -> Result<Diff, Error>;

    /// Starts a rollout that takes the servers which the run wiped back to what they ran before, or finds it again.
    async fn rollback(&self, id: &str, trigger: Trigger, reason: Option<String>) -> Result<Run, Error>;

    /// An error only if no pool that was asked for could be read.
    async fn status(&self, query: StatusQuery) -> Result<Status, Error>;

    /// Records, on the word of `by`, that the pool's members run its input.
    async fn adopt(&self, pool: &str, request: AdoptRequest, by: &str) -> Result<Adoption, Error>;

    async fn audit(&self, query: AuditQuery) -> Result<AuditPage, Error>;

    async fn pools(&self) -> Result<Vec<PoolStatus>, Error>;

    async fn reset_pool(&self, name: &str, by: &str) -> Result<PoolStatus, Error>;

    async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error>;

    async fn accounts(&self) -> Result<Vec<AccountStatus>, Error>;

    async fn freeze(&self) -> Result<Freeze, Error>;

    async fn set_freeze(&self, frozen: bool, by: &str) -> Result<Freeze, Error>;

    /// Stops driving, within a few seconds, and leaves unfinished runs for the next process. Call it before exiting.
    async fn close(&self);
}
