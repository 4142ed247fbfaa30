//! A rule's `reset_first`: the reset that may spare a server its wipe.
//!
//! The reset has a journal of its own. The wipe's journal stays free of writes, so its checks are made again after the wait.

use std::time::Duration;

use rekindle_actions::Journal;
use serde::{Deserialize, Serialize};

use super::Run;
use crate::api::Proof;
use crate::engine::model::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reset {
    /// How long the alert has to resolve, from the end of the reset.
    pub wait: Duration,
    pub stage: Stage,
    pub journal: Journal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    NotBegun,
    UnderWay,
    Done { at: Time, proof: Proof },
}

impl Reset {
    pub(super) fn new(wait: Duration) -> Self {
        Self { wait, stage: Stage::NotBegun, journal: Journal::default() }
    }
}

impl Run {
    fn reset_stage(&self) -> Option<Stage> {
        self.reset.as_ref().map(|reset| reset.stage)
    }

    pub fn reset_wait(&self) -> Option<Duration> {
        self.reset.as_ref().map(|reset| reset.wait)
    }

    /// Whoever joins the run without an alert wants the wipe itself.
    pub fn is_reset_due(&self) -> bool {
        self.reset_stage() == Some(Stage::NotBegun) && self.is_only_for_alerts() && !self.changed()
    }

    pub fn is_resetting(&self) -> bool {
        self.reset_stage() == Some(Stage::UnderWay)
    }

    pub fn reset_done_at(&self) -> Option<Time> {
        let Stage::Done { at, .. } = self.reset_stage()? else { return None };
        Some(at)
    }

    pub(super) fn reset_proof(&self) -> Option<Proof> {
        let Stage::Done { proof, .. } = self.reset_stage()? else { return None };
        Some(proof)
    }

    pub fn reset_journal(&self) -> Option<&Journal> {
        self.reset.as_ref().map(|reset| &reset.journal)
    }

    /// Whether the reset has gone out, or may have.
    pub fn has_sent_reset(&self) -> bool {
        self.reset_journal().is_some_and(Journal::changed)
    }

    /// Whether the run may have taken its server out of service. A reset that was seen to end has brought it back.
    pub fn disrupted(&self) -> bool {
        self.journal.disrupted() || (self.is_resetting() && self.has_sent_reset())
    }

    /// The journal of the handler that is at work.
    pub fn present_journal(&mut self) -> &mut Journal {
        match &mut self.reset {
            Some(reset) if reset.stage == Stage::UnderWay => &mut reset.journal,
            _ => &mut self.journal,
        }
    }
}
