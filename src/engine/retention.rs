//! Keeps the store bounded. An old run shrinks to a stub that still answers its idempotency key, and later goes too.

use std::time::Duration;

use chrono::{DateTime, Utc};
use rekindle_actions::Journal;

use super::history::Summary;
use super::record::{Record, RolloutState};
use super::{Engine, key};
use crate::api::Error;

/// How long a key outlives its run's details: far longer than any redelivery.
const KEY_LIFETIME: Duration = Duration::from_secs(400 * 24 * 3600);
const CHORE_GAP: Duration = Duration::from_secs(60);
const BATCH: usize = 500;

impl Engine {
    /// A daemon's chores.
    pub(super) async fn keep_house(self) {
        let mut reloaded = self.config_changes();
        loop {
            let chores = async {
                self.note_wanted_revisions().await?;
                while self.expire(BATCH).await? {}
                self.drop_undeliverable().await
            };
            if let Err(error) = chores.await {
                tracing::debug!(%error, "cannot tidy the store");
            }
            tokio::time::timeout(CHORE_GAP, reloaded.changed()).await.ok();
        }
    }

    pub(super) async fn delete_at(&self, due: DateTime<Utc>, key: &str) -> Result<(), Error> {
        self.documents().create(&key::expiry(due, key), &key).await.map(drop)
    }

    pub(super) async fn forget_key_later(&self, id: &str) -> Result<(), Error> {
        self.delete_at(self.now() + KEY_LIFETIME, &key::run(id)).await
    }

    /// Does up to `limit` of each kind of work. True if there may be more.
    pub(super) async fn expire(&self, limit: usize) -> Result<bool, Error> {
        let mut due = self.documents().scan::<String>(key::EXPIRY, None, limit).await?;
        let horizon = key::expiry(self.now(), "");
        due.retain(|(entry, _)| *entry < horizon);
        for (entry, key) in &due {
            self.documents().delete(key).await?;
            self.documents().delete(entry).await?;
        }
        let retention = self.config().store.retention;
        let Some(cutoff) =
            chrono::Duration::from_std(retention).ok().and_then(|span| self.now().checked_sub_signed(span))
        else {
            return Ok(due.len() == limit);
        };
        let old = self.documents().scan::<Summary>(key::HISTORY, Some(&key::history(cutoff, "")), limit).await?;
        for (entry, summary) in &old {
            self.shrink(&summary.id).await?;
            self.documents().delete(entry).await?;
        }
        Ok(due.len() == limit || old.len() == limit)
    }

    async fn shrink(&self, id: &str) -> Result<(), Error> {
        let Some(run) = self.find_record(id).await? else { return Ok(()) };
        self.documents().delete(&key::secrets(id, &run.order.fingerprint)).await?;
        // Even a run without a key of its own may be the target of an alias.
        self.forget_key_later(id).await?;
        let shrink = |run: &mut Record| {
            (run.journal, run.rollout) = (Journal::default(), RolloutState::default());
            (run.order.input, run.order.secret_fields) = (Default::default(), vec!["input".into()]);
            (run.hooks, run.decisions) = (Vec::new(), Vec::new());
            Ok::<_, std::convert::Infallible>(())
        };
        self.update_record(id, shrink).await.map(drop)
    }
}
