//! This process's heartbeat, and the adoption of runs whose owner has none.
//!
//! Taking a live owner for dead is safe: its next write to the run fails, and without that write it sends nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::record::{Drain, Marker, Record};
use super::{Engine, Role, key, locked};
use crate::api::{Error, Progress, State};

const BEAT: Duration = Duration::from_millis(500);
const LOCAL_LEASE: Duration = Duration::from_secs(3);
/// Outlasts a NATS leader election.
const CLUSTER_LEASE: Duration = Duration::from_secs(20);
/// A submitter that has not written its run by then never will.
const LITTER_AGE: Duration = Duration::from_secs(600);
/// How long a run that was found in good hands is not looked at again, unless its owner dies or a person acts on it.
const RECHECK_AFTER: Duration = Duration::from_secs(15);
/// Keeps the heartbeat within a NATS message.
const MOST_PROGRESS_LINES: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    at: DateTime<Utc>,
    daemon: bool,
    /// By run id, so that any process can show live progress.
    progress: BTreeMap<String, Progress>,
}

pub struct Node {
    pub id: String,
    pub daemons: Arc<AtomicUsize>,
    pub owned_until: tokio::sync::watch::Sender<Instant>,
    lease: Duration,
    started: Once,
    health: Mutex<Health>,
    peers: Mutex<HashMap<String, Sighting>>,
    /// Unfinished runs that this process does not drive, at the last sweep.
    elsewhere: AtomicUsize,
}

struct Sighting {
    at: Instant,
    alive: Option<Arc<Heartbeat>>,
}

#[derive(Default)]
struct Health {
    last_beat: Option<Instant>,
    error: Option<String>,
    /// After an outage every heartbeat looks old, so nobody is judged until all have had time to beat again.
    judge_from: Option<Instant>,
}

/// What a sweep last saw of a run that it left alone.
struct Seen {
    at: Instant,
    owner: Option<String>,
    nudges: u64,
}

impl Node {
    pub fn new(clustered: bool) -> Self {
        Self {
            id: key::random_id(),
            daemons: Arc::default(),
            lease: if clustered { CLUSTER_LEASE } else { LOCAL_LEASE },
            owned_until: tokio::sync::watch::Sender::new(Instant::now()),
            started: Once::new(),
            health: Mutex::default(),
            peers: Mutex::default(),
            elsewhere: AtomicUsize::new(0),
        }
    }
}

