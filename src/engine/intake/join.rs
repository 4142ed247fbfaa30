//! A request that equals an unfinished run joins it, rather than wiping a second time.

use std::sync::Arc;
use std::time::Duration;

use rekindle_actions::Build;
use tokio::time::Instant;

use crate::api::Error;
use crate::clock::Clock;
use crate::engine::control::Controls;
use crate::engine::fleet::MemberLists;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::run::{Event, Rejection};
use crate::engine::model::sought::Sought;
use crate::engine::model::{Run, RunId};
use crate::engine::tables::{Expiry, Joins, Runs, Sequence};

/// How long another submitter gets between naming its run and writing it.
const SUBMIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Joiner {
    pub member_lists: Arc<MemberLists>,
    pub joins: Joins,
    pub runs: Runs,
    pub expiry: Expiry,
    pub sequence: Sequence,
    pub controls: Arc<Controls>,
    pub config: LiveConfig,
    pub clock: Clock,
}

impl Joiner {
    /// Finds the unfinished run with the same fingerprint, or else makes `new` the one that others will find.
    pub(super) async fn find_equal(&self, new: &mut Run) -> Result<Option<Run>, Error> {
        let mut stale = None;
        loop {
            let named = self.joins.claim(&new.request.fingerprint, &new.id, stale.as_ref()).await?;
            if named == new.id {
                return Ok(None);
            }
            let is_equal = |other: &Run| !other.has_ended() && other.request.fingerprint == new.request.fingerprint;
            match self.await_run(&named).await? {
                Some(other) if is_equal(&other) && !self.replace_if_doomed(&other, new).await? => {
                    return Ok(Some(other));
                }
                // Both requests now race to create one run under that id, and the loser joins it.
                None if !new.request.keyed && self.runs.find_repeated(&named).await.is_ok() => {
                    new.id = named;
                    new.request.keyed = true;
                    return Ok(None);
                }
                _ => {}
            }
            stale = Some(named);
        }
    }

    /// Returns the run as joined. None if its alert has resolved, or another request has taken the key of `new`, meanwhile.
    pub(super) async fn join(&self, run: Run, new: &Run, wanted: &Build) -> Result<Option<Run>, Error> {
        if run.is_only_for_alerts() {
            let event = Event::AlsoWanted { by: new.firings().first().cloned(), reset_first: new.reset_wait() };
            let joined = self.runs.update(&run.id, |run| run.apply(event.clone(), self.clock.now())).await?;
            if joined.is_err_and(|rejection| rejection == Rejection::Cancelled) {
                return Ok(None);
            }
            self.controls.nudge(&run.id).await?;
        }
        let run = self.extend_deadline(run, new).await?;
        // Otherwise a request that came between the two would undo what the later one asks for.
        let is_fresh = new.request.parent.is_none() && new.request.retry_of.is_none();
        // A rule's run also takes the place of the one who joins it in the queue for allowance.
        if is_fresh && new.request.is_direct() && (*wanted != Build::default() || run.is_wanted_by_rules_only()) {
            let asked_at = self.sequence.next(self.clock.now()).await?;
            self.apply(&run.id, Event::AskAgain { asked_at }).await?;
        }
        if new.request.keyed && run.id != new.id {
            if !self.runs.create_alias(&new.id, &run.id).await? {
                return Ok(None);
            }
            self.expiry.delete_run_later(&new.id, self.clock.now()).await?;
        }
        Ok(Some(run))
    }

    /// Whoever repeats or joins a run has asked for it too, which may keep them from approving it.
    pub(super) async fn add_askers(&self, run: &Run, names: &[&str]) -> Result<(), Error> {
        let names = run.new_askers_among(names);
        if run.takes_askers() && !names.is_empty() {
            self.apply(&run.id, Event::AddAskers(names)).await?;
        }
        Ok(())
    }

    /// For a run that [`Self::find_equal`] named, and that will not be stored after all.
    pub(super) async fn withdraw(&self, new: &Run) -> Result<(), Error> {
        self.joins.release(&new.request.fingerprint, &new.id).await
    }

    /// A request that joined a run which is about to be cancelled, or refused as too late, would be lost with it.
    /// True if `new` needs a run of its own.
    async fn replace_if_doomed(&self, other: &Run, new: &Run) -> Result<bool, Error> {
        if other.withdrawal().is_some() || self.looks_in_wrong_pool(other, new) {
            return Ok(true);
        }
        let config = self.config.get();
        let now = self.clock.now();
        // Until its server was read, a run may turn out to have any pool's window.
        let pools = match &other.pool {
            Some(terms) => Vec::from_iter(terms.find_in(&config)),
            None => config.pools.values().cloned().collect(),
        };
        let deadline = pools.iter().map(|pool| other.request.start_by(Some(pool))).fold(other.start_by(), Ord::max);
        let is_overdue = now > deadline && now <= new.start_by();
        if other.changed() || !(is_overdue || other.cancel_requested()) {
            return Ok(false);
        }
        match self.controls.cancel(&other.id, &format!("run {}", new.id), true).await {
            Ok(_) => Ok(true),
            Err(Error::Conflict(_)) => Ok(self.runs.get(&other.id).await?.has_ended()),
            Err(error) => Err(error),
        }
    }

    /// A rule's run about a server outside its pool may wait for minutes before it is refused.
    fn looks_in_wrong_pool(&self, other: &Run, new: &Run) -> bool {
        let unfound = Sought::by(&other.request).filter(|_| other.pinned_id().is_none());
        let (Some(sought), Some(pool)) = (unfound, other.pool_in(&self.config.get())) else { return false };
        match &new.request.required_pool {
            // A server is in one pool, so at most one of the two runs goes ahead.
            Some(required) => **required != *pool.name,
            None => self.member_lists.recently_had(&pool, &sought) == Some(false),
        }
    }

    /// A run waits for as long as any request that joined it would have.
    async fn extend_deadline(&self, run: Run, new: &Run) -> Result<Run, Error> {
        let pool = run.pool_in(&self.config.get());
        let join = Event::Join { until: new.request.start_by(pool.as_deref()) };
        Ok(self.apply(&run.id, join).await?.unwrap_or(run))
    }

    /// None if the event does not fit the run.
    async fn apply(&self, id: &RunId, event: Event) -> Result<Option<Run>, Error> {
        let changed = self.runs.update(id, |run| run.apply(event.clone(), self.clock.now())).await?.ok();
        if changed.is_some() {
            self.controls.nudge(id).await?;
        }
        Ok(changed)
    }

    /// Its submitter may be between its two writes, or may have died there.
    async fn await_run(&self, id: &RunId) -> Result<Option<Run>, Error> {
        let deadline = Instant::now() + SUBMIT_PATIENCE;
        let mut listener = self.runs.listen(id);
        loop {
            match self.runs.find(id).await? {
                None if Instant::now() < deadline => listener.changed_within(deadline - Instant::now()).await,
                run => return Ok(run),
            }
        }
    }
}
