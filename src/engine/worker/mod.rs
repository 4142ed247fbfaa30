//! The task that drives one run, from its claim to the clean-up after its end.

mod admission;
mod hook;
mod host;
mod probe;
mod queue;
mod rollout;
mod verdict;

use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use rekindle_actions::{Build, Journal, Outcome, Request, Stop};
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::record::Record;
use super::submit::Draft;
use super::{Engine, key, locked};
use crate::api::{Error, Progress, State};

const STORE_RETRY_GAP: Duration = Duration::from_millis(500);
/// A nudge can be lost, like any hint.
const REFRESH_GAP: Duration = Duration::from_secs(20);

pub struct Worker {
    pub id: String,
    /// Fires once the worker has done all that it will.
    pub ended: CancellationToken,
    engine: Engine,
    epoch: u64,
    /// A preview is never stored.
    rehearsal: bool,
    /// As last read or written. Listeners learn of a cancellation or an approval here.
    record: watch::Sender<Record>,
    /// Orders this worker's reads and writes of its record.
    writing: tokio::sync::Mutex<()>,
    /// What was learnt of the server. It is stored with the next write, which spares one of its own.
    placement: Mutex<host::Placement>,
    progress: Mutex<Option<Progress>>,
    /// True from an intent until its outcome is stored. Stopping then would turn a clear outcome into doubt.
    sending: watch::Sender<bool>,
    admitted: AtomicBool,
    /// What a resumed or retried run asks for, which a newer request may have replaced since.
    belated_build: OnceLock<Build>,
    /// Held until the run is in its server's queue, so that requests keep the order they came in.
    arrival: Mutex<Option<OwnedMutexGuard<()>>>,
}

impl Engine {
    pub(super) fn worker(&self, id: &str) -> Option<Arc<Worker>> {
        locked(&self.0.workers).get(id).cloned()
    }

    /// `record` names this process as its owner.
    pub(super) fn start_worker(&self, record: Record, request: Option<Request>) {
        let span = tracing::info_span!("run", run_id = record.id, action = record.order.action);
        let worker = Worker::new(self, record, false);
        {
            let mut workers = locked(&self.0.workers);
            // A slow submit can be overtaken by this process's own search for orphans.
            if workers.get(&worker.id).is_some_and(|listed| listed.epoch >= worker.epoch) {
                return;
            }
            workers.insert(worker.id.clone(), worker.clone());
        }
        worker.announce();
        let stopped = self.0.stopped.clone();
        let work = async move {
            let drive = async {
                if worker.drive(request).await.is_err() {
                    worker.retract().await.ok();
                }
            };
            stopped.run_until_cancelled(drive.boxed()).await;
            let mut workers = locked(&worker.engine.0.workers);
            if workers.get(&worker.id).is_some_and(|listed| Arc::ptr_eq(listed, &worker)) {
                workers.remove(&worker.id);
            }
            worker.ended.cancel();
        };
        self.0.tasks.spawn(work.instrument(span));
    }

    /// Carries out a dry run without storing it.
    pub(super) fn rehearse(&self, draft: Draft) -> futures::future::BoxFuture<'static, Record> {
        let worker = Worker::new(self, draft.record, true);
        Box::pin(async move {
            if !worker.peek(|record| record.state.is_final()) {
                let (result, journal) = worker.execute(Some(draft.request)).await;
                worker.settle(result, journal).await.ok();
            }
            worker.peek(Record::clone)
        })
    }
}

impl Worker {
    fn new(engine: &Engine, record: Record, rehearsal: bool) -> Arc<Self> {
        Arc::new(Self {
            id: record.id.clone(),
            ended: CancellationToken::new(),
            engine: engine.clone(),
            epoch: record.epoch,
            rehearsal,
            placement: Mutex::new(host::Placement::of(&record)),
            record: watch::Sender::new(record),
            writing: Default::default(),
            progress: Mutex::default(),
            sending: watch::Sender::new(false),
            admitted: AtomicBool::new(false),
            belated_build: OnceLock::new(),
            arrival: Mutex::default(),
        })
    }

