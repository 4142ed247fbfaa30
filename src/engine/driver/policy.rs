//! The pool whose limits and hooks hold for one run.
//!
//! While the run waits, that is the pool as the config has it whenever the run wakes. From its admission on, it is the pool as it was
//! then: no reload can take a gate or a hook away from a run that is at work.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Lease;
use crate::config::Pool;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::Run;
use crate::engine::model::run::PoolTerms;

pub struct Policy {
    config: LiveConfig,
    state: Mutex<State>,
}

struct State {
    pool: Option<Arc<Pool>>,
    is_fixed: bool,
}

#[derive(PartialEq)]
pub enum Reload {
    None,
    Followed,
    PoolIsGone,
}

impl Policy {
    /// A run is adopted only where its pool has every hook that the run began with.
    pub fn of(run: &Run, config: LiveConfig) -> Self {
        let pool = run.pool_in(&config.get());
        Self { config, state: Mutex::new(State { pool, is_fixed: run.has_begun() }) }
    }

    pub fn pool(&self) -> Option<Arc<Pool>> {
        self.state.lock().pool.clone()
    }

    pub fn has(&self, is_so: impl FnOnce(&Pool) -> bool) -> bool {
        self.state.lock().pool.as_deref().is_some_and(is_so)
    }

    pub fn is_fixed(&self) -> bool {
        self.state.lock().is_fixed
    }

    pub fn fix(&self) {
        self.state.lock().is_fixed = true;
    }

    /// For a run that goes back to waiting with nothing done.
    pub fn unfix(&self) {
        self.state.lock().is_fixed = false;
    }

    /// Does nothing once the policy is fixed.
    pub fn set(&self, lease: &Lease, pool: Option<Arc<Pool>>) {
        let mut state = self.state.lock();
        if !state.is_fixed {
            lease.read(|run| lease.place(|placement| placement.set_pool(run, pool.as_deref())));
            state.pool = pool;
        }
    }

    pub fn follow_reload(&self, lease: &Lease) -> Reload {
        let Some(pool) = self.pool().filter(|_| !self.is_fixed()) else { return Reload::None };
        match PoolTerms::of(&pool).find_in(&self.config.get()) {
            Some(now) if Arc::ptr_eq(&now, &pool) => Reload::None,
            Some(now) => {
                self.set(lease, Some(now));
                Reload::Followed
            }
            None => Reload::PoolIsGone,
        }
    }
}
