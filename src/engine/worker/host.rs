//! The engine as a handler sees it.

use std::net::IpAddr;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use rekindle_actions::{Build, Effect, Host, Journal, Known, Lock, Login, NotReady, Probe, Server, Shell, Stop};

use super::Worker;
use crate::api::{Progress, State};
use crate::engine::record::Record;
use crate::engine::revision::present_id;
use crate::engine::{Role, key, locked, submit};

/// The part of a record that says which server it is about.
pub struct Placement {
    pub server_id: Option<String>,
    pub server_name: Option<String>,
    pub address: Option<IpAddr>,
    pub pool: Option<String>,
    pub start_by: DateTime<Utc>,
}

impl Placement {
    pub fn of(record: &Record) -> Self {
        let Record { server_id, server_name, pool, .. } = record;
        let (server_id, server_name, pool) = (server_id.clone(), server_name.clone(), pool.clone());
        Self { server_id, server_name, address: record.address, pool, start_by: record.start_by }
    }

    pub fn apply(&self, record: &mut Record) {
        record.server_id.clone_from(&self.server_id);
        record.server_name.clone_from(&self.server_name);
        record.pool.clone_from(&self.pool);
        (record.address, record.start_by) = (self.address, self.start_by(record));
    }

    pub fn start_by(&self, record: &Record) -> DateTime<Utc> {
        self.start_by.max(record.wanted_until.unwrap_or_default())
    }
}

#[async_trait]
impl Host for Worker {
    fn run_id(&self) -> &str {
        &self.id
    }

    fn now(&self) -> DateTime<Utc> {
        self.engine.now()
    }

    fn progress(&self, progress: Progress) {
        self.set_progress(Some(progress));
    }

    async fn save(&self, journal: &Journal) -> Result<(), Stop> {
        let saved = self.write(|record| record.journal = journal.clone()).await;
        self.sending.send_replace(false);
        saved
    }

    async fn save_intent(&self, journal: &Journal, effect: Effect, stoppable: bool) -> Result<(), Stop> {
        if self.peek(|record| record.order.dry_run) {
            return Err(Stop::Failed(
                "a dry run tried to write, which is a fault in rekindle; nothing was sent".into(),
            ));
        }
        if stoppable {
            self.last_look(effect).await?;
        }
        if matches!(effect, Effect::Configure | Effect::Wipe) {
            // Stores which server this is, so that whoever ends the run can take back the note that follows.
            self.write(|_| {}).await?;
            let record = self.snapshot();
            self.patiently(|| self.engine.unsettle(&record, effect)).await?;
        }
        if self.engine.0.closing.is_cancelled() {
            return Err(Stop::Lost);
        }
        self.sending.send_replace(true);
        let step = journal.steps.last().map_or("running", |step| step.name.as_str());
        let intend = |record: &mut Record| {
            if stoppable && record.cancel_requested {
                return Err(Stop::Cancelled);
            }
            record.journal = journal.clone();
            record.enter(State::Running, step, self.engine.now());
            Ok(())
        };
        self.try_write(intend).await
    }

    fn is_cancelled(&self) -> bool {
        self.peek(|record| record.cancel_requested)
    }

    fn pinned(&self) -> Option<String> {
        locked(&self.placement).server_id.clone()
    }

    async fn lock(&self, server_id: &str) -> Result<Lock, Stop> {
        self.pin_and_lock(server_id).await
    }

    async fn wait_for_lock(&self) -> Result<(), Stop> {
        self.queue_for_server().await
    }

