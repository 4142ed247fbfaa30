//! What starts runs while nobody watches, and what tells others how they ended.
//!
//! A trigger only submits. Every promise about wipes is kept by the engine, through the idempotency key that the
//! trigger derives, so any trigger may submit the same thing again after a crash or beside another daemon.

mod address;
mod alertmanager;
mod cloud_event;
mod event;
pub mod nats;
mod notify;
mod schedule;
pub mod webhook;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::engine::Engine;

/// How long a stop waits for messages whose runs are being stored. The rest are delivered again.
const FINISH_WITHIN: Duration = Duration::from_millis(1500);

/// The daemon's running triggers.
#[derive(Clone)]
pub struct Triggers {
    scope: Scope,
    nats: Arc<nats::Health>,
}

/// Starts NATS, schedules and notifications, and keeps them in step with the config until `stop` is cancelled.
pub fn run(engine: Engine, stop: CancellationToken) -> Triggers {
    let scope = Scope { engine, stop, tasks: TaskTracker::new() };
    let nats = nats::start(&scope);
    schedule::start(&scope);
    notify::start(&scope);
    Triggers { scope, nats }
}

impl Triggers {
    /// Whether a message published now would be received. Always so without `[nats]`.
    pub fn ready(&self) -> Result<(), String> {
        self.nats.check(&self.scope.engine.config())
    }

    /// Stops, and briefly waits for the messages in hand to be stored and acknowledged.
    pub async fn finish(&self) {
        self.scope.stop.cancel();
        self.scope.tasks.close();
        if tokio::time::timeout(FINISH_WITHIN, self.scope.tasks.wait()).await.is_err() {
            tracing::info!("some messages were not acknowledged, so NATS will deliver them again");
        }
    }
}

/// Tasks that stop together.
#[derive(Clone)]
struct Scope {
    engine: Engine,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Scope {
    /// Runs a task that may be dropped at any await.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Calls `start` for each key that the config has or gains, and stops its scope when a reload drops the key.
    fn follow_config<K: Clone + PartialEq + Send + 'static>(
        &self,
        keys: impl Fn(&Config) -> Vec<K> + Send + 'static,
        start: impl Fn(Scope, K) + Send + 'static,
    ) {
        let parent = self.clone();
        self.spawn(async move {
            let mut configs = parent.engine.config_changes();
            let mut running: Vec<(K, DropGuard)> = Vec::new();
            loop {
                let wanted = keys(&configs.borrow_and_update());
                running.retain(|(key, _)| wanted.contains(key));
                for key in wanted {
                    if running.iter().all(|(known, _)| *known != key) {
                        let stop = parent.stop.child_token();
                        start(Scope { stop: stop.clone(), ..parent.clone() }, key.clone());
                        running.push((key, stop.drop_guard()));
                    }
                }
                if configs.changed().await.is_err() {
                    return;
                }
            }
        });
    }
}
