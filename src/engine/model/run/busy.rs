//! A run whose `before` hook has said "not now".

use serde::{Deserialize, Serialize};

use super::Run;
use crate::config::Pool;
use crate::engine::model::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    /// None once the wait is over. A rollout ends its members' waits itself, so that they keep to its pace.
    pub ask_again_at: Option<Time>,
    /// The run's deadline from the first "not now" on.
    pub give_up_at: Time,
}

impl Busy {
    /// After a "not now" from a hook that was started at `asked_at`.
    pub fn after_answer(run: &Run, pool: &Pool, asked_at: Time, now: Time) -> Self {
        let deadline = run.request.rollout_start_by.unwrap_or(run.start_by());
        let window_end = pool.window.as_ref().and_then(|window| window.next_close(asked_at));
        Self {
            ask_again_at: Some(now + pool.busy_retry),
            give_up_at: window_end.map_or(deadline, |end| end.min(deadline)),
        }
    }
}
