//! A pool's members, slots and breaker, and the freeze. They are documents, so they hold across triggers and daemons.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use rekindle_actions::{Account, Selector, Server};
use serde::{Deserialize, Serialize};

use super::record::{Drain, Record};
use super::revision::{Event, present_id};
use super::{Crowded, Engine, key, locked};
use crate::api::{Error, Freeze, PoolStatus, Slot, State};
use crate::config::{Config, Members, Pool};

/// Begins the message of a run that waits for a slot.
pub const WAITING_FOR_SLOT: &str = "waiting for a slot";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolRecord {
    /// By server id, so that the repair of a broken server reuses its slot.
    pub slots: BTreeMap<String, Holder>,
    pub failures: Vec<Event>,
    pub tripped: bool,
    /// The revision that the pool's input asks for, and since when.
    pub wanted: Option<(String, DateTime<Utc>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    pub run: String,
    pub broken: bool,
    /// It counts as broken for no other reason than a failed hook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_drained: bool,
    pub since: DateTime<Utc>,
}

pub fn configured<'a>(config: &'a Config, name: &str) -> Result<&'a Pool, Error> {
    config.pools.get(name).ok_or_else(|| {
        let names: Vec<_> = config.pools.keys().map(String::as_str).collect();
        let hint = if names.is_empty() {
            "add it to the config file".into()
        } else {
            format!("choose one of {}", names.join(", "))
        };
        Error::Invalid(format!("there is no pool {name:?}; {hint}"))
    })
}

impl Engine {
    /// The names of the pools that select this server. More than one is a mistake in the config.
    pub(super) async fn pools_of(&self, record: &Record, server: &Server) -> Result<Vec<String>, Error> {
        let (config, mut names) = (self.config(), Vec::new());
        for (name, pool) in config.pools.iter().filter(|(_, pool)| pool.account == record.order.account) {
            let is_member = match &pool.members {
                Members::Selector(selector) => Selector::parse(record.order.cloud, selector)?.matches(server),
                Members::Ids(ids) if ids.contains(&server.id) => true,
                Members::Ids(ids) => self
                    .server_record(record.order.cloud, &server.id)
                    .await?
                    .former_ids
                    .iter()
                    .any(|id| ids.contains(id)),
            };
            names.extend(is_member.then(|| name.clone()));
        }
        Ok(names)
    }

    /// The pool's servers, and the ids that it lists but the cloud does not have.
    pub(super) async fn members_of(&self, account: &Account, pool: &Pool) -> Result<(Vec<Server>, Vec<String>), Error> {
        let ids = match &pool.members {
            Members::Selector(selector) => {
                return Ok((account.select(&Selector::parse(account.kind, selector)?).await?, Vec::new()));
            }
            Members::Ids(ids) => ids,
        };
        let mut current = Vec::new();
        for id in ids {
            current.push(self.current_id(account.kind, &account.canonical_id(id)?).await?);
        }
        let found = futures::future::try_join_all(current.iter().map(|id| account.server(id))).await?;
        let missing =
            current.iter().zip(&found).filter(|(_, server)| server.is_none()).map(|(id, _)| id.clone()).collect();
        Ok((found.into_iter().flatten().collect(), missing))
    }

    fn pool_document(&self, name: &str) -> Arc<Crowded<PoolRecord>> {
        locked(&self.0.pools).entry(name.to_owned()).or_insert_with(|| Arc::new(Crowded::new(key::pool(name)))).clone()
    }

    pub(super) async fn pool_record(&self, name: &str) -> Result<Arc<PoolRecord>, Error> {
        self.pool_document(name).get(self.documents()).await
    }

    pub(super) async fn update_pool<R>(
        &self,
        name: &str,
        change: impl FnMut(&mut PoolRecord) -> R,
    ) -> Result<R, Error> {
        self.pool_document(name).update(self.documents(), change).await
    }

    /// False while the pool is full or its breaker is tripped.
    pub(super) async fn take_slot(&self, name: &str, max_unavailable: usize, run: &Record) -> Result<bool, Error> {
        let (server, now) = (present_id(run), self.now());
        // A worker that lost its run must not take the slot from the server's next run.
        let mut ended = self.pool_record(name).await?.slots.get(server).map(|holder| holder.run.clone());
        if let Some(holder) = &ended
            && self.find_record(holder).await?.is_some_and(|holder| !holder.state.is_final())
        {
            ended = None;
        }
        let take = |pool: &mut PoolRecord| {
            let is_free = |holder: &Holder| holder.run == run.id || Some(&holder.run) == ended.as_ref();
            let fits = !pool.tripped && pool.slots.get(server).map_or(pool.slots.len() < max_unavailable, is_free);
            if fits {
                let fresh = Holder { run: String::new(), broken: false, only_drained: false, since: now };
                pool.slots.entry(server.to_owned()).or_insert(fresh).run.clone_from(&run.id);
            }
            fits
        };
        self.update_pool(name, take).await
    }

