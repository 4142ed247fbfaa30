//! `lock.<cloud>.<server>`: the run that holds a server, and the queue behind it.

use std::sync::Arc;

use super::documents::{Document, Documents, Listener};
use crate::api::Error;
use crate::engine::model::lock::ServerLock;
use crate::engine::model::{RunId, ServerKey};

pub(super) const PREFIX: &str = "lock.";

impl Document for ServerLock {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Locks(pub(super) Arc<Documents>);

fn key(server: &ServerKey) -> String {
    format!("{PREFIX}{}.{}", server.cloud, server.id)
}

impl Locks {
    /// See [`ServerLock::take`].
    pub async fn take(&self, server: &ServerKey, run: &RunId, passed: &[RunId]) -> Result<Option<RunId>, Error> {
        self.0
            .update(&key(server), |lock: &mut Option<ServerLock>| lock.get_or_insert_default().take(run, passed))
            .await
    }

    pub async fn leave(&self, server: &ServerKey, run: &RunId) -> Result<(), Error> {
        let leave = |lock: &mut Option<ServerLock>| {
            lock.iter_mut().for_each(|lock| lock.leave(run));
            lock.take_if(|lock| lock.is_unused());
        };
        self.0.update(&key(server), leave).await
    }

    pub async fn holder(&self, server: &ServerKey) -> Result<Option<RunId>, Error> {
        Ok(self.0.get::<ServerLock>(&key(server)).await?.and_then(|lock| lock.holder().cloned()))
    }

    pub fn listen(&self, server: &ServerKey) -> Listener {
        self.0.changes.listen(&key(server))
    }
}
