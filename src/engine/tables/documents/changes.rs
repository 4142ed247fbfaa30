//! Hints that a document has changed, by this process or another. A hint only says "read again".

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::engine::keyed::Keyed;

#[derive(Default)]
pub struct Changes {
    listeners: Keyed<watch::Sender<()>>,
    logs: Mutex<Vec<Arc<ChangeLog>>>,
}

impl Changes {
    /// Listen before reading, and no change after the reading is missed.
    pub fn listen(&self, key: &str) -> Listener {
        let sender = self.listeners.get_or_create(key);
        Listener { receiver: sender.subscribe(), _sender: sender }
    }

    /// From now on, collects the keys under `prefixes` that change.
    pub fn log(&self, prefixes: &'static [&'static str]) -> Arc<ChangeLog> {
        let log = Arc::new(ChangeLog { prefixes, changed: Mutex::new(None) });
        self.logs.lock().push(log.clone());
        log
    }

    pub fn notify(&self, key: &str) {
        self.logs.lock().iter().for_each(|log| log.add(key));
        if let Some(sender) = self.listeners.get(key) {
            sender.send_replace(());
        }
    }

    pub fn notify_all(&self) {
        self.logs.lock().iter().for_each(|log| log.add_all());
        self.listeners.all().iter().for_each(|sender| sender.send_replace(()));
    }
}

pub struct Listener {
    receiver: watch::Receiver<()>,
    _sender: Arc<watch::Sender<()>>,
}

impl Listener {
    pub async fn changed(&mut self) {
        self.receiver.changed().await.ok();
    }

    pub async fn changed_within(&mut self, limit: std::time::Duration) {
        tokio::time::timeout(limit, self.changed()).await.ok();
    }
}

pub struct ChangeLog {
    prefixes: &'static [&'static str],
    /// What follows the prefix in each changed key. None if any key may have changed.
    changed: Mutex<Option<BTreeSet<String>>>,
}

impl ChangeLog {
    /// None if any key may have changed.
    pub fn take(&self) -> Option<BTreeSet<String>> {
        self.changed.lock().replace(BTreeSet::new())
    }

    pub fn add_all(&self) {
        *self.changed.lock() = None;
    }

    fn add(&self, key: &str) {
        let Some(rest) = self.prefixes.iter().find_map(|prefix| key.strip_prefix(prefix)) else { return };
        if let Some(changed) = self.changed.lock().as_mut() {
            changed.insert(rest.to_owned());
        }
    }
}
