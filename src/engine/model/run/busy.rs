//! A run whose `before` hook has said "not now".

use serde::{Deserialize, Serialize};

use super::{Phase, Run, Verdict};
use crate::config::Pool;
use crate::engine::model::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    /// None once the wait is over. A rollout ends its members' waits itself, so that they keep to its pace.
    pub ask_again_at: Option<Time>,
    /// The run's deadline from the first "not now" on.
    pub give_up_at: Time,
    /// The server was out of service before this run, so it goes on counting against its pool.
    pub keeps_slot: bool,
}

impl Busy {
    /// After a "not now" from a hook that was started at `asked_at`.
    pub fn after_answer(run: &Run, pool: &Pool, keeps_slot: bool, asked_at: Time, now: Time) -> Self {
        let deadline = run.request.rollout_start_by.unwrap_or(run.start_by());
        let window_end = pool.window.as_ref().and_then(|window| window.next_close(asked_at));
        Self {
            ask_again_at: Some(now + pool.busy_retry),
            give_up_at: window_end.map_or(deadline, |end| end.min(deadline)),
            keeps_slot,
        }
    }
}

impl Run {
    /// Set while the run waits after a "not now".
    pub fn ask_again_at(&self) -> Option<Time> {
        self.busy.filter(|_| !self.has_ended())?.ask_again_at
    }

    pub fn keeps_slot_while_busy(&self) -> bool {
        self.busy.is_some_and(|busy| busy.keeps_slot)
    }

    /// Whether the run waits after a "not now", was cancelled meanwhile, or was skipped for that.
    pub fn is_busy(&self) -> bool {
        match &self.phase {
            Phase::Ended(end) if end.verdict != Verdict::Cancelled => end.stayed_busy,
            _ => self.busy.is_some_and(|busy| busy.ask_again_at.is_some()),
        }
    }

    /// Whether the time has run out, and "not now" is the last that the server's hook said.
    pub fn has_stayed_busy(&self, now: Time) -> bool {
        self.busy.is_some() && !self.has_begun() && now > self.start_by()
    }
}
