//! The parts that take requests and decisions.

use std::sync::Arc;

use crate::engine::cleanup::Cleanup;
use crate::engine::control::Controls;
use crate::engine::driver::{Inspector, MemberCheck, Previewer};
use crate::engine::follow::Follower;
use crate::engine::intake::{AlertNews, Confiner, Intake, Joiner, PoolInputs, Preparer, Retries, Rollbacks};

use super::{Base, Ports};

/// What takes requests and decisions.
pub struct Work {
    pub cleanup: Arc<Cleanup>,
    pub follower: Follower,
    pub controls: Arc<Controls>,
    pub confiner: Confiner,
    pub pool_inputs: PoolInputs,
    pub preparer: Preparer,
    pub intake: Arc<Intake>,
    pub alert_news: AlertNews,
    pub retries: Retries,
    pub rollbacks: Rollbacks,
    pub previewer: Arc<Previewer>,
    pub member_check: Arc<MemberCheck>,
    pub inspector: Inspector,
}

pub(super) fn work(base: &Base, ports: &Ports) -> Work {
    let Base { tables, config, clock, .. } = base;
    let cleanup = Arc::new(Cleanup {
        open_runs: tables.open_runs.clone(),
        history: tables.history.clone(),
        joins: tables.joins.clone(),
        locks: tables.locks.clone(),
        servers: tables.servers.clone(),
        secrets: tables.secrets.clone(),
        expiry: tables.expiry.clone(),
        slots: base.slots.clone(),
        notifier: base.notifier.clone(),
        config: config.clone(),
    });
    let follower = Follower {
        runs: tables.runs.clone(),
        active: base.active.clone(),
        ownership: base.ownership.clone(),
        lifecycle: base.lifecycle.clone(),
    };
    let controls = Arc::new(Controls {
        runs: tables.runs.clone(),
        open_runs: tables.open_runs.clone(),
        active: base.active.clone(),
        ownership: base.ownership.clone(),
        pools: tables.pools.clone(),
        config: config.clone(),
        follower: follower.clone(),
        cleanup: cleanup.clone(),
        clock: *clock,
    });
    let preparer = Preparer {
        accounts: base.accounts.clone(),
        config: config.clone(),
        role: base.node.role,
        encryption_key_name: tables.secrets.key_name(),
        clock: *clock,
    };
    let intake = Arc::new(Intake {
        runs: tables.runs.clone(),
        open_runs: tables.open_runs.clone(),
        secrets: tables.secrets.clone(),
        sequence: tables.sequence.clone(),
        joiner: Joiner {
            member_lists: base.member_lists.clone(),
            joins: tables.joins.clone(),
            runs: tables.runs.clone(),
            expiry: tables.expiry.clone(),
            sequence: tables.sequence.clone(),
            controls: controls.clone(),
            config: config.clone(),
            clock: *clock,
        },
        cleanup: cleanup.clone(),
        node: base.node.clone(),
        active: base.active.clone(),
        ownership: base.ownership.clone(),
        unfinished: base.unfinished.clone(),
        config: config.clone(),
        lifecycle: base.lifecycle.clone(),
        turns: Default::default(),
    });
    let alert_news = AlertNews {
        alerts: tables.alerts.clone(),
        runs: tables.runs.clone(),
        controls: controls.clone(),
        clock: *clock,
    };
    let retries = Retries {
        runs: tables.runs.clone(),
        secrets: tables.secrets.clone(),
        servers: tables.servers.clone(),
        input_order: base.input_order.clone(),
        later_runs: base.later_runs.clone(),
        ownership: base.ownership.clone(),
        preparer: preparer.clone(),
        intake: intake.clone(),
    };
    let rollbacks = Rollbacks {
        later_runs: base.later_runs.clone(),
        runs: tables.runs.clone(),
        secrets: tables.secrets.clone(),
        servers: tables.servers.clone(),
        kept: tables.kept.clone(),
        changes: base.changes.clone(),
        ownership: base.ownership.clone(),
        preparer: preparer.clone(),
        intake: intake.clone(),
        config: config.clone(),
        clock: *clock,
    };
    let previewer = Arc::new(Previewer {
        changes: base.changes.clone(),
        runs: tables.runs.clone(),
        locks: tables.locks.clone(),
        servers: tables.servers.clone(),
        membership: base.membership.clone(),
        hooks: ports.hooks.clone(),
        ssh: ports.ssh.clone(),
        config: config.clone(),
        clock: *clock,
    });
    let member_check = Arc::new(MemberCheck {
        runs: tables.runs.clone(),
        servers: tables.servers.clone(),
        membership: base.membership.clone(),
        slots: base.slots.clone(),
        preparer: preparer.clone(),
        previewer: previewer.clone(),
        config: config.clone(),
        clock: *clock,
    });
    let confiner =
        Confiner { accounts: base.accounts.clone(), membership: base.membership.clone(), config: config.clone() };
    let pool_inputs =
        PoolInputs { accounts: base.accounts.clone(), membership: base.membership.clone(), config: config.clone() };
    let inspector = Inspector { preparer: preparer.clone(), previewer: previewer.clone() };
    Work {
        cleanup,
        follower,
        controls,
        confiner,
        pool_inputs,
        preparer,
        intake,
        alert_news,
        retries,
        rollbacks,
        previewer,
        member_check,
        inspector,
    }
}