    /// Frees the slot of a run that has ended, or keeps it for the server that the run left broken.
    pub(super) async fn settle_slot(&self, name: &str, run: &Record) -> Result<(), Error> {
        let breaker = self.config().pools.get(name).map(|pool| pool.breaker);
        let left_drained = matches!(run.drain, Drain::Partial | Drain::Drained);
        let touched = run.journal.disrupted() || left_drained;
        let settle = |pool: &mut PoolRecord| {
            let mut was_held = false;
            pool.slots.retain(|_, slot| {
                if slot.run != run.id || slot.since == run.state_since {
                    return true;
                }
                was_held = true;
                if touched {
                    // The time marks the slot as settled, so that a repeat counts no second failure.
                    slot.since = run.state_since;
                    let was_sound = !slot.broken || slot.only_drained;
                    slot.only_drained =
                        left_drained && if run.journal.disrupted() { run.proof.is_some() } else { was_sound };
                    // Only a wipe passes the gates and the `after` hook, so a reboot repairs nothing.
                    slot.broken = !run.state.is_good() || (slot.broken && !run.journal.wiped());
                } else if slot.only_drained && run.drain == Drain::Restored {
                    slot.broken = false;
                }
                slot.broken
            });
            if let Some(breaker) = breaker.filter(|_| was_held && touched && run.state == State::Failed) {
                pool.failures
                    .retain(|failure| self.0.clock.since(failure.at) < breaker.within && failure.run != run.id);
                pool.failures.push(Event { run: run.id.clone(), epoch: run.epoch, at: run.state_since });
                pool.tripped |= pool.failures.len() >= breaker.failures;
            }
        };
        self.update_pool(name, settle).await
    }

    /// Frees slots that a crash left behind.
    pub(super) async fn clear_stale_slots(&self, name: &str) -> Result<(), Error> {
        for holder in self.pool_record(name).await?.slots.values() {
            if holder.broken || self.worker(&holder.run).is_some() {
                continue;
            }
            match self.find_record(&holder.run).await? {
                Some(run) if run.state.is_final() => self.settle_slot(name, &run).await?,
                Some(_) => {}
                None => self.update_pool(name, |pool| pool.slots.retain(|_, slot| slot.run != holder.run)).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn pool_statuses(&self) -> Result<Vec<PoolStatus>, Error> {
        let (config, now, mut statuses) = (self.config(), self.now(), Vec::new());
        let mut waiting = if config.pools.is_empty() { Vec::new() } else { self.open_summaries().await? };
        waiting.retain(|run| run.state == State::Queued && run.waits_for_slot);
        for (name, pool) in &config.pools {
            let record = self.pool_record(name).await?;
            let slot = |(server_id, Holder { run, broken, since, .. })| Slot { server_id, run_id: run, broken, since };
            let closed = pool.window.as_ref().filter(|window| !window.is_open(now));
            statuses.push(PoolStatus {
                name: name.clone(),
                account: pool.account.clone(),
                max_unavailable: pool.max_unavailable,
                unavailable: record.slots.clone().into_iter().map(slot).collect(),
                waiting: waiting.iter().filter(|run| run.pool.as_ref() == Some(name)).count(),
                recent_failures: record
                    .failures
                    .iter()
                    .filter(|failure| self.0.clock.since(failure.at) < pool.breaker.within)
                    .count(),
                breaker_failures: pool.breaker.failures,
                breaker_tripped: record.tripped,
                approval: pool.approval,
                window_open: closed.is_none(),
                window_opens_at: closed.and_then(|window| window.next_opening(now)),
            });
        }
        Ok(statuses)
    }

    /// Clears the breaker and the slots of broken servers. A slot whose run is unfinished stays.
    pub(super) async fn reset(&self, name: &str, by: &str) -> Result<PoolStatus, Error> {
        configured(&self.config(), name).map_err(|error| Error::NotFound(error.to_string()))?;
        let mut ended = Vec::new();
        for holder in self.pool_record(name).await?.slots.values() {
            if self.find_record(&holder.run).await?.is_none_or(|run| run.state.is_final()) {
                ended.push(holder.run.clone());
            }
        }
        let reset = |pool: &mut PoolRecord| {
            (pool.tripped, pool.failures) = (false, Vec::new());
            pool.slots.retain(|_, slot| !ended.contains(&slot.run));
            pool.slots.values_mut().for_each(|slot| slot.broken = false);
        };
        self.update_pool(name, reset).await?;
        tracing::info!(pool = name, by, "pool reset");
        let status = self.pool_statuses().await?.into_iter().find(|pool| pool.name == name);
        status.ok_or_else(|| Error::NotFound(format!("pool {name} has just left the config")))
    }

    pub(super) async fn frozen(&self) -> Result<Freeze, Error> {
        Ok(self.documents().get(key::FREEZE).await?.unwrap_or_default())
    }

    pub(super) async fn switch_freeze(&self, frozen: bool, by: &str) -> Result<Freeze, Error> {
        let fresh = Freeze { frozen, by: Some(by.to_owned()), since: Some(self.now()) };
        let switch = |doc: &mut Option<Freeze>| {
            *doc = frozen.then(|| doc.take().unwrap_or_else(|| fresh.clone()));
            doc.clone().unwrap_or_default()
        };
        let freeze = self.documents().update(key::FREEZE, switch).await?;
        tracing::info!(by, frozen, "freeze switched");
        Ok(freeze)
    }
}
