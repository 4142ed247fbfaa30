//! Who drives a run, and taking over one that nobody does. The only write here is the claim.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Active, Lifecycle, Node, Peers, Role};
use crate::api::{self, Error};
use crate::clock::Clock;
use crate::engine::fleet::Accounts;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::recovery::{Liveness, is_orphan};
use crate::engine::model::run::Event;
use crate::engine::model::{NodeId, Run, RunId};
use crate::engine::tables::{OpenRuns, Runs, Secrets};

pub struct Ownership {
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub secrets: Secrets,
    pub node: Arc<Node>,
    pub peers: Arc<Peers>,
    pub active: Arc<Active>,
    pub accounts: Arc<Accounts>,
    pub config: LiveConfig,
    pub lifecycle: Lifecycle,
    pub clock: Clock,
    /// The runs that a one-shot process is to drive as soon as their owner is gone.
    pub wanted: Mutex<BTreeSet<RunId>>,
}

impl Ownership {
    /// The run as users see it, with its live progress, whichever process drives it.
    pub async fn view(&self, run: &Run) -> api::Run {
        let progress = match &run.owner().node {
            _ if run.state().is_settled() => None,
            Some(owner) if *owner == self.node.id => self.active.progress(&run.id),
            Some(owner) => {
                let peer = self.peers.get(owner).await.ok().filter(|peer| peer.liveness == Liveness::Alive);
                peer.and_then(|peer| peer.heartbeat?.progress.get(&run.id).cloned())
            }
            None => None,
        };
        run.view(progress, self.is_left_alone(run).await)
    }

    /// Whether the run is unfinished, no live process drives it, and this one will not either.
    pub async fn is_left_alone(&self, run: &Run) -> bool {
        let will_adopt =
            || (self.node.role == Role::Daemon || self.wanted.lock().contains(&run.id)) && self.can_drive(run).is_ok();
        !run.state().is_settled() && self.seems_ownerless(run).await && !will_adopt()
    }

    pub fn can_drive(&self, run: &Run) -> Result<(), Error> {
        if run.needs_only_ending() { Ok(()) } else { self.require_settings(run) }
    }

    /// Without its pool, a run would skip that pool's limits. Without a hook that it began with, it would skip that.
    pub fn require_settings(&self, run: &Run) -> Result<(), Error> {
        self.accounts.of(&run.request)?;
        self.secrets.require_key_of(run)?;
        let Some(terms) = &run.pool else { return Ok(()) };
        let name = &terms.name;
        let Some(pool) = terms.find_in(&self.config.get()) else {
            return Err(Error::Conflict(format!(
                "the run belongs to pool {name}, which is not configured here; name its config file with --config"
            )));
        };
        match run.owed_hooks().find(|hook| pool.hook(*hook).is_none()) {
            Some(hook) => Err(Error::Conflict(format!(
                "the run began under the `{hook}` hook of pool {name}, which is not configured here; put it back, or \
                 end the run with `rekindle runs resolve {} --abandon`",
                run.id
            ))),
            None => Ok(()),
        }
    }

    /// Drives the run now if it is orphaned, or as soon as it becomes so.
    pub async fn want(&self, run: &Run) -> Result<(), Error> {
        if run.state().is_settled() {
            return Ok(());
        }
        if self.node.role == Role::OneShot {
            if self.seems_ownerless(run).await {
                self.can_drive(run)?;
            }
            self.node.live_id().await?;
            self.wanted.lock().insert(run.id.clone());
        }
        self.adopt(run).await
    }

    /// Tries once more for each run that a one-shot process wants.
    pub async fn adopt_wanted(&self) -> Result<(), Error> {
        let wanted = self.wanted.lock().clone();
        for id in wanted.iter().filter(|id| !self.active.has(id)) {
            match self.runs.find(id).await {
                Ok(Some(run)) if !run.has_ended() => self.adopt(&run).await?,
                Ok(_) | Err(Error::Unreadable(_)) => drop(self.wanted.lock().remove(id)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Claims the run and starts its driver, provided that it is an orphan and still has the owner that was `seen`.
    pub async fn adopt(&self, seen: &Run) -> Result<(), Error> {
        if self.lifecycle.closing.is_cancelled() || self.can_drive(seen).is_err() {
            return Ok(());
        }
        let owner = match &seen.owner().node {
            Some(owner) => Some(self.liveness(owner).await?),
            None => None,
        };
        if !is_orphan(seen.state(), owner) || self.active.has(&seen.id) {
            return Ok(());
        }
        let _reservation = self.active.reserve(&seen.id, usize::MAX);
        // The run may have been cleaned up after since it was seen, and a second clean-up would notify twice.
        if seen.has_ended() && self.open_runs.get(&seen.id).await?.is_none() {
            return Ok(());
        }
        let claim = Event::Claim { node: self.node.live_id().await?, from: seen.owner().clone() };
        if let Ok(run) = self.runs.update(&seen.id, |run| run.apply(claim.clone(), self.clock.now())).await? {
            tracing::info!(run_id = &*run.id, "resuming the run");
            self.active.start(run, None);
        }
        Ok(())
    }

    /// Of the owner of a run that is not driven here. If that is this process, the run's driver has given it up.
    ///
    /// The heartbeat is read anew. An owner that has come back since an earlier reading may be in a hook already.
    pub async fn liveness(&self, owner: &NodeId) -> Result<Liveness, Error> {
        if *owner == self.node.id {
            return Ok(Liveness::Gone);
        }
        Ok(match self.peers.read(owner).await?.liveness {
            Liveness::Gone if !self.node.may_judge_others() => Liveness::Unsure,
            liveness => liveness,
        })
    }

    /// Good enough to tell a person, but not to take the run over.
    async fn seems_ownerless(&self, run: &Run) -> bool {
        match &run.owner().node {
            Some(owner) if *owner == self.node.id => false,
            Some(owner) => self.peers.get(owner).await.is_ok_and(|peer| peer.liveness != Liveness::Alive),
            None => true,
        }
    }
}
