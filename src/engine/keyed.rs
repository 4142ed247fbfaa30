//! Waiting by key, within this process. Nothing here decides anything: it only keeps an order, or saves work.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// One shared value for each key, for as long as someone holds it.
pub struct Keyed<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> Keyed<T> {
    pub fn get_or_create(&self, key: &str) -> Arc<T> {
        let mut values = self.0.lock();
        if let Some(value) = values.get(key).and_then(Weak::upgrade) {
            return value;
        }
        // Only in place of growing the table, so that this costs a constant for each insertion.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            let live = values.len();
            values.reserve(live);
        }
        let value = Arc::<T>::default();
        values.insert(key.to_owned(), Arc::downgrade(&value));
        value
    }

    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.0.lock().get(key)?.upgrade()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

/// A mutex for each key: first come, first served.
#[derive(Default)]
pub struct KeyedMutex(Keyed<tokio::sync::Mutex<()>>);

pub type KeyedGuard = OwnedMutexGuard<()>;

impl KeyedMutex {
    pub async fn lock(&self, key: &str) -> KeyedGuard {
        self.0.get_or_create(key).lock_owned().await
    }

    pub fn is_free(&self, key: &str) -> bool {
        self.0.get(key).is_none()
    }
}
