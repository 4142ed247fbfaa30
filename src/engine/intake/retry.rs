//! A retry is a new run with the input of one that did not succeed. Its id derives from that run's, so asking twice
//! starts one.

use std::sync::Arc;

use super::{Intake, Preparer};
use serde_json::{Map, Value};

use crate::api::{Error, Scope, State};
use crate::engine::fleet::InputOrder;
use crate::engine::model::run::Rollback;
use crate::engine::model::{Run, RunId, ServerKey};
use crate::engine::node::Ownership;
use crate::engine::tables::{Runs, Secrets, Servers};

pub struct Retries {
    pub runs: Runs,
    pub secrets: Secrets,
    pub servers: Servers,
    pub input_order: InputOrder,
    pub ownership: Arc<Ownership>,
    pub preparer: Preparer,
    pub intake: Arc<Intake>,
}

impl Retries {
    pub async fn retry(&self, mut run: Run, by: &str, scope: &Scope) -> Result<Run, Error> {
        while let Some(later) = self.runs.find(&run.id.retry()).await? {
            if !later.has_ended() || !later.has_work_left() {
                return self.intake.ask_again(later, Some(by), scope).await;
            }
            run = later.within(scope, &self.intake.config.get())?;
        }
        refuse_unless_retryable(&run)?;
        self.ownership.require_settings(&run)?;

        let mut input = self.secrets.whole_input(&run).await?;
        input.remove("idempotency_key");
        input.insert("account".into(), run.request.account.as_str().into());
        let mut servers = Vec::new();
        if !run.members().is_empty() {
            let unfinished = self.unfinished_members(&run).await?;
            narrow(&mut input, &unfinished);
            servers = unfinished.into_iter().map(|(_, server)| server).collect();
        } else if let Some(server) = run.server() {
            // The name may have passed to another server since.
            let (server, _) = self.servers.current(&server).await?;
            input.remove("server_name");
            input.insert("server_id".into(), server.id.as_str().into());
            servers.push(server);
        }
        let request = rekindle_actions::find(&run.request.action)?.parse(input.into())?;
        // Admission checks again, under the lock. This only spares the person a run that is bound to be refused.
        for server in &servers {
            let wanted = request.rollout().map_or(request.build(), |rollout| rollout.build_of(&server.id));
            if let Some(overtaken) = self.input_order.overtaken(&run, server, wanted).await? {
                return Err(Error::Conflict(overtaken.to_string()));
            }
        }
        let mut new = self.preparer.derived(request, &run)?.with_id(run.id.retry());
        new.run.request.trigger.by = Some(by.to_owned());
        new.run = new.run.with_askers_of(&run);
        new.run.request.asked_at = run.request.asked_at;
        new.run.request.rollback = self.with_present_ids(&run).await?;
        new.run.request.keep_apart_if_rollback();
        new.run.request.retry_of = Some(run.id);
        Ok(self.intake.enter(new.asked_within(scope), false).await?.run)
    }

    /// A rollback that failed may have recreated its servers.
    async fn with_present_ids(&self, run: &Run) -> Result<Option<Rollback>, Error> {
        let Some(mut rollback) = run.request.rollback.clone() else { return Ok(None) };
        for (id, undone) in std::mem::take(&mut rollback.undoes) {
            let (now, _) = self.servers.current(&ServerKey::new(run.request.cloud, &id)).await?;
            rollback.undoes.insert(now.id, undone);
        }
        Ok(Some(rollback))
    }

    /// By the members' own runs, since a person may have resolved or retried one after the rollout ended.
    /// Each with the id that it had then, and the one that it has now.
    async fn unfinished_members(&self, rollout: &Run) -> Result<Vec<(String, ServerKey)>, Error> {
        let mut unfinished = Vec::new();
        for member in rollout.members().iter().filter(|member| !member.is_done()) {
            if !self.came_good(member.run_id.as_deref().map(RunId::from), &member.server_name).await? {
                let (now, _) = self.servers.current(&ServerKey::new(rollout.request.cloud, &member.server_id)).await?;
                unfinished.push((member.server_id.clone(), now));
            }
        }
        if unfinished.is_empty() {
            let id = &rollout.id;
            return Err(Error::Conflict(format!(
                "every member of rollout {id} has finished since; nothing is left to retry"
            )));
        }
        Ok(unfinished)
    }

    /// Whether a member's run, or a retry of it, has succeeded.
    async fn came_good(&self, mut next: Option<RunId>, server_name: &str) -> Result<bool, Error> {
        while let Some(id) = next
            && let Some(run) = self.runs.find(&id).await?
        {
            let (id, state) = (&run.id, run.state());
            // It could still succeed before the retry reaches it, and would then be wiped twice.
            if !state.is_final() {
                return Err(Error::Conflict(format!(
                    "run {id} of {server_name} is {state}; let it end, or use `rekindle runs resolve {id}`, before you retry"
                )));
            }
            if run.is_done() {
                return Ok(true);
            }
            next = Some(id.retry());
        }
        Ok(false)
    }
}

/// Makes a rollout's input name these servers only.
fn narrow(input: &mut Map<String, Value>, unfinished: &[(String, ServerKey)]) {
    let Some(entries) = input.get_mut("servers").and_then(Value::as_array_mut) else {
        input.retain(|name, _| name != "pool" && name != "selector");
        input.insert("server_ids".into(), unfinished.iter().map(|(_, now)| now.id.as_str()).collect());
        return;
    };
    let take = |(former_id, now): &(String, ServerKey)| {
        // A run gives a UUID in lower case, however it was listed.
        let is_meant = |entry: &Value| entry["server_id"].as_str().is_some_and(|id| id.eq_ignore_ascii_case(former_id));
        let exact = entries.iter().position(|entry| entry["server_id"] == **former_id);
        let mut entry = entries.swap_remove(exact.or_else(|| entries.iter().position(is_meant))?);
        entry["server_id"] = now.id.as_str().into();
        Some(entry)
    };
    *entries = unfinished.iter().filter_map(take).collect();
}

fn refuse_unless_retryable(run: &Run) -> Result<(), Error> {
    let id = &run.id;
    Err(Error::Conflict(match run.state() {
        State::NeedsAttention => format!("run {id} needs attention; use `rekindle runs resolve`"),
        state if !state.is_final() => format!("run {id} is still {state}; follow it instead"),
        state if !run.has_work_left() => format!("run {id} ended as {state}, so nothing is left to retry"),
        _ => return Ok(()),
    }))
}
