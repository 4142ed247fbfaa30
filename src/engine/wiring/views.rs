//! The parts that show the store to users.

use std::sync::Arc;

use crate::engine::views::{
    Diffs, DriftCheck, Gauges, HaltedRollouts, Listings, PoolViews, RunList, RunViews, ScheduleViews, ServerViews,
};

use super::{Base, Work};

pub struct Views {
    pub runs: RunViews,
    pub diffs: Diffs,
    pub servers: Arc<ServerViews>,
    pub pools: Arc<PoolViews>,
    pub schedules: Arc<ScheduleViews>,
    pub gauges: Gauges,
}

pub(super) fn views(base: &Base, work: &Work) -> Views {
    let Base { tables, config, clock, .. } = base;
    let pools = Arc::new(PoolViews {
        slots: base.slots.clone(),
        unfinished: base.unfinished.clone(),
        config: config.clone(),
        clock: *clock,
    });
    let schedules = Arc::new(ScheduleViews {
        schedules: tables.schedules.clone(),
        runs: tables.runs.clone(),
        config: config.clone(),
        clock: *clock,
    });
    let servers = ServerViews {
        servers: tables.servers.clone(),
        pools: tables.pools.clone(),
        locks: tables.locks.clone(),
        accounts: base.accounts.clone(),
        listings: Listings::new(base.membership.clone(), *clock),
        role: base.node.role,
        drift: DriftCheck(work.inspector.clone()),
        config: config.clone(),
        clock: *clock,
    };
    Views {
        diffs: Diffs {
            runs: tables.runs.clone(),
            plans: tables.plans.clone(),
            secrets: tables.secrets.clone(),
            kept: tables.kept.clone(),
            changes: base.changes.clone(),
            config: config.clone(),
        },
        runs: RunViews {
            list: RunList {
                servers: tables.servers.clone(),
                runs: tables.runs.clone(),
                open_runs: tables.open_runs.clone(),
                history: tables.history.clone(),
                unreadable: tables.unreadable.clone(),
                active: base.active.clone(),
                ownership: base.ownership.clone(),
            },

            runs: tables.runs.clone(),
            pools: tables.pools.clone(),
            secrets: tables.secrets.clone(),
            later_runs: base.later_runs.clone(),
            ownership: base.ownership.clone(),
            config: config.clone(),
            halted: HaltedRollouts { later_runs: base.later_runs.clone(), closed: Default::default() },
        },
        gauges: Gauges {
            freeze: tables.freeze.clone(),
            unreadable: tables.unreadable.clone(),
            node: base.node.clone(),
            unfinished: base.unfinished.clone(),
            accounts: base.accounts.clone(),
            pools: pools.clone(),
            schedules: schedules.clone(),
            metrics: base.metrics.clone(),
        },
        servers: Arc::new(servers),
        pools,
        schedules,
    }
}