    async fn place(&self, server: &Server) -> Result<(), Stop> {
        let record = self.snapshot();
        if record.journal.disrupted() {
            return Ok(());
        }
        {
            let mut placement = locked(&self.placement);
            (placement.server_name, placement.address) = (Some(server.name.clone()), server.address);
        }
        let (title, pools) = (server.title(), self.patiently(|| self.engine.pools_of(&record, server)).await?);
        let members_only = record.order.members_only || self.engine.0.role == Role::Daemon;
        let refusal = match (pools.as_slice(), &record.pool) {
            ([first, second, ..], _) => {
                format!("{title} is in two pools, {first} and {second}; make their members distinct")
            }
            // Either a rule or rollout asked for that pool, or the run's slot and approval are that pool's.
            (found, Some(pool)) if found.first() != Some(pool) => {
                format!("{title} is not a member of pool {pool}, so it was left alone")
            }
            ([], None) if members_only => {
                format!("{title} is in no pool, and a daemon acts only on members of its pools; add it to one")
            }
            (found, _) => {
                let config = self.engine.config();
                let pool = found.first().and_then(|name| config.pools.get(name));
                // A missing `after` would otherwise show only once the server is wiped.
                if record.wipes() {
                    pool.map_or(Ok(()), |pool| self.engine.0.hooks.find(pool)).map_err(Stop::Refused)?;
                }
                let mut placement = locked(&self.placement);
                (placement.pool, placement.start_by) = (found.first().cloned(), submit::start_by(&record.order, pool));
                return Ok(());
            }
        };
        Err(Stop::Refused(refusal))
    }

    async fn admit(&self, effect: Effect) -> Result<(), Stop> {
        self.pass_limits(effect).await
    }

    async fn known(&self) -> Result<Known, Stop> {
        let record = self.snapshot();
        // An attempt of this run that came to nothing must not make the server look changed.
        if record.epoch > 0 || self.admitted.load(std::sync::atomic::Ordering::Relaxed) {
            self.patiently(|| self.engine.resettle(&record)).await?;
        }
        Ok(self.patiently(|| self.engine.server_record(record.order.cloud, present_id(&record))).await?.known())
    }

    async fn reach(&self, build: &Build, mark: Option<&str>) -> Result<(), Stop> {
        // Shows that the run is still ours, and with it the server's lock.
        self.write(|_| {}).await?;
        let record = self.snapshot();
        if record.order.dry_run {
            return Ok(());
        }
        self.patiently(|| self.engine.record_revision(&record, build, mark)).await
    }

    async fn moved(&self, server: &Server) -> Result<(), Stop> {
        let before = self.snapshot();
        let (old_id, new_id) = (present_id(&before), server.id.as_str());
        if old_id == new_id {
            return Ok(());
        }
        let lock = key::lock(before.order.cloud, new_id);
        // Whoever holds the new id's lock found the server while it was being made, and its checks will refuse it.
        while self.patiently(|| self.engine.try_lock(&lock, &self.id, &[])).await?.is_some() && !self.is_cancelled() {
            self.engine.documents().listen(&lock).wait(std::time::Duration::from_secs(1)).await;
        }
        self.patiently(|| self.engine.move_server_record(&before, old_id, new_id)).await?;
        if let Some(pool) = &before.pool {
            let rekey = || {
                self.engine.update_pool(pool, |pool| {
                    let slot = pool.slots.remove(old_id);
                    pool.slots.extend(slot.map(|slot| (new_id.to_owned(), slot)));
                })
            };
            self.patiently(rekey).await?;
        }
        self.write(|record| record.new_server_id = Some(new_id.to_owned())).await
    }

    fn has_ready_command(&self) -> bool {
        self.pool().is_some_and(|(_, pool)| pool.ready.is_some())
    }

    async fn probe(&self, probe: &Probe) -> Result<(), NotReady> {
        match probe {
            Probe::Tcp(address) => super::probe::tcp(*address).await.map_err(NotReady::Yet),
            Probe::Http(url) => super::probe::http(url).await.map_err(NotReady::Yet),
            Probe::Command => self.run_ready_hook().await,
        }
    }

    async fn shell(&self, login: &Login) -> Result<Box<dyn Shell>, String> {
        self.engine.0.ssh.shell(&self.engine.config().ssh, login).await
    }

    async fn keep(&self, name: &str, secret: &str) -> Result<(), Stop> {
        let record = self.snapshot();
        if record.order.dry_run {
            return Ok(());
        }
        if let Some(key) = self.engine.key_name() {
            self.write(|record| record.sealed_with = Some(key.clone())).await?;
        }
        self.patiently(|| self.engine.keep_secret(&record, name, secret)).await
    }

    async fn kept(&self, name: &str) -> Result<Option<String>, Stop> {
        let record = self.snapshot();
        let secrets = self.patiently(|| self.engine.secrets(&record)).await?;
        Ok(secrets.kept.get(name).and_then(|secret| secret.as_str()).map(str::to_owned))
    }
}
