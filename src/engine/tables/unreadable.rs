//! Documents that this release cannot read, and `discarded.<key>`: the copy of one that a person has cleared away.

use std::sync::Arc;

use super::documents::{Document, Documents, decode};
use super::{
    Delivery, Heartbeat, OpenEntry, ScheduleRecord, Summary, alerts, audit, expiry, freeze, heartbeats, history, joins,
    kept, locks, open_runs, outbox, plans, pools, quotas, runs, schedules, secrets, sequence, servers,
};
use crate::api::{AuditEntry, Error, Freeze};
use crate::engine::model::alert::AlertRecord;
use crate::engine::model::lock::ServerLock;
use crate::engine::model::quota::Quota;
use crate::engine::model::registry::Registry;
use crate::engine::model::server::ServerRecord;
use crate::engine::model::slot::PoolState;
use crate::store::Entry;

const DISCARDED: &str = "discarded.";

type Check = fn(&[u8]) -> bool;

/// Every kind of document, by its key or the start of its keys. The first that fits counts.
const KINDS: &[(&str, Check)] = &[
    (alerts::PREFIX, reads_as::<AlertRecord>),
    (audit::PREFIX, reads_as::<AuditEntry>),
    (expiry::PREFIX, reads_as::<expiry::KeyToDelete>),
    (freeze::KEY, reads_as::<Freeze>),
    (heartbeats::PREFIX, reads_as::<Heartbeat>),
    (history::PREFIX, reads_as::<Summary>),
    (joins::PREFIX, reads_as::<joins::Join>),
    (kept::PREFIX, reads_as::<kept::Held>),
    (locks::PREFIX, reads_as::<ServerLock>),
    (open_runs::PREFIX, reads_as::<OpenEntry>),
    (outbox::PREFIX, reads_as::<Delivery>),
    (plans::PREFIX, reads_as::<plans::Part>),
    (pools::PREFIX, reads_as::<PoolState>),
    (pools::REGISTRY, reads_as::<Registry>),
    (quotas::PREFIX, reads_as::<Quota>),
    (runs::PREFIX, reads_as::<runs::Stored>),
    (schedules::PREFIX, reads_as::<ScheduleRecord>),
    (secrets::PREFIX, reads_as::<secrets::Stored>),
    (sequence::KEY, reads_as::<sequence::Latest>),
    (servers::PREFIX, reads_as::<ServerRecord>),
];

fn reads_as<T: Document>(bytes: &[u8]) -> bool {
    decode::<T>(bytes).is_some()
}

fn is_unreadable(entry: &Entry) -> bool {
    KINDS.iter().find(|(start, _)| entry.key.starts_with(start)).is_some_and(|(_, reads)| !reads(&entry.value))
}

#[derive(Clone)]
pub struct Unreadable(pub(super) Arc<Documents>);

impl Unreadable {
    /// The keys that this process has failed to read, and that nobody has mended or discarded since.
    pub async fn keys(&self) -> Result<Vec<String>, Error> {
        for key in self.0.unreadable() {
            if !self.0.store.get(&key).await?.as_ref().is_some_and(is_unreadable) {
                self.0.forget_unreadable(&key);
            }
        }
        Ok(self.0.unreadable())
    }

    /// Takes an unreadable document out of use. Returns the key of its copy; of user data, none is kept.
    pub async fn discard(&self, key: &str) -> Result<Option<String>, Error> {
        let missing =
            || Error::NotFound(format!("the store holds no {key:?}; `rekindle runs list` names what it cannot read"));
        let entry = self.0.store.get(key).await?.ok_or_else(missing)?;
        if !is_unreadable(&entry) {
            return Err(Error::Conflict(format!("{key} can be read, and only what cannot be read may be discarded")));
        }
        let copy = (!key.starts_with(secrets::PREFIX)).then(|| format!("{DISCARDED}{key}"));
        if let Some(copy) = &copy {
            let earlier = self.0.store.get(copy).await?.map(|earlier| earlier.revision);
            self.0.store.put(copy, entry.value, earlier).await?;
        }
        if let Some(id) = key.strip_prefix(runs::PREFIX) {
            self.0.replace(key, &runs::Stored::Discarded).await?;
            for secrets in self.0.store.scan(&format!("{}{id}.", secrets::PREFIX), None, usize::MAX).await? {
                self.0.delete(&secrets.key).await?;
            }
            self.0.delete(&open_runs::key(&id.into())).await?;
        } else if key.starts_with(open_runs::PREFIX) {
            // Without its entry, the run would never be found again.
            self.0.replace(key, &OpenEntry::default()).await?;
        } else {
            self.0.delete(key).await?;
        }
        Ok(copy)
    }
}
