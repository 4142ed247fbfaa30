//! A pool's `before`, `ready` and `after` commands. They come only from the config file and run without a shell.

use std::time::Duration;

use rekindle_actions::{Host, Journal, NotReady, Stop};

use super::Worker;
use crate::api::{HookOutput, Progress, State};
use crate::config::Hook;
use crate::engine::hooks::{HookCall, HookEnd, HookName, HookResult};
use crate::engine::record::{Drain, Record};
use crate::engine::revision::present_id;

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
            result = self.run_hook(HookName::Before, before, pool.hook_timeout) => result?,
            _ = async { decided.wait_for(|record| record.cancel_requested).await.map(drop) } => return Err(Stop::Cancelled),
        };
        result.map_err(|Failure { reason, .. }| Stop::Refused(format!("{reason}, so the server was not wiped")))?;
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
            if let Err(Failure { reason, .. }) = self.run_hook(HookName::After, &after, limit).await? {
                return Ok(Err(reason));
            }
        }
        self.write(|record| record.drain = Drain::Restored).await.map(Ok)
    }

    pub(super) async fn run_ready_hook(&self) -> Result<(), NotReady> {
        let Some((_, pool)) = self.pool() else { return Ok(()) };
        let Some(ready) = &pool.ready else { return Ok(()) };
        let fatal = pool.fatal_exit_code.map(|code| i32::from(code.get()));
        match self.run_hook(HookName::Ready, ready, pool.hook_timeout).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Failure { reason, exit_code })) if fatal.is_some() && exit_code == fatal => {
                Err(NotReady::Ever(format!("{reason}, which is the pool's `fatal_exit_code`")))
            }
            Ok(Err(Failure { reason, .. })) => Err(NotReady::Yet(reason)),
            Err(_) => Err(NotReady::Yet("the run has passed to another process".into())),
        }
    }

    async fn run_hook(&self, name: HookName, hook: &Hook, limit: Duration) -> Result<Result<(), Failure>, Stop> {
        if name != HookName::Ready {
            self.progress(Progress { message: format!("running the {name} hook"), percent: None });
        }
        let run = self.snapshot();
        let call = || HookCall {
            name,
            hook: hook.clone(),
            limit,
            run_id: run.id.clone(),
            server_id: present_id(&run).to_owned(),
            server_name: run.server_name.clone().unwrap_or_default(),
            address: run.address,
            owned_until: self.engine.0.node.owned_until.subscribe(),
        };
        let (result, output) = loop {
            let HookEnd { result, output } = self.engine.0.hooks.run(call()).await;
            match result {
                HookResult::Passed => break (Ok(()), output),
                HookResult::Failed { reason, exit_code } => break (Err(Failure { reason, exit_code }), output),
                HookResult::Interrupted => {
                    call().owned_until.wait_for(|until| *until > tokio::time::Instant::now()).await.ok();
                    self.write(|_| {}).await?;
                }
            }
        };
        let report = HookOutput { name: name.to_string(), passed: result.is_ok(), output: Some(output) };
        let note = |record: &mut Record| {
            record.hooks.retain(|earlier| earlier.name != report.name);
            record.hooks.push(report.clone());
        };
        self.write(note).await?;
        Ok(result.map_err(|failure| Failure { reason: format!("the {name} hook {}", failure.reason), ..failure }))
    }
}

/// How a hook failed.
struct Failure {
    reason: String,
    exit_code: Option<i32>,
}
