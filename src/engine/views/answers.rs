//! What a cloud last answered to a question. One read of it at a time serves all who ask.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::api::Error;
use crate::clock::Clock;
use crate::engine::model::Time;

const CLOUD_PATIENCE: Duration = Duration::from_secs(40);
/// From the start of a read, for an asker who is in a hurry.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Answer<T> {
    pub value: Result<T, Error>,
    /// It may lack what has happened since.
    pub asked_at: Time,
    pub came_at: Instant,
}

#[derive(Clone)]
struct Reading<T> {
    began: Instant,
    answer: Shared<BoxFuture<'static, Answer<T>>>,
}

struct Entry<T> {
    last: Option<Answer<T>>,
    next: Option<Reading<T>>,
}

pub(super) struct Answers<K, T> {
    entries: Mutex<HashMap<K, Entry<T>>>,
    clock: Clock,
}

impl<K: Clone + Eq + Hash, T: Clone + Send + Sync + 'static> Answers<K, T> {
    pub fn new(clock: Clock) -> Self {
        Self { entries: Mutex::default(), clock }
    }

    pub fn forget_older_than(&self, age: Duration) {
        self.entries.lock().retain(|_, entry| {
            entry.catch_up();
            entry.last.take_if(|last| last.came_at.elapsed() >= age);
            entry.last.is_some() || entry.next.is_some()
        });
    }

    pub fn last(&self, key: &K) -> Option<Answer<T>> {
        self.entries.lock().get(key)?.last.clone()
    }

    /// The last answer if it `will_do`, or else a new one. In a hurry, the last one also stands in for one that is late.
    pub async fn get(
        &self,
        key: &K,
        will_do: impl FnOnce(&Answer<T>) -> bool,
        is_in_a_hurry: bool,
        read: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Answer<T> {
        let (last, next) = {
            let mut entries = self.entries.lock();
            let entry = entries.entry(key.clone()).or_insert(Entry { last: None, next: None });
            entry.catch_up();
            if let Some(last) = entry.last.clone().filter(will_do) {
                return last;
            }
            (entry.last.clone(), entry.next.get_or_insert_with(|| Reading::begin(read, self.clock)).clone())
        };
        if !is_in_a_hurry {
            return next.answer.await;
        }
        let answer = timeout_at(next.began + SHORT_PATIENCE, next.answer).await.ok().or(last);
        answer.unwrap_or_else(|| Answer::failed("the cloud has not answered yet".into(), self.clock.now()))
    }
}

impl<T> Answer<T> {
    fn failed(reason: String, asked_at: Time) -> Self {
        Self { value: Err(Error::Unavailable(reason)), asked_at, came_at: Instant::now() }
    }
}

impl<T: Clone + Send + Sync + 'static> Reading<T> {
    /// As a task of its own, since it may outlast all who wait for it.
    fn begin(read: impl Future<Output = Result<T, Error>> + Send + 'static, clock: Clock) -> Self {
        let asked_at = clock.now();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let Ok(value) = timeout(CLOUD_PATIENCE, read).await else {
                let patience = humantime::format_duration(CLOUD_PATIENCE);
                return Answer::failed(format!("the cloud did not answer within {patience}; ask again"), asked_at);
            };
            Answer { value, asked_at, came_at: Instant::now() }
        }));
        let answer = task.map(move |ended| ended.unwrap_or_else(|error| Answer::failed(error.to_string(), asked_at)));
        Self { began: Instant::now(), answer: answer.boxed().shared() }
    }
}

impl<T: Clone> Entry<T> {
    fn catch_up(&mut self) {
        // Tokio would otherwise hide the end of a task from one that has used up its turn.
        let look = |next: &Reading<T>| tokio::task::unconstrained(next.answer.clone()).now_or_never();
        if let Some(answer) = self.next.as_ref().and_then(look) {
            *self = Self { last: Some(answer), next: None };
        }
    }
}
