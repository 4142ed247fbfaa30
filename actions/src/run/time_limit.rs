//! Time limits count from when their step first began, so a run that is resumed again and again still ends.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::Instant;

use super::{Context, Retry};
use crate::model::journal::Kind;
use crate::model::{StepName, Stop};

/// What a resumed step has for its attempts when its time is up, so that one passing error does not end the run.
const LAST_TRIES: Duration = Duration::from_secs(10);
/// Most steps end sooner, and are spared a write to the store.
const SAVE_AFTER: Duration = Duration::from_secs(5);

impl Context {
    /// When this wait first began, in this process or an earlier one. A person's resolution begins it anew.
    pub(crate) fn wait_began(&self, name: &StepName) -> Instant {
        let waited = self.since(self.with_step(name, Kind::Wait, |step| step.started_at));
        Instant::now().checked_sub(waited).unwrap_or_else(Instant::now)
    }

    pub(super) fn since(&self, time: DateTime<Utc>) -> Duration {
        (self.host.now() - time).to_std().unwrap_or_default()
    }

    pub(super) fn time_left(&self, limit: Duration, began: DateTime<Utc>) -> Duration {
        limit.saturating_sub(self.since(began)).max(LAST_TRIES.min(limit))
    }

    pub(super) fn retry(&self, name: &StepName, kind: Kind) -> Retry {
        let now = self.host.now();
        let began = self.with_step(name, kind, |step| *step.trying_since.get_or_insert(now));
        Retry::new(self.time_left(self.timeout(), began), self.journal().wrote())
    }

    /// Makes sure that the store knows of a step that is taking a while. Before any write, a resumed run starts over.
    pub(super) async fn save_beginning(&self, name: &StepName, kind: Kind) -> Result<(), Stop> {
        let is_due = self.with_step(name, kind, |step| {
            self.since(step.started_at) >= SAVE_AFTER && std::mem::take(&mut step.is_new)
        });
        if is_due && self.journal().wrote() {
            self.save().await?;
        }
        Ok(())
    }
}
