//! Compares what the runs of a round report with what the cloud received.

use std::collections::BTreeMap;
use std::time::Duration;

use rekindle_sim::{Cloud, Effect, EffectKind, FaultKind};

use super::figures::{Breach, Figures, count};
use crate::api::{Run, State};
use crate::engine::tests::fuse::Mishap;
use crate::engine::tests::promises;
use crate::engine::tests::rig::Rig;

/// One request, as the person who made it knows it. Its idempotency key is the server's name.
#[derive(Default)]
pub struct Asked {
    pub server_name: String,
    pub user_data: String,
    pub approved_at: Option<Duration>,
    /// The states in which its run waited for the person, and last the one in which it ended.
    pub states: Vec<State>,
}

pub struct Evidence<'a> {
    pub rig: &'a Rig,
    pub cloud: Cloud,
    pub names: &'a BTreeMap<String, String>,
    pub max_unavailable: usize,
    pub approval: bool,
    pub asked: Vec<Asked>,
    pub runs: Vec<Run>,
    pub delivered: Vec<(String, State)>,
    pub mishaps: Vec<Mishap>,
}

pub fn judge(evidence: &Evidence) -> Figures {
    let ledger = evidence.rig.sim.ledger();
    let hooks = evidence.rig.hook_executions();
    let changes = promises::changes(&ledger.effects, evidence.names);
    let mut figures = Figures::default();
    for mishap in &evidence.mishaps {
        count(&mut figures.faults, name_of_mishap(*mishap));
    }
    for fault in ledger.requests.iter().filter_map(|request| request.fault.as_ref()) {
        count(&mut figures.faults, name_of_fault(fault));
    }
    for asked in &evidence.asked {
        let own = changes.iter().filter(|change| change.server_name == asked.server_name);
        judge_request(evidence, asked, &own.map(|change| change.effect).collect::<Vec<_>>(), &mut figures);
    }

    let most_out = promises::most_out_at_once(&changes, &hooks);
    if most_out > evidence.max_unavailable {
        let case = format!("{most_out} servers were out at once, of {} allowed", evidence.max_unavailable);
        figures.breaches.push((Breach::LimitExceeded, case));
    }
    let out_of_order = [
        promises::wipes_without_drain(&changes, &hooks),
        promises::good_runs_not_restored(&evidence.runs, &hooks),
        promises::overlapping_hooks(&hooks),
    ];
    figures.breaches.extend(out_of_order.into_iter().flatten().map(|case| (Breach::HookOrder, case)));
    figures
}

/// `effects` are those on the request's server, for which there was no other request.
fn judge_request(evidence: &Evidence, asked: &Asked, effects: &[&Effect], figures: &mut Figures) {
    let name = &asked.server_name;
    let cloud = format!("{:?}", evidence.cloud);
    count(&mut figures.runs, &cloud);
    if asked.states.contains(&State::NeedsAttention) {
        count(&mut figures.needed_a_person, &cloud);
    }
    // Deleting a server whose creation failed erases nothing.
    let failed_creates: Vec<_> = effects.iter().filter(|it| it.kind == EffectKind::Create && it.failed).collect();
    let never_ran = |id: &String| failed_creates.iter().any(|create| create.server_id == *id);
    let wipes: Vec<_> = effects.iter().filter(|it| it.kind.wipes() && !never_ran(&it.server_id)).collect();
    let creates = effects.iter().filter(|it| it.kind == EffectKind::Create && !it.failed).count();
    figures.wipes += wipes.len();
    let mut breach = |breach, case: String| figures.breaches.push((breach, format!("{name}: {case}")));
    if wipes.len() > 1 || creates > 1 {
        breach(Breach::SecondWipe, format!("{effects:?}"));
    }
    let is_approved = |effect: &&Effect| asked.approved_at.is_some_and(|at| at <= effect.started.elapsed);
    if evidence.approval && !effects.iter().all(is_approved) {
        breach(Breach::Unapproved, format!("approved at {:?}, but {effects:?}", asked.approved_at));
    }

    let runs: Vec<_> = evidence.runs.iter().filter(|run| run.input["idempotency_key"] == **name).collect();
    let run = match runs[..] {
        [run] if run.state.is_final() => run,
        _ => {
            let runs: Vec<_> = runs.iter().map(|run| (run.state, &run.message)).collect();
            return breach(Breach::LostRun, format!("its runs are {runs:?}"));
        }
    };
    if run.state.is_good() && !was_built_in_time(evidence, asked, run, effects) {
        breach(Breach::FalseSuccess, format!("it saw {:?}, but {effects:?}", run.evidence));
    }
    if !wipes.is_empty() && (!run.changed || run.state == State::Refused) {
        breach(Breach::UnreportedWipe, format!("{}: {}", run.state, run.message));
    }
    for state in asked.states.iter().filter(|state| state.is_settled()) {
        if !evidence.delivered.contains(&(run.id.clone(), *state)) {
            breach(Breach::LostNotification, format!("nobody heard that it was {state}"));
        }
    }
    let outcome = match run.state {
        State::Succeeded => run.state.to_string(),
        state if effects.iter().any(|effect| effect.failed) => format!("{state}, as a job of the cloud did"),
        state => {
            figures.other_failures.push(format!("{cloud}, {state}: {}", run.message));
            format!("{state}, although no job of the cloud failed")
        }
    };
    count(&mut figures.outcomes, outcome);
}

/// Whether the server runs the request's user data, from an install that had ended well when the run ended.
fn was_built_in_time(evidence: &Evidence, asked: &Asked, run: &Run, effects: &[&Effect]) -> bool {
    let install = effects.iter().rfind(|effect| matches!(effect.kind, EffectKind::Wipe | EffectKind::Create));
    let Some(install) = install else { return false };
    let ended = install.ended.map(|end| evidence.rig.started_at + end.elapsed);
    let server = evidence.rig.sim.server(&install.server_id);
    !install.failed
        && install.user_data.as_ref() == Some(&asked.user_data)
        && ended.is_some_and(|ended| Some(ended) <= run.finished_at)
        && server.is_some_and(|server| server.running && !server.broken)
}

fn name_of_mishap(mishap: Mishap) -> &'static str {
    match mishap {
        Mishap::CrashBefore | Mishap::CrashAfter => "a daemon crashed",
        Mishap::FrozenBefore(_) | Mishap::FrozenAfter(_) => "a daemon stood still",
        Mishap::Lost => "a daemon's write, request or notification was lost",
        Mishap::ReplyLost => "the reply to a daemon's write, request or notification was lost",
    }
}

fn name_of_fault(fault: &FaultKind) -> &'static str {
    match fault {
        FaultKind::RequestLost(_) => "the cloud lost a request",
        FaultKind::ReplyLost(_) => "the cloud lost a reply",
        FaultKind::LandsLate { .. } => "the cloud acted after it had hung up",
        FaultKind::UnreadableReply => "the cloud's reply was unreadable",
        FaultKind::RateLimited => "the cloud answered 429",
        FaultKind::JobFails => "the cloud's job failed",
        other => unreachable!("a round has no {other:?}"),
    }
}
