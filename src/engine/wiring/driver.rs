//! The parts that drive a run.

use std::sync::Arc;

use crate::engine::driver::{
    Admitter, BusyWait, Driver, Finder, Leases, MemberRuns, PoolHooks, Queue, RolloutDriver, ServerDriver,
};

use super::{Base, Ports, Work};

pub(super) fn driver(base: &Base, work: &Work, ports: &Ports) -> Driver {
    let Base { tables, config, clock, .. } = base;
    let admitter = Arc::new(Admitter {
        alerts: tables.alerts.clone(),
        freeze: tables.freeze.clone(),
        servers: tables.servers.clone(),
        slots: base.slots.clone(),
        input_order: base.input_order.clone(),
        active: base.active.clone(),
        config: config.clone(),
        slot_queues: Default::default(),
    });
    let servers = ServerDriver {
        servers: tables.servers.clone(),
        secrets: tables.secrets.clone(),
        queue: Queue {
            locks: tables.locks.clone(),
            servers: tables.servers.clone(),
            runs: tables.runs.clone(),
            open_runs: tables.open_runs.clone(),
            ownership: base.ownership.clone(),
            cleanup: work.cleanup.clone(),
            role: base.node.role,
        },
        admitter: admitter.clone(),
        busy: BusyWait {
            runs: tables.runs.clone(),
            slots: base.slots.clone(),
            ownership: base.ownership.clone(),
            role: base.node.role,
        },
        hooks: PoolHooks { hooks: ports.hooks.clone(), slots: base.slots.clone(), node: base.node.clone() },
        membership: base.membership.clone(),
        slots: base.slots.clone(),
        input_order: base.input_order.clone(),
        later_runs: base.later_runs.clone(),
        changes: base.changes.clone(),
        revisions: base.revisions.clone(),
        ssh: ports.ssh.clone(),
        config: config.clone(),
        arrivals: Default::default(),
    };
    let members = MemberRuns {
        runs: tables.runs.clone(),
        preparer: work.preparer.clone(),
        intake: work.intake.clone(),
        controls: work.controls.clone(),
        follower: work.follower.clone(),
        input_order: base.input_order.clone(),
        config: config.clone(),
    };
    Driver {
        last_start: Default::default(),
        runs: tables.runs.clone(),
        open_runs: tables.open_runs.clone(),
        secrets: tables.secrets.clone(),
        leases: Arc::new(Leases {
            runs: tables.runs.clone(),
            open_runs: tables.open_runs.clone(),
            active: base.active.clone(),
            notifier: base.notifier.clone(),
            lifecycle: base.lifecycle.clone(),
            clock: *clock,
        }),
        accounts: base.accounts.clone(),
        slots: base.slots.clone(),
        finder: Finder {
            lists: base.member_lists.clone(),
            servers: tables.servers.clone(),
            locks: tables.locks.clone(),
            arrivals: Default::default(),
        },
        servers: Arc::new(servers),
        rollouts: RolloutDriver {
            plans: tables.plans.clone(),
            check: work.member_check.clone(),
            members,
            admitter,
            config: config.clone(),
        },
        previewer: work.previewer.clone(),
        cleanup: work.cleanup.clone(),
        config: config.clone(),
        metrics: base.metrics.clone(),
        lifecycle: base.lifecycle.clone(),
    }
}
