//! Builds the engine's parts from the bottom up. Each gets the tables and the parts that it may touch, and no more.

use std::sync::Arc;

use super::adoption::Adopter;
use super::cleanup::Cleanup;
use super::control::Controls;
use super::driver::{
    Admitter, BusyWait, Driver, Inspector, Leases, MemberCheck, MemberRuns, PoolHooks, Previewer, Queue, RolloutDriver,
    ServerDriver,
};
use super::fleet::{Accounts, Changes, InputOrder, Membership, Revisions, Slots};
use super::follow::Follower;
use super::hooks::Hooks;
use super::intake::{Intake, Joiner, PoolInputs, Preparer, Retries, Rollbacks};
use super::live_config::LiveConfig;
use super::node::{Active, Lifecycle, Node, Ownership, Peers, Role, Unfinished};
use super::notifications::{Notifier, Sender};
use super::overrides::Overrides;
use super::supervisor::{Chores, Recoverer, Retention};
use super::tables::Tables;
use super::views::{Diffs, DriftCheck, Gauges, Listings, PoolViews, RunList, ScheduleViews, ServerViews};
use crate::clock::Clock;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::ssh::Ssh;
use crate::store::Store;
use crate::transport::Wire;

/// Everything outside the process that the engine reaches. Tests put their own in.
pub struct Ports {
    pub store: Arc<dyn Store>,
    pub wire: Arc<dyn Wire>,
    pub ssh: Arc<dyn Ssh>,
    pub hooks: Arc<dyn Hooks>,
    pub clock: Clock,
}

/// What answers the calls of [`Service`](crate::api::Service).
pub struct Parts {
    pub base: Base,
    pub work: Work,
    pub views: Views,
    pub adopter: Adopter,
    pub overrides: Overrides,
    pub retention: Arc<Retention>,
}

/// The store, this process and the fleet.
pub struct Base {
    pub tables: Tables,
    pub config: LiveConfig,
    pub clock: Clock,
    pub metrics: Metrics,
    pub lifecycle: Lifecycle,
    pub active: Arc<Active>,
    pub node: Arc<Node>,
    pub peers: Arc<Peers>,
    pub accounts: Arc<Accounts>,
    pub ownership: Arc<Ownership>,
    pub unfinished: Arc<Unfinished>,
    pub membership: Arc<Membership>,
    pub slots: Arc<Slots>,
    pub input_order: InputOrder,
    pub changes: Changes,
    pub revisions: Revisions,
    pub notifier: Notifier,
    pub sender: Arc<Sender>,
}

/// What takes requests and decisions.
pub struct Work {
    pub cleanup: Arc<Cleanup>,
    pub follower: Follower,
    pub controls: Arc<Controls>,
    pub pool_inputs: PoolInputs,
    pub preparer: Preparer,
    pub intake: Arc<Intake>,
    pub retries: Retries,
    pub rollbacks: Rollbacks,
    pub previewer: Arc<Previewer>,
    pub member_check: Arc<MemberCheck>,
    pub inspector: Inspector,
}

pub struct Views {
    pub runs: RunList,
    pub diffs: Diffs,
    pub servers: Arc<ServerViews>,
    pub pools: Arc<PoolViews>,
    pub schedules: Arc<ScheduleViews>,
    pub gauges: Gauges,
}

/// Also starts the engine's background tasks.
pub fn start(config: Config, role: Role, ports: &Ports) -> Parts {
    let tables = Tables::new(ports.store.clone(), config.store.encryption_key.as_ref());
    let lifecycle = Lifecycle::default();
    let (active, mut jobs) = Active::new(tables.runs.clone(), lifecycle.clone());
    let base = base(config, role, ports, tables, lifecycle, active);
    let work = work(&base, ports);
    let views = views(&base, &work);
    let retention = Arc::new(retention(&base));

    let lifecycle = &base.lifecycle;
    lifecycle.spawn_background(base.tables.relay_changes());
    let driver = Arc::new(driver(&base, &work, ports));
    lifecycle.spawn_background(async move {
        while let Some(job) = jobs.recv().await {
            driver.spawn(job);
        }
    });
    let node = base.node.clone();
    lifecycle.spawn_background(async move { node.keep_beating().await });
    lifecycle.spawn_background(recoverer(&base, &work).run());
    if role == Role::Daemon {
        let chores = Chores {
            membership: base.membership.clone(),
            servers: views.servers.clone(),
            retention: retention.clone(),
            revisions: base.revisions.clone(),
            sender: base.sender.clone(),
            config: base.config.clone(),
        };
        lifecycle.spawn_background(chores.run());
    }
    Parts { adopter: adopter(&base, &work), overrides: overrides(&base), base, work, views, retention }
}

