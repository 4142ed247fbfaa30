//! A run as users see it. Only the parts for operators can hold a secret.

use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};
use rekindle_actions::{Absence, Boot, CloudKind, Member, Progress, Proof, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Diff;

/// One execution of an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: String,
    pub action: String,
    pub state: State,
    pub account: String,
    pub cloud: CloudKind,
    /// Null for a rollout, and until a name is pinned to an id.
    pub server_id: Option<String>,
    pub server_name: Option<String>,
    pub pool: Option<String>,
    pub trigger: Trigger,
    /// The input, with user data and other secrets replaced by their digests.
    pub input: Map<String, Value>,
    /// The input's `reason`. Left out if none was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the server is now built from, once that is known.
    pub revision: Option<String>,
    pub proof: Option<Proof>,
    /// The verdict, or what the run is doing or waiting for.
    pub message: String,
    /// For a run that waits for a person: `message` without the commands that it advises. Left out otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brief: Option<String>,
    /// Names what the run now asks of a person. Send it with an approval, a resolution or a retry, which is then
    /// refused if the run has moved on. Left out if the run asks nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// It needs attention only because the cloud's job outlasted `timeout`, so `wait` resolves it. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_keep_waiting: bool,
    /// Those who asked for a run that awaits approval, if its pool has `self_approval = false`. Left out if empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub may_not_approve: Vec<String>,
    /// What holds up a queued run. Left out if nothing does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<WaitsFor>,
    /// The freeze holds the run, or members of the rollout, and it is given up at this time. Left out otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_until: Option<DateTime<Utc>>,
    /// `message` as everyone may see it, where that differs.
    #[serde(skip)]
    pub public_message: Option<String>,
    /// For a refused run: the input fields that, given or changed, might lift the refusal. Left out if none is known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_fields: Vec<String>,
    pub warnings: Vec<String>,
    /// The observations behind the verdict.
    pub evidence: Vec<String>,
    pub steps: Vec<Step>,
    /// What the action made, such as `snapshot_id`.
    pub output: Map<String, Value>,
    pub progress: Option<Progress>,
    /// Whether the run changed, or may have changed, its server.
    pub changed: bool,
    /// A run on one server has sent the call that erases the disk, or may have. It is false again while the run is
    /// about to resend that call. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wipe_sent: bool,
    /// It has deleted its server, or may have, and has seen none run in its place. Left out otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absence: Option<Absence>,
    /// Its `before` hook said "not now": it waits to ask again, or was skipped for that. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub busy: bool,
    /// When a busy server is next asked. Left out unless the run waits for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask_again_at: Option<DateTime<Utc>>,
    /// Scheduled work that was left undone, since its pool's window closed. The next tick takes it up. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub window_closed: bool,
    /// Unfinished, yet no live process drives it: `rekindle runs resume` does.
    pub orphaned: bool,
    pub cancel_requested: bool,
    /// A rollout's servers, in the order it takes them.
    pub members: Vec<Member>,
    /// How many of them count against `max_failures`. Left out unless it is a rollout that has not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failures: Option<usize>,
    /// The rollout that started this run.
    pub parent: Option<String>,
    pub retry_of: Option<String>,
    /// The run that this one undoes. Left out unless it is a rollback, or a member or a retry of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_of: Option<String>,
    /// This run's own retry, which may have one in turn. Left out if there is none, and in lists of runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retried_by: Option<String>,
    /// The rollout that undoes this run. Left out if there is none, and in lists of runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back_by: Option<String>,
    /// A later run that has done the work of this one, so that no retry is needed. Left out in lists of runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repaired_by: Option<String>,
    /// A rollout that halted, and that nobody has dealt with. Left out if false, and in lists of runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub halted: bool,
    /// Only in a preview that asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Diff>,
    /// Shown to operators only.
    pub hooks: Vec<HookOutput>,
    /// What `ready_cloud_init` found on the server; for a rollout, on the one that halted it. Null unless an operator asks.
    #[serde(default)]
    pub boot: Option<Boot>,
    pub decisions: Vec<Decision>,
    pub created_at: DateTime<Utc>,
    /// A run that has not started by then is refused.
    pub start_by: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
}

impl Run {
    /// Succeeded, or found nothing to do.
    pub fn is_done(&self) -> bool {
        self.state.is_good() && !self.busy && !self.window_closed
    }

    /// The run as viewers, events and notifications may show it: a hook or a boot can print anything.
    pub fn public(mut self) -> Self {
        if let Some(message) = self.public_message.take() {
            self.progress = self.progress.map(|progress| Progress { message: message.clone(), ..progress });
            self.message = message;
        }
        self.boot = None;
        self.diff = self.diff.map(Diff::public);
        self.hooks.iter_mut().for_each(|hook| hook.output = None);
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitsFor {
    Freeze,
    Breaker,
    Slot,
    /// Another run on the same server.
    Lock,
    Window,
    /// The time to ask a busy server again.
    Busy,
    /// Something that only a newer release knows.
    #[serde(other)]
    Other,
}

/// A value of a run's `output`, for people. In a list of texts, such as host keys, each begins a new line.
pub fn output_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() && items.iter().all(Value::is_string) => {
            items.iter().map(|item| format!("\n{}", output_text(item))).collect()
        }
        _ => value.to_string(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TriggerKind {
    Cli,
    Terraform,
    Http,
    /// A direct request over NATS.
    Nats,
    /// A rule on a NATS subject.
    Rule,
    /// A rule on a webhook.
    Webhook,
    Schedule,
}

/// What started a run. A rollout's members carry their rollout's trigger, and a retry that of whoever retried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Trigger {
    pub kind: TriggerKind,
    /// The rule or schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The token's name, or the local user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Left out unless an alert caused the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alert: Option<Alert>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    /// Its `alertname` label.
    pub name: Option<String>,
    pub fingerprint: String,
    /// Its `startsAt`, as first received.
    pub started_at: DateTime<Utc>,
    /// Left out unless the alert had resolved at this time, and has come back without a new start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub returned_after: Option<DateTime<Utc>>,
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_ref().unwrap_or(&self.fingerprint);
        write!(f, "{name}, firing since {}", self.started_at.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

impl Trigger {
    pub fn new(kind: TriggerKind) -> Self {
        Self { kind, name: None, by: None, alert: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub name: String,
    /// `read`, `ensure`, `once` or `wait`.
    pub kind: String,
    /// `running`, `done`, `in_doubt` or `failed`.
    pub state: String,
    pub attempts: u32,
    pub note: Option<String>,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
}

/// The latest execution of one of the pool's commands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HookOutput {
    /// `before`, `secrets`, `ready` or `after`.
    pub name: String,
    pub passed: bool,
    /// The end of its stdout and stderr. Null unless an operator asks.
    pub output: Option<String>,
}

/// Something a person did to a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// `approved`, `cancelled`, `skipped`, `applied`, `resend`, `wait`, `abandon` or `dismissed`.
    pub what: String,
    pub by: String,
    pub at: DateTime<Utc>,
}
