//! The task that drives one run, from its claim to the clean-up after its end.
//!
//! Promise: every write to the run goes through its [`Lease`], and so fails once another process has claimed it.
//! Any await here may be the task's last. Whoever adopts the run then starts from the top, with the stored journal.
//!
//! A task reserves the memory of its largest step for all its life. So the steps that end a run are boxed, and a run that
//! waits does not carry them.

mod admission;
mod allowance;
mod finder;
mod inspect;
mod lease;
mod policy;
mod preview;
mod rollout;
mod server;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{OptionFuture, join};
use parking_lot::Mutex;
use rekindle_actions::{Account, Journal, Outcome, Request, Stop};
use tokio::sync::oneshot;
use tracing::Instrument;

pub use self::admission::Admitter;
pub use self::finder::Finder;
pub use self::inspect::{Inspection, Inspector};
use self::lease::Lease;
pub use self::lease::Leases;
use self::policy::Policy;
pub use self::preview::Previewer;
pub use self::rollout::{MemberCheck, MemberRuns, RolloutDriver};
pub use self::server::{BusyWait, PoolHooks, Queue, ServerDriver};
use super::cleanup::Cleanup;
use super::fleet::{Accounts, Slots};
use super::live_config::LiveConfig;
use super::model::run::{Blocker, End, Event, Phase, Reason, Verdict};
use super::model::{Run, ServerKey};
use super::node::{Job, Lifecycle};
use super::tables::{OpenRuns, Runs, Secrets, unless_unreadable};
use crate::api::Error;
use crate::metrics::Metrics;

pub struct Driver {
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub secrets: Secrets,
    pub leases: Arc<Leases>,
    pub accounts: Arc<Accounts>,
    pub slots: Arc<Slots>,
    pub finder: Finder,
    pub servers: Arc<ServerDriver>,
    pub rollouts: RolloutDriver,
    pub previewer: Arc<Previewer>,
    pub cleanup: Arc<Cleanup>,
    pub config: LiveConfig,
    pub metrics: Metrics,
    pub lifecycle: Lifecycle,
    /// Closes once the task that was spawned last has come to its first wait.
    pub last_start: Mutex<Option<oneshot::Receiver<()>>>,
}

impl Driver {
    pub fn spawn(self: &Arc<Self>, mut job: Job) {
        let driver = self.clone();
        let span = tracing::info_span!("run", run_id = &*job.run.id, action = job.run.latest.borrow().request.action);
        // Tasks start in any order on several threads, but runs must reach their server's queue in the order given.
        let (starting, start) = oneshot::channel();
        let earlier_start = self.last_start.lock().replace(start);
        let task = async move {
            OptionFuture::from(earlier_start).await;
            let lease = driver.leases.open(job.run.clone());
            let drive = driver.drive(&lease, job.request.take()).boxed();
            // `join` polls in this order, so the next task starts when this one first waits.
            let (driven, ()) = join(drive, async { drop(starting) }).await;
            if driven.is_err() {
                driver.give_back(&lease).boxed().await.ok();
            }
            drop(job);
        };
        self.lifecycle.spawn_background(task.instrument(span));
    }

    async fn drive(&self, lease: &Arc<Lease>, request: Option<Request>) -> Result<(), Stop> {
        if !lease.read(|run| run.state().is_settled()) {
            tokio::select! {
                biased;
                ended = self.bring_to_an_end(lease, request) => ended?,
                () = lease.lost() => return Err(Stop::Lost),
                stop = lease.keep_notifying() => return Err(stop),
            }
        }
        self.let_go(lease).boxed().await
    }

    /// For a run that has ended, or is in doubt.
    async fn let_go(&self, lease: &Lease) -> Result<(), Stop> {
        let run = lease.snapshot();
        if run.has_ended() {
            return lease.retry(|| self.cleanup.after(&run)).await;
        }
        lease.notify().await?;
        lease.apply(Event::Disown).await?;
        // The runs that queue behind this one can now say what they are waiting for.
        lease.retry(|| self.open_runs.nudge(&run.id)).await
    }

    /// A driver that woke to find its run ended by another may have taken a lock or a slot for it since.
    async fn give_back(&self, lease: &Lease) -> Result<(), Error> {
        let run = self.runs.get(lease.id()).await?;
        if run.has_ended() { self.cleanup.release_server(&run).await } else { Ok(()) }
    }

    /// Leaves the run ended, or in doubt.
    async fn bring_to_an_end(&self, lease: &Arc<Lease>, request: Option<Request>) -> Result<(), Stop> {
        let policy = Arc::new(lease.read(|run| Policy::of(run, self.config.clone())));
        let (result, journal) = tokio::select! {
            biased;
            ended = self.execute(lease, &policy, request) => ended,
            () = lease.closed() => return Err(Stop::Lost),
        };
        self.store_result(lease, &policy, result, journal).boxed().await
    }

