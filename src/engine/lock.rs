//! A server's lock. It belongs to a run, not a process, and never expires: only the end of that run frees it.

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{Engine, Role, key};
use crate::api::{Error, State};

/// Begins the message of a run that waits for a lock.
pub const WAITING_FOR_RUN: &str = "waiting for run";

#[derive(Default, Serialize, Deserialize)]
struct ServerLock {
    holder: Option<String>,
    /// In order of arrival.
    waiting: Vec<String>,
}

impl Engine {
    /// Takes the lock, or a place in its queue. Returns the run that is in the way. Those in `pass` may be overtaken.
    pub(super) async fn try_lock(&self, key: &str, run: &str, pass: &[String]) -> Result<Option<String>, Error> {
        let take = |doc: &mut Option<ServerLock>| {
            let lock = doc.get_or_insert_default();
            let ahead = lock.waiting.iter().take_while(|id| *id != run).find(|id| !pass.contains(id));
            let blocker = lock.holder.as_ref().or(ahead).filter(|id| *id != run).cloned();
            if blocker.is_none() {
                lock.holder = Some(run.to_owned());
                lock.waiting.retain(|id| id != run);
            } else if !lock.waiting.iter().any(|id| id == run) {
                lock.waiting.push(run.to_owned());
            }
            blocker
        };
        self.documents().update(key, take).await
    }

    pub(super) async fn unlock(&self, key: &str, run: &str) -> Result<(), Error> {
        let leave = |doc: &mut Option<ServerLock>| {
            if let Some(lock) = doc {
                lock.holder.take_if(|holder| holder == run);
                lock.waiting.retain(|id| id != run);
            }
            doc.take_if(|lock| lock.holder.is_none() && lock.waiting.is_empty());
        };
        self.documents().update(key, leave).await
    }

    /// The unfinished run that holds the server's lock.
    pub(super) async fn lock_holder(&self, record: &Record, server_id: &str) -> Result<Option<String>, Error> {
        let lock = self.documents().get::<ServerLock>(&key::lock(record.order.cloud, server_id)).await?;
        let Some(holder) = lock.and_then(|lock| lock.holder) else { return Ok(None) };
        Ok(self.find_record(&holder).await?.filter(|holder| !holder.state.is_final()).map(|holder| holder.id))
    }

    /// Clears away a blocker that has ended, or says what to wait for.
    pub(super) async fn examine_blocker(
        &self,
        key: &str,
        blocker: &str,
        pass: &mut Vec<String>,
    ) -> Result<Option<String>, Error> {
        let other = match self.find_record(blocker).await? {
            Some(other) if !other.state.is_final() => other,
            ended => {
                if let Some(ended) = ended {
                    self.release(&ended).await?;
                }
                return self.unlock(key, blocker).await.and(Ok(None));
            }
        };
        let (_, orphaned) = self.pulse(&other).await;
        // Nothing may ever come back for a command that was killed while it queued.
        if orphaned && self.0.role == Role::OneShot && !pass.contains(&other.id) {
            pass.push(other.id);
            return Ok(None);
        }
        Ok(Some(match other.state {
            State::NeedsAttention => {
                format!(
                    "{WAITING_FOR_RUN} {blocker} on this server, which needs attention: `rekindle runs resolve {blocker}`"
                )
            }
            _ if orphaned => {
                format!(
                    "{WAITING_FOR_RUN} {blocker} on this server, whose process is gone: `rekindle runs resume {blocker}`"
                )
            }
            _ => format!("{WAITING_FOR_RUN} {blocker} on this server"),
        }))
    }
}
