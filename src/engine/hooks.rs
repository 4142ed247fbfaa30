//! The port through which a pool's commands run: as processes in production, as a fake in the tests.
//!
//! A command comes only from the config file, never from the store or a request, and runs without a shell.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::api::TriggerKind;
use crate::config::{Hook, HookName, Pool};
use crate::process;

/// All that a hook inherits, apart from its pool's `hook_env`. A list of what to leave out would miss some credential.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "KUBECONFIG", "SSH_AUTH_SOCK"];
pub const KEPT_OUTPUT: usize = 4096;
/// How much a `secrets` hook may print.
pub const LONGEST_SECRETS: usize = 256 << 10;

/// One execution of a hook, for one server.
pub struct HookCall {
    pub name: HookName,
    pub hook: Hook,
    pub pool: Arc<Pool>,
    pub trigger: TriggerKind,
    pub run_id: String,
    pub server_id: String,
    pub server_name: String,
    pub address: Option<IpAddr>,
    pub private_address: Option<IpAddr>,
    pub labels: BTreeMap<String, String>,
    /// Until when no other process can have taken the run over. Each confirmed heartbeat moves it on.
    pub owned_until: watch::Receiver<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookResult {
    Passed,
    /// `reason` completes "the hook …".
    Failed {
        reason: String,
        exit_code: Option<i32>,
    },
    /// It was ended because `owned_until` passed, which says nothing about the server.
    Interrupted,
}

pub struct HookEnd {
    pub result: HookResult,
    /// The end of each.
    pub stdout: String,
    pub stderr: String,
}

impl From<HookResult> for HookEnd {
    fn from(result: HookResult) -> Self {
        Self { result, stdout: String::new(), stderr: String::new() }
    }
}

#[async_trait]
pub trait Hooks: Send + Sync {
    /// `Err` names a hook of the pool that could not be started, and the way out.
    fn find(&self, pool: &Pool) -> Result<(), String>;

    /// The hook and its children end when this is dropped, when `owned_until` passes, and when this process dies.
    async fn run(&self, call: HookCall) -> HookEnd;
}

pub struct Processes;

#[async_trait]
impl Hooks for Processes {
    fn find(&self, pool: &Pool) -> Result<(), String> {
        pool.find_hooks()
    }

    async fn run(&self, call: HookCall) -> HookEnd {
        let failed = |reason: String| HookResult::Failed { reason, exit_code: None };
        let Some((program, arguments)) = call.hook.argv.split_first() else {
            return failed("is empty".into()).into();
        };
        let inherited = INHERITED.into_iter().chain(call.pool.hook_env.iter().map(String::as_str));
        let text = |address: Option<IpAddr>| address.map(|address| address.to_string()).unwrap_or_default();
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&call.hook.dir)
            .env_clear()
            .envs(inherited.filter_map(|name| Some((name, std::env::var_os(name)?))))
            .env("REKINDLE_RUN_ID", &call.run_id)
            .env("REKINDLE_POOL", &call.pool.name)
            .env("REKINDLE_TRIGGER", <&str>::from(call.trigger))
            .env("REKINDLE_SERVER_ID", &call.server_id)
            .env("REKINDLE_SERVER_NAME", &call.server_name)
            .env("REKINDLE_SERVER_IP", text(call.address))
            .env("REKINDLE_SERVER_PRIVATE_IP", text(call.private_address))
            .env("REKINDLE_SERVER_LABELS", serde_json::json!(call.labels).to_string());
        // One byte more than it may print shows that it printed too much.
        let kept = if call.name == HookName::Secrets { LONGEST_SECRETS + 1 } else { KEPT_OUTPUT };
        let limit = call.pool.hook_timeout;
        tracing::debug!(run_id = call.run_id, hook = %call.name, "starting a hook");
        let ended = match process::run_guarded(&mut command, &[], limit, kept, call.owned_until).await {
            Ok(Some(ended)) => ended,
            Ok(None) => {
                tracing::warn!(run_id = call.run_id, hook = %call.name, "ended a hook, since another process may have its run");
                return HookResult::Interrupted.into();
            }
            Err(error) => return failed(format!("could not be started ({program}: {error})")).into(),
        };
        let result = match ended.status {
            Some(status) if status.success() => HookResult::Passed,
            Some(status) => HookResult::Failed { reason: format!("failed ({status})"), exit_code: status.code() },
            None => failed(format!("timed out after {}", humantime::format_duration(limit))),
        };
        HookEnd { result, stdout: ended.stdout, stderr: ended.stderr }
    }
}
