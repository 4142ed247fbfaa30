//! `pool.<name>`: a pool's slots and its breaker. `pools`: the pools that have used this store.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::documents::{Batched, Document, Documents, Listener};
use crate::api::Error;
use crate::engine::model::PoolName;
use crate::engine::model::registry::Registry;
use crate::engine::model::slot::PoolState;

pub(super) const PREFIX: &str = "pool.";
pub(super) const REGISTRY: &str = "pools";

impl Document for PoolState {
    const FORMAT: u32 = 1;
}

impl Document for Registry {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Pools {
    documents: Arc<Documents>,
    states: Arc<Mutex<HashMap<PoolName, Arc<Batched<PoolState>>>>>,
    registry: Arc<Batched<Registry>>,
}

fn key(name: &PoolName) -> String {
    format!("{PREFIX}{name}")
}

impl Pools {
    pub(super) fn new(documents: Arc<Documents>) -> Self {
        let registry = Arc::new(Batched::new(documents.clone(), REGISTRY.into()));
        Self { documents, states: Arc::default(), registry }
    }

    pub async fn get(&self, name: &PoolName) -> Result<Arc<PoolState>, Error> {
        self.state(name).get().await
    }

    /// Runs that ask together share one write.
    pub async fn update<R>(&self, name: &PoolName, change: impl FnMut(&mut PoolState) -> R) -> Result<R, Error> {
        self.state(name).update(change).await
    }

    pub fn listen(&self, name: &PoolName) -> Listener {
        self.documents.changes.listen(&key(name))
    }

    pub async fn registry(&self) -> Result<Arc<Registry>, Error> {
        self.registry.get().await
    }

    pub async fn update_registry<R>(&self, change: impl FnMut(&mut Registry) -> R) -> Result<R, Error> {
        self.registry.update(change).await
    }

    fn state(&self, name: &PoolName) -> Arc<Batched<PoolState>> {
        let new = || Arc::new(Batched::new(self.documents.clone(), key(name)));
        self.states.lock().entry(name.clone()).or_insert_with(new).clone()
    }
}
