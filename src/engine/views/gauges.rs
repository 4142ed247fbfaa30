//! The gauges of `/metrics`. A scrape costs the same however many runs wait.

use std::sync::Arc;

use super::{PoolViews, ScheduleViews};
use crate::api::{Error, PoolStatus, State};
use crate::engine::fleet::Accounts;
use crate::engine::node::{Node, Unfinished};
use crate::engine::tables::{FreezeSwitch, Unreadable};
use crate::metrics::{Metrics, Scrape};

pub struct Gauges {
    pub freeze: FreezeSwitch,
    pub unreadable: Unreadable,
    pub node: Arc<Node>,
    pub unfinished: Arc<Unfinished>,
    pub accounts: Arc<Accounts>,
    pub pools: Arc<PoolViews>,
    pub schedules: Arc<ScheduleViews>,
    pub metrics: Metrics,
}

impl Gauges {
    /// In the OpenMetrics text format. While the store is away, the gauges that come from it are left out.
    pub async fn render(&self) -> String {
        let mut scrape = self.metrics.scrape();
        let is_store_up = self.node.ready().is_ok();
        scrape.gauge("store_up", "Whether the store takes writes", is_store_up.into());
        let accounts = self.accounts.statuses();
        let remaining = accounts.iter().map(|account| (account.name.clone(), account.allowance.remaining.into()));
        scrape.gauges("cloud_allowance_remaining", "Requests left at the cloud", "account", remaining);
        let limit = accounts.iter().map(|account| (account.name.clone(), account.allowance.limit.into()));
        scrape.gauges("cloud_allowance_limit", "Requests in a full allowance", "account", limit);
        if is_store_up {
            self.add_stored(&mut scrape).await.ok();
        }
        scrape.into_text()
    }

    async fn add_stored(&self, scrape: &mut Scrape) -> Result<(), Error> {
        let (counts, pools, freeze, schedules) =
            futures::try_join!(self.unfinished.counts(), self.pools.all(), self.freeze.get(), self.schedules.all())?;
        let unreadable = self.unreadable.keys().await?;

        let count = |state: State| {
            let runs: usize = counts.iter().filter(|(group, _)| group.state == state).map(|(_, count)| count).sum();
            (state.to_string(), runs as i64)
        };
        let unfinished = State::ALL.into_iter().filter(|state| !state.is_final());
        scrape.gauges("runs", "Unfinished runs", "state", unfinished.map(count));
        scrape.gauge("frozen", "Whether new wipes are frozen", freeze.frozen.into());
        scrape.gauge(
            "unreadable_documents",
            "Documents in the store that this daemon cannot read",
            unreadable.len() as i64,
        );

        let mut by_pool = |name, help, reading: fn(&PoolStatus) -> usize| {
            scrape.gauges(name, help, "pool", pools.iter().map(|pool| (pool.name.clone(), reading(pool) as i64)));
        };
        by_pool("pool_unavailable", "Servers that count against max_unavailable", |pool| pool.unavailable.len());
        by_pool("pool_broken", "Servers that a run left broken", |pool| {
            pool.unavailable.iter().filter(|slot| slot.broken).count()
        });
        by_pool("pool_breaker_tripped", "Whether the breaker has tripped", |pool| pool.breaker_tripped.into());

        let successes = schedules.iter().map(|it| (it.name.clone(), it.last_success.map_or(0, |at| at.timestamp())));
        let help = "When the schedule's last good rollout ended, or 0";
        scrape.gauges("schedule_last_success_timestamp_seconds", help, "schedule", successes);
        Ok(())
    }
}
