//! What a person decides about the fleet rather than about one run. Each goes into the audit log.
//!
//! Whatever lifts a guard is logged first, so that none is ever lifted off the record.

use std::sync::Arc;

use super::fleet::{Revisions, Slots};
use super::model::ServerKey;
use super::model::slot::Condition;
use super::tables::{Audit, FreezeSwitch, Locks, Servers};
use crate::api::{Act, AuditEntry, Error, Freeze};
use crate::clock::Clock;
use crate::config::Pool;

pub struct Overrides {
    pub freeze: FreezeSwitch,
    pub audit: Audit,
    pub servers: Servers,
    pub locks: Locks,
    pub slots: Arc<Slots>,
    pub revisions: Revisions,
    pub clock: Clock,
}

impl Overrides {
    /// An emergency stop does not wait for its log entry.
    pub async fn freeze(&self, by: &str) -> Result<Freeze, Error> {
        let entry = self.entry(Act::Freeze, by);
        let freeze = self.freeze.set(true, by, entry.at).await?;
        self.audit.add(&entry).await?;
        Ok(freeze)
    }

    /// `question` is the freeze's, as the person saw it.
    pub async fn unfreeze(&self, question: Option<&str>, by: &str) -> Result<Freeze, Error> {
        if question.is_some() && question != self.freeze.get().await?.question.as_deref() {
            return Err(Error::Conflict(
                "the freeze that you saw has been lifted since, so nothing was done; look again".into(),
            ));
        }
        let entry = self.entry(Act::Unfreeze, by);
        self.audit.add(&entry).await?;
        self.freeze.set(false, by, entry.at).await
    }

    /// `question` is the pool's, as the person saw it.
    pub async fn reset(&self, pool: &Pool, question: Option<&str>, by: &str) -> Result<(), Error> {
        let state = self.slots.state(pool).await?;
        if question.is_some_and(|question| question != state.question()) {
            return Err(Error::Conflict(format!(
                "the failures of pool {} have changed since you looked, so nothing was reset; look again",
                pool.name
            )));
        }
        let server_ids =
            state.slots.into_iter().filter(|(_, slot)| slot.condition != Condition::Held).map(|(id, _)| id);
        let entry = self.entry(Act::Reset, by);
        self.audit
            .add(&AuditEntry { pool: Some(pool.name.clone()), server_ids: server_ids.collect(), ..entry })
            .await?;
        self.slots.reset(pool).await
    }

    /// Deletes the record of the server with this id, and the user data that is kept for it alone.
    pub async fn forget_server(&self, id: &str, by: &str) -> Result<(), Error> {
        let mut records = self.servers.all().await?;
        records.retain(|server, record| server.id == id && record.moved_to.is_none());
        let Some((server, record)) = records.into_iter().next() else {
            return Err(Error::NotFound(format!("the store knows no server {id:?}; `rekindle status` lists the ids")));
        };
        self.refuse_if_locked(&server).await?;
        self.audit.add(&AuditEntry { server_ids: vec![id.to_owned()], ..self.entry(Act::Forget, by) }).await?;
        match self.revisions.forget(&server, &record).await? {
            true => Ok(()),
            false => Err(Error::Conflict(format!("a run has just changed server {id}; look at `rekindle status`"))),
        }
    }

    async fn refuse_if_locked(&self, server: &ServerKey) -> Result<(), Error> {
        match self.locks.holder(server).await? {
            Some(run) => {
                Err(Error::Conflict(format!("run {run} is at work on server {}; let it end first", server.id)))
            }
            None => Ok(()),
        }
    }

    fn entry(&self, what: Act, by: &str) -> AuditEntry {
        AuditEntry::new(what, by, self.clock.now())
    }
}
