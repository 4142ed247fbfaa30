//! Makes repeated scans cheap. The first scan of a prefix lists its keys, the change feed keeps that list current, and
//! a value is fetched only when a scan reaches it and it has changed.
//!
//! News of a change never carries a value: it only marks the key as unread. So news may come late, twice or out of
//! order, and costs at most a read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::bucket::{Bucket, Latest};
use crate::store::memory::under;
use crate::store::{Entry, Revision, StoreError, USER_DATA_PREFIX};

const CONCURRENT_READS: usize = 32;

#[derive(Default)]
pub(super) struct Listings(Mutex<HashMap<String, Arc<Listing>>>);

#[derive(Default)]
struct Listing {
    listed: OnceCell<()>,
    slots: Mutex<BTreeMap<String, Arc<Slot>>>,
}

/// Replaced, never changed, so that a read can tell whether news came while it was under way.
struct Slot {
    key: String,
    /// The newest revision heard of; zero for a key known only from the list.
    revision: Revision,
    read: Option<Entry>,
}

impl Listings {
    pub async fn scan(
        &self,
        bucket: &Bucket,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        // It takes news before it is listed, so that no write falls between the two.
        let listing = self.0.lock().entry(prefix.to_owned()).or_default().clone();
        listing.listed.get_or_try_init(|| listing.list(bucket, prefix)).await?;

        // A scan of everything is a backup, and user data should not linger in memory.
        let keep_values = !prefix.is_empty() && !prefix.starts_with(USER_DATA_PREFIX);
        let (mut entries, mut after) = (Vec::new(), after.map(str::to_owned));
        loop {
            let wanted = limit - entries.len();
            let page: Vec<_> = under(&listing.slots.lock(), prefix, after.as_deref()).take(wanted).cloned().collect();
            let Some(last) = page.last() else { return Ok(entries) };
            after = Some(last.key.clone());
            let reads: Vec<_> = page.into_iter().map(|slot| listing.read(bucket, slot, keep_values)).collect();
            let found: Vec<_> = futures::stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
            let complete = found.len() < wanted;
            entries.extend(found.into_iter().flatten());
            if complete {
                return Ok(entries);
            }
        }
    }

    pub fn changed(&self, key: &str, revision: Revision) {
        self.each_with(key, |slots| {
            if slots.get(key).is_none_or(|slot| slot.revision < revision) {
                slots.insert(key.to_owned(), Arc::new(Slot { key: key.to_owned(), revision, read: None }));
            }
        });
    }

    /// Only for the feed, which is in order: any later write is still to be announced, or has a higher revision.
    pub fn deleted(&self, key: &str, revision: Revision) {
        self.each_with(key, |slots| {
            if slots.get(key).is_some_and(|slot| slot.revision <= revision) {
                slots.remove(key);
            }
        });
    }

    /// A scan that is under way finishes on the listing that it holds.
    pub fn forget(&self) {
        self.0.lock().clear();
    }

    fn each_with(&self, key: &str, update: impl Fn(&mut BTreeMap<String, Arc<Slot>>)) {
        let listings = self.0.lock();
        let prefixes = key.match_indices('.').map(|(dot, _)| &key[..=dot]).chain([""]);
        prefixes.filter_map(|prefix| listings.get(prefix)).for_each(|listing| update(&mut listing.slots.lock()));
    }
}

impl Listing {
    async fn list(&self, bucket: &Bucket, prefix: &str) -> Result<(), StoreError> {
        let keys = bucket.keys(prefix).await?;
        let mut slots = self.slots.lock();
        for key in keys {
            slots.entry(key.clone()).or_insert_with(|| Arc::new(Slot { key, revision: 0, read: None }));
        }
        Ok(())
    }

    async fn read(&self, bucket: &Bucket, slot: Arc<Slot>, keep_value: bool) -> Result<Option<Entry>, StoreError> {
        if slot.read.is_some() {
            return Ok(slot.read.clone());
        }
        let latest = bucket.read(&slot.key).await?;
        let mut slots = self.slots.lock();
        if slots.get(&slot.key).is_some_and(|current| Arc::ptr_eq(current, &slot)) {
            // A leader that has just been deposed may answer with less than was already heard.
            match &latest {
                Latest::Present(entry) if keep_value && entry.revision >= slot.revision => {
                    let read = Slot { key: entry.key.clone(), revision: entry.revision, read: Some(entry.clone()) };
                    slots.insert(entry.key.clone(), Arc::new(read));
                }
                Latest::Absent { marker } if *marker >= slot.revision => drop(slots.remove(&slot.key)),
                _ => {}
            }
        }
        Ok(latest.into_entry())
    }
}
