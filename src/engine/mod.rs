//! When and where runs happen: submitting, ownership, locks, pool limits. The engine names no cloud and no action.
//!
//! Any number of processes may share a store. What they read is a hint; only a conditional write decides.

mod accounts;
mod control;
mod documents;
mod follow;
mod history;
mod hooks;
mod key;
mod lock;
mod node;
mod outbox;
mod pool;
mod record;
mod release;
mod retention;
mod revision;
mod schedules;
mod service;
mod signals;
mod status;
mod submit;
#[cfg(test)]
mod tests;
mod vault;
mod worker;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::accounts::Accounts;
use self::documents::{Crowded, Documents};
use self::hooks::{Hooks, Processes};
pub use self::outbox::Sink;
pub use self::status::NOT_AT_THE_CLOUD;
use self::worker::Worker;
use crate::api::{Error, Run};
use crate::clock::Clock;
use crate::config::{Config, StoreKind};
use crate::metrics::Metrics;
use crate::ssh::{OpenSsh, Ssh};
use crate::store::{self, MemoryStore, Store};
use crate::transport::{Http, Wire};

/// How long a call in flight gets to be answered and journaled when the process stops.
const CLOSING_GRACE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Drives only the runs that it was asked for.
    OneShot,
    /// Adopts every orphaned run, and acts only on members of its pools.
    Daemon,
}

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    role: Role,
    clock: Clock,
    config: watch::Sender<Arc<Config>>,
    documents: Documents,
    accounts: Accounts,
    ssh: Arc<dyn Ssh>,
    hooks: Arc<dyn Hooks>,
    node: node::Node,
    metrics: Metrics,
    workers: Mutex<HashMap<String, Arc<Worker>>>,
    /// Each clone is a run that is being stored.
    entering: Mutex<Arc<()>>,
    /// The runs that a one-shot process is to drive as soon as their owner is gone.
    wanted: Mutex<BTreeSet<String>>,
    pools: Mutex<HashMap<String, Arc<Crowded<pool::PoolRecord>>>>,
    members: status::MemberCache,
    updates: broadcast::Sender<Arc<Run>>,
    /// The workers, which are waited for at the end.
    tasks: TaskTracker,
    /// No new call begins.
    closing: CancellationToken,
    /// Everything stops where it is.
    stopped: CancellationToken,
}

/// Everything outside the process that the engine reaches. Tests put their own in.
struct Ports {
    store: Arc<dyn Store>,
    wire: Arc<dyn Wire>,
    ssh: Arc<dyn Ssh>,
    hooks: Arc<dyn Hooks>,
    clock: Clock,
}

impl Ports {
    fn real(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            wire: Arc::new(Http::default()),
            ssh: Arc::new(OpenSsh),
            hooks: Arc::new(Processes),
            clock: Clock::System,
        }
    }
}

impl Engine {
    pub async fn open(config: Config, role: Role) -> Result<Self, Error> {
        let store = store::open(&config).await?;
        Ok(Self::assemble(config, role, Ports::real(store)))
    }

    /// For checks that must leave nothing behind.
    pub async fn in_memory(config: Config) -> Result<Self, Error> {
        Ok(Self::assemble(config, Role::OneShot, Ports::real(Arc::new(MemoryStore::default()))))
    }

    fn assemble(config: Config, role: Role, ports: Ports) -> Self {
        let Ports { store, wire, ssh, hooks, clock } = ports;
        let (node, metrics) = (node::Node::new(config.store.kind == StoreKind::JetStream), Metrics::default());
        rekindle_actions::catalog().iter().for_each(|action| metrics.expect_runs_of(action.name));
        let accounts = Accounts::new(wire, node.daemons.clone(), metrics.clone());
        accounts.configure(&config);
        let engine = Self(Arc::new(Shared {
            role,
            clock,
            config: watch::Sender::new(Arc::new(config)),
            documents: Documents::new(store),
            accounts,
            ssh,
            hooks,
            node,
            metrics,
            workers: Mutex::default(),
            entering: Mutex::default(),
            wanted: Mutex::default(),
            pools: Mutex::default(),
            members: Default::default(),
            updates: broadcast::Sender::new(1024),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }));
        engine.in_background(engine.documents().relay_changes());
        if role == Role::Daemon {
            engine.start_node();
            engine.in_background(engine.clone().keep_house());
        }
        engine
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.config.borrow().clone()
    }

    pub fn config_changes(&self) -> watch::Receiver<Arc<Config>> {
        self.0.config.subscribe()
    }

    /// Runs that have begun keep their account. The store stays the one that was opened.
    pub fn reload(&self, config: Config) -> Result<(), Error> {
        let place = |config: &Config| {
            let key =
                config.store.encryption_key.as_ref().map(|key| secrecy::ExposeSecret::expose_secret(key).to_owned());
            (config.store.kind, config.state_dir.clone(), key)
        };
        if place(&config) != place(&self.config()) {
            return Err(Error::Invalid("the store's kind, folder or key changed; that takes a restart".into()));
        }
        let connection = |config: &Config| {
            let nats = config.nats.clone()?;
            Some((nats.urls, nats.creds_file, nats.ca_file, nats.cert_and_key_files))
        };
        if connection(&config) != connection(&self.config()) {
            return Err(Error::Invalid("[nats] changed; that takes a restart".into()));
        }
        self.0.accounts.configure(&config);
        self.0.config.send_replace(Arc::new(config));
        Ok(())
    }

    pub fn now(&self) -> DateTime<Utc> {
        self.0.clock.now()
    }

    /// Each state change and each progress line of the runs driven here. A slow listener misses some.
    pub fn updates(&self) -> broadcast::Receiver<Arc<Run>> {
        self.0.updates.subscribe()
    }

    fn documents(&self) -> &Documents {
        &self.0.documents
    }

    fn in_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.stopped.clone().run_until_cancelled_owned(task));
    }

    async fn shut_down(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        tokio::time::timeout(CLOSING_GRACE, self.0.tasks.wait()).await.ok();
        self.0.stopped.cancel();
        tokio::time::timeout(Duration::from_millis(500), self.sign_off()).await.ok();
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl From<store::StoreError> for Error {
    fn from(error: store::StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<rekindle_actions::InputError> for Error {
    fn from(error: rekindle_actions::InputError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<rekindle_actions::LookupError> for Error {
    fn from(error: rekindle_actions::LookupError) -> Self {
        if error.is_final { Self::Invalid(error.message) } else { Self::Unavailable(error.message) }
    }
}
