//! Each pool's slots, breaker and window.

use std::sync::Arc;

use crate::api::{self, Error, PoolStatus};
use crate::clock::Clock;
use crate::config::Pool;
use crate::engine::fleet::Slots;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::slot::{Condition, Slot};
use crate::engine::node::Unfinished;

pub struct PoolViews {
    pub slots: Arc<Slots>,
    pub unfinished: Arc<Unfinished>,
    pub config: LiveConfig,
    pub clock: Clock,
}

impl PoolViews {
    /// Leaves out a pool whose document cannot be read.
    pub async fn all(&self) -> Result<Vec<PoolStatus>, Error> {
        let config = self.config.get();
        if config.pools.is_empty() {
            return Ok(Vec::new());
        }
        let counts = self.unfinished.counts().await?;
        let mut statuses = Vec::new();
        for pool in config.pools.values() {
            let waiting = counts.iter().filter(|(group, _)| group.waits_for_slot_in.as_deref() == Some(&*pool.name));
            match self.status(pool, waiting.map(|(_, count)| count).sum()).await {
                Err(Error::Unreadable(_)) => {}
                status => statuses.push(status?),
            }
        }
        Ok(statuses)
    }

    async fn status(&self, pool: &Pool, waiting: usize) -> Result<PoolStatus, Error> {
        let now = self.clock.now();
        let state = self.slots.state(pool).await?;
        let view = |(server_id, slot): (&String, &Slot)| api::Slot {
            server_id: server_id.clone(),
            run_id: slot.run.to_string(),
            broken: slot.condition != Condition::Held,
            since: slot.since,
        };
        let closed_window = pool.window.as_ref().filter(|window| !window.is_open(now));
        Ok(PoolStatus {
            name: pool.name.clone(),
            account: pool.account.clone(),
            max_unavailable: pool.max_unavailable,
            unavailable: state.slots.iter().map(view).collect(),
            waiting,
            recent_failures: state.recent_failures(pool.breaker, now),
            breaker_failures: pool.breaker.failures,
            breaker_tripped: state.tripped,
            question: Some(state.question()),
            approval: pool.approval,
            window_open: closed_window.is_none(),
            window_opens_at: closed_window.and_then(|window| window.next_opening(now)),
        })
    }
}
