//! A document that many runs read and change at the same moment. They share one decoding and one write.

use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Document, Documents, encode, keep_unknown_fields};
use crate::api::Error;
use crate::store::{Entry, StoreError};

type Outcome = OnceLock<Result<(), StoreError>>;

pub struct Batched<T> {
    documents: Arc<Documents>,
    key: String,
    decoded: Mutex<Option<(Bytes, Arc<T>)>>,
    /// The lock is fair, so changes apply in the order that they came.
    open: tokio::sync::Mutex<Option<Batch<T>>>,
}

struct Batch<T> {
    read: Option<Entry>,
    before: Arc<T>,
    doc: T,
    /// Held by those whose changes are in `doc`.
    outcome: Weak<Outcome>,
}

impl<T: Document + Clone + Default> Batched<T> {
    pub fn new(documents: Arc<Documents>, key: String) -> Self {
        Self { documents, key, decoded: Mutex::default(), open: Default::default() }
    }

    /// A missing document reads as the default.
    pub async fn get(&self) -> Result<Arc<T>, Error> {
        self.decode(self.documents.store.get(&self.key).await?.as_ref())
    }

    /// As [`Documents::update`].
    pub async fn update<R>(&self, mut change: impl FnMut(&mut T) -> R) -> Result<R, Error> {
        loop {
            let mut open = self.open.lock().await;
            let (mut batch, outcome) = match open.take().and_then(|batch| Some((batch.outcome.upgrade()?, batch))) {
                Some((outcome, batch)) => (batch, outcome),
                None => self.begin_batch().await?,
            };
            let result = change(&mut batch.doc);
            *open = Some(batch);

            // Going to the back of the queue lets everyone in it add a change. The first to return writes for all.
            drop(open);
            let mut open = self.open.lock().await;
            if let Some(batch) = open.take_if(|batch| batch.outcome.as_ptr() == Arc::as_ptr(&outcome)) {
                outcome.set(self.write(batch).await).ok();
            }
            match outcome.get() {
                Some(Ok(())) => return Ok(result),
                // Without an outcome, the task that was writing has been dropped.
                Some(Err(StoreError::Conflict)) | None => {}
                Some(Err(error)) => return Err(error.clone().into()),
            }
        }
    }

    async fn begin_batch(&self) -> Result<(Batch<T>, Arc<Outcome>), Error> {
        let read = self.documents.store.get(&self.key).await?;
        let before = self.decode(read.as_ref())?;
        let outcome = Arc::default();
        Ok((Batch { read, doc: T::clone(&before), before, outcome: Arc::downgrade(&outcome) }, outcome))
    }

    async fn write(&self, Batch { read, before, doc, .. }: Batch<T>) -> Result<(), StoreError> {
        let before = encode(&*before);
        let mut value = encode(&doc);
        if value == before {
            return Ok(());
        }
        if let Some(read) = &read {
            value = keep_unknown_fields(&read.value, &before, value);
        }
        self.documents.store.put(&self.key, value.clone(), read.map(|read| read.revision)).await?;
        *self.decoded.lock() = Some((value, Arc::new(doc)));
        self.documents.changes.notify(&self.key);
        Ok(())
    }

    fn decode(&self, entry: Option<&Entry>) -> Result<Arc<T>, Error> {
        let Some(entry) = entry else { return Ok(Arc::default()) };
        let mut decoded = self.decoded.lock();
        if let Some((_, doc)) = decoded.as_ref().filter(|(known, _)| *known == entry.value) {
            return Ok(doc.clone());
        }
        let doc = Arc::new(self.documents.read::<T>(entry)?);
        *decoded = Some((entry.value.clone(), doc.clone()));
        Ok(doc)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::sync::broadcast;
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::store::{Change, MemoryStore, Revision, Store};

    /// Each call takes 10 ms, half of it after its effect.
    #[derive(Default)]
    struct Distant(MemoryStore);

    async fn slowly<T>(call: impl Future<Output = T>) -> T {
        sleep(Duration::from_millis(5)).await;
        let result = call.await;
        sleep(Duration::from_millis(5)).await;
        result
    }

    #[async_trait::async_trait]
    impl Store for Distant {
        async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
            slowly(self.0.get(key)).await
        }
        async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, StoreError> {
            slowly(self.0.put(key, value, expected)).await
        }
        async fn delete(&self, key: &str, expected: Revision) -> Result<(), StoreError> {
            self.0.delete(key, expected).await
        }
        async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>, StoreError> {
            self.0.scan(prefix, after, limit).await
        }
        fn changes(&self) -> broadcast::Receiver<Change> {
            self.0.changes()
        }
    }

    impl Document for Vec<u32> {
        const FORMAT: u32 = 1;
    }

    struct Process(Batched<Vec<u32>>);

    impl Process {
        fn on(store: &Arc<Distant>) -> Self {
            Self(Batched::new(Arc::new(Documents::new(store.clone())), "seats".into()))
        }

        async fn take_seat(&self, who: u32, seats: usize) -> bool {
            let take = |seated: &mut Vec<u32>| {
                seated.extend((!seated.contains(&who) && seated.len() < seats).then_some(who));
                seated.contains(&who)
            };
            self.0.update(take).await.unwrap()
        }

        async fn seated(&self) -> Vec<u32> {
            self.0.get().await.unwrap().to_vec()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn changes_that_come_together_keep_their_order_and_share_a_write() {
        let store = Arc::default();
        let process = Process::on(&store);
        let seated = join_all((0..20).map(|who| process.take_seat(who, 15))).await;
        assert_eq!(seated, Vec::from_iter((0..20).map(|who| who < 15)));
        assert_eq!(Process::on(&store).seated().await, Vec::from_iter(0..15));
        assert_eq!(store.get("seats").await.unwrap().unwrap().revision, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn every_answer_is_true_although_processes_race_and_tasks_are_dropped() {
        for seed in 0..200 {
            let (store, mut random) = (Arc::default(), fastrand::Rng::with_seed(seed));
            let processes = [Process::on(&store), Process::on(&store)];
            let tasks = (0..20).map(|who| {
                let [delay, patience] = [60, 80].map(|most| Duration::from_millis(random.u64(0..most)));
                let process = &processes[random.usize(0..2)];
                async move {
                    sleep(delay).await;
                    (who, timeout(patience, process.take_seat(who, 8)).await)
                }
            });
            let answers = join_all(tasks).await;
            let seated = processes[0].seated().await;
            assert!(seated.len() <= 8 && seated == processes[1].seated().await, "seed {seed}");
            for (who, answer) in answers {
                assert!(answer.is_err() || answer == Ok(seated.contains(&who)), "seed {seed}, task {who}");
            }
        }
    }
}
