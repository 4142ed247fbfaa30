//! A pool's `before`, `ready` and `after` commands. They come only from the config file and run without a shell.

use std::process::Stdio;
use std::time::Duration;

use rekindle_actions::{Host, Journal, Stop};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::Worker;
use crate::api::{HookOutput, Progress, State};
use crate::config::Hook;
use crate::engine::record::{Drain, Record};
use crate::engine::revision::present_id;

/// All that a hook inherits. A list of what to leave out would miss some credential.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "KUBECONFIG", "SSH_AUTH_SOCK"];
const KEPT_OUTPUT: usize = 4096;
/// A process that the hook left behind can hold its output open for ever.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

impl Worker {
    /// Runs `before` unless it has passed. True if it ran.
    pub(super) async fn drain(&self) -> Result<bool, Stop> {
        let Some((_, pool)) = self.pool().filter(|_| self.peek(|record| record.drain != Drain::Drained)) else {
            return Ok(false);
        };
        let Some(before) = &pool.before else {
            // `after` also follows a wipe that had no `before`.
            if pool.after.is_some() {
                self.write(|record| record.drain = Drain::Drained).await?;
            }
            return Ok(false);
        };
        let begin = |record: &mut Record| {
            record.drain = Drain::Partial;
            record.enter(State::Running, "running the before hook", self.engine.now());
        };
        self.write(begin).await?;
        let mut decided = self.record.subscribe();
        let result = tokio::select! {
            biased;
            result = self.run_hook("before", before, pool.hook_timeout) => result?,
            _ = async { decided.wait_for(|record| record.cancel_requested).await.map(drop) } => return Err(Stop::Cancelled),
        };
        result.map_err(|reason| Stop::Refused(format!("{reason}, so the server was not wiped")))?;
        self.write(|record| record.drain = Drain::Drained).await.and(Ok(true))
    }

    /// An earlier run may have built the server and then failed in `after`. A run that skips the wipe still owes that.
    pub(super) async fn inherit_drain(&self) -> Result<(), Stop> {
        let record = self.snapshot();
        let Some(pool) = record.pool.as_ref().filter(|_| !record.order.dry_run && record.wipes()) else {
            return Ok(());
        };
        let slot = self.patiently(|| self.engine.pool_record(pool)).await?.slots.get(present_id(&record)).cloned();
        if slot.is_some_and(|slot| slot.only_drained)
            && self.patiently(|| self.engine.take_slot(pool, 0, &record)).await?
        {
            self.write(|record| record.drain = Drain::Partial).await?;
        }
        Ok(())
    }

    /// Runs `after` if a drain began. The inner error says that it failed.
    pub(super) async fn restore(&self, journal: &Journal) -> Result<Result<(), String>, Stop> {
        if self.peek(|record| matches!(record.drain, Drain::NotBegun | Drain::Restored)) {
            return Ok(Ok(()));
        }
        if let Some((after, limit)) = self.pool().and_then(|(_, pool)| Some((pool.after?, pool.hook_timeout))) {
            // Should the run be replayed after a crash, it must not count on the drain any more.
            self.write(|record| (record.drain, record.journal) = (Drain::Partial, journal.clone())).await?;
            if let Err(reason) = self.run_hook("after", &after, limit).await? {
                return Ok(Err(reason));
            }
        }
        self.write(|record| record.drain = Drain::Restored).await.map(Ok)
    }

    pub(super) async fn run_ready_hook(&self) -> Result<(), String> {
        let Some((ready, limit)) = self.pool().and_then(|(_, pool)| Some((pool.ready?, pool.hook_timeout))) else {
            return Ok(());
        };
        self.run_hook("ready", &ready, limit)
            .await
            .unwrap_or_else(|_| Err("the run has passed to another process".into()))
    }

    async fn run_hook(&self, name: &str, hook: &Hook, limit: Duration) -> Result<Result<(), String>, Stop> {
        if name != "ready" {
            self.progress(Progress { message: format!("running the {name} hook"), percent: None });
        }
        let (result, output) = execute(hook, &self.snapshot(), limit).await;
        let report = HookOutput { name: name.to_owned(), passed: result.is_ok(), output: Some(output) };
        let note = |record: &mut Record| {
            record.hooks.retain(|earlier| earlier.name != name);
            record.hooks.push(report.clone());
        };
        self.write(note).await?;
        Ok(result.map_err(|how| format!("the {name} hook {how}")))
    }
}

/// How it went, and the end of what it printed.
async fn execute(hook: &Hook, run: &Record, limit: Duration) -> (Result<(), String>, String) {
    let Some((program, arguments)) = hook.argv.split_first() else { return (Err("is empty".into()), String::new()) };
    let spawned = Command::new(program)
        .args(arguments)
        .current_dir(&hook.dir)
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .env("REKINDLE_RUN_ID", &run.id)
        .env("REKINDLE_SERVER_ID", present_id(run))
        .env("REKINDLE_SERVER_NAME", run.server_name.as_deref().unwrap_or_default())
        .env("REKINDLE_SERVER_IP", run.address.map(|address| address.to_string()).unwrap_or_default())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn();
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => return (Err(format!("could not be started ({program}: {error})")), String::new()),
    };
    let mut group = Group(child.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)));
    let (stdout, stderr, mut out, mut err) = (child.stdout.take(), child.stderr.take(), Vec::new(), Vec::new());
    let ended = {
        let mut output = std::pin::pin!(futures::future::maybe_done(futures::future::join(
            tail(stdout, &mut out),
            tail(stderr, &mut err)
        )));
        let exit = async {
            tokio::select! { status = child.wait() => status, () = output.as_mut() => child.wait().await }
        };
        let ended = tokio::time::timeout(limit, exit).await;
        tokio::time::timeout(OUTPUT_GRACE, output).await.ok();
        ended
    };
    if ended.is_ok() {
        group.0 = None;
    }
    let result = match ended {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("failed ({status})")),
        Ok(Err(error)) => Err(format!("failed ({error})")),
        Err(_) => Err(format!("timed out after {}", humantime::format_duration(limit))),
    };
    (result, String::from_utf8_lossy(&[out, err].concat()).into_owned())
}

async fn tail(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    while pipe.read_buf(kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(KEPT_OUTPUT));
    }
}

/// Kills an unfinished hook together with whatever it started: a drain must not go on after its run gave up.
struct Group(Option<rustix::process::Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            rustix::process::kill_process_group(leader, rustix::process::Signal::KILL).ok();
        }
    }
}
