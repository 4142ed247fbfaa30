//! The history's filters, on runs that really happened.

mod indexes;
mod servers;

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind, Loss};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fuse::Mishap;
use super::limits::{REBUILD, ROLLOUT, failing, pool, workers};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, RunQuery, Service, State, Submission, Trigger, TriggerKind};
use crate::store::Store;

/// The ids on all pages.
async fn listed(process: &Process, query: Value) -> Vec<String> {
    let mut query: RunQuery = serde_json::from_value(query).unwrap();
    let mut ids = Vec::new();
    loop {
        let page = process.runs(query.clone()).await.unwrap();
        assert!(page.next.is_none() || page.runs.len() == query.limit.unwrap_or(50), "a short page of {query:?}");
        ids.extend(page.runs.into_iter().map(|run| run.id));
        query.cursor = page.next;
        if query.cursor.is_none() {
            return ids;
        }
    }
}

/// Makes every summary what an earlier release would have written.
async fn strip_summaries(rig: &Rig) {
    for entry in rig.store.scan("history.", None, usize::MAX).await.unwrap() {
        let mut stored: Value = serde_json::from_slice(&entry.value).unwrap();
        stored["doc"].as_object_mut().unwrap().retain(|field, _| field != "by" && field != "wiped");
        rig.store.put(&entry.key, stored.to_string().into(), Some(entry.revision)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn wipes_are_the_runs_that_erased_a_disk_or_may_have() {
    let rig = pool("");
    let run = async |action, input, state| rig.run(action, input).await.is(state, "").clone();
    let image = |more: &str| json!({"server_id": "42", "image": "debian-12", more: true});
    let wiped = run(REBUILD, image("if_changed"), State::Succeeded).await;
    run(REBUILD, image("if_changed"), State::Skipped).await;
    run(REBUILD, image("dry_run"), State::Skipped).await;
    run(REBUILD, json!({"server_id": "46"}), State::Refused).await;
    run(ROLLOUT, workers(json!({"dry_run": true})), State::Skipped).await;
    let resets = json!({"action": "server_power", "pool": "workers", "operation": "reset"});
    assert!(run(ROLLOUT, resets, State::Succeeded).await.changed);
    rig.sim.add_fault(Fault::new(FaultKind::RequestLost(Loss::Reset)).on("POST", "/rebuild").server("43"));
    let in_doubt = run(REBUILD, json!({"server_id": "43"}), State::NeedsAttention).await;
    rig.sim.add_fault(failing("47"));
    let halted = run(ROLLOUT, workers(json!({})), State::Failed).await;
    let canary = halted.members[0].run_id.clone().unwrap();

    let expected = [canary, halted.id, in_doubt.id, wiped.id];
    let written = rig.dump("history.").await;
    for _ in ["as written", "from an earlier release"] {
        let command = rig.command();
        assert_eq!(listed(&command, json!({"wipes": true, "limit": 3})).await, expected);
        let mut others = listed(&command, json!({})).await;
        others.retain(|id| !expected.contains(id));
        assert_eq!(listed(&command, json!({"wipes": false})).await, others);
        assert_eq!(rig.dump("history.").await, written);
        strip_summaries(&rig).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollout_that_changed_a_member_and_did_not_wipe_it_is_no_wipe() {
    let rig = Rig::new(Cloud::Vultr);
    let refusal = FaultKind::Reply { status: 400, body: r#"{"error": "no", "status": 400}"#.into() };
    rig.sim.add_fault(Fault::new(refusal).on("POST", "/reinstall"));
    let server = super::vultr::server(&rig.sim, "vm-1").id;
    let input = json!({"action": REBUILD, "server_ids": [server], "user_data": super::vultr::USER_DATA});
    assert!(rig.run(ROLLOUT, input).await.is(State::Failed, "").changed && rig.sim.ledger().wipes().is_empty());
    assert_eq!(listed(&rig.command(), json!({"wipes": true})).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn by_is_who_or_what_started_a_run_and_since_counts_from_its_creation() {
    let rig = pool("approval = true");
    let daemon = rig.daemon();
    let begin = async |server: &str, kind, name: Option<&str>, by: Option<&str>| {
        sleep(Duration::from_secs(120)).await;
        let trigger = Trigger { kind, name: name.map(Into::into), by: by.map(Into::into), alert: None };
        daemon.submit(Submission::new(REBUILD, json!({"server_id": server}), trigger)).await.unwrap().run
    };
    rig.sim.add_fault(failing("47"));
    let failed = begin("47", TriggerKind::Webhook, Some("disk-full"), Some("monitoring")).await.id;
    daemon.until(&failed, |run| run.state == State::AwaitingApproval).await;
    daemon.control(&failed, Control::Approve, "approver").await.unwrap();
    daemon.settled(&failed).await.is(State::Failed, "");
    let retry = daemon.control(&failed, Control::Retry, "operator").await.unwrap().id;
    let waiting = begin("48", TriggerKind::Schedule, Some("nightly"), None).await;

    let by = async |name: &str| listed(&daemon, json!({"by": name})).await;
    assert_eq!(by("monitoring").await, [&*failed]);
    assert_eq!(by("operator").await, [&*retry]);
    assert_eq!(by("disk-full").await, [&*failed]);
    assert_eq!(by("nightly").await, [&*waiting.id]);
    assert!(by("approver").await.is_empty() && by("night").await.is_empty() && by("").await.is_empty());

    let since = async |when: &str| listed(&daemon, json!({"since": when})).await.len();
    assert_eq!(
        [since("1m").await, since("1h").await, since("1900-01-01").await, since("9999-01-01").await],
        [1, 3, 3, 0]
    );
    let just_after = waiting.created_at + Duration::from_micros(1);
    assert_eq!([since(&waiting.created_at.to_rfc3339()).await, since(&just_after.to_rfc3339()).await], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_releases_summary_is_found_when_it_cannot_be_completed_and_a_daemon_completes_it_unasked() {
    let rig = pool("");
    let id = rig.run(REBUILD, json!({"server_id": "47"})).await.id;
    let written = rig.dump("history.").await;
    strip_summaries(&rig).await;
    let command = rig.command();
    command.fuse.plan(0, Mishap::Lost);
    assert_eq!(listed(&command, json!({"wipes": true})).await, [&*id]);
    assert_ne!(rig.dump("history.").await, written);

    // As in an import, which writes the summaries first.
    let run = rig.store.get(&format!("run.{id}")).await.unwrap().unwrap();
    rig.store.delete(&run.key, run.revision).await.unwrap();
    let daemon = rig.daemon();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(listed(&daemon, json!({"wipes": true})).await, [""; 0]);
    rig.store.put(&run.key, run.value, None).await.unwrap();
    sleep(Duration::from_secs(61)).await;
    assert_eq!(rig.dump("history.").await, written);
}

#[tokio::test(start_paused = true)]
async fn a_retention_that_reaches_back_before_1970_keeps_every_run() {
    let rig = pool("[store]\nretention = '100years'");
    rig.run(REBUILD, json!({"server_id": "47"})).await.is(State::Succeeded, "");
    let daemon = rig.daemon();
    daemon.engine.0.retention.catch_up().await.unwrap();
    assert_eq!(listed(&daemon, json!({})).await.len(), 1);
}
