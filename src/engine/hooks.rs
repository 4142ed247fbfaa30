//! The port through which a pool's commands run: as processes in production, as a fake in the tests.
//!
//! A command comes only from the config file, never from the store or a request, and runs without a shell.

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::config::{Hook, HookName, Pool};
use crate::process;

/// All that a hook inherits. A list of what to leave out would miss some credential.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "KUBECONFIG", "SSH_AUTH_SOCK"];
const KEPT_OUTPUT: usize = 4096;

/// One execution of a hook, for one server.
pub struct HookCall {
    pub name: HookName,
    pub hook: Hook,
    pub limit: Duration,
    pub run_id: String,
    pub server_id: String,
    pub server_name: String,
    pub address: Option<IpAddr>,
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
    /// The end of what it printed.
    pub output: String,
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
            return HookEnd { result: failed("is empty".into()), output: String::new() };
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&call.hook.dir)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .env("REKINDLE_RUN_ID", &call.run_id)
            .env("REKINDLE_SERVER_ID", &call.server_id)
            .env("REKINDLE_SERVER_NAME", &call.server_name)
            .env("REKINDLE_SERVER_IP", call.address.map(|address| address.to_string()).unwrap_or_default());
        tracing::debug!(run_id = call.run_id, hook = %call.name, "starting a hook");
        let ended = match process::run_guarded(&mut command, &[], call.limit, KEPT_OUTPUT, call.owned_until).await {
            Ok(Some(ended)) => ended,
            Ok(None) => {
                tracing::warn!(run_id = call.run_id, hook = %call.name, "ended a hook, since another process may have its run");
                return HookEnd { result: HookResult::Interrupted, output: String::new() };
            }
            Err(error) => {
                let result = failed(format!("could not be started ({program}: {error})"));
                return HookEnd { result, output: String::new() };
            }
        };
        let result = match ended.status {
            Some(status) if status.success() => HookResult::Passed,
            Some(status) => HookResult::Failed { reason: format!("failed ({status})"), exit_code: status.code() },
            None => failed(format!("timed out after {}", humantime::format_duration(call.limit))),
        };
        HookEnd { result, output: ended.stdout + &ended.stderr }
    }
}