fn base(config: Config, role: Role, ports: &Ports, tables: Tables, lifecycle: Lifecycle, active: Arc<Active>) -> Base {
    let clock = ports.clock;
    let store = config.store.kind;
    let metrics = Metrics::default();
    rekindle_actions::catalog().iter().for_each(|action| metrics.expect_runs_of(action.name));
    let node = Arc::new(Node::new(role, store, tables.heartbeats.clone(), active.clone(), clock));
    let peers = Arc::new(Peers::new(tables.heartbeats.clone(), store, clock));
    let accounts = Arc::new(Accounts::new(ports.wire.clone(), peers.daemons.clone(), metrics.clone()));
    accounts.configure(&config);
    let config = LiveConfig::new(config);
    let ownership = Arc::new(Ownership {
        runs: tables.runs.clone(),
        open_runs: tables.open_runs.clone(),
        secrets: tables.secrets.clone(),
        node: node.clone(),
        peers: peers.clone(),
        active: active.clone(),
        accounts: accounts.clone(),
        config: config.clone(),
        lifecycle: lifecycle.clone(),
        clock,
        wanted: Default::default(),
    });
    let unfinished =
        Unfinished::new(role, tables.runs.clone(), tables.open_runs.clone(), active.clone(), ownership.clone());
    let is_daemon = role == Role::Daemon;
    let membership = Arc::new(Membership::new(
        tables.pools.clone(),
        tables.servers.clone(),
        accounts.clone(),
        config.clone(),
        is_daemon,
    ));
    Base {
        unfinished: Arc::new(unfinished),
        slots: Arc::new(Slots {
            pools: tables.pools.clone(),
            runs: tables.runs.clone(),
            membership: membership.clone(),
            config: config.clone(),
            clock,
        }),
        input_order: InputOrder { runs: tables.runs.clone(), servers: tables.servers.clone() },
        changes: Changes { runs: tables.runs.clone(), servers: tables.servers.clone() },
        revisions: Revisions { servers: tables.servers.clone(), kept: tables.kept.clone(), config: config.clone() },
        notifier: Notifier { outbox: tables.outbox.clone(), config: config.clone() },
        sender: Arc::new(Sender { outbox: tables.outbox.clone(), node: node.clone(), peers: peers.clone(), clock }),
        tables,
        config,
        clock,
        metrics,
        lifecycle,
        active,
        node,
        peers,
        accounts,
        ownership,
        membership,
    }
}

fn work(base: &Base, ports: &Ports) -> Work {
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
    let retries = Retries {
        runs: tables.runs.clone(),
        secrets: tables.secrets.clone(),
        servers: tables.servers.clone(),
        input_order: base.input_order.clone(),
        ownership: base.ownership.clone(),
        preparer: preparer.clone(),
        intake: intake.clone(),
    };
    let rollbacks = Rollbacks {
        runs: tables.runs.clone(),
        secrets: tables.secrets.clone(),
        servers: tables.servers.clone(),
        kept: tables.kept.clone(),
        changes: base.changes.clone(),
        ownership: base.ownership.clone(),
        preparer: preparer.clone(),
        intake: intake.clone(),
        config: config.clone(),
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
    let pool_inputs =
        PoolInputs { accounts: base.accounts.clone(), membership: base.membership.clone(), config: config.clone() };
    let inspector = Inspector { preparer: preparer.clone(), previewer: previewer.clone() };
    Work {
        cleanup,
        follower,
        controls,
        pool_inputs,
        preparer,
        intake,
        retries,
        rollbacks,
        previewer,
        member_check,
        inspector,
    }
}

fn driver(base: &Base, work: &Work, ports: &Ports) -> Driver {
    let Base { tables, config, clock, .. } = base;
    let admitter = Arc::new(Admitter {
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

fn views(base: &Base, work: &Work) -> Views {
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
        listings: Listings::new(base.membership.clone()),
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
        runs: RunList {
            runs: tables.runs.clone(),
            open_runs: tables.open_runs.clone(),
            history: tables.history.clone(),
            unreadable: tables.unreadable.clone(),
            active: base.active.clone(),
            ownership: base.ownership.clone(),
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

fn adopter(base: &Base, work: &Work) -> Adopter {
    Adopter {
        servers: base.tables.servers.clone(),
        audit: base.tables.audit.clone(),
        revisions: base.revisions.clone(),
        accounts: base.accounts.clone(),
        membership: base.membership.clone(),
        inspector: work.inspector.clone(),
        clock: base.clock,
    }
}

fn overrides(base: &Base) -> Overrides {
    Overrides {
        freeze: base.tables.freeze.clone(),
        audit: base.tables.audit.clone(),
        servers: base.tables.servers.clone(),
        locks: base.tables.locks.clone(),
        slots: base.slots.clone(),
        revisions: base.revisions.clone(),
        clock: base.clock,
    }
}

fn retention(base: &Base) -> Retention {
    Retention {
        runs: base.tables.runs.clone(),
        history: base.tables.history.clone(),
        secrets: base.tables.secrets.clone(),
        expiry: base.tables.expiry.clone(),
        config: base.config.clone(),
        clock: base.clock,
    }
}

fn recoverer(base: &Base, work: &Work) -> Recoverer {
    Recoverer {
        runs: base.tables.runs.clone(),
        open_runs: base.tables.open_runs.clone(),
        node: base.node.clone(),
        peers: base.peers.clone(),
        ownership: base.ownership.clone(),
        unfinished: base.unfinished.clone(),
        cleanup: work.cleanup.clone(),
        config: base.config.clone(),
        lifecycle: base.lifecycle.clone(),
        clock: base.clock,
    }
}
