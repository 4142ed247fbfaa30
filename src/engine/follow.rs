//! Watching a run, whichever process drives it.

use std::time::Duration;

use futures::stream::{self, Stream, StreamExt};

use super::record::Record;
use super::{Engine, key};
use crate::api::{Error, Run, RunStream};

/// Another process's progress changes no document of the run, so it has to be looked for.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

impl Engine {
    pub(super) async fn view(&self, record: &Record) -> Run {
        let (progress, orphaned) = self.pulse(record).await;
        record.view(progress, orphaned)
    }

    /// The record now and whenever it may have changed, up to its first settled state. An outage only delays it.
    pub(super) fn readings(&self, id: &str) -> impl Stream<Item = Result<Record, Error>> + Send + use<> {
        let start = (self.clone(), id.to_owned(), self.documents().listen(&key::run(id)), false);
        stream::unfold(Some(start), |state| async move {
            let (engine, id, mut changed, mut must_wait) = state?;
            loop {
                if std::mem::replace(&mut must_wait, true) {
                    changed.wait(LOOK_AGAIN).await;
                }
                let record = match engine.worker(&id) {
                    Some(worker) => Ok(worker.peek(Record::clone)),
                    None => engine.record(&id).await,
                };
                match record {
                    _ if engine.0.stopped.is_cancelled() => {
                        return Some((Err(Error::Unavailable("rekindle is shutting down".into())), None));
                    }
                    Ok(record) if record.state.is_settled() => {
                        engine.await_clean_up(&id).await;
                        return Some((Ok(record), None));
                    }
                    Ok(record) => return Some((Ok(record), Some((engine, id, changed, true)))),
                    Err(Error::Unavailable(_)) => {}
                    Err(error) => return Some((Err(error), None)),
                }
            }
        })
    }

    /// So that whoever is told of the end finds the lock and the slot free.
    async fn await_clean_up(&self, id: &str) {
        if let Some(worker) = self.worker(id) {
            tokio::time::timeout(Duration::from_secs(2), worker.ended.cancelled()).await.ok();
        }
    }

    pub(super) async fn follow_run(&self, id: &str) -> Result<RunStream, Error> {
        let (engine, id) = (self.clone(), self.record(id).await?.id);
        let views = self.readings(&id).then(move |record| {
            let engine = engine.clone();
            async move { Ok(engine.view(&record?).await) }
        });
        let mut last = None;
        Ok(views.filter(move |view| std::future::ready(last.replace(view.clone()).as_ref() != Some(view))).boxed())
    }
}
