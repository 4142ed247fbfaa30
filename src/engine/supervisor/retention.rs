//! Keeps the store bounded. An old run shrinks to a stub that still answers its idempotency key, and later goes too.

use std::convert::Infallible;

use crate::api::Error;
use crate::clock::Clock;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::{Run, RunId};
use crate::engine::tables::{Expiry, History, Runs, Secrets};

const BATCH: usize = 500;

pub struct Retention {
    pub runs: Runs,
    pub history: History,
    pub secrets: Secrets,
    pub expiry: Expiry,
    pub config: LiveConfig,
    pub clock: Clock,
}

impl Retention {
    /// Also readies what remains of the history for its filters.
    pub async fn catch_up(&self) -> Result<(), Error> {
        while self.expire(BATCH).await? {}
        self.history.prepare_searches().await
    }

    /// Does up to `limit` of each kind of work. True if there may be more.
    pub async fn expire(&self, limit: usize) -> Result<bool, Error> {
        let deleted = self.expiry.delete_due(self.clock.now(), limit).await?;
        let shrunk = self.shrink_old_runs(limit).await?;
        Ok(deleted == limit || shrunk == limit)
    }

    async fn shrink_old_runs(&self, limit: usize) -> Result<usize, Error> {
        let retention = chrono::Duration::from_std(self.config.get().store.retention).ok();
        let Some(cutoff) = retention.and_then(|span| self.clock.now().checked_sub_signed(span)) else { return Ok(0) };
        let mut shrunk = 0;
        for (position, summary) in self.history.older_than(Some(&History::position(cutoff, "")), limit).await? {
            let Some(summary) = summary else { continue };
            match self.shrink(&summary.id).await {
                Err(Error::Unreadable(_)) => continue,
                result => result?,
            }
            self.history.remove(&position).await?;
            shrunk += 1;
        }
        Ok(shrunk)
    }

    async fn shrink(&self, id: &RunId) -> Result<(), Error> {
        let Some(run) = self.runs.find(id).await? else { return Ok(()) };
        self.secrets.delete(id, &run.request.fingerprint).await?;
        // Even a run without a key of its own may be the target of an alias.
        self.expiry.delete_run_later(id, self.clock.now()).await?;
        let shrink = |run: &mut Run| {
            run.erase_details();
            Ok::<_, Infallible>(())
        };
        self.runs.update(id, shrink).await.map(drop)
    }
}