    pub fn peek<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.record.borrow())
    }

    pub fn current_progress(&self) -> Option<Progress> {
        locked(&self.progress).clone()
    }

    /// The record with what is not stored yet.
    fn snapshot(&self) -> Record {
        let mut record = self.peek(Record::clone);
        locked(&self.placement).apply(&mut record);
        Record { epoch: self.epoch, ..record }
    }

    async fn drive(self: &Arc<Self>, request: Option<Request>) -> Result<(), Stop> {
        if !self.peek(|record| record.state.is_settled()) {
            let closed = async {
                self.engine.0.closing.cancelled().await;
                self.sending.subscribe().wait_for(|sending| !sending).await.map(drop).ok();
            };
            let (result, journal) = tokio::select! {
                biased;
                ended = self.execute(request) => ended,
                () = closed => return Err(Stop::Lost),
                () = self.listen_for_decisions() => return Err(Stop::Lost),
            };
            locked(&self.arrival).take();
            self.settle(result, journal).await?;
        }
        let record = self.peek(Record::clone);
        if record.state == State::NeedsAttention {
            self.patiently(|| self.engine.post(&record)).await?;
            return self.write(|record| record.owner = None).await;
        }
        self.patiently(|| self.engine.clean_up(&record)).await
    }

    /// A worker that woke to find its run ended by another may have taken a lock or a slot for it since.
    async fn retract(&self) -> Result<(), Error> {
        let record = self.engine.record(&self.id).await?;
        if record.state.is_final() { self.engine.release(&record).await } else { Ok(()) }
    }

    async fn execute(self: &Arc<Self>, request: Option<Request>) -> (Result<Outcome, Stop>, Journal) {
        let mut journal = self.peek(|record| record.journal.clone());
        match AssertUnwindSafe(self.carry_out(request, &mut journal).boxed()).catch_unwind().await {
            Ok(result) => (result, journal),
            Err(_) => {
                let journal = self.peek(|record| record.journal.clone());
                let message = "rekindle met a fault of its own; please report it".to_owned();
                (Err(if journal.disrupted() { Stop::Attention(message) } else { Stop::Failed(message) }), journal)
            }
        }
    }

    async fn carry_out(self: &Arc<Self>, request: Option<Request>, journal: &mut Journal) -> Result<Outcome, Stop> {
        let record = self.peek(Record::clone);
        let cannot =
            |reason: String| if record.journal.disrupted() { Stop::Attention(reason) } else { Stop::Refused(reason) };
        if record.abandoned {
            let by = record.decisions.last().map_or("a person", |decision| &decision.by);
            return Err(Stop::Failed(format!("abandoned by {by}; the state of the server is not known")));
        }
        if record.cancel_requested && !record.changed() && !record.is_rollout() {
            return Err(Stop::Cancelled);
        }
        if !record.is_rollout() && !record.order.dry_run && record.server_id.is_none() {
            let target =
                format!("{} {:?} {:?}", record.order.account, record.shown_server_id(), record.shown_server_name());
            let turn = self.engine.documents().turns.take(&target).await;
            *locked(&self.arrival) = Some(turn);
        }
        let account = self.engine.account_of(&record.order).map_err(|error| cannot(error.to_string()))?;
        let request = match request {
            Some(request) => request,
            None => {
                let input = self.patiently(|| self.engine.whole_input(&record)).await.map_err(|stop| match stop {
                    Stop::Refused(reason) => cannot(reason),
                    stop => stop,
                })?;
                let parsed = rekindle_actions::find(&record.order.action).and_then(|action| action.parse(input.into()));
                parsed.map_err(|error| cannot(error.to_string()))?
            }
        };
        if request.definition.step_version != record.order.step_version && record.changed() {
            return Err(Stop::Attention(
                "the run began under a release whose steps differ; finish it with that release".into(),
            ));
        }
        let rollout = record.order.parent.as_ref().and_then(|id| self.engine.worker(id));
        if self.epoch > 0 || record.order.retry_of.is_some() || rollout.is_some_and(|rollout| rollout.epoch > 0) {
            self.belated_build.get_or_init(|| request.build().clone());
        }
        drop(record);
        match request.rollout() {
            Some(rollout) => self.roll_out(&request, rollout, &account, journal).await,
            None => request.execute(self.clone(), account, journal).await,
        }
    }

    /// Returns only when the run has passed to another worker.
    async fn listen_for_decisions(&self) {
        let mut nudged = self.engine.documents().listen(&key::open(&self.id));
        // One may have come between the claim and this line.
        let mut gap = Duration::from_secs(1);
        while self.peek(|record| record.epoch == self.epoch) {
            nudged.wait(std::mem::replace(&mut gap, REFRESH_GAP)).await;
            self.refresh().await;
        }
    }

    pub async fn refresh(&self) {
        let _writing = self.writing.lock().await;
        if let Ok(record) = self.engine.record(&self.id).await {
            self.record.send_replace(record);
            self.engine.documents().ring(&key::run(&self.id));
        }
    }

    async fn write(&self, mut change: impl FnMut(&mut Record)) -> Result<(), Stop> {
        self.try_write(|record| {
            change(record);
            Ok(())
        })
        .await
    }

    /// Changes the stored record, provided this worker still owns it. When `change` fails it has changed nothing.
    ///
    /// A write that errors may have landed. The repeat reads the record back, and the epoch shows whose it is.
    async fn try_write(&self, mut change: impl FnMut(&mut Record) -> Result<(), Stop>) -> Result<(), Stop> {
        let _writing = self.writing.lock().await;
        let mut fenced = |record: &mut Record| {
            if record.epoch != self.epoch {
                return Err(Stop::Lost);
            }
            change(record).map(|()| locked(&self.placement).apply(record))
        };
        let record = loop {
            if self.rehearsal {
                let mut record = self.peek(Record::clone);
                break fenced(&mut record).map(|()| record)?;
            }
            match self.engine.update_record(&self.id, &mut fenced).await {
                Ok(written) => break written?,
                Err(error) => self.bear(error).await.map_err(|_| Stop::Lost)?,
            }
        };
        let before = self.record.send_replace(record);
        self.engine.documents().ring(&key::run(&self.id));
        if !self.rehearsal && self.peek(|record| (record.state, &record.message) != (before.state, &before.message)) {
            self.report_change(before.state).await;
        }
        Ok(())
    }

    async fn report_change(&self, before: State) {
        let record = self.peek(Record::clone);
        let (state, server) = (record.state.as_str(), record.shown_server_id());
        match record.state {
            State::Failed | State::NeedsAttention => tracing::warn!(state, server, "{}", record.message),
            _ => tracing::info!(state, server, "{}", record.message),
        }
        self.announce();
        // Settled states are posted with the clean-up, which a crash does not skip.
        if record.state != before && !record.state.is_settled() {
            self.engine.post(&record).await.ok();
        }
    }

    fn announce(&self) {
        let updates = &self.engine.0.updates;
        if !self.rehearsal && updates.receiver_count() > 0 {
            let progress = self.current_progress();
            updates.send(Arc::new(self.peek(|record| record.view(progress, false)))).ok();
        }
    }

    fn set_progress(&self, progress: Option<Progress>) {
        if std::mem::replace(&mut *locked(&self.progress), progress.clone()) != progress && progress.is_some() {
            self.engine.documents().ring(&key::run(&self.id));
            self.announce();
        }
    }

    /// Repeats a call to the store until the store answers.
    async fn patiently<T, F: Future<Output = Result<T, Error>>>(&self, call: impl Fn() -> F) -> Result<T, Stop> {
        loop {
            match call().await {
                Ok(value) => return Ok(value),
                Err(error) => self.bear(error).await?,
            }
        }
    }

    async fn bear(&self, error: Error) -> Result<(), Stop> {
        match error {
            Error::Unavailable(reason) if self.rehearsal => Err(Stop::Failed(reason)),
            Error::Unavailable(_) if self.engine.0.closing.is_cancelled() => Err(Stop::Lost),
            Error::Unavailable(reason) => {
                self.set_progress(Some(Progress { message: format!("waiting: {reason}"), percent: None }));
                sleep(STORE_RETRY_GAP).await;
                Ok(())
            }
            refusal => Err(Stop::Refused(refusal.to_string())),
        }
    }
}
