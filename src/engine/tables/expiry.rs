//! `expiry.<time>.<key>`: asks for a key to be deleted at a time. Soonest first.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Documents};
use super::{alerts, runs, secrets};
use crate::api::Error;
use crate::engine::model::{Run, RunId, Time};

pub(super) const PREFIX: &str = "expiry.";
/// How long an idempotency key outlives its run's details: far longer than any redelivery.
const KEY_LIFETIME: Duration = Duration::from_secs(400 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) struct KeyToDelete(String);

impl Document for KeyToDelete {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Expiry(pub(super) Arc<Documents>);

fn entry_key(due: Time, key: &str) -> String {
    format!("{PREFIX}{:012}.{key}", due.timestamp())
}

impl Expiry {
    /// For a run that has lost its details, or an alias.
    pub async fn delete_run_later(&self, id: &RunId, now: Time) -> Result<(), Error> {
        self.add(now + KEY_LIFETIME, runs::key(id)).await
    }

    pub async fn delete_secrets_at(&self, run: &Run, due: Time) -> Result<(), Error> {
        self.add(due, secrets::key(&run.id, &run.request.fingerprint)).await
    }

    /// Deletes up to `limit` keys that are due, and says how many.
    pub async fn delete_due(&self, now: Time, limit: usize) -> Result<usize, Error> {
        let horizon = entry_key(now, "");
        let mut deleted = 0;
        for (entry, KeyToDelete(key)) in self.0.scan(PREFIX, None, limit).await?.readable() {
            if entry >= horizon {
                break;
            }
            if key.starts_with(secrets::PREFIX) {
                secrets::delete(&self.0, &key).await?;
            } else if !key.starts_with(alerts::PREFIX) {
                self.0.delete(&key).await?;
            } else if let Some(later) = alerts::delete_if_silent(&self.0, &key, now).await? {
                self.add(later, key).await?;
            }
            self.0.delete(&entry).await?;
            deleted += 1;
        }
        Ok(deleted)
    }

    pub(super) async fn add(&self, due: Time, key: String) -> Result<(), Error> {
        self.0.create(&entry_key(due, &key), &KeyToDelete(key)).await.map(drop)
    }
}
