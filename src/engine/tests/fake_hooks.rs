//! A pool's commands on paused time. They keep the promises of the `Hooks` port, and record what ran when.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rekindle_sim::Sim;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::fuse::Fuse;
use crate::api::TriggerKind;
use crate::config::HookName;
use crate::config::Pool;
use crate::engine::hooks::{HookCall, HookEnd, HookResult, Hooks};

/// Longer than a lease, so that a process which stands still loses its run in the middle of a hook.
const DRAIN_OR_RESTORE: Duration = Duration::from_secs(4);
static NOT_NOW: LazyLock<HookResult> =
    LazyLock::new(|| HookResult::Failed { reason: "failed (exit status: 75)".into(), exit_code: Some(75) });
const READY_CHECK: Duration = Duration::from_millis(200);

/// The lines of a pool's config that give it all three hooks. The programs do not exist.
pub const ALL_HOOKS: &str = "before = ['fake-before']\nready = ['fake-ready']\nafter = ['fake-after']\n";

/// Each execution prints `{"token": "<MARKER>-<n>"}`, with a new number.
pub const SECRETS_HOOK: &str = "secrets = ['fake-secrets']\n";
pub const MARKER: &str = "MarkerOfAFreshToken";
/// With this in the pool, `before` says "not now" as often as [`HookLog::make_busy`] asks.
pub const BUSY_CODE: &str = "busy_exit_code = 75\n";

/// Times count from the simulator's start, like those in its ledger.
#[derive(Clone, Debug)]
pub struct Execution {
    pub name: HookName,
    pub run_id: String,
    pub trigger: TriggerKind,
    pub server_name: String,
    pub started: Duration,
    pub ended: Option<Duration>,
    pub passed: bool,
    pub said_not_now: bool,
}

/// What all processes of a rig ran, in the order that it started.
pub struct HookLog {
    origin: Instant,
    executions: Mutex<Vec<Execution>>,
    /// By server name: how many more times `before` says "not now".
    busy: Mutex<BTreeMap<String, usize>>,
    secrets_fail: AtomicBool,
}

impl HookLog {
    pub fn new(origin: Instant) -> Self {
        Self { origin, executions: Mutex::default(), busy: Mutex::default(), secrets_fail: AtomicBool::default() }
    }

    pub fn make_busy(&self, server_name: &str, times: usize) {
        self.busy.lock().insert(server_name.to_owned(), times);
    }

    pub fn make_secrets_fail(&self) {
        self.secrets_fail.store(true, Ordering::Relaxed);
    }

    fn says_not_now(&self, server_name: &str) -> bool {
        let mut busy = self.busy.lock();
        busy.get_mut(server_name).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }

    pub fn executions(&self) -> Vec<Execution> {
        self.executions.lock().clone()
    }

    fn begin(&self, call: &HookCall) -> Running<'_> {
        let mut executions = self.executions.lock();
        executions.push(Execution {
            name: call.name,
            run_id: call.run_id.clone(),
            trigger: call.trigger,
            server_name: call.server_name.clone(),
            started: self.origin.elapsed(),
            ended: None,
            passed: false,
            said_not_now: false,
        });
        Running { log: self, index: executions.len() - 1, passed: false }
    }
}

/// Records the end when it is dropped, since dropping the call ends a real hook too.
struct Running<'a> {
    log: &'a HookLog,
    index: usize,
    passed: bool,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let execution = &mut self.log.executions.lock()[self.index];
        execution.ended = Some(self.log.origin.elapsed());
        execution.passed = self.passed;
    }
}

/// The hooks of one process. `before` and `after` pass, and `ready` passes once the guest is up.
pub struct FakeHooks {
    pub log: Arc<HookLog>,
    pub fuse: Arc<Fuse>,
    pub sim: Sim,
}

impl FakeHooks {
    async fn work(&self, call: &HookCall) -> HookResult {
        let takes = if call.name == HookName::Ready { READY_CHECK } else { DRAIN_OR_RESTORE };
        sleep(takes / 4).await;
        // A mishap can strike here. It has a task of its own, as a hook works on while its process stands still.
        let fuse = self.fuse.clone();
        let event = format!("hook {}", call.name);
        tokio::spawn(async move { fuse.pass(event, async {}, ()).await });
        sleep(takes - takes / 4).await;
        let is_not_ready = call.name == HookName::Ready && !self.sim.guest_is_up(&call.server_id);
        if is_not_ready || (call.name == HookName::Secrets && self.log.secrets_fail.load(Ordering::Relaxed)) {
            return HookResult::Failed { reason: "failed (exit status: 1)".into(), exit_code: Some(1) };
        }
        if call.name == HookName::Before && self.log.says_not_now(&call.server_name) {
            return NOT_NOW.clone();
        }
        HookResult::Passed
    }
}

#[async_trait]
impl Hooks for FakeHooks {
    fn find(&self, _: &Pool) -> Result<(), String> {
        Ok(())
    }

    async fn run(&self, call: HookCall) -> HookEnd {
        self.fuse.alive().await;
        let (mut result, mut stdout) = (HookResult::Interrupted, String::new());
        if *call.owned_until.borrow() > Instant::now() {
            let mut running = self.log.begin(&call);
            tokio::select! {
                biased;
                () = self.fuse.crashed.cancelled() => {}
                () = lapse(&call.owned_until) => {}
                ended = self.work(&call) => result = ended,
            }
            running.passed = result == HookResult::Passed;
            self.log.executions.lock()[running.index].said_not_now = result == *NOT_NOW;
            if call.name == HookName::Secrets {
                stdout = serde_json::json!({"token": format!("{MARKER}-{}", running.index)}).to_string();
            }
        }
        self.fuse.alive().await;
        HookEnd { stdout, ..result.into() }
    }
}

async fn lapse(owned_until: &watch::Receiver<Instant>) {
    loop {
        let until = *owned_until.borrow();
        if until <= Instant::now() {
            return;
        }
        sleep_until(until).await;
    }
}