impl Engine {
    /// Whether the store takes writes.
    pub fn ready(&self) -> Result<(), String> {
        let health = locked(&self.0.node.health);
        match (&health.error, health.last_beat) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(beat)) if beat.elapsed() < Duration::from_secs(5) => Ok(()),
            _ => Err("the store has not confirmed a write lately".into()),
        }
    }

    /// This process's id, once others can see that it lives.
    pub(super) async fn alive_node(&self) -> Result<&str, Error> {
        if locked(&self.0.node.health).last_beat.is_none() {
            self.beat().await?;
            self.start_node();
        }
        Ok(&self.0.node.id)
    }

    pub(super) fn start_node(&self) {
        self.0.node.started.call_once(|| {
            let (beating, sweeping) = (self.clone(), self.clone());
            self.in_background(async move {
                if beating.0.role == Role::OneShot {
                    sleep(BEAT).await;
                }
                loop {
                    beating.beat().await.ok();
                    sleep(BEAT).await;
                }
            });
            self.in_background(async move {
                let mut seen = HashMap::new();
                while !sweeping.0.closing.is_cancelled() {
                    if let Err(error) = sweeping.sweep(&mut seen).await {
                        tracing::debug!(%error, "cannot look for orphaned runs");
                    }
                    sleep(BEAT).await;
                }
            });
        });
    }

    async fn beat(&self) -> Result<(), Error> {
        let node = &self.0.node;
        let workers: Vec<_> = locked(&self.0.workers).values().cloned().collect();
        let lines = workers.iter().filter_map(|worker| Some((worker.id.clone(), worker.current_progress()?)));
        let progress = lines.take(MOST_PROGRESS_LINES).collect();
        let beat = Heartbeat { at: self.now(), daemon: self.0.role == Role::Daemon, progress };
        let began = Instant::now();
        let result = self.documents().update(&key::node(&node.id), |doc| *doc = Some(beat.clone())).await;
        let mut health = locked(&node.health);
        match (&result, &health.error) {
            (Err(error), None) => tracing::warn!(%error, "no run can start or go on until the store is back"),
            (Ok(()), Some(_)) => tracing::info!("the store is back"),
            _ => {}
        }
        if result.is_ok() {
            if health.error.is_some() || health.last_beat.is_some_and(|beat| beat.elapsed() > node.lease / 2) {
                health.judge_from = Some(Instant::now() + node.lease / 4);
            }
            health.last_beat = Some(Instant::now());
            node.owned_until.send_replace(began + node.lease - BEAT / 2);
        }
        health.error = result.as_ref().err().map(Error::to_string);
        result
    }

    /// Lets others adopt this process's runs at once, and does a daemon's chores where there is none.
    pub(super) async fn sign_off(&self) {
        if !self.0.node.started.is_completed() {
            return;
        }
        self.documents().delete(&key::node(&self.0.node.id)).await.ok();
        if self.0.role == Role::OneShot && self.0.node.lease == LOCAL_LEASE {
            self.expire(16).await.ok();
        }
    }

    /// The heartbeat of another process, if it lives.
    async fn peer(&self, id: &str) -> Result<Option<Arc<Heartbeat>>, Error> {
        let node = &self.0.node;
        if let Some(sighting) = locked(&node.peers).get(id).filter(|sighting| sighting.at.elapsed() < BEAT / 2) {
            return Ok(sighting.alive.clone());
        }
        let beat = self.documents().get::<Heartbeat>(&key::node(id)).await?;
        let alive = beat.filter(|beat| self.0.clock.since(beat.at) < node.lease).map(Arc::new);
        let mut peers = locked(&node.peers);
        peers.retain(|_, sighting| sighting.at.elapsed() < BEAT);
        peers.insert(id.to_owned(), Sighting { at: Instant::now(), alive: alive.clone() });
        Ok(alive)
    }

    pub(super) async fn is_alive(&self, node: &str) -> Result<bool, Error> {
        Ok(node == self.0.node.id || self.peer(node).await?.is_some())
    }

    /// The run's live progress, and whether it is orphaned.
    pub(super) async fn pulse(&self, record: &Record) -> (Option<Progress>, bool) {
        match &record.owner {
            _ if record.state.is_settled() => (None, false),
            Some(owner) if *owner == self.0.node.id => {
                (self.worker(&record.id).and_then(|worker| worker.current_progress()), false)
            }
            Some(owner) => match self.peer(owner).await {
                Ok(Some(beat)) => (beat.progress.get(&record.id).cloned(), false),
                dead => (None, dead.is_ok() && !self.will_adopt(record)),
            },
            None => (None, !self.will_adopt(record)),
        }
    }

    fn will_adopt(&self, record: &Record) -> bool {
        (self.0.role == Role::Daemon || locked(&self.0.wanted).contains(&record.id)) && self.can_drive(record).is_ok()
    }

    pub(super) fn unfinished_count(&self) -> usize {
        locked(&self.0.workers).len() + self.0.node.elsewhere.load(Ordering::Relaxed)
    }

    fn can_drive(&self, record: &Record) -> Result<(), Error> {
        let has_begun = record.changed() || record.drain != Drain::NotBegun || record.is_rollout();
        let ends_at_once = record.abandoned || (record.cancel_requested && !has_begun);
        if record.state.is_settled() || ends_at_once { Ok(()) } else { self.is_equipped_for(record) }
    }

    /// Without its pool's settings, a run would skip that pool's limits and hooks.
    pub(super) fn is_equipped_for(&self, record: &Record) -> Result<(), Error> {
        self.account_of(&record.order)?;
        self.require_key_of(record)?;
        match record.pool.as_ref().filter(|pool| !self.config().pools.contains_key(*pool)) {
            Some(pool) => Err(Error::Conflict(format!(
                "the run belongs to pool {pool}, which is not configured here; name its config file with --config"
            ))),
            None => Ok(()),
        }
    }

    /// Drives the run now if it is orphaned, or as soon as it becomes so.
    pub(super) async fn want(&self, record: Record) -> Result<Record, Error> {
        if record.state.is_settled() {
            return Ok(record);
        }
        if self.0.role == Role::OneShot {
            if self.is_orphan(&record).await? {
                self.can_drive(&record)?;
            }
            self.alive_node().await?;
            locked(&self.0.wanted).insert(record.id.clone());
        }
        self.adopt(&record).await?;
        Ok(record)
    }

    async fn is_orphan(&self, record: &Record) -> Result<bool, Error> {
        Ok(match &record.owner {
            _ if self.worker(&record.id).is_some() => false,
            // Between the write of a new run and the start of its worker, it is ours without being driven.
            Some(owner) if *owner == self.0.node.id => self.0.clock.since(record.order.created_at) > LOCAL_LEASE,
            Some(owner) => {
                let may_judge = locked(&self.0.node.health).judge_from.is_none_or(|from| Instant::now() >= from);
                may_judge && self.peer(owner).await?.is_none()
            }
            None => record.state != State::NeedsAttention,
        })
    }

    async fn adopt(&self, seen: &Record) -> Result<bool, Error> {
        if self.0.closing.is_cancelled() || self.can_drive(seen).is_err() || !self.is_orphan(seen).await? {
            return Ok(false);
        }
        // A list of markers can be older than the clean-up that removed one, and a second would notify twice.
        if seen.state.is_final() && self.documents().get::<Marker>(&key::open(&seen.id)).await?.is_none() {
            return Ok(false);
        }
        let node = self.alive_node().await?;
        let claim = |record: &mut Record| {
            if (&record.owner, record.epoch) != (&seen.owner, seen.epoch) {
                return Err(());
            }
            (record.owner, record.epoch) = (Some(node.to_owned()), record.epoch + 1);
            Ok(())
        };
        let Ok(record) = self.update_record(&seen.id, claim).await? else { return Ok(false) };
        tracing::info!(run_id = record.id, "resuming the run");
        self.start_worker(record, None);
        Ok(true)
    }

    async fn sweep(&self, seen: &mut HashMap<String, Seen>) -> Result<(), Error> {
        if self.0.role == Role::OneShot {
            let wanted = locked(&self.0.wanted).clone();
            for id in wanted.iter().filter(|id| self.worker(id).is_none()) {
                match self.find_record(id).await? {
                    Some(record) if !record.state.is_final() => drop(self.adopt(&record).await?),
                    _ => drop(locked(&self.0.wanted).remove(id)),
                }
            }
            return Ok(());
        }
        self.count_daemons().await?;
        let mut open = self.open_markers().await?;
        open.retain(|(id, _)| self.worker(id).is_none());
        self.0.node.elsewhere.store(open.len(), Ordering::Relaxed);
        // Oldest first, so that the queues keep their order.
        open.sort_by_key(|(_, marker)| marker.created_at);
        seen.retain(|_, seen| seen.at.elapsed() < RECHECK_AFTER);
        for (id, marker) in open {
            if let Some(seen) = seen.get(&id).filter(|seen| seen.nudges == marker.nudges) {
                match &seen.owner {
                    Some(owner) if self.peer(owner).await?.is_none() => {}
                    _ => continue,
                }
            }
            match self.find_record(&id).await?.filter(|record| record.id == id) {
                Some(record) if self.adopt(&record).await? => {}
                Some(record) => {
                    let mut owner = record.owner.clone();
                    match self.can_drive(&record) {
                        Err(error) if self.is_orphan(&record).await? => {
                            tracing::warn!(run_id = id, %error, "cannot take the run over");
                            owner = None;
                        }
                        _ if owner.is_none() && record.state != State::NeedsAttention => continue,
                        _ => {}
                    }
                    seen.insert(id, Seen { at: Instant::now(), owner, nudges: marker.nudges });
                }
                None if self.0.clock.since(marker.created_at) > LITTER_AGE => self.sweep_litter(&id, &marker).await?,
                None => {}
            }
        }
        Ok(())
    }

    pub(super) async fn open_markers(&self) -> Result<Vec<(String, Marker)>, Error> {
        let markers = self.documents().scan::<Marker>(key::OPEN, None, usize::MAX).await?;
        Ok(markers.into_iter().map(|(key, marker)| (key[key::OPEN.len()..].to_owned(), marker)).collect())
    }

    async fn sweep_litter(&self, id: &str, marker: &Marker) -> Result<(), Error> {
        // A submit that is tried again renews the marker first.
        let claim = |doc: &mut Option<Marker>| doc.take_if(|now| now.created_at == marker.created_at).is_some();
        if self.documents().update(&key::open(id), claim).await? {
            self.documents().delete(&key::secrets(id, &marker.fingerprint)).await?;
            self.forget_join(id, &marker.fingerprint).await?;
        }
        Ok(())
    }

    async fn count_daemons(&self) -> Result<(), Error> {
        let mut daemons = 0;
        for (key, beat) in self.documents().scan::<Heartbeat>(key::NODES, None, usize::MAX).await? {
            let age = self.0.clock.since(beat.at);
            daemons += usize::from(beat.daemon && age < self.0.node.lease);
            if age > LITTER_AGE {
                self.documents().delete(&key).await?;
            }
        }
        self.0.node.daemons.store(daemons, Ordering::Relaxed);
        Ok(())
    }
}
