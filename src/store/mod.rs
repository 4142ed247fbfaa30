//! Durable bytes under keys, changed only by compare-and-swap. The store knows nothing of runs.
//!
//! A key is dot-separated tokens of `[A-Za-z0-9_=-]`. Any other key holds nothing and cannot be written.

pub mod backup;
#[cfg(test)]
mod contract;
pub mod index;
mod jetstream;
mod memory;
mod sqlite;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::broadcast;

use self::jetstream::JetStreamStore;
use crate::config::{Config, StoreKind};
pub use memory::MemoryStore;
pub use sqlite::SqliteStore;

/// Names one write. It is never reused for a key, also after a delete.
pub type Revision = u64;

/// Values under this prefix are user data: once deleted or overwritten, SQLite erases them from the disk.
const USER_DATA_PREFIX: &str = "data.";

/// How many changes a slow listener may fall behind before its receiver reports a lag.
const CHANGE_BACKLOG: usize = 4096;

const MAX_KEY_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Bytes,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The key is not at the expected revision. Nothing was written.
    #[error("another writer changed the record first")]
    Conflict,
    /// Nothing was written.
    #[error("the record is larger than the NATS server's `max_payload`; send less, or raise that setting")]
    TooLarge,
    /// A write that ends this way may or may not have landed.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
}

/// A hint to read again. A receiver that lags should act as on [`Change::Unknown`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// This key was put or deleted, by any process.
    Key(Arc<str>),
    /// Something may have been missed.
    Unknown,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Sees every acknowledged write, by any process.
    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError>;

    /// Writes only if the key is at `expected`. With `None`, only if it is absent, also after a delete.
    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, StoreError>;

    async fn delete(&self, key: &str, expected: Revision) -> Result<(), StoreError>;

    /// The first `limit` entries under `prefix` whose keys sort after `after`, in key order. `prefix` is empty, or
    /// whole tokens ending in a dot. A repeated scan may lag slightly behind the writes of other processes.
    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>, StoreError>;

    fn changes(&self) -> broadcast::Receiver<Change>;
}

/// The store that `config` names. It opens while NATS is down, and is unavailable until NATS is back.
pub async fn open(config: &Config) -> Result<Arc<dyn Store>, StoreError> {
    match (config.store.kind, &config.nats) {
        (StoreKind::Sqlite, _) => {
            let state_dir = config.state_dir.clone();
            let opening = tokio::task::spawn_blocking(move || SqliteStore::open(&state_dir));
            Ok(Arc::new(opening.await.map_err(unavailable)??))
        }
        (StoreKind::JetStream, Some(nats)) => Ok(Arc::new(JetStreamStore::open(nats).await?)),
        (StoreKind::JetStream, None) => Err(unavailable("the JetStream store needs a [nats] section")),
    }
}

fn unavailable(cause: impl ToString) -> StoreError {
    StoreError::Unavailable(cause.to_string())
}

fn is_key(key: &str) -> bool {
    let is_token =
        |token: &str| !token.is_empty() && token.bytes().all(|b| b.is_ascii_alphanumeric() || b"_=-".contains(&b));
    key.len() <= MAX_KEY_BYTES && key.split('.').all(is_token)
}

/// Every backend refuses the same keys, so that code which works on one works on all.
fn require_key(key: &str) -> Result<(), StoreError> {
    if is_key(key) { Ok(()) } else { Err(StoreError::Unavailable(format!("{key:?} is not a valid key"))) }
}
