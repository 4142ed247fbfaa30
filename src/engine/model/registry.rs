//! The pools that have used a store, so that a process with another config, or none, still knows of them.

use std::collections::BTreeMap;

use rekindle_actions::CloudKind;
use serde::{Deserialize, Serialize};

use super::PoolName;
use crate::config::{Config, HookName, Members, Pool, StoreKind};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registry {
    /// A name stays after its pool is gone, since slots and failures may still be stored under it.
    pools: BTreeMap<PoolName, Registration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Registration {
    cloud: CloudKind,
    /// None once the pool has left its config file.
    definition: Option<Definition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub endpoint: String,
    pub members: Members,
    pub config_file: Option<String>,
    by_daemon: bool,
    guards: Guards,
}

/// The settings that hold a command's run back.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Guards {
    max_unavailable: usize,
    approval: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    forbids_self_approval: bool,
    window: bool,
    hooks: Vec<HookName>,
}

impl Guards {
    fn of(pool: &Pool) -> Self {
        Self {
            max_unavailable: pool.max_unavailable,
            approval: pool.approval,
            forbids_self_approval: !pool.self_approval,
            window: pool.window.is_some(),
            hooks: pool.hooks().map(|(name, _)| name).collect(),
        }
    }

    fn are_kept_by(&self, pool: &Pool) -> bool {
        pool.max_unavailable <= self.max_unavailable
            && (pool.approval || !self.approval)
            && !(pool.self_approval && self.forbids_self_approval)
            && (pool.window.is_some() || !self.window)
            && self.hooks.iter().all(|name| pool.hook(*name).is_some())
    }
}

impl Definition {
    pub fn self_approval(&self) -> bool {
        !self.guards.forbids_self_approval
    }

    /// Whether a process with `config` has the last word on this pool. A command with an outdated copy of the config
    /// must not loosen what a daemon enforces.
    fn yields_to(&self, config: &Config, is_daemon: bool) -> bool {
        // With JetStream, the same path may be on another machine.
        is_daemon || !self.by_daemon || (self.has_path_of(config) && config.store.kind == StoreKind::Sqlite)
    }

    fn has_path_of(&self, config: &Config) -> bool {
        self.config_file.is_some() && self.config_file == file_of(config)
    }
}

impl Registry {
    pub fn names_on(&self, cloud: CloudKind) -> impl Iterator<Item = &PoolName> {
        self.pools.iter().filter(move |(_, pool)| pool.cloud == cloud).map(|(name, _)| name)
    }

    /// Records the pools of `config`, and that the pools which have left its file are gone.
    pub fn register(&mut self, config: &Config, is_daemon: bool) {
        for (name, pool) in &mut self.pools {
            let has_left = |known: &Definition| known.has_path_of(config) && !config.pools.contains_key(&**name);
            pool.definition.take_if(|known| has_left(known) && known.yields_to(config, is_daemon));
        }
        for pool in config.pools.values() {
            let name = PoolName::from(pool.name.as_str());
            let known = self.definition(&name);
            if known.is_some_and(|known| !known.yields_to(config, is_daemon)) {
                continue;
            }
            let definition = Definition {
                endpoint: pool.endpoint.clone(),
                members: pool.members.clone(),
                config_file: file_of(config),
                by_daemon: is_daemon || known.is_some_and(|known| known.by_daemon),
                guards: Guards::of(pool),
            };
            self.pools.insert(name, Registration { cloud: pool.cloud, definition: Some(definition) });
        }
    }

    /// False if no such pool is recorded.
    pub fn forget(&mut self, name: &PoolName) -> bool {
        self.pools.get_mut(name).is_some_and(|pool| {
            pool.definition = None;
            true
        })
    }

    /// The pools on `cloud` that another config defines, and whose limits a command with `config` would not keep.
    pub fn foreign<'a>(
        &'a self,
        config: &'a Config,
        cloud: CloudKind,
    ) -> impl Iterator<Item = (&'a PoolName, &'a Definition)> {
        let defined = self.names_on(cloud).filter_map(|name| Some((name, self.definition(name)?)));
        defined.filter(move |(name, definition)| {
            let is_own = config.pools.contains_key(&***name) || definition.has_path_of(config);
            let is_copy = |pool: &Pool| {
                pool.cloud == cloud && pool.members == definition.members && definition.guards.are_kept_by(pool)
            };
            let is_replaced = is_own && definition.yields_to(config, false);
            !is_replaced && !config.pools.values().any(|pool| is_copy(pool))
        })
    }

    fn definition(&self, name: &PoolName) -> Option<&Definition> {
        self.pools.get(name)?.definition.as_ref()
    }
}

fn file_of(config: &Config) -> Option<String> {
    config.file.as_ref().map(|path| path.display().to_string())
}