    async fn store_result(
        &self,
        lease: &Lease,
        policy: &Policy,
        result: Result<Outcome, Stop>,
        journal: Journal,
    ) -> Result<(), Stop> {
        lease.clear_progress();
        let mut run = lease.snapshot();
        run.journal = journal;
        let mut phase = Phase::after(result, run.changed_or_reset()).ok_or(Stop::Lost)?;
        if let Phase::Ended(end) = &mut phase {
            if let Some(explained) = run.end_when_cancelled().filter(|_| end.verdict == Verdict::Cancelled) {
                *end = explained;
            }
            if let Some(wait) = run.reset_wait().filter(|_| run.request.dry_run && run.journal.would_change()) {
                let wait = humantime::format_duration(wait);
                end.message += &format!(", unless the alert resolves within {wait} of a reset");
            }
            if end.verdict == Verdict::Refused && run.has_stayed_busy(lease.now()) {
                *end = End::stayed_busy(&run.shown_server_name().unwrap_or_default(), run.start_by());
            }
            let is_cut_short = match end.verdict {
                Verdict::Refused => run.is_left_to_next_tick(lease.now()) && !self.is_stuck(lease, &run).await?,
                // Nothing but its window makes a rollout end well before it has come to every member.
                Verdict::Succeeded | Verdict::Skipped => run.has_untouched_members(),
                Verdict::Failed | Verdict::Cancelled => false,
            };
            if is_cut_short {
                end.leave_to_next_tick();
            }
            self.servers.hooks.undo_drain(lease, policy, end, &mut run.journal).await?;
            if matches!(end.verdict, Verdict::Failed | Verdict::Refused) {
                server::show_where_it_failed(&mut run, lease.now());
            }
        }
        let event = match phase {
            Phase::Ended(end) => Event::End(end),
            unclear => Event::Doubt { cause: unclear.message_without_advice(&run.id) },
        };
        lease.apply_with(event, |stored| stored.journal = run.journal.clone()).await?;
        lease.read(|run| self.count(run));
        Ok(())
    }

    /// Whether more time would not have helped, so that the next tick would fare no better and a person must be told.
    async fn is_stuck(&self, lease: &Lease, run: &Run) -> Result<bool, Stop> {
        match (run.phase(), run.pool_in(&self.config.get())) {
            (Phase::Waiting(Reason::Lock { blocker, .. }), _) => Ok(*blocker != Blocker::AtWork),
            // Whatever it waited for at first, the last is the window.
            (Phase::Waiting(_), Some(pool)) => {
                let state = lease.retry(|| async { unless_unreadable(self.slots.state(&pool).await) }).await?;
                let lacks_slot = |server: ServerKey| state.is_full_of_broken(&server.id, pool.max_unavailable);
                Ok(state.tripped || run.server().is_some_and(lacks_slot))
            }
            // It was not waiting, so a hook has refused it.
            _ => Ok(true),
        }
    }

    async fn execute(
        &self,
        lease: &Arc<Lease>,
        policy: &Arc<Policy>,
        request: Option<Request>,
    ) -> (Result<Outcome, Stop>, Journal) {
        let mut journal = lease.read(|run| run.journal.clone());
        let work = self.carry_out(lease, policy, request, &mut journal).boxed();
        match AssertUnwindSafe(allowance::asking_as(lease, policy, work)).catch_unwind().await {
            Ok(Ok(result)) => (result, journal),
            Ok(Err(stop)) => (Err(stop), lease.read(|run| run.journal.clone())),
            Err(_) => {
                let (journal, is_disrupted) = lease.read(|run| (run.journal.clone(), run.disrupted()));
                let message = "rekindle met a fault of its own; please report it".to_owned();
                (Err(if is_disrupted { Stop::Attention(message) } else { Stop::Failed(message) }), journal)
            }
        }
    }

    async fn carry_out(
        &self,
        lease: &Arc<Lease>,
        policy: &Arc<Policy>,
        request: Option<Request>,
        journal: &mut Journal,
    ) -> Result<Outcome, Stop> {
        let (request, account) = self.prepare(lease, request).await?;
        if let Some(rollout) = request.rollout() {
            return self.rollouts.drive(lease, &request, rollout, &account, journal).boxed().await;
        }
        let arrival = self.finder.find(lease, policy.pool(), &account).boxed().await?;
        if request.is_dry_run() {
            drop(arrival);
            return self.previewer.drive(lease, &request, account, journal).await;
        }
        self.servers.drive(lease, policy, &request, account, arrival, journal).await
    }

    /// Gives what the run needs to go on, or the reason why it does not.
    async fn prepare(&self, lease: &Lease, request: Option<Request>) -> Result<(Request, Account), Stop> {
        let run = lease.snapshot();
        if let Some(by) = run.abandoned_by() {
            return Err(Stop::Failed(format!("abandoned by {by}; the state of the server is not known")));
        }
        if run.is_cancelled_in_time() {
            return Err(Stop::Cancelled);
        }
        let cannot = |reason: String| if run.disrupted() { Stop::Attention(reason) } else { Stop::Refused(reason) };
        let account = self.accounts.of(&run.request).map_err(|error| cannot(error.to_string()))?;
        let request = match request {
            Some(request) => request,
            None => {
                let input = match lease.retry(|| self.secrets.whole_input(&run)).await {
                    Err(Stop::Refused(reason)) => return Err(cannot(reason)),
                    input => input?,
                };
                let parsed = rekindle_actions::find(&run.request.action).and_then(|action| action.parse(input.into()));
                parsed.map_err(|error| cannot(error.to_string()))?
            }
        };
        if request.definition.step_version != run.request.step_version && run.changed() {
            return Err(Stop::Attention(
                "the run began under a release whose steps differ; finish it with that release".into(),
            ));
        }
        Ok((request, account))
    }

    fn count(&self, run: &Run) {
        if !run.has_ended() {
            return;
        }
        let action = &run.request.action;
        self.metrics.run_finished(action, run.state());
        for step in &run.journal.steps {
            if let Some(duration) = step.finished_at.and_then(|at| (at - step.started_at).to_std().ok()) {
                self.metrics.step_finished(action, &step.name, duration);
            }
        }
    }
}
