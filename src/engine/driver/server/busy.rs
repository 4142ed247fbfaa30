//! The wait after a `before` hook has said "not now".

use std::sync::Arc;
use std::time::Duration;

use rekindle_actions::Stop;
use tokio::time::sleep;

use crate::engine::driver::{Lease, Policy};
use crate::engine::fleet::Slots;
use crate::engine::model::run::{Event, Reason};
use crate::engine::model::{Run, RunId, Time};
use crate::engine::node::{Ownership, Role};
use crate::engine::tables::Runs;

const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub struct BusyWait {
    pub runs: Runs,
    pub slots: Arc<Slots>,
    pub ownership: Arc<Ownership>,
    pub role: Role,
}

impl BusyWait {
    /// Gives up the slot, and waits to ask again. False if there was nothing to wait for.
    pub(super) async fn wait(&self, lease: &Lease, policy: &Policy) -> Result<bool, Stop> {
        let run = lease.snapshot();
        let Some(due) = run.ask_again_at() else { return Ok(false) };
        lease.retry(|| self.slots.give_up(&run)).await?;
        policy.unfix();
        while lease.read(Run::ask_again_at).is_some() {
            if lease.wait(&Reason::Busy, self.may_end_itself(lease, &run, due)).await?.is_some() {
                lease.apply(Event::EndBusyWait { due }).await?;
            }
        }
        Ok(true)
    }

    /// A member's wait is ended by its rollout. A daemon adopts that too, but a command may have taken up the member alone.
    async fn may_end_itself(&self, lease: &Lease, run: &Run, due: Time) {
        lease.clock().sleep_past(due).await;
        match (&run.request.parent, self.role) {
            (None, _) => {}
            (Some(rollout), Role::OneShot) => self.until_left_alone(rollout).await,
            (Some(_), Role::Daemon) => std::future::pending().await,
        }
    }

    /// It sleeps first, so that a command which resumes both has claimed the rollout by then.
    async fn until_left_alone(&self, rollout: &RunId) {
        loop {
            sleep(LOOK_AGAIN).await;
            if let Ok(rollout) = self.runs.get(rollout).await
                && (rollout.has_ended() || self.ownership.is_left_alone(&rollout).await)
            {
                return;
            }
        }
    }
}
