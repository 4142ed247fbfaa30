//! What this process knows of every open run. It only reads.
//!
//! A daemon reads a run again only when the store hints that it has changed, so a run that waits costs nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Active, Ownership, Role};
use crate::api::{Error, State};
use crate::engine::model::recovery::{self, Found, Recovery};
use crate::engine::model::run::{Phase, Reason};
use crate::engine::model::{NodeId, PoolName, Run, RunId, Time};
use crate::engine::tables::{ChangeLog, OpenRuns, Runs};

const READS_AT_ONCE: usize = 32;

pub struct Unfinished {
    runs: Runs,
    open_runs: OpenRuns,
    active: Arc<Active>,
    ownership: Arc<Ownership>,
    /// None in a one-shot process, which reads every run each time that it is asked.
    changes: Option<Arc<ChangeLog>>,
    catching_up: tokio::sync::Mutex<()>,
    index: Mutex<Index>,
}

/// Runs that the gauges need not tell apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub state: State,
    pub waits_for_slot_in: Option<PoolName>,
}

#[derive(Default)]
struct Index {
    driven_here: HashMap<RunId, Group>,
    others: HashMap<RunId, (Time, Other)>,
    counts: BTreeMap<Group, usize>,
}

enum Other {
    Run { group: Group, owner: Option<NodeId>, can_drive: bool },
    Missing,
    Unreadable,
}

enum Reading {
    Closed,
    DrivenHere(Group),
    Other { created_at: Time, other: Other },
}

impl Group {
    fn of(run: &Run) -> Self {
        let waits_for_slot_in = match run.phase() {
            Phase::Waiting(Reason::Slot { pool }) => Some(pool.clone()),
            _ => None,
        };
        Self { state: run.state(), waits_for_slot_in }
    }
}

impl Unfinished {
    pub fn new(role: Role, runs: Runs, open_runs: OpenRuns, active: Arc<Active>, ownership: Arc<Ownership>) -> Self {
        let changes = (role == Role::Daemon).then(|| open_runs.log_changes());
        Self { runs, open_runs, active, ownership, changes, catching_up: Default::default(), index: Mutex::default() }
    }

    pub async fn counts(&self) -> Result<BTreeMap<Group, usize>, Error> {
        self.catch_up().await?;
        Ok(self.index.lock().counts.clone())
    }

    /// How many open runs a daemon last knew to be driven elsewhere, or by nobody.
    pub fn not_driven_here(&self) -> usize {
        let index = self.index.lock();
        if self.changes.is_some() { index.counts.values().sum::<usize>() - index.driven_here.len() } else { 0 }
    }

    /// Oldest first, so that the queues keep their order.
    pub async fn plan_recovery(&self, now: Time) -> Result<Vec<(RunId, Recovery)>, Error> {
        self.catch_up().await?;
        let owners = self.index.lock().owners();
        let mut liveness = HashMap::new();
        for owner in owners {
            liveness.insert(owner.clone(), self.ownership.liveness(&owner).await?);
        }
        let found = |created_at: Time, other: &Other| match other {
            Other::Run { group, owner, can_drive } => {
                // An owner that has turned up since the list was made is judged the next time.
                let owner = owner.as_ref().map(|owner| *liveness.get(owner).unwrap_or(&recovery::Liveness::Unsure));
                Found::Run { state: group.state, owner, can_drive: *can_drive }
            }
            Other::Missing => Found::Missing { listed_for: (now - created_at).to_std().unwrap_or_default() },
            Other::Unreadable => Found::Unreadable,
        };
        let index = self.index.lock();
        let mut plan = recovery::plan(index.others.iter().map(|(id, (at, other))| (id, found(*at, other))));
        plan.sort_by_cached_key(|(id, _)| (index.others.get(id).map(|(created_at, _)| *created_at), id.clone()));
        Ok(plan)
    }

    /// After a reload, since this process may now be able to drive other runs; and now and then, in case a hint was lost.
    pub fn read_all_again(&self) {
        self.changes.iter().for_each(|changes| changes.add_all());
    }

    async fn catch_up(&self) -> Result<(), Error> {
        let _turn = self.catching_up.lock().await;
        let changed = self.changes.as_ref().and_then(|changes| changes.take());
        // Also a caller that goes away halfway must not take the hints with it.
        let unread = ReadAllAgain(self);
        let ids: BTreeSet<RunId> = match changed {
            Some(ids) => ids.iter().map(|id| id.as_str().into()).collect(),
            None => {
                let listed = self.open_runs.list().await?;
                let index = self.index.lock();
                listed.into_iter().chain(index.driven_here.keys().chain(index.others.keys()).cloned()).collect()
            }
        };
        let readings = stream::iter(ids).map(|id| async move { Ok::<_, Error>((self.read(&id).await?, id)) });
        let mut readings = readings.buffer_unordered(READS_AT_ONCE);
        while let Some((reading, id)) = readings.try_next().await? {
            self.index.lock().set(id, reading);
        }
        // All were read, so the guard has nothing to make up for.
        std::mem::forget(unread);
        Ok(())
    }

    async fn read(&self, id: &RunId) -> Result<Reading, Error> {
        if let Some(driven) = self.active.get(id) {
            return Ok(Reading::DrivenHere(Group::of(&driven.latest.borrow())));
        }
        let Some(entry) = self.open_runs.get(id).await? else { return Ok(Reading::Closed) };
        let other = match self.runs.find_own(id).await {
            Ok(Some(run)) => Other::Run {
                group: Group::of(&run),
                owner: run.owner().node.clone(),
                can_drive: self.ownership.can_drive(&run).is_ok(),
            },
            Ok(None) => Other::Missing,
            Err(Error::Unreadable(_)) => Other::Unreadable,
            Err(error) => return Err(error),
        };
        Ok(Reading::Other { created_at: entry.created_at, other })
    }
}

struct ReadAllAgain<'a>(&'a Unfinished);

impl Drop for ReadAllAgain<'_> {
    fn drop(&mut self) {
        self.0.read_all_again();
    }
}

impl Index {
    fn set(&mut self, id: RunId, reading: Reading) {
        let earlier = match self.others.remove(&id) {
            Some((_, Other::Run { group, .. })) => Some(group),
            _ => self.driven_here.remove(&id),
        };
        if let Some(count) = earlier.and_then(|group| self.counts.get_mut(&group)) {
            *count -= 1;
        }
        if let Reading::DrivenHere(group) | Reading::Other { other: Other::Run { group, .. }, .. } = &reading {
            *self.counts.entry(group.clone()).or_default() += 1;
        }
        match reading {
            Reading::Closed => {}
            Reading::DrivenHere(group) => drop(self.driven_here.insert(id, group)),
            Reading::Other { created_at, other } => drop(self.others.insert(id, (created_at, other))),
        }
    }

    fn owners(&self) -> Vec<NodeId> {
        let owners = self.others.values().filter_map(|(_, other)| match other {
            Other::Run { owner, .. } => owner.as_ref(),
            _ => None,
        });
        owners.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }
}
