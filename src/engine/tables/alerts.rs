//! `alert.<digest>`: the latest firing of one alert for one rule, and whether it has resolved.

use std::sync::Arc;
use std::time::Duration;

use super::documents::{Document, Documents, unless_unreadable};
use super::expiry::Expiry;
use crate::api::Error;
use crate::engine::model::alert::{AlertId, AlertRecord, Firing};
use crate::engine::model::{Time, digest};

pub(super) const PREFIX: &str = "alert.";
/// How long a record outlives the last notification that its alert fires.
const LIFETIME: Duration = Duration::from_hours(7 * 24);

impl Document for AlertRecord {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Alerts(pub(super) Arc<Documents>);

fn key(alert: &AlertId) -> String {
    format!("{PREFIX}{}", digest(&[&alert.rule, &alert.fingerprint]))
}

impl Alerts {
    /// `starts_at` is for an alert that has no record yet. `change` may be called again, also on its own work.
    pub async fn update<R>(
        &self,
        alert: &AlertId,
        starts_at: Time,
        now: Time,
        mut change: impl FnMut(&mut AlertRecord) -> R,
    ) -> Result<R, Error> {
        let key = key(alert);
        if self.0.get::<AlertRecord>(&key).await?.is_none() {
            Expiry(self.0.clone()).add(now + LIFETIME, key.clone()).await?;
        }
        let change = |doc: &mut Option<AlertRecord>| {
            change(doc.get_or_insert_with(|| AlertRecord::new(alert.clone(), starts_at, now)))
        };
        self.0.update(&key, change).await
    }

    pub async fn latest_firing(&self, alert: &AlertId) -> Result<Option<Firing>, Error> {
        Ok(self.0.get::<AlertRecord>(&key(alert)).await?.map(|record| record.latest))
    }

    pub async fn has_resolved(&self, firing: &Firing) -> Result<bool, Error> {
        let record = unless_unreadable(self.0.get::<AlertRecord>(&key(&firing.alert)).await)?;
        Ok(record.is_some_and(|record| record.has_resolved(firing)))
    }
}

/// Deletes the record, unless its alert has fired lately. Then it says when to look again.
pub(super) async fn delete_if_silent(documents: &Documents, key: &str, now: Time) -> Result<Option<Time>, Error> {
    let delete = |doc: &mut Option<AlertRecord>| {
        doc.take_if(|record| record.heard_at + LIFETIME <= now);
        doc.as_ref().map(|_| now + LIFETIME)
    };
    unless_unreadable(documents.update(key, delete).await)
}
