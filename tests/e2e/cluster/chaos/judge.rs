//! Compares the runs of a storm with the simulator's ledger.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use rekindle_sim::Ledger;
use serde_json::Value;

use super::{MAX_UNAVAILABLE, SCHEDULED, minute_of, time, user_data};
use crate::triggers::text;

fn only(ledger: &Ledger, keep: impl Fn(&str) -> bool) -> Ledger {
    let effects = ledger.effects.iter().filter(|effect| keep(&effect.server_id)).cloned().collect();
    Ledger { requests: Vec::new(), effects }
}

/// Each request's user data is its own, so the ledger shows which request each wipe came from.
/// Gives the most servers out at once, and the number of overtaken requests.
pub fn judge_requests(runs: &[&Value], ledger: &Ledger, nodes: &[String], count: usize) -> (usize, usize) {
    let ledger = only(ledger, |server| nodes.iter().any(|node| node == server));
    let (wipes, mut overtaken) = (ledger.wipes(), 0);
    for n in 0..count {
        let own = Vec::from_iter(runs.iter().filter(|run| run["input"]["idempotency_key"] == n.to_string().as_str()));
        assert!(own.len() == 1, "request {n} has these runs: {own:#?}");
        let wiped = wipes.iter().filter(|wipe| wipe.user_data == Some(user_data(n))).map(|wipe| &wipe.server_id);
        if was_overtaken(own[0], runs, &ledger) {
            assert_eq!(wiped.count(), 0, "request {n} was refused, yet wiped: {:#}", own[0]);
            overtaken += 1;
            continue;
        }
        assert_eq!(own[0]["state"], "succeeded", "request {n}: {:#}", own[0]);
        assert_eq!(Vec::from_iter(wiped), [text(&own[0]["input"]["server_id"])], "request {n}: {:#}", own[0]);
    }
    assert_eq!((runs.len(), wipes.len()), (count, count - overtaken));
    let most_out = ledger.most_out_at_once();
    assert!(most_out <= MAX_UNAVAILABLE, "{most_out} were out at once");
    (most_out, overtaken)
}

/// A run that waited for a takeover must not undo a newer build. Its refusal counts only if it names a later request
/// for the same server, whose wipe the ledger shows before the refusal.
fn was_overtaken(run: &Value, runs: &[&Value], ledger: &Ledger) -> bool {
    let named = |other: &&&Value| text(&run["message"]).starts_with(&format!("run {} has built", text(&other["id"])));
    let Some(newer) = runs.iter().find(named) else { return false };
    let built = user_data(text(&newer["input"]["idempotency_key"]).parse().unwrap());
    let refused_at = time(&run["finished_at"]).timestamp_millis() as f64 / 1000.0;
    run["state"] == "refused"
        && time(&newer["created_at"]) > time(&run["created_at"])
        && ledger.wipes().iter().any(|wipe| {
            run["input"]["server_id"] == wipe.server_id
                && wipe.user_data.as_ref() == Some(&built)
                && wipe.started.unix < refused_at
        })
}

/// Gives the number of ticks.
pub fn judge_ticks(runs: &[&Value], began: DateTime<Utc>, calm: DateTime<Utc>) -> usize {
    let mut minutes = Vec::from_iter(runs.iter().copied().filter_map(minute_of));
    minutes.sort_unstable();
    assert!(minutes.windows(2).all(|pair| pair[0] + 1 == pair[1]), "a tick has no run, or two: {runs:#?}");
    assert!(minutes[0] <= began.timestamp() / 60 + 1 && minutes[minutes.len() - 1] >= calm.timestamp() / 60);
    minutes.len()
}

/// A blow between a member's intent and its request needs a person, which halts the rollout. No other may fail.
/// Gives the number of ticks that were not skipped, and of their members.
pub fn judge_rollouts(runs: &[&Value], ledger: &Ledger, resolved: &BTreeSet<String>) -> (usize, usize) {
    let (rollouts, members): (Vec<&Value>, Vec<&Value>) = runs.iter().partition(|run| run["parent"].is_null());
    let rollouts = Vec::from_iter(rollouts.into_iter().filter(|run| run["state"] != "skipped"));
    members.iter().for_each(|run| assert_eq!(run["state"], "succeeded", "{run:#}"));
    for rollout in &rollouts {
        let own = Vec::from_iter(members.iter().filter(|member| member["parent"] == rollout["id"]));
        let has_halted = rollout["state"] == "failed" && own.iter().any(|run| resolved.contains(text(&run["id"])));
        assert!(has_halted || (rollout["state"] == "succeeded" && own.len() == SCHEDULED.len()), "{rollout:#}");
    }
    let ledger = only(ledger, |server| SCHEDULED.contains(&server));
    let runs_on = |server: &str| members.iter().filter(|run| run["server_id"] == server).count();
    assert_eq!(SCHEDULED.map(|server| ledger.wipes_of(server)), SCHEDULED.map(runs_on));
    assert!(ledger.most_out_at_once() <= 1);
    (rollouts.len(), members.len())
}
