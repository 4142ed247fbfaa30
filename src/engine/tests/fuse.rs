//! Stands between a process and both its store and its cloud, counts what passes, and makes things go wrong as planned.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rekindle_actions::SendError;
use rekindle_sim::Sim;
use tokio::sync::broadcast;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::fake_hooks::MARKER;
use crate::store::{Change, Entry, Revision, Store, StoreError};
use crate::transport::Wire;

/// Each way. Without it, reads would never overlap and so never be merged.
const LATENCY: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    CrashBefore,
    CrashAfter,
    /// An error, and the write or request had no effect.
    Lost,
    /// An error, although it had its effect.
    ReplyLost,
    /// The whole process stands still for this long just before, as under SIGSTOP.
    FrozenBefore(Duration),
    FrozenAfter(Duration),
}

pub struct Fuse {
    pub crashed: CancellationToken,
    /// How many documents the process has read.
    pub reads: AtomicUsize,
    store: Arc<dyn Store>,
    sim: Sim,
    /// The mishaps to come, each with the number of the event that it strikes.
    plans: Mutex<Vec<(usize, Mishap)>>,
    struck: Mutex<Vec<Mishap>>,
    events: Mutex<Vec<String>>,
    frozen: Arc<tokio::sync::RwLock<()>>,
}

impl Fuse {
    pub fn new(store: Arc<dyn Store>, sim: Sim, plan: Option<(usize, Mishap)>) -> Arc<Self> {
        Arc::new(Self {
            crashed: CancellationToken::new(),
            reads: AtomicUsize::new(0),
            store,
            sim,
            plans: Mutex::new(Vec::from_iter(plan)),
            struck: Mutex::default(),
            events: Mutex::default(),
            frozen: Default::default(),
        })
    }

    /// Every store write, cloud request, hook and delivery so far, heartbeats aside.
    pub fn events(&self) -> Vec<String> {
        self.events.lock().unwrap().clone()
    }

    /// Adds a mishap that strikes after this many more events.
    pub fn plan(&self, after: usize, mishap: Mishap) {
        let at = self.events.lock().unwrap().len() + after;
        self.plans.lock().unwrap().push((at, mishap));
    }

    /// Hands the mishaps that have not struck to the process that replaces this one.
    pub fn pass_plans_to(&self, successor: &Self) {
        let passed = self.events.lock().unwrap().len();
        for (at, mishap) in std::mem::take(&mut *self.plans.lock().unwrap()) {
            successor.plan(at.saturating_sub(passed), mishap);
        }
    }

    pub fn struck(&self) -> Vec<Mishap> {
        self.struck.lock().unwrap().clone()
    }

    /// Counts the event, and returns the mishap that is due. Of two that are due together, one waits for the next.
    fn count(&self, event: String) -> Option<Mishap> {
        // A hook has no reply that could be lost.
        let is_hook = event.starts_with("hook ");
        let applies = |mishap: &Mishap| !(is_hook && matches!(mishap, Mishap::Lost | Mishap::ReplyLost));
        let mut events = self.events.lock().unwrap();
        events.push(event);
        let mut plans = self.plans.lock().unwrap();
        let due = plans.iter().position(|(at, mishap)| *at < events.len() && applies(mishap))?;
        let (_, mishap) = plans.remove(due);
        self.struck.lock().unwrap().push(mishap);
        Some(mishap)
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.try_read().is_err()
    }

    pub async fn thawed(&self) {
        drop(self.frozen.read().await);
    }

    /// Waits while the process stands still, and for ever once it has crashed.
    pub async fn alive(&self) {
        self.thawed().await;
        if self.crashed.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    /// A task of its own ends the freeze, since a rollout does not poll its members' calls while it waits to save.
    async fn freeze(&self, span: Duration) {
        let frozen = self.frozen.clone().write_owned().await;
        tokio::spawn(async move {
            sleep(span).await;
            drop(frozen);
        });
        self.thawed().await;
    }

    /// Counts the event and lets it have its effect, unless the mishap is due. `error` is what a loss looks like.
    pub async fn pass<T>(&self, event: String, effect: impl Future<Output = T>, error: T) -> T {
        self.alive().await;
        if event.contains(" node.") {
            return effect.await;
        }
        let mishap = self.count(event);
        match mishap {
            Some(Mishap::CrashBefore) => self.crashed.cancel(),
            Some(Mishap::FrozenBefore(span)) => self.freeze(span).await,
            Some(Mishap::Lost) => return error,
            _ => {}
        }
        self.alive().await;
        let result = effect.await;
        match mishap {
            Some(Mishap::CrashAfter) => self.crashed.cancel(),
            Some(Mishap::FrozenAfter(span)) => self.freeze(span).await,
            Some(Mishap::ReplyLost) => return error,
            _ => {}
        }
        self.alive().await;
        result
    }
}

fn outage<T>() -> Result<T, StoreError> {
    Err(StoreError::Unavailable("injected".into()))
}

#[async_trait]
impl Store for Fuse {
    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.alive().await;
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.store.get(key).await
    }

    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, StoreError> {
        assert!(!String::from_utf8_lossy(&value).contains(MARKER), "a value of the secrets hook is written to {key}");
        self.pass(format!("put {key}"), self.store.put(key, value, expected), outage()).await
    }

    async fn delete(&self, key: &str, expected: Revision) -> Result<(), StoreError> {
        self.pass(format!("delete {key}"), self.store.delete(key, expected), outage()).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.alive().await;
        let entries = self.store.scan(prefix, after, limit).await?;
        self.reads.fetch_add(entries.len(), Ordering::Relaxed);
        Ok(entries)
    }

    fn changes(&self) -> broadcast::Receiver<Change> {
        self.store.changes()
    }
}

#[async_trait]
impl Wire for Fuse {
    async fn exchange(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, SendError> {
        let reset = || SendError::Unclear("connection reset".into());
        let event = format!("{} {}", request.method(), request.uri().path());
        let exchange = async {
            sleep(LATENCY).await;
            let reply = tokio::time::timeout(Duration::from_secs(30), self.sim.handle(request)).await;
            sleep(LATENCY).await;
            reply.map_err(|_| SendError::Unclear("timed out".into()))?.map_err(|_| reset())
        };
        self.pass(event, exchange, Err(reset())).await
    }
}
