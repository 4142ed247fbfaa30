//! Waiting by key, within this process. Neither primitive decides anything: they only save work.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OwnedMutexGuard, watch};

use super::locked;

/// One shared value per key, for as long as someone holds it.
struct ByKey<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for ByKey<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> ByKey<T> {
    fn get(&self, key: &str) -> Arc<T> {
        let mut values = locked(&self.0);
        if let Some(value) = values.get(key).and_then(Weak::upgrade) {
            return value;
        }
        // Only in place of growing the table, so that this costs a constant per insertion.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            let live = values.len();
            values.reserve(live);
        }
        let value = Arc::<T>::default();
        values.insert(key.to_owned(), Arc::downgrade(&value));
        value
    }
}

/// First come, first served.
#[derive(Default)]
pub struct Turns(ByKey<tokio::sync::Mutex<()>>);

impl Turns {
    pub async fn take(&self, key: &str) -> OwnedMutexGuard<()> {
        self.0.get(key).lock_owned().await
    }

    pub fn is_free(&self, key: &str) -> bool {
        self.0.get(key).try_lock().is_ok()
    }
}

#[derive(Default)]
pub struct Bells(ByKey<watch::Sender<()>>);

impl Bells {
    /// Listen before reading, and no change after the reading is missed.
    pub fn listen(&self, key: &str) -> Listener {
        let bell = self.0.get(key);
        Listener { rung: bell.subscribe(), _bell: bell }
    }

    pub fn ring(&self, key: &str) {
        if let Some(bell) = locked(&self.0.0).get(key).and_then(Weak::upgrade) {
            bell.send_replace(());
        }
    }

    pub fn ring_all(&self) {
        locked(&self.0.0).values().filter_map(Weak::upgrade).for_each(|bell| bell.send_replace(()));
    }
}

pub struct Listener {
    rung: watch::Receiver<()>,
    _bell: Arc<watch::Sender<()>>,
}

impl Listener {
    /// Hints can be lost, so this also returns after `at_most`.
    pub async fn wait(&mut self, at_most: Duration) {
        tokio::time::timeout(at_most, self.rung.changed()).await.ok();
    }
}
