//! Watches the heartbeats of the other processes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{BEAT, longest_silence};
use crate::api::Error;
use crate::clock::Clock;
use crate::config::StoreKind;
use crate::engine::model::NodeId;
use crate::engine::model::recovery::{LONG_AGO, Liveness, Pulse};
use crate::engine::tables::{Heartbeat, Heartbeats};
use crate::store::Revision;

pub struct Peers {
    /// How many daemons live, this one included. They divide the clouds' allowance.
    pub daemons: Arc<AtomicUsize>,
    heartbeats: Heartbeats,
    clock: Clock,
    store: StoreKind,
    sightings: Mutex<HashMap<NodeId, Sighting>>,
}

#[derive(Clone)]
pub struct Peer {
    pub liveness: Liveness,
    pub heartbeat: Option<Arc<Heartbeat>>,
}

struct Sighting {
    peer: Peer,
    read_at: Instant,
    /// Of the heartbeat, with when it was first seen. None if there was no heartbeat.
    revision: Option<(Revision, Instant)>,
    /// Whether this process has seen it beat, and so knows its age without trusting its clock.
    has_changed: bool,
}

impl Peers {
    pub fn new(heartbeats: Heartbeats, store: StoreKind, clock: Clock) -> Self {
        Self { daemons: Arc::default(), heartbeats, clock, store, sightings: Mutex::default() }
    }

    pub async fn get(&self, node: &NodeId) -> Result<Peer, Error> {
        if let Some(sighting) = self.sightings.lock().get(node).filter(|seen| seen.read_at.elapsed() < BEAT / 2) {
            return Ok(sighting.peer.clone());
        }
        self.read(node).await
    }

    /// As [`Self::get`], but never from an earlier reading.
    pub async fn read(&self, node: &NodeId) -> Result<Peer, Error> {
        let asked_at = Instant::now();
        let found = self.heartbeats.get(node).await?;
        let mut sightings = self.sightings.lock();
        sightings.retain(|_, seen| seen.read_at.elapsed() < longest_silence(self.store));
        let sighting = self.judge(found, sightings.get(node), asked_at);
        let peer = sighting.peer.clone();
        sightings.insert(node.clone(), sighting);
        Ok(peer)
    }

    /// Counts the daemons, and removes the heartbeats of processes that died long ago.
    pub async fn survey(&self) -> Result<(), Error> {
        let mut daemons = 0;
        for node in self.heartbeats.nodes().await? {
            let Peer { liveness, heartbeat } = self.get(&node).await?;
            if liveness != Liveness::Gone {
                daemons += usize::from(heartbeat.is_some_and(|beat| beat.daemon));
            } else if heartbeat.is_none_or(|beat| self.clock.since(beat.at) > LONG_AGO) {
                self.heartbeats.remove(&node).await?;
            }
        }
        self.daemons.store(daemons, Ordering::Relaxed);
        Ok(())
    }

    fn judge(
        &self,
        found: Option<(Revision, Option<Heartbeat>)>,
        earlier: Option<&Sighting>,
        asked_at: Instant,
    ) -> Sighting {
        let read_at = Instant::now();
        let Some((revision, heartbeat)) = found else {
            let peer = Peer { liveness: Liveness::Gone, heartbeat: None };
            return Sighting { peer, read_at, revision: None, has_changed: false };
        };
        let (first_seen, has_changed) = match earlier.and_then(|earlier| Some((earlier.revision?, earlier.has_changed)))
        {
            Some(((known, first_seen), has_changed)) if known == revision => (first_seen, has_changed),
            other => (read_at, other.is_some()),
        };
        let stated_age = heartbeat.as_ref().map_or(Duration::ZERO, |beat| self.clock.since(beat.at));
        // A slow answer says nothing of the time that it took.
        let pulse = Pulse {
            unchanged_for: asked_at.saturating_duration_since(first_seen),
            has_changed,
            stated_age: stated_age.saturating_sub(asked_at.elapsed()),
        };
        let liveness = pulse.liveness(longest_silence(self.store), self.store == StoreKind::Sqlite);
        let peer = Peer { liveness, heartbeat: heartbeat.map(Arc::new) };
        Sighting { peer, read_at, revision: Some((revision, first_seen)), has_changed }
    }
}
