//! What people have decided about a run, and what it asks of them next.

use serde::{Deserialize, Serialize};

use super::{Phase, Reason, Run};
use crate::api;
use crate::engine::model::{RunId, Time, digest};

#[derive(Clone, Debug, Default)]
pub struct Decisions(Vec<Decision>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    what: DecisionKind,
    by: String,
    at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DecisionKind {
    Approved,
    Cancelled,
    Skipped,
    Applied,
    Resend,
    Wait,
    Abandon,
    Dismissed,
}

impl DecisionKind {
    /// Follows the person's name.
    fn in_words(self) -> &'static str {
        match self {
            Self::Approved => "approved it",
            Self::Cancelled => "cancelled it",
            Self::Skipped => "skipped it",
            Self::Applied => "said that its call took effect",
            Self::Resend => "had its call sent again",
            Self::Wait => "let it keep waiting",
            Self::Abandon => "gave it up",
            Self::Dismissed => "dismissed it",
        }
    }
}

/// Who stopped a run before its end.
#[derive(Debug, PartialEq, Eq)]
pub enum Stopper<'a> {
    /// For a member, this counts against the rollout.
    Cancelled(&'a str),
    /// The rollout goes on without this member.
    Skipped(&'a str),
    /// The member's rollout had halted or was cancelled.
    Rollout,
}

impl Decisions {
    pub(super) fn record(&mut self, what: DecisionKind, by: &str, at: Time) {
        self.0.push(Decision { what, by: by.to_owned(), at });
    }

    /// Who first made a decision of this kind.
    pub(super) fn by(&self, what: DecisionKind) -> Option<&str> {
        self.0.iter().find(|decision| decision.what == what).map(|decision| decision.by.as_str())
    }

    /// Those that the first release knows, and the others. It could not read a run with the others among its own.
    pub(super) fn into_stored(self) -> (Vec<Decision>, Vec<Decision>) {
        use DecisionKind::{Dismissed, Skipped, Wait};
        self.0.into_iter().partition(|decision| !matches!(decision.what, Skipped | Wait | Dismissed))
    }

    pub(super) fn from_stored(mut decisions: Vec<Decision>, others: Vec<Decision>) -> Self {
        for other in others {
            let place = decisions.iter().position(|decision| decision.at > other.at);
            decisions.insert(place.unwrap_or(decisions.len()), other);
        }
        Self(decisions)
    }

    pub(super) fn view(&self) -> Vec<api::Decision> {
        let view = |it: &Decision| api::Decision { what: it.what.to_string(), by: it.by.clone(), at: it.at };
        self.0.iter().map(view).collect()
    }

    /// Whether a person has told the run to go on after doubt.
    pub fn has_resolution(&self) -> bool {
        use DecisionKind::{Applied, Resend, Wait};
        self.0.iter().any(|decision| matches!(decision.what, Applied | Resend | Wait))
    }

    pub fn is_dismissed(&self) -> bool {
        self.by(DecisionKind::Dismissed).is_some()
    }
}

/// The name under which a rollout cancels its members.
pub fn as_decider(rollout: &RunId) -> String {
    format!("rollout {rollout}")
}

/// As `rollout` sees it, of which the run is a member.
pub fn stopper<'a>(run: &'a Run, rollout: &RunId) -> Option<Stopper<'a>> {
    if let Some(by) = run.decisions.by(DecisionKind::Skipped) {
        return Some(Stopper::Skipped(by));
    }
    let by = run.decisions.by(DecisionKind::Cancelled)?;
    Some(if as_decider(rollout) == by { Stopper::Rollout } else { Stopper::Cancelled(by) })
}

/// A run is approved once and retried once, but can come into doubt again and again.
pub fn question(run: &Run) -> Option<String> {
    match &run.phase {
        Phase::Waiting(Reason::Approval) => Some("approval".into()),
        Phase::InDoubt { .. } => {
            Some(format!("doubt-{}", digest(&[&run.since.to_rfc3339(), &run.decisions.0.len().to_string()])))
        }
        Phase::Ended(_) if run.has_work_left() => Some("retry".into()),
        _ => None,
    }
}

/// Why a decision that answers `answered` does not count. One that names no question always does.
pub fn refuse_stale(run: &Run, answered: Option<&str>) -> Result<(), api::Error> {
    if answered.is_none() || answered == question(run).as_deref() {
        return Ok(());
    }
    let last = run.decisions.0.last().map(|it| format!(" ({} {})", it.by, it.what.in_words()));
    Err(api::Error::Conflict(format!(
        "run {} has moved on since you looked{}, so nothing was done; look at it again",
        run.id,
        last.unwrap_or_default()
    )))
}
