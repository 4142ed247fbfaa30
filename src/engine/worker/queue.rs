//! Waiting: for a server's lock, and in general. A run that waits says what for, and stops when cancelled or too late.

use std::time::Duration;

use rekindle_actions::{Host, Lock, Stop};
use tokio::time::sleep;

use super::Worker;
use crate::api::State;
use crate::engine::record::Record;
use crate::engine::{key, locked};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Worker {
    pub(super) async fn pin_and_lock(&self, server_id: &str) -> Result<Lock, Stop> {
        let record = self.snapshot();
        let mut id = server_id.to_owned();
        if !record.journal.changed() {
            id = self.follow_moves(&record, id).await?;
        }
        locked(&self.placement).server_id = Some(id.clone());
        if record.order.dry_run {
            return Ok(self
                .patiently(|| self.engine.lock_holder(&record, &id))
                .await?
                .map_or(Lock::Held, Lock::HeldBy));
        }
        let key = key::lock(record.order.cloud, &id);
        let blocker = self.patiently(|| self.engine.try_lock(&key, &self.id, &[])).await?;
        locked(&self.arrival).take();
        Ok(if blocker.is_none() { Lock::Held } else { Lock::Queued })
    }

    /// A request that queued while its server was recreated follows it. A later one names a server that is gone.
    async fn follow_moves(&self, record: &Record, mut id: String) -> Result<String, Stop> {
        let cloud = record.order.cloud;
        while let Some(moved) = self.patiently(|| self.engine.server_record(cloud, &id)).await?.moved_to {
            let key = key::lock(cloud, &id);
            self.patiently(|| self.engine.unlock(&key, &self.id)).await?;
            if moved.at < record.order.created_at && record.order.parent.is_none() {
                let now = self.patiently(|| self.engine.current_id(cloud, &id)).await?;
                return Err(Stop::Refused(format!("server {id} was recreated and is now {now}; use that id")));
            }
            id = moved.id;
        }
        Ok(id)
    }

    pub(super) async fn queue_for_server(&self) -> Result<(), Stop> {
        let record = self.snapshot();
        let key = key::lock(record.order.cloud, record.server_id.as_deref().unwrap_or_default());
        let (mut changed, mut pass) = (self.engine.documents().listen(&key), Vec::new());
        while let Some(blocker) = self.patiently(|| self.engine.try_lock(&key, &self.id, &pass)).await? {
            match self.engine.examine_blocker(&key, &blocker, &mut pass).await {
                Ok(Some(reason)) => drop(self.waiting(State::Queued, &reason, changed.wait(LOOK_AGAIN)).await?),
                Ok(None) => {}
                Err(error) => self.bear(error).await?,
            }
        }
        Ok(())
    }

    /// Says that the run waits, then waits for `event`. `None` means that its record changed first.
    pub(super) async fn waiting<T>(
        &self,
        state: State,
        reason: &str,
        event: impl Future<Output = T>,
    ) -> Result<Option<T>, Stop> {
        self.set_progress(None);
        let fits = |record: &Record| state != State::AwaitingApproval || !record.approved;
        if self.peek(|record| (record.state, record.message.as_str()) != (state, reason)) {
            let say = |record: &mut Record| {
                if fits(record) {
                    record.enter(state, reason, self.engine.now());
                }
            };
            self.write(say).await?;
        }
        let mut decided = self.record.subscribe();
        self.stop_if_due(reason)?;
        if !self.peek(fits) {
            return Ok(None);
        }
        let left = self.engine.0.clock.until(self.start_by());
        tokio::select! {
            biased;
            value = event => Ok(Some(value)),
            _ = decided.changed() => Ok(None),
            () = sleep(left + Duration::from_millis(1)) => self.stop_if_due(reason).and(Ok(None)),
        }
    }

    fn start_by(&self) -> chrono::DateTime<chrono::Utc> {
        self.peek(|record| locked(&self.placement).start_by(record))
    }

    /// `doing` says what kept the run from starting.
    pub(super) fn stop_if_due(&self, doing: &str) -> Result<(), Stop> {
        let start_by = self.start_by();
        if self.is_cancelled() {
            return Err(Stop::Cancelled);
        }
        if self.engine.now() > start_by {
            let start_by = start_by.to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
            return Err(Stop::Refused(format!(
                "not started by {start_by}, the end of its `start_within` ({doing}); if it is still wanted, submit it again"
            )));
        }
        Ok(())
    }
}
