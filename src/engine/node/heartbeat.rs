//! This process's heartbeat. Its runs stay its own for a while after each beat that the store has confirmed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Active, BEAT, Role, longest_silence, random_id};
use crate::api::Error;
use crate::clock::Clock;
use crate::config::StoreKind;
use crate::engine::model::{NodeId, Time};
use crate::engine::tables::{Heartbeat, Heartbeats};

const READY_FOR: Duration = Duration::from_secs(5);

pub struct Node {
    pub id: NodeId,
    pub role: Role,
    heartbeats: Heartbeats,
    active: Arc<Active>,
    clock: Clock,
    longest_silence: Duration,
    /// A command that drives no run writes no heartbeat.
    beating: watch::Sender<bool>,
    /// Replaced after a lapse, so that whoever holds the old one never sees it move on again.
    owned_until: watch::Sender<watch::Sender<Instant>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    last_beat: Option<Instant>,
    /// The same moment by the wall clock, which goes on through a suspend.
    last_beat_at: Option<Time>,
    error: Option<String>,
    /// After an outage every heartbeat looks old, so nobody is judged until all have had time to beat again.
    judge_from: Option<Instant>,
}

impl Node {
    pub fn new(role: Role, store: StoreKind, heartbeats: Heartbeats, active: Arc<Active>, clock: Clock) -> Self {
        Self {
            id: random_id().as_str().into(),
            role,
            heartbeats,
            active,
            clock,
            longest_silence: longest_silence(store),
            beating: watch::Sender::new(role == Role::Daemon),
            owned_until: watch::Sender::new(watch::Sender::new(Instant::now())),
            health: Mutex::default(),
        }
    }

    /// Whether the store takes writes.
    pub fn ready(&self) -> Result<(), String> {
        let health = self.health.lock();
        match (&health.error, health.last_beat) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(beat)) if beat.elapsed() < READY_FOR => Ok(()),
            _ => Err("the store has not confirmed a write lately".into()),
        }
    }

    /// This process's id, once others can see that it lives.
    pub async fn live_id(&self) -> Result<NodeId, Error> {
        if self.health.lock().last_beat.is_none() {
            self.beat().await?;
            self.beating.send_replace(true);
        }
        Ok(self.id.clone())
    }

    pub fn has_started(&self) -> bool {
        *self.beating.borrow()
    }

    pub async fn started(&self) {
        self.beating.subscribe().wait_for(|beating| *beating).await.ok();
    }

    /// Until when no other process can have taken this one for dead. It waits for a beat if that time has passed.
    ///
    /// Once the time has passed it stays in the past, since a later beat does not bring back a run that was taken.
    pub async fn owned_until(&self) -> watch::Receiver<Instant> {
        let mut beats = self.owned_until.subscribe();
        loop {
            let until = beats.borrow_and_update().subscribe();
            if *until.borrow() > Instant::now() {
                return until;
            }
            beats.changed().await.ok();
        }
    }

    pub fn may_judge_others(&self) -> bool {
        self.health.lock().judge_from.is_none_or(|from| Instant::now() >= from)
    }

    pub async fn keep_beating(&self) {
        self.started().await;
        if self.role == Role::OneShot {
            sleep(BEAT).await;
        }
        loop {
            self.beat().await.ok();
            sleep(BEAT).await;
        }
    }

    /// Lets others adopt this process's runs at once.
    pub async fn sign_off(&self) {
        self.heartbeats.remove(&self.id).await.ok();
    }

    async fn beat(&self) -> Result<(), Error> {
        let began = Instant::now();
        if self.health.lock().last_beat_at.is_some_and(|at| self.clock.since(at) > self.longest_silence) {
            self.owned_until.borrow().send_replace(began);
        }
        let progress = self.active.all_progress();
        let heartbeat = Heartbeat { at: self.clock.now(), daemon: self.role == Role::Daemon, progress };
        let result = self.heartbeats.put(&self.id, &heartbeat).await;
        let mut health = self.health.lock();
        match (&result, &health.error) {
            (Err(error), None) => tracing::warn!(%error, "no run can start or go on until the store is back"),
            (Ok(()), Some(_)) => tracing::info!("the store is back"),
            _ => {}
        }
        if result.is_ok() {
            if health.error.is_some() || health.last_beat.is_some_and(|beat| beat.elapsed() > self.longest_silence / 2)
            {
                health.judge_from = Some(Instant::now() + self.longest_silence / 4);
            }
            health.last_beat = Some(Instant::now());
            health.last_beat_at = Some(self.clock.now());
            // The margin gives a hook time to end before a successor can start its own.
            let until = began + self.longest_silence - BEAT / 2;
            self.owned_until.send_modify(|current| {
                if *current.borrow() > Instant::now() {
                    current.send_replace(until);
                } else {
                    *current = watch::Sender::new(until);
                }
            });
        }
        health.error = result.as_ref().err().map(Error::to_string);
        result
    }
}
