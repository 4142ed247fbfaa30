//! Typed documents over the store's bytes. Only the tables use this.

mod batched;
mod changes;
mod encoding;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;

pub use self::batched::Batched;
pub use self::changes::{ChangeLog, Changes, Listener};
pub use self::encoding::{Document, decode};
use self::encoding::{encode, keep_unknown_fields};
use crate::api::Error;
use crate::engine::keyed::KeyedMutex;
use crate::store::{Change, Entry, Store, StoreError};

pub struct Documents {
    pub store: Arc<dyn Store>,
    pub changes: Arc<Changes>,
    /// This process's updates of one key go one at a time, rather than losing to each other.
    writers: KeyedMutex,
    /// The keys that this process has failed to read.
    unreadable: Mutex<BTreeSet<String>>,
}

/// One part of a scan.
pub struct Page<T> {
    /// By key. None stands for a document that cannot be read.
    pub documents: Vec<(String, Option<T>)>,
}

impl<T> Page<T> {
    /// Where the next page begins. None after the last.
    pub fn end(&self) -> Option<String> {
        self.documents.last().map(|(key, _)| key.clone())
    }

    pub fn readable(self) -> impl Iterator<Item = (String, T)> {
        self.documents.into_iter().filter_map(|(key, doc)| Some((key, doc?)))
    }
}

impl Documents {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, changes: Arc::default(), writers: KeyedMutex::default(), unreadable: Mutex::default() }
    }

    /// Passes the store's hints on to this process's listeners.
    pub fn relay_changes(&self) -> impl Future<Output = ()> + use<> {
        let mut hints = self.store.changes();
        let changes = self.changes.clone();
        async move {
            loop {
                match hints.recv().await {
                    Ok(Change::Key(key)) => changes.notify(&key),
                    Ok(Change::Unknown) | Err(RecvError::Lagged(_)) => changes.notify_all(),
                    Err(RecvError::Closed) => return,
                }
            }
        }
    }

    pub async fn get<T: Document>(&self, key: &str) -> Result<Option<T>, Error> {
        self.store.get(key).await?.map(|entry| self.read(&entry)).transpose()
    }

    pub async fn scan<T: Document>(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page<T>, Error> {
        let entries = self.store.scan(prefix, after, limit).await?;
        let read = |entry: Entry| {
            let doc = self.read(&entry).ok();
            (entry.key, doc)
        };
        Ok(Page { documents: entries.into_iter().map(read).collect() })
    }

    /// False if the key is taken.
    pub async fn create<T: Document>(&self, key: &str, doc: &T) -> Result<bool, Error> {
        match self.store.put(key, encode(doc), None).await {
            Ok(_) => {
                self.changes.notify(key);
                Ok(true)
            }
            Err(StoreError::Conflict) => Ok(false),
            // Such as user data near its own limit, once it is encrypted. A retry would not help.
            Err(error @ StoreError::TooLarge) => Err(Error::Invalid(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads, changes and writes back by compare-and-swap, until that wins. `None` is a document that does not exist.
    ///
    /// After an error the write may have landed, and callers repeat the update. So `change` must come to the same
    /// result when it meets its own work.
    pub async fn update<T: Document, R>(&self, key: &str, change: impl FnMut(&mut Option<T>) -> R) -> Result<R, Error> {
        self.update_if_it_fits(key, change).await?.ok_or_else(|| StoreError::TooLarge.into())
    }

    /// As [`Self::update`]. None if the changed document is too large for the store.
    pub async fn update_if_it_fits<T: Document, R>(
        &self,
        key: &str,
        mut change: impl FnMut(&mut Option<T>) -> R,
    ) -> Result<Option<R>, Error> {
        let _turn = self.writers.lock(key).await;
        loop {
            let entry = self.store.get(key).await?;
            let mut doc = entry.as_ref().map(|entry| self.read(entry)).transpose()?;
            let before = doc.as_ref().map(encode);
            let result = change(&mut doc);
            let written = match (entry.zip(before), doc.as_ref().map(encode)) {
                (None, None) => return Ok(Some(result)),
                (Some((_, before)), Some(after)) if before == after => return Ok(Some(result)),
                (None, Some(after)) => self.store.put(key, after, None).await.map(drop),
                (Some((entry, before)), Some(after)) => {
                    let value = keep_unknown_fields(&entry.value, &before, after);
                    self.store.put(key, value, Some(entry.revision)).await.map(drop)
                }
                (Some((entry, _)), None) => self.store.delete(key, entry.revision).await,
            };
            if matches!(written, Err(StoreError::TooLarge)) {
                return Ok(None);
            }
            if self.has_won(key, written)? {
                return Ok(Some(result));
            }
        }
    }

    /// Writes `doc` whatever is there, readable or not.
    pub async fn replace<T: Document>(&self, key: &str, doc: &T) -> Result<(), Error> {
        let _turn = self.writers.lock(key).await;
        loop {
            let revision = self.store.get(key).await?.map(|entry| entry.revision);
            if self.has_won(key, self.store.put(key, encode(doc), revision).await.map(drop))? {
                return Ok(());
            }
        }
    }

    /// Deletes whatever is there, readable or not.
    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        let _turn = self.writers.lock(key).await;
        while let Some(entry) = self.store.get(key).await? {
            if self.has_won(key, self.store.delete(key, entry.revision).await)? {
                break;
            }
        }
        Ok(())
    }

    pub fn unreadable(&self) -> Vec<String> {
        self.unreadable.lock().iter().cloned().collect()
    }

    pub fn forget_unreadable(&self, key: &str) {
        self.unreadable.lock().remove(key);
    }

    pub fn read<T: Document>(&self, entry: &Entry) -> Result<T, Error> {
        decode(&entry.value).ok_or_else(|| {
            let error = Error::unreadable(&entry.key);
            if self.unreadable.lock().insert(entry.key.clone()) {
                tracing::warn!(key = entry.key, "{error}");
            }
            error
        })
    }

    fn has_won(&self, key: &str, written: Result<(), StoreError>) -> Result<bool, Error> {
        match written {
            Ok(()) => {
                self.changes.notify(key);
                Ok(true)
            }
            Err(StoreError::Conflict) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// For a document whose loss must not hold up the work at hand. It has been reported already.
pub fn unless_unreadable<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    match result {
        Err(Error::Unreadable(_)) => Ok(T::default()),
        result => result,
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
