//! A store that lasts as long as the process. It uses no threads, so it works on paused Tokio time.

use std::collections::BTreeMap;
use std::ops::Bound;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::broadcast;

use super::{CHANGE_BACKLOG, Change, Entry, Revision, Store, StoreError, require_key};

pub struct MemoryStore {
    state: Mutex<State>,
    changes: broadcast::Sender<Change>,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<String, Entry>,
    last_revision: Revision,
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self { state: Mutex::default(), changes: broadcast::Sender::new(CHANGE_BACKLOG) }
    }
}

impl MemoryStore {
    fn state_if(&self, key: &str, expected: Option<Revision>) -> Result<MutexGuard<'_, State>, StoreError> {
        let state = self.state.lock();
        let current = state.entries.get(key).map(|entry| entry.revision);
        if current == expected { Ok(state) } else { Err(StoreError::Conflict) }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        Ok(self.state.lock().entries.get(key).cloned())
    }

    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, StoreError> {
        require_key(key)?;
        let mut state = self.state_if(key, expected)?;
        state.last_revision += 1;
        let revision = state.last_revision;
        state.entries.insert(key.to_owned(), Entry { key: key.to_owned(), value, revision });
        let _ = self.changes.send(Change::Key(key.into()));
        Ok(revision)
    }

    async fn delete(&self, key: &str, expected: Revision) -> Result<(), StoreError> {
        self.state_if(key, Some(expected))?.entries.remove(key);
        let _ = self.changes.send(Change::Key(key.into()));
        Ok(())
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>, StoreError> {
        Ok(under(&self.state.lock().entries, prefix, after).take(limit).cloned().collect())
    }

    fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }
}

/// The values whose keys start with `prefix` and sort after `after`.
pub(super) fn under<'a, V>(
    map: &'a BTreeMap<String, V>,
    prefix: &'a str,
    after: Option<&'a str>,
) -> impl Iterator<Item = &'a V> {
    // No key equals a prefix, which is empty or ends in a dot.
    let start = after.unwrap_or_default().max(prefix);
    map.range::<str, _>((Bound::Excluded(start), Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(prefix))
        .map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn keeps_the_contract_on_paused_time() {
        let store = Arc::new(MemoryStore::default());
        crate::store::contract::check(store.clone(), store).await;
    }
}
