//! `node.<id>`: a process's heartbeat, and the live progress of the runs that it drives.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Documents};
use crate::api::{Error, Progress};
use crate::engine::model::{NodeId, RunId, Time};
use crate::store::Revision;

pub(super) const PREFIX: &str = "node.";

#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    pub at: Time,
    pub daemon: bool,
    pub progress: BTreeMap<RunId, Progress>,
}

impl Document for Heartbeat {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Heartbeats(pub(super) Arc<Documents>);

fn key(node: &NodeId) -> String {
    format!("{PREFIX}{node}")
}

impl Heartbeats {
    pub async fn put(&self, node: &NodeId, heartbeat: &Heartbeat) -> Result<(), Error> {
        self.0.replace(&key(node), heartbeat).await
    }

    /// The revision changes with each beat, so even a heartbeat that cannot be read shows that its process lives.
    pub async fn get(&self, node: &NodeId) -> Result<Option<(Revision, Option<Heartbeat>)>, Error> {
        Ok(self.0.store.get(&key(node)).await?.map(|entry| (entry.revision, self.0.read(&entry).ok())))
    }

    pub async fn nodes(&self) -> Result<Vec<NodeId>, Error> {
        let entries = self.0.store.scan(PREFIX, None, usize::MAX).await?;
        Ok(entries.iter().map(|entry| entry.key[PREFIX.len()..].into()).collect())
    }

    pub async fn remove(&self, node: &NodeId) -> Result<(), Error> {
        self.0.delete(&key(node)).await
    }
}
