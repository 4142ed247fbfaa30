//! A pool's slots and its breaker. A slot is a server that counts against `max_unavailable`.
//!
//! ```text
//! (free) ──take──► Held ──ends well, touched nothing, or is busy──► (free)
//!                   ├───ends badly───► Broken  ──a later wipe ends well──► (free)
//!                   └───a hook fails─► Drained ──that, or `after` passes─► (free)
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::run::Drain;
use super::{Run, RunId, Time, age, digest};
use crate::api::State;
use crate::config::{Breaker, Pool};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolState {
    /// By server id, so that the repair of a broken server reuses its slot.
    pub slots: BTreeMap<String, Slot>,
    pub failures: Vec<Failure>,
    pub tripped: bool,
    /// The revision that the pool's input asks for, and since when.
    pub wanted: Option<(String, Time)>,
    /// Makes each reset a write, so that waiting runs hear of it even if it only cleared what another pool held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredSlot", into = "StoredSlot")]
pub struct Slot {
    /// The latest run on the server.
    pub run: RunId,
    /// Of the latest driver that took it for that run.
    epoch: u64,
    pub condition: Condition,
    pub since: Time,
    /// The [`Pool::identity`] that it was taken under. None if an earlier release wrote it.
    pub pool_identity: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The server was well when its run began.
    Held,
    Broken,
    /// The server is well, but its `after` hook has not passed.
    Drained,
}

#[derive(Serialize, Deserialize)]
struct StoredSlot {
    run: RunId,
    #[serde(default, skip_serializing_if = "is_zero")]
    epoch: u64,
    broken: bool,
    #[serde(default)]
    only_drained: bool,
    since: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pool_identity: Option<String>,
}

fn is_zero(epoch: &u64) -> bool {
    *epoch == 0
}

impl From<StoredSlot> for Slot {
    fn from(StoredSlot { run, epoch, broken, only_drained, since, pool_identity }: StoredSlot) -> Self {
        let condition = match (broken, only_drained) {
            (false, _) => Condition::Held,
            (true, false) => Condition::Broken,
            (true, true) => Condition::Drained,
        };
        Self { run, epoch, condition, since, pool_identity }
    }
}

impl From<Slot> for StoredSlot {
    fn from(Slot { run, epoch, condition, since, pool_identity }: Slot) -> Self {
        let broken = condition != Condition::Held;
        Self { run, epoch, broken, only_drained: condition == Condition::Drained, since, pool_identity }
    }
}

/// A run that failed after it had touched its server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub run: RunId,
    /// Unused, but earlier releases require it.
    epoch: u64,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_identity: Option<String>,
}

pub struct SlotRequest<'a> {
    pub run: &'a RunId,
    pub epoch: u64,
    pub server_id: &'a str,
    pub pool: &'a Pool,
    /// The server's former run, if that is known to have ended. A driver that has lost its run must not take the slot
    /// from the server's next one.
    pub replaces: Option<&'a RunId>,
    pub now: Time,
}

impl PoolState {
    /// This state together with `elsewhere`: what is stored for the same servers under other pools' names.
    pub fn with(&self, elsewhere: &Self) -> Self {
        let mut whole = self.clone();
        whole.slots = elsewhere.slots.clone().into_iter().chain(whole.slots).collect();
        whole.failures.extend(elsewhere.failures.iter().cloned());
        whole.tripped |= elsewhere.tripped;
        whole
    }

    pub fn slots_in_use(&self, elsewhere: &Self) -> usize {
        self.slots.len() + elsewhere.slots.keys().filter(|id| !self.slots.contains_key(*id)).count()
    }

    /// Whether the server can get no slot until another is repaired.
    pub fn is_full_of_broken(&self, server_id: &str, max_unavailable: usize) -> bool {
        let broken = self.slots.values().filter(|slot| slot.condition != Condition::Held);
        !self.slots.contains_key(server_id) && broken.count() >= max_unavailable
    }

    /// Names what a reset would clear.
    pub fn question(&self) -> String {
        let broken = self.slots.iter().filter(|(_, slot)| slot.condition != Condition::Held);
        let broken = broken.map(|(server_id, _)| server_id.as_str());
        let failures = self.failures.iter().map(|failure| &*failure.run);
        digest(&broken.chain(failures).chain(self.tripped.then_some("tripped")).collect::<Vec<_>>())
    }

