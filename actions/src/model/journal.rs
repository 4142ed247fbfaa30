//! What a run has learnt and done. Users store journals, so every later release must read this format.

mod resolve;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::{Absence, Boot, StepName, old_labels};

/// Where in its output a run stores [`Journal::new_server_id`].
pub(crate) const NEW_SERVER_ID: &str = "new_server_id";

/// The most that a write can do to its server, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Makes something beside the server, such as a snapshot.
    Aside,
    /// Changes the server while it keeps running, as attaching a network does.
    Minor,
    /// Changes what the next boot is built from, so the revision becomes unknown.
    Configure,
    /// Takes the server out of service for a while.
    Disrupt,
    /// Erases its disk.
    Wipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Kind {
    Read,
    Ensure,
    Once,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    /// Begun, with no write in flight.
    Running,
    /// A write may be on its way, or may have landed.
    Intended,
    Done,
    /// Finally refused; the note says why.
    Refused,
    /// A person says that the call took effect.
    Vouched,
    /// A person asks for the call to be sent once more.
    Resend,
}

/// How far a run has come that deletes its server and creates another, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Replacement {
    /// The run's next wipe is the delete.
    Begun,
    Deleted,
    /// A server was seen to run in its place.
    Running,
}

/// A step's value stays JSON text, since the journal is copied and stored far more often than a value is replayed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Json(Option<Arc<RawValue>>);

impl Json {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let text = to_raw_value(value).expect("journaled values have only text keys");
        Self((text.get() != "null").then(|| text.into()))
    }

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.0.as_deref().map_or("null", RawValue::get))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub effect: Effect,
    pub at: DateTime<Utc>,
    /// What the cloud showed just before, to tell this call's effect from earlier ones.
    pub baseline: Json,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    #[serde(default)]
    id: String,
    /// The label, which is for people only.
    pub name: String,
    pub(crate) kind: Kind,
    pub(crate) status: Status,
    pub attempts: u32,
    pub started_at: DateTime<Utc>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Present while the step's write may have had its effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) intent: Option<Intent>,
    /// A person has resolved this call. It stays the one to resolve even if the repeat is never sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    reopened: bool,
    /// A wait whose time ran out after a wipe. What it waited for may still come.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) overdue: bool,
    /// An unfinished wait during which a person has asked for the latest call again. The cloud is asked first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    resend_asked: bool,
    /// For people only. A step that found a failure may still be done, so that a replay finds the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) failed: bool,
    /// Since when the attempts of an unfinished step count against its time limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trying_since: Option<DateTime<Utc>>,
    /// The store may not know yet that the step has begun.
    #[serde(skip)]
    pub(crate) is_new: bool,
    /// The result; for an unfinished wait, what it has seen so far.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub(crate) value: Json,
}

impl Step {
    /// The same in every release. What differs from run to run follows a colon, as in `delete-volume:<id>`.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn kind(&self) -> &'static str {
        self.kind.into()
    }

    /// `run_is_settled` tells a step that is under way from one that was left unfinished.
    pub fn state(&self, run_is_settled: bool) -> &'static str {
        match self.status {
            _ if self.failed => "failed",
            Status::Done | Status::Vouched => "done",
            Status::Refused => "failed",
            _ if !run_is_settled => "running",
            Status::Intended | Status::Resend => "in_doubt",
            Status::Running if self.overdue => "in_doubt",
            Status::Running => "failed",
        }
    }

    pub(crate) fn fail(&mut self, now: DateTime<Utc>) {
        (self.failed, self.attempts) = (true, self.attempts.max(1));
        self.finished_at.get_or_insert(now);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    #[serde(deserialize_with = "with_ids")]
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    pub evidence: Vec<String>,
    pub output: Map<String, Value>,
    /// The input fields that, given or changed, might lift the run's refusal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused_fields: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    /// Effects of calls that a resolution took out of `steps`. They may still have happened.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier_effects: Vec<Effect>,
    /// A health gate was seen to fail, so a later pass cannot come from the old system.
    pub(crate) gate_seen_closed: bool,
    /// The wipe's place in the cloud's history, once it was seen to end. The gates may still have failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
    /// The run deleted its server, and then brought it back on the disk that it had.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) disk_survived: bool,
    /// It only rises: a replay passes the delete again, and a resolution drops steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    replacement: Option<Replacement>,
    #[serde(skip)]
    would_change: bool,
    /// What a run of this process found for `if_changed`: the build fields in which the server is seen to differ.
    #[serde(skip)]
    pub differences: Vec<String>,
}

fn with_ids<'de, D: Deserializer<'de>>(stored: D) -> Result<Vec<Step>, D::Error> {
    let mut steps = Vec::<Step>::deserialize(stored)?;
    for step in steps.iter_mut().filter(|step| step.id.is_empty()) {
        step.id = old_labels::id_of(&step.name);
        step.trying_since = Some(step.started_at).filter(|_| step.finished_at.is_none() && !step.reopened);
    }
    Ok(steps)
}

