//! The shared watcher: many runs' reads of one kind become one request.
//!
//! Promise: an answer comes from a request that began after it was asked for, so it is never a cached one.
//! A read waits only behind a request already in flight, so a lone run never waits for company.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::Reader;
use crate::model::CloudError;
use crate::run::Due;

type Fetch<K, V> = dyn Fn(Vec<K>) -> BoxFuture<'static, Result<HashMap<K, V>, CloudError>> + Send + Sync;

/// How polls are spaced, given how many keys are watched. Both gaps stretch as the allowance falls.
#[derive(Clone, Copy)]
pub(crate) struct Cadence {
    /// Polls are never closer than this.
    pub least: fn(usize) -> Duration,
    /// A fleet shares the cost of a poll, so it may be polled this often although no run asks for it.
    pub fleet: fn(usize) -> Option<Duration>,
}

impl Cadence {
    /// For reads that are never polled.
    pub(crate) const AS_ASKED: Self = Self { least: |_| Duration::ZERO, fleet: |_| None };
}

pub(crate) struct Merged<K, V> {
    reads: Arc<Lane<K, V>>,
    polls: Arc<Lane<K, V>>,
}

impl<K, V> Merged<K, V>
where
    K: Clone + Ord + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// `fetch` gets distinct keys, in order, and leaves out those that do not exist.
    pub(crate) fn new<F>(
        reader: &Reader,
        cadence: Cadence,
        fetch: impl Fn(Reader, Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>, CloudError>> + Send + 'static,
    {
        let own = reader.clone();
        let fetch: Arc<Fetch<K, V>> = Arc::new(move |keys| fetch(own.clone(), keys).boxed());
        let lane = |cadence| {
            let queue = Mutex::new(Queue { waiters: Vec::new(), driving: false, last_request: None });
            Arc::new(Lane { fetch: fetch.clone(), reader: reader.clone(), cadence, queue, arrived: Notify::new() })
        };
        Self { reads: lane(Cadence::AS_ASKED), polls: lane(cadence) }
    }

    pub(crate) async fn get(&self, key: K) -> Result<Option<V>, CloudError> {
        self.reads.ask(key, Instant::now()).await
    }

    pub(crate) async fn poll(&self, key: K, due: Due) -> Result<Option<V>, CloudError> {
        self.polls.ask(key, due.0).await
    }
}

struct Lane<K, V> {
    fetch: Arc<Fetch<K, V>>,
    reader: Reader,
    cadence: Cadence,
    queue: Mutex<Queue<K, V>>,
    arrived: Notify,
}

struct Queue<K, V> {
    waiters: Vec<Waiter<K, V>>,
    driving: bool,
    last_request: Option<Instant>,
}

struct Waiter<K, V> {
    key: K,
    since: Instant,
    due: Instant,
    answer: oneshot::Sender<Result<Option<V>, CloudError>>,
}

impl<K, V> Lane<K, V>
where
    K: Clone + Ord + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    async fn ask(self: &Arc<Self>, key: K, due: Instant) -> Result<Option<V>, CloudError> {
        let (answer, answered) = oneshot::channel();
        {
            let mut queue = self.queue();
            queue.waiters.push(Waiter { key, since: Instant::now(), due, answer });
            if !std::mem::replace(&mut queue.driving, true) {
                tokio::spawn(self.clone().drive());
            }
        }
        self.arrived.notify_one();
        answered.await.unwrap_or_else(|_| Err(CloudError::Unreachable("the watcher has stopped".into())))
    }

    async fn drive(self: Arc<Self>) {
        while let Some(next) = self.next_request() {
            if next > Instant::now() {
                tokio::select! { biased; () = sleep_until(next) => {}, () = self.arrived.notified() => {} }
                continue;
            }
            let waiters = {
                let mut queue = self.queue();
                queue.last_request = Some(Instant::now());
                std::mem::take(&mut queue.waiters)
            };
            let keys: BTreeSet<_> = waiters.iter().map(|waiter| waiter.key.clone()).collect();
            let found = (self.fetch)(keys.into_iter().collect()).await;
            for Waiter { key, answer, .. } in waiters {
                answer.send(found.as_ref().map(|found| found.get(&key).cloned()).map_err(Clone::clone)).ok();
            }
        }
    }

    /// None ends the driver.
    fn next_request(&self) -> Option<Instant> {
        let mut queue = self.queue();
        queue.waiters.retain(|waiter| !waiter.answer.is_closed());
        queue.driving = !queue.waiters.is_empty();
        let (watched, scarcity) = (queue.waiters.len(), self.reader.scarcity());
        let asked = queue.waiters.iter().map(|waiter| waiter.due).min()?;
        let shared = (self.cadence.fleet)(watched).map(|gap| queue.waiters[0].since + gap.mul_f64(scarcity));
        let wanted = shared.map_or(asked, |shared| shared.min(asked));
        let allowed = queue.last_request.map(|last| last + (self.cadence.least)(watched).mul_f64(scarcity));
        Some(allowed.map_or(wanted, |allowed| allowed.max(wanted)))
    }

    fn queue(&self) -> MutexGuard<'_, Queue<K, V>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