    pub fn recent_failures(&self, breaker: Breaker, now: Time) -> usize {
        self.failures.iter().filter(|failure| age(failure.at, now) < breaker.within).count()
    }

    /// False while the pool is full or its breaker is tripped.
    pub fn take(&mut self, request: &SlotRequest, elsewhere: &Self) -> bool {
        let present = self.slots.get(request.server_id).or(elsewhere.slots.get(request.server_id));
        let fits = match present {
            Some(slot) => slot.run == *request.run || Some(&slot.run) == request.replaces,
            None => self.slots_in_use(elsewhere) < request.pool.max_unavailable,
        };
        if !fits || self.tripped || elsewhere.tripped {
            return false;
        }
        let slot = Slot {
            run: request.run.clone(),
            epoch: present.filter(|slot| slot.run == *request.run).map_or(0, |slot| slot.epoch).max(request.epoch),
            condition: present.map_or(Condition::Held, |slot| slot.condition),
            since: present.map_or(request.now, |slot| slot.since),
            pool_identity: Some(request.pool.identity.clone()),
        };
        self.slots.insert(request.server_id.to_owned(), slot);
        true
    }

    /// Frees the slot of an unfinished run whose server is in service. A driver that has lost the run cannot free
    /// what its successor has taken.
    pub fn give_up(&mut self, run: &Run) {
        let is_own = |slot: &Slot| slot.run == run.id && slot.epoch <= run.owner().epoch;
        self.slots.retain(|_, slot| !is_own(slot) || slot.condition != Condition::Held);
    }

    /// Whether `run`, which has ended, has a slot here that its end was not applied to yet.
    pub fn awaits_end_of(&self, run: &Run) -> bool {
        self.slots.values().any(|slot| slot.awaits_end_of(run))
    }

    /// Frees the slot of a run that has ended, or keeps it for the server that the run left out of service.
    /// Doing so again changes nothing.
    pub fn end(&mut self, run: &Run, breaker: Option<Breaker>, elsewhere: &Self, now: Time) {
        let touched = run.disrupted() || run.is_drained();
        let mut failure = None;
        self.slots.retain(|server_id, slot| {
            if !slot.awaits_end_of(run) {
                return true;
            }
            slot.condition = slot.condition.after(run);
            if touched {
                slot.since = run.since();
            }
            if touched && run.state() == State::Failed {
                failure = Some(Failure {
                    run: run.id.clone(),
                    epoch: run.owner().epoch,
                    at: run.since(),
                    server_id: Some(server_id.clone()),
                    pool_identity: slot.pool_identity.clone(),
                });
            }
            slot.condition != Condition::Held
        });
        if let (Some(failure), Some(breaker)) = (failure, breaker) {
            self.failures.retain(|earlier| age(earlier.at, now) < breaker.within && earlier.run != run.id);
            self.failures.push(failure);
            self.tripped |= self.failures.len() + elsewhere.recent_failures(breaker, now) >= breaker.failures;
        }
    }

    /// A person says that these servers are well again. One whose run is unfinished keeps its slot until that ends.
    pub fn forgive(&mut self, is_meant: impl Fn(&str) -> bool, has_ended: impl Fn(&RunId) -> bool) {
        self.slots.retain(|server_id, slot| {
            if !is_meant(server_id) {
                return true;
            }
            slot.condition = Condition::Held;
            !has_ended(&slot.run)
        });
    }
}

impl Slot {
    /// A slot that was kept takes the time of its run's end, so that a repeat counts no second failure.
    fn awaits_end_of(&self, run: &Run) -> bool {
        self.run == run.id && (self.condition == Condition::Held || self.since != run.since())
    }
}

impl Condition {
    /// The server's condition once `run` has ended. `Held` means that it is well.
    fn after(self, run: &Run) -> Self {
        let is_good = run.state().is_good();
        if run.disrupted() {
            return match self {
                _ if !is_good && run.is_drained() && run.proof().is_some() => Self::Drained,
                // Only a wipe passes the gates and the `after` hook, so a reboot repairs nothing.
                _ if is_good && (self == Self::Held || run.journal.wiped()) => Self::Held,
                _ => Self::Broken,
            };
        }
        match self {
            Self::Held | Self::Drained if run.is_drained() => Self::Drained,
            Self::Drained if run.drain() == Drain::Restored => Self::Held,
            unchanged => unchanged,
        }
    }
}
