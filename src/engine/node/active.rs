//! The runs that this process drives, as the rest of the process sees them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use rekindle_actions::Request;
use tokio::sync::{broadcast, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Lifecycle;
use crate::api::{self, Progress};
use crate::engine::model::{Run, RunId};
use crate::engine::tables::Runs;

/// Keeps the heartbeat within a NATS message.
const MOST_PROGRESS_LINES: usize = 1000;

pub struct Active {
    runs: Runs,
    lifecycle: Lifecycle,
    driven: Mutex<HashMap<RunId, Arc<DrivenRun>>>,
    reserved: Mutex<HashMap<RunId, usize>>,
    /// Apart from `driven`, so that a heartbeat costs nothing for a run that only waits.
    progress: Mutex<BTreeMap<RunId, Progress>>,
    jobs: mpsc::UnboundedSender<Job>,
    updates: broadcast::Sender<Arc<api::Run>>,
}

pub struct DrivenRun {
    pub id: RunId,
    /// The one under which this process claimed the run.
    pub epoch: u64,
    /// As last read or written. Its driver learns of a cancellation or an approval here.
    pub latest: watch::Sender<Run>,
    /// Held while the stored run is read or written, so that `latest` never goes back in time.
    pub store_access: tokio::sync::Mutex<()>,
    /// Fires once the driver has done all that it will.
    pub done: CancellationToken,
}

/// A run for a driver to take up. The run counts as driven here until this is dropped.
pub struct Job {
    pub run: Arc<DrivenRun>,
    /// The parsed input, if the submitter has it at hand.
    pub request: Option<Request>,
    active: Arc<Active>,
    /// A stop waits also for a job that no driver has picked up yet.
    _awaited: TaskTrackerToken,
}

/// Held from before the write that names this process as a run's owner until the run's [`Job`] exists.
pub struct Reservation {
    id: RunId,
    active: Arc<Active>,
}

impl Active {
    pub fn new(runs: Runs, lifecycle: Lifecycle) -> (Arc<Self>, mpsc::UnboundedReceiver<Job>) {
        let (jobs, queue) = mpsc::unbounded_channel();
        let updates = broadcast::Sender::new(1024);
        let active = Self {
            runs,
            lifecycle,
            driven: Mutex::default(),
            reserved: Mutex::default(),
            progress: Mutex::default(),
            jobs,
            updates,
        };
        (Arc::new(active), queue)
    }

    pub fn get(&self, id: &RunId) -> Option<Arc<DrivenRun>> {
        self.driven.lock().get(id).cloned()
    }

    /// Whether the run is driven here, or is about to be.
    pub fn has(&self, id: &RunId) -> bool {
        self.reserved.lock().contains_key(id) || self.get(id).is_some()
    }

    /// None if `limit` runs are driven or reserved already.
    pub fn reserve(self: &Arc<Self>, id: &RunId, limit: usize) -> Option<Reservation> {
        let mut reserved = self.reserved.lock();
        if reserved.len() + self.driven.lock().len() >= limit {
            return None;
        }
        *reserved.entry(id.clone()).or_default() += 1;
        Some(Reservation { id: id.clone(), active: self.clone() })
    }

    /// `run` names this process as its owner.
    pub fn start(self: &Arc<Self>, run: Run, request: Option<Request>) {
        let run = Arc::new(DrivenRun {
            id: run.id.clone(),
            epoch: run.owner().epoch,
            latest: watch::Sender::new(run),
            store_access: Default::default(),
            done: CancellationToken::new(),
        });
        {
            let mut driven = self.driven.lock();
            if driven.get(&run.id).is_some_and(|earlier| earlier.epoch >= run.epoch) {
                return;
            }
            driven.insert(run.id.clone(), run.clone());
        }
        self.runs.notify(&run.id);
        self.announce(&run);
        self.jobs.send(Job { run, request, active: self.clone(), _awaited: self.lifecycle.awaited_token() }).ok();
    }

    /// Reads the stored run again, for its driver and its followers.
    pub async fn refresh(&self, run: &DrivenRun) {
        let _access = run.store_access.lock().await;
        if let Ok(stored) = self.runs.get(&run.id).await {
            let view = stored.view(None, false);
            if run.latest.send_replace(stored).view(None, false) != view {
                self.runs.notify(&run.id);
            }
        }
    }

    pub fn progress(&self, id: &RunId) -> Option<Progress> {
        self.progress.lock().get(id).cloned()
    }

    pub fn all_progress(&self) -> BTreeMap<RunId, Progress> {
        self.progress.lock().iter().take(MOST_PROGRESS_LINES).map(|(id, line)| (id.clone(), line.clone())).collect()
    }

    pub fn set_progress(&self, run: &DrivenRun, progress: Progress) {
        let earlier = self.progress.lock().insert(run.id.clone(), progress.clone());
        if earlier != Some(progress) {
            self.runs.notify(&run.id);
            self.announce(run);
        }
    }

    pub fn clear_progress(&self, id: &RunId) {
        self.progress.lock().remove(id);
    }

    /// Each change of state and each progress line. A slow listener misses some.
    pub fn updates(&self) -> broadcast::Receiver<Arc<api::Run>> {
        self.updates.subscribe()
    }

    pub fn announce(&self, run: &DrivenRun) {
        if self.updates.receiver_count() > 0 {
            let progress = self.progress(&run.id);
            self.updates.send(Arc::new(run.latest.borrow().view(progress, false))).ok();
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let id = &self.run.id;
        let mut driven = self.active.driven.lock();
        if driven.get(id).is_some_and(|listed| Arc::ptr_eq(listed, &self.run)) {
            driven.remove(id);
            self.active.clear_progress(id);
        }
        drop(driven);
        self.run.done.cancel();
        self.active.runs.notify(id);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut reserved = self.active.reserved.lock();
        match reserved.get_mut(&self.id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(reserved.remove(&self.id)),
        }
    }
}
