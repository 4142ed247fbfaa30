//! Brings the ledger up to date with what the store saw after Terraform stopped looking.

use std::collections::HashSet;
use std::sync::Arc;

use rekindle_actions::Build;

use super::ledger::Ledger;
use super::{TYPE_NAME, encode_state, open_ledger, rollback, set_revisions, wanted};
use crate::api::{Error, Run, RunQuery, Service};
use crate::terraform::plugin::proto::{Diagnostic, ReadRequest, StateReply};
use crate::terraform::plugin::value::Object;
use crate::terraform::provider::Provider;
use crate::terraform::report;

pub async fn read(provider: Arc<Provider>, request: ReadRequest) -> StateReply {
    let refreshed = try_read(&provider, &request).await;
    refreshed.unwrap_or_else(|error| {
        // The state alone is enough to plan from, and a destroy must work without a store.
        let warning = Diagnostic::warning(format!("Could not refresh {TYPE_NAME}"), error.detail);
        StateReply { state: Some(request.state), diagnostics: vec![warning], private: request.private }
    })
}

async fn try_read(provider: &Provider, request: &ReadRequest) -> Result<StateReply, Diagnostic> {
    let mut state = Object::decode(&request.state)?.unwrap_or_default();
    let mut ledger = open_ledger(Some(state.clone()), &request.private)?;
    let service = &*provider.connection().await?.service;
    let unfinished = catch_up(service, &mut ledger).await.map_err(report::error)?;
    let warning = unfinished.map(|run| {
        let detail = format!(
            "An apply of its revision rejoins it, unless it is a retry. To stop it, use `rekindle runs cancel {}`.",
            run.id
        );
        Diagnostic::warning(format!("Run {} of an earlier apply is unfinished", run.id), detail)
    });
    // It comes last, since only a change that the ledger has can be undone in it.
    let rollback = rollback::take_in(service, &mut ledger, |_| true).await.map_err(report::error)?;
    let rollback = rollback.map(|run| {
        let detail = "This plan shows only what it has done so far, and an apply leaves its servers to it. A server \
                      that it is wiping counts as in doubt until then. Plan again once it has ended.";
        Diagnostic::warning(format!("Rollback {} is unfinished", run.id), detail)
    });
    set_revisions(&mut state, &ledger, &HashSet::new());
    let state = encode_state(state);
    Ok(StateReply { state, diagnostics: warning.into_iter().chain(rollback).collect(), private: ledger.private() })
}

/// Returns the rollout that is still under way, if any.
async fn catch_up(service: &dyn Service, ledger: &mut Ledger) -> Result<Option<Run>, Error> {
    if let Some(id) = ledger.unnoted_rollout()
        && let Some(run) = find(service, &id).await?
    {
        ledger.note_late(&run);
    }
    let unfinished = loop {
        match unrecorded(service, ledger).await? {
            Some((run, name)) => {
                ledger.expect(&run.members);
                if !run.state.is_settled() {
                    break Some(run);
                }
                for (server, run_id) in ledger.unknown_aims(&run, &name) {
                    if let Some(shown) = shown_build(service, &run_id).await? {
                        ledger.aim_as_shown(&server, shown);
                    }
                }
                ledger.record(&run, &name);
            }
            None => break None,
        }
    };
    for (server, attempt) in ledger.attempts() {
        if let Some(run) = success_of(service, &attempt.run_id).await? {
            ledger.record_success(&server, &attempt, &run);
        }
    }
    Ok(unfinished)
}

/// None if the store does not have it.
pub async fn find(service: &dyn Service, id: &str) -> Result<Option<Run>, Error> {
    match service.run(id).await {
        Err(Error::NotFound(_)) => Ok(None),
        run => run.map(Some),
    }
}

/// A refresh has no configuration, so only a member's own run tells what it was to build.
async fn shown_build(service: &dyn Service, id: &str) -> Result<Option<Build>, Error> {
    let Some(run) = find(service, id).await? else { return Ok(None) };
    Ok(rekindle_actions::find(&run.action).ok().and_then(|action| wanted::build_from(action, run.input).ok()))
}

/// A member's run, a retry of it or its repair, if that has succeeded.
async fn success_of(service: &dyn Service, id: &str) -> Result<Option<Run>, Error> {
    let Some(first) = find(service, id).await? else { return Ok(None) };
    if let Some(repair) = &first.repaired_by {
        return find(service, repair).await;
    }
    // A daemon of the first release names no repair.
    let later = service.runs(RunQuery { server: first.server_id.clone(), ..RunQuery::default() }).await?.runs;
    let retry_of = |run: &&Run| later.iter().find(|retry| retry.retry_of.as_ref() == Some(&run.id));
    Ok(std::iter::successors(Some(&first), retry_of).find(|run| run.is_done()).cloned())
}

/// The oldest rollout that the ledger has yet to take in, and the name that the ledger gave it.
pub async fn unrecorded(service: &dyn Service, ledger: &Ledger) -> Result<Option<(Run, String)>, Error> {
    let action = Some(wanted::rollout().name.to_owned());
    let query = RunQuery { action, limit: Some(100), ..RunQuery::default() };
    Ok(service.runs(query).await?.runs.into_iter().rev().find_map(|run| ledger.awaits(&run).map(|name| (run, name))))
}
