//! What an engine on paused time needs in order to use a real store, and to live on the day of a recording.

use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use rekindle_actions::SendError;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::broadcast;

use crate::store::{Change, Entry, Revision, Store, StoreError};
use crate::transport::Wire;

/// Paused time leaps ahead whenever its thread is idle, so every timeout would pass during a real store's I/O.
/// This runs each call on another runtime and blocks the thread meanwhile, so that the call takes no time.
pub struct Blocking {
    pub store: Arc<dyn Store>,
    pub runtime: Handle,
}

impl Blocking {
    fn wait_for<T: Send + 'static>(&self, call: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, answer) = mpsc::channel();
        self.runtime.spawn(async move { sender.send(call.await).ok() });
        answer.recv().unwrap()
    }
}

#[async_trait]
impl Store for Blocking {
    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        let store = self.store.clone();
        let key = key.to_owned();
        self.wait_for(async move { store.get(&key).await })
    }

    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, StoreError> {
        let store = self.store.clone();
        let key = key.to_owned();
        self.wait_for(async move { store.put(&key, value, expected).await })
    }

    async fn delete(&self, key: &str, expected: Revision) -> Result<(), StoreError> {
        let store = self.store.clone();
        let key = key.to_owned();
        self.wait_for(async move { store.delete(&key, expected).await })
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let store = self.store.clone();
        let prefix = prefix.to_owned();
        let after = after.map(str::to_owned);
        self.wait_for(async move { store.scan(&prefix, after.as_deref(), limit).await })
    }

    fn changes(&self) -> broadcast::Receiver<Change> {
        self.store.changes()
    }
}

/// The simulator dates its jobs by today's calendar, and a Hetzner action counts as a call's effect only if it started
/// soon after the intent. This moves the start of each action to the calendar of the recording.
pub struct EarlierCalendar {
    pub wire: Arc<dyn Wire>,
    pub shift: TimeDelta,
}

#[async_trait]
impl Wire for EarlierCalendar {
    async fn exchange(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, SendError> {
        let mut reply = self.wire.exchange(request).await?;
        if let Ok(mut body) = serde_json::from_slice::<Value>(reply.body())
            && let Some(Value::Array(actions)) = body.get_mut("actions")
        {
            for action in actions {
                let started: DateTime<Utc> = serde_json::from_value(action["started"].take()).unwrap();
                action["started"] = json!(started + self.shift);
            }
            *reply.body_mut() = body.to_string().into();
        }
        Ok(reply)
    }
}
