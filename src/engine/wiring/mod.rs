//! Builds the engine's parts from the bottom up. Each gets the tables and the parts that it may touch, and no more.

mod driver;
mod views;
mod work;

use std::sync::Arc;

use self::driver::driver;
use self::views::{Views, views};
use self::work::{Work, work};
use super::adoption::Adopter;
use super::fleet::{Accounts, Changes, InputOrder, LaterRuns, MemberLists, Membership, Revisions, Slots};
use super::hooks::Hooks;
use super::live_config::LiveConfig;
use super::node::{Active, Lifecycle, Node, Ownership, Peers, Role, Unfinished};
use super::notifications::{Notifier, Sender};
use super::overrides::Overrides;
use super::supervisor::{Chores, Recoverer, Retention};
use super::tables::Tables;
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
    pub member_lists: Arc<MemberLists>,
    pub slots: Arc<Slots>,
    pub input_order: InputOrder,
    pub later_runs: LaterRuns,
    pub changes: Changes,
    pub revisions: Revisions,
    pub notifier: Notifier,
    pub sender: Arc<Sender>,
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
    let member_lists = Arc::new(MemberLists::new(membership.clone(), config.clone()));
    let input_order = InputOrder { runs: tables.runs.clone(), servers: tables.servers.clone() };
    Base {
        unfinished: Arc::new(unfinished),
        slots: Arc::new(Slots {
            pools: tables.pools.clone(),
            runs: tables.runs.clone(),
            membership: membership.clone(),
            config: config.clone(),
            clock,
        }),
        later_runs: LaterRuns {
            runs: tables.runs.clone(),
            servers: tables.servers.clone(),
            input_order: input_order.clone(),
        },
        input_order,
        changes: Changes { runs: tables.runs.clone(), servers: tables.servers.clone() },
        revisions: Revisions { servers: tables.servers.clone(), kept: tables.kept.clone(), config: config.clone() },
        notifier: Notifier {
            outbox: tables.outbox.clone(),
            quotas: tables.quotas.clone(),
            config: config.clone(),
            clock,
        },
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
        member_lists,
        membership,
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
