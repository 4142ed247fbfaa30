//! Watching a run, whichever process drives it. It only reads.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, Stream, StreamExt};

use super::model::{Run, RunId};
use super::node::{Active, BEAT, Lifecycle, Ownership};
use super::tables::{Listener, Runs};
use crate::api::{Error, RunStream};

/// A hint can be lost.
const READ_AGAIN: Duration = Duration::from_secs(60);
const CLEANUP_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Follower {
    pub runs: Runs,
    pub active: Arc<Active>,
    pub ownership: Arc<Ownership>,
    pub lifecycle: Lifecycle,
}

impl Follower {
    /// The run now and whenever it may have changed, up to its first settled state. An outage only delays it.
    pub fn changes(&self, id: &RunId) -> impl Stream<Item = Result<Run, Error>> + Send + use<> {
        self.readings(id, READ_AGAIN)
    }

    /// As users see it, and only when that differs.
    pub async fn views(&self, id: &RunId) -> Result<RunStream, Error> {
        let ownership = self.ownership.clone();
        // Another process's progress is in its heartbeat, and changes no document of the run.
        let views = self.readings(&self.runs.get(id).await?.id, BEAT).then(move |run| {
            let ownership = ownership.clone();
            async move { Ok(ownership.view(&run?).await) }
        });
        let mut last = None;
        Ok(views.filter(move |view| std::future::ready(last.replace(view.clone()).as_ref() != Some(view))).boxed())
    }

    fn readings(&self, id: &RunId, gap: Duration) -> impl Stream<Item = Result<Run, Error>> + Send + use<> {
        let start = (self.clone(), id.clone(), self.runs.listen(id), Duration::ZERO);
        stream::unfold(Some(start), move |state| async move {
            let (follower, id, mut listener, wait) = state?;
            let reading = follower.next_reading(&id, &mut listener, wait).await;
            let goes_on = reading.as_ref().is_ok_and(|run| !run.state().is_settled());
            Some((reading, goes_on.then_some((follower, id, listener, gap))))
        })
    }

    async fn next_reading(&self, id: &RunId, listener: &mut Listener, mut wait: Duration) -> Result<Run, Error> {
        loop {
            if !wait.is_zero() {
                listener.changed_within(wait).await;
            }
            let driven = self.active.get(id);
            let reading = match &driven {
                Some(driven) => Ok(driven.latest.borrow().clone()),
                None => self.runs.get(id).await,
            };
            if self.lifecycle.stopped.is_cancelled() {
                return Err(Error::Unavailable("rekindle is shutting down".into()));
            }
            match (&reading, driven) {
                (Err(Error::Unavailable(_)), _) => wait = BEAT,
                // So that whoever is told of the end finds the lock and the slot free.
                (Ok(run), Some(driven)) if run.state().is_settled() => {
                    tokio::time::timeout(CLEANUP_PATIENCE, driven.done.cancelled()).await.ok();
                    return reading;
                }
                _ => return reading,
            }
        }
    }
}
