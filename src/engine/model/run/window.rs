//! A run whose deadline is the end of its pool's window.

use super::{Phase, Run};
use crate::api::TriggerKind;
use crate::engine::model::{PoolName, Time};

impl Run {
    /// The pool whose window gives the run its deadline, since its request gave none.
    pub fn window_pool(&self) -> Option<&PoolName> {
        let pool = self.pool.as_ref().filter(|terms| terms.has_window && self.request.start_within.is_none());
        pool.map(|terms| &terms.name)
    }

    /// For such a run the end of the window is no failure, since there will be another tick.
    pub fn is_tick_in_window(&self) -> bool {
        self.request.trigger.kind == TriggerKind::Schedule
            && self.request.retry_of.is_none()
            && self.window_pool().is_some()
    }

    pub fn is_left_to_next_tick(&self, now: Time) -> bool {
        self.is_tick_in_window() && now > self.start_by()
    }

    /// For a rollout that is carried out: whether it has yet to come to some member.
    pub fn has_untouched_members(&self) -> bool {
        !self.request.dry_run && self.members().iter().any(|member| member.state.is_none())
    }

    /// Whether the run has ended with work that it left to the next tick.
    pub fn window_closed(&self) -> bool {
        matches!(&self.phase, Phase::Ended(end) if end.window_closed)
    }
}