impl Journal {
    fn effects(&self) -> impl Iterator<Item = Effect> {
        let intents = self.steps.iter().filter_map(|step| step.intent.as_ref());
        intents.map(|intent| intent.effect).chain(self.earlier_effects.iter().copied())
    }

    /// Whether the run wrote, or may have written, to the cloud.
    pub(crate) fn wrote(&self) -> bool {
        self.effects().next().is_some()
    }

    /// Whether the run changed, or may have changed, its server.
    pub fn changed(&self) -> bool {
        self.effects().any(|effect| effect > Effect::Aside)
    }

    /// Whether the latest write was to the server itself, rather than to something beside it.
    pub(crate) fn has_just_changed(&self) -> bool {
        self.steps.iter().rev().find_map(|step| step.intent.as_ref()).is_some_and(|it| it.effect > Effect::Aside)
    }

    /// Whether the run may have taken its server out of service.
    pub fn disrupted(&self) -> bool {
        self.effects().any(|effect| effect >= Effect::Disrupt)
    }

    pub fn wiped(&self) -> bool {
        self.effects().any(|effect| effect == Effect::Wipe)
    }

    /// Whether the server may have lost the disk that it had.
    pub fn erased_disk(&self) -> bool {
        self.wiped() && !self.disk_survived
    }

    pub fn absence(&self) -> Option<Absence> {
        match self.replacement? {
            Replacement::Begun => self.wiped().then_some(Absence::Possible),
            Replacement::Deleted => Some(Absence::Certain),
            Replacement::Running => None,
        }
    }

    /// False if the run had come that far already.
    pub(crate) fn advance(&mut self, to: Replacement) -> bool {
        let is_further = Some(to) > self.replacement;
        self.replacement = self.replacement.max(Some(to));
        is_further
    }

    /// The wipe that counts went out no sooner than this.
    pub(crate) fn wiped_at(&self) -> Option<DateTime<Utc>> {
        let intents = self.steps.iter().filter_map(|step| step.intent.as_ref());
        let latest = intents.filter(|intent| intent.effect == Effect::Wipe).map(|intent| intent.at).max();
        // A resolution can take the intent out of its step.
        latest.or_else(|| Some(self.steps.iter().rfind(|step| step.reopened)?.started_at))
    }

    /// The server that the run has made in place of its target. A resolution drops steps, but not this.
    pub(crate) fn new_server_id(&self) -> Option<String> {
        self.output.get(NEW_SERVER_ID)?.as_str().map(str::to_owned)
    }

    /// Whether the server may no longer be built from what it was.
    pub fn altered_build(&self) -> bool {
        self.effects().any(|effect| matches!(effect, Effect::Configure | Effect::Wipe))
    }

    /// Until a write depends on them, checks are made again rather than replayed: the cloud has moved on.
    pub(crate) fn forget_stale_checks(&mut self) {
        if !self.wrote() {
            *self = Self::default();
        }
    }

    /// What a dry run of this process found: whether the real run would write.
    pub fn would_change(&self) -> bool {
        self.would_change
    }

    /// Users see it in the run's output.
    pub fn set_would_change(&mut self, would_change: bool) {
        self.would_change = would_change;
        self.output.insert("would_change".into(), would_change.into());
    }

    /// Records a finished phase of a run that has no handler, such as a rollout.
    pub fn log(&mut self, name: &str, started_at: DateTime<Utc>, finished_at: DateTime<Utc>) {
        let step = self.logged(name, Kind::Wait, started_at);
        (step.status, step.attempts) = (Status::Done, 1);
        step.finished_at.get_or_insert(finished_at);
    }

    /// Records where a run has failed, if that was in none of its handler's steps.
    pub fn log_failure(&mut self, name: &str, now: DateTime<Utc>) {
        self.logged(name, Kind::Read, now).fail(now);
    }

    /// Whether no step has failed or was left unfinished.
    pub fn is_all_done(&self) -> bool {
        self.steps.iter().all(|step| matches!(step.status, Status::Done | Status::Vouched) && !step.failed)
    }

    fn logged(&mut self, name: &str, kind: Kind, now: DateTime<Utc>) -> &mut Step {
        self.step(&StepName { id: old_labels::id_of(name), label: name.to_owned() }, kind, now)
    }

    /// The step of this name, begun now if it is new.
    pub(crate) fn step(&mut self, name: &StepName, kind: Kind, now: DateTime<Utc>) -> &mut Step {
        let index = self.steps.iter().position(|step| step.id == name.id).unwrap_or_else(|| {
            self.steps.push(Step {
                id: name.id.clone(),
                name: name.label.clone(),
                kind,
                status: Status::Running,
                attempts: 0,
                started_at: now,
                finished_at: None,
                note: None,
                intent: None,
                reopened: false,
                overdue: false,
                resend_asked: false,
                failed: false,
                trying_since: None,
                is_new: true,
                value: Json::default(),
            });
            self.steps.len() - 1
        });
        &mut self.steps[index]
    }
}
