//! Finds the rollbacks of the resource's own changes in the store, and takes them into the ledger.
//!
//! A server's newest such run decides, so looking again changes nothing. A rollback of any other run is left out, like
//! that run itself.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::{DateTime, Utc};
use rekindle_actions::{Build, build_behind_stand_ins};

use super::ledger::{Ledger, Restored};
use super::refresh::find;
use super::wanted::build_from;
use crate::api::{Error, Run, RunQuery, Service, TriggerKind};
use crate::terraform::forecast::servers_of;

/// Only people ask for a rollback. Naming their triggers keeps the runs of a busy schedule from being read in each plan.
const TRIGGERS: [TriggerKind; 2] = [TriggerKind::Cli, TriggerKind::Http];
const PAGE: usize = 200;

/// Concerns only the servers for which `is_wanted` holds. Returns a rollback that is still under way on one of them, if any.
pub async fn take_in(
    service: &dyn Service,
    ledger: &mut Ledger,
    is_wanted: impl Fn(&String) -> bool,
) -> Result<Option<Run>, Error> {
    let changes = ledger.changes().iter().filter(|(server, _)| is_wanted(server));
    // A run gives a UUID in lower case, however it was listed.
    let changes: HashMap<_, _> =
        changes.map(|(server, change)| (server.to_ascii_lowercase(), (server.clone(), change.clone()))).collect();
    let Some(oldest) = changes.values().map(|(_, change)| change.at).min() else { return Ok(None) };
    let runs = rollbacks_since(service, oldest).await?;
    let mut roots = Roots { service, sources: runs.iter().map(|run| (run.id.clone(), source(run))).collect() };

    let (mut by_server, mut unfinished) = (BTreeMap::<_, Vec<_>>::new(), None);
    // A rollout that has ended tells nothing that its members do not.
    for run in runs.iter().filter(|run| run.server_id.is_some() || !run.state.is_settled()) {
        let servers: HashSet<_> = servers_of(run).iter().map(|server| server.to_ascii_lowercase()).collect();
        for (server, change) in servers.iter().filter_map(|server| changes.get(server)) {
            if run.created_at < change.at || roots.of(&run.id).await? != roots.of(&change.run_id).await? {
                continue;
            }
            if !run.state.is_settled() {
                unfinished.get_or_insert(run);
            }
            if run.server_id.is_some() {
                by_server.entry(server).or_default().push(run);
            }
        }
    }
    for (server, runs) in by_server {
        take_in_newest(&mut roots, ledger, server, &runs).await?;
    }
    Ok(unfinished.cloned())
}

/// `runs` are the server's own, oldest first.
async fn take_in_newest(roots: &mut Roots<'_>, ledger: &mut Ledger, server: &str, runs: &[&Run]) -> Result<(), Error> {
    match runs.iter().rfind(|run| run.changed || run.is_done()) {
        Some(run) if ledger.has_taken_in(server, run) => {}
        Some(run) if run.is_done() => {
            let revision = run.revision.clone().unwrap_or_default();
            let restored = match ledger.knows_revision(server, &revision) {
                true => Restored { revision, ..Restored::default() },
                false => look_up(roots, run, revision).await?,
            };
            ledger.go_back(server, &run.id, restored);
        }
        Some(run) => ledger.break_off(server, &run.id, run.state.is_final()),
        None if runs.iter().any(|run| ledger.is_rollback_of(server, &run.id)) => ledger.withdraw_rollback(server),
        None => {}
    }
    Ok(())
}

/// Rollouts, their members and retries of either, oldest first.
async fn rollbacks_since(service: &dyn Service, time: DateTime<Utc>) -> Result<Vec<Run>, Error> {
    let mut found = Vec::new();
    for trigger in TRIGGERS {
        // An older daemon refuses the filter `since`.
        let mut query = RunQuery { trigger: Some(trigger), limit: Some(PAGE), ..RunQuery::default() };
        loop {
            let page = service.runs(query.clone()).await?;
            query.cursor = page.next.filter(|_| page.runs.last().is_none_or(|oldest| oldest.created_at >= time));
            found.extend(page.runs.into_iter().filter(|run| run.rollback_of.is_some()));
            if query.cursor.is_none() {
                break;
            }
        }
    }
    found.sort_by_key(|run| run.created_at);
    Ok(found)
}

/// A rollback names the image by its id, so the fields come from the run that first asked for them, if there is one.
async fn look_up(roots: &mut Roots<'_>, rollback: &Run, revision: String) -> Result<Restored, Error> {
    let (server, action) = (rollback.server_id.clone(), Some(rollback.action.clone()));
    let history = roots.service.runs(RunQuery { server, action, ..RunQuery::default() }).await?.runs;
    let has_asked = |run: &&Run| run.rollback_of.is_none() && run.cloud == rollback.cloud;
    let asked = history.iter().filter(has_asked).find(|run| run.revision.as_ref() == Some(&revision));
    let is_of_change = match asked {
        Some(asked) => roots.of(&asked.id).await? == roots.of(&rollback.id).await?,
        None => false,
    };
    let fields = build_behind_stand_ins(asked.and_then(shown_fields).unwrap_or_default(), &rollback.input);
    Ok(Restored { revision, fields, is_of_change })
}

/// The build that a run asked for, as far as its input shows it.
fn shown_fields(run: &Run) -> Option<Build> {
    let build = build_from(rekindle_actions::find(&run.action).ok()?, run.input.clone()).ok()?;
    Some(build_behind_stand_ins(build, &run.input))
}

/// The run that this one undoes, belongs to or retries.
fn source(run: &Run) -> Option<String> {
    run.rollback_of.clone().or_else(|| run.parent.clone()).or_else(|| run.retry_of.clone())
}

/// Tells from which request a run stems. For an apply's rollout, its retries and their rollbacks, that is the same one.
struct Roots<'a> {
    service: &'a dyn Service,
    sources: HashMap<String, Option<String>>,
}

impl Roots<'_> {
    async fn of(&mut self, id: &str) -> Result<String, Error> {
        let mut id = id.to_owned();
        loop {
            if !self.sources.contains_key(&id) {
                self.sources.insert(id.clone(), find(self.service, &id).await?.as_ref().and_then(source));
            }
            match &self.sources[&id] {
                Some(source) => id.clone_from(source),
                None => return Ok(id),
            }
        }
    }
}
