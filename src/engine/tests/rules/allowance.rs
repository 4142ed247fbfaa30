//! While allowance is scarce, people go before rules.

use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::api::{Control, State};
use crate::engine::tests::rig::Expect;

const WAITING: &str = "waiting for request allowance of account";

/// Another client spends Hetzner's allowance down to `left`, and the daemon learns of it.
async fn leave(rig: &Rig, daemon: &Process, left: u32) {
    daemon.check_account("hetzner").await.unwrap();
    rig.sim.spend_hetzner_allowance(remaining(daemon).await - left);
    daemon.check_account("hetzner").await.ok();
}

async fn remaining(daemon: &Process) -> u32 {
    daemon.accounts().await.unwrap()[0].allowance.remaining
}

#[tokio::test(start_paused = true)]
async fn rules_leave_the_last_of_an_hourly_allowance_to_a_person() {
    let (rig, ids) = nodes(Cloud::Hetzner, 301, "max_unavailable = 400");
    let daemon = rig.daemon();
    leave(&rig, &daemon, 400).await;
    let mut runs = Vec::new();
    for number in 0..300 {
        runs.push(send(&daemon, event(Cloud::Hetzner, "server_name", &format!("node-{number}"))).await);
    }
    sleep(Duration::from_secs(10)).await;
    let last = daemon.run(&runs[299]).await.unwrap();
    last.is(State::Queued, WAITING).is(State::Queued, "kept for people");
    assert_eq!(last.progress.unwrap().message, last.message);
    assert!(remaining(&daemon).await >= 300);

    daemon.begin_by(TriggerKind::Http, REBUILD, json!({"server_id": ids[300]})).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(rig.sim.wipes_of(&ids[300]), 1);

    for id in runs {
        daemon.settled(&id).await.is(State::Succeeded, "");
        assert!(remaining(&daemon).await >= 100);
    }
    assert!(rig.sim.ledger().requests.iter().all(|request| request.status != Some(429)));
}

#[tokio::test(start_paused = true)]
async fn a_person_goes_before_rules_where_the_allowance_is_by_the_minute() {
    let (rig, ids) = nodes(Cloud::Latitude, 201, "max_unavailable = 400");
    let daemon = rig.daemon();
    for number in 0..200 {
        send(&daemon, event(Cloud::Latitude, "server_name", &format!("node-{number}"))).await;
    }
    sleep(Duration::from_secs(10)).await;
    let id = daemon.begin_by(TriggerKind::Http, "server_reinstall", json!({"server_id": ids[200]})).await.id;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(rig.sim.wipes_of(&ids[200]), 1, "{:#?}", daemon.run(&id).await);
    assert!(rig.wiped().len() < 20, "the rules did not have to wait");
}

#[tokio::test(start_paused = true)]
async fn a_rules_run_that_has_sent_its_wipe_ends_while_other_rules_wait() {
    let (rig, ids) = nodes(Cloud::Hetzner, 2, "max_unavailable = 2");
    rig.sim.configure(|options| options.durations.wipe = Duration::from_secs(30));
    let daemon = rig.daemon();
    let wiping = send(&daemon, event(Cloud::Hetzner, "server_id", &ids[0])).await;
    daemon.until(&wiping, |run| run.changed).await;
    leave(&rig, &daemon, 10).await;
    let waiting = send(&daemon, event(Cloud::Hetzner, "server_id", &ids[1])).await;

    daemon.settled(&wiping).await.is(State::Succeeded, "");
    assert!(remaining(&daemon).await < 180);
    daemon.run(&waiting).await.unwrap().is(State::Queued, WAITING);
    daemon.settled(&waiting).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_rules_run_that_waits_for_allowance_can_be_cancelled_or_joined_by_a_person() {
    let (rig, ids) = nodes(Cloud::Hetzner, 2, "");
    let daemon = rig.daemon();
    outcome(&daemon, event(Cloud::Hetzner, "server_name", "nobody")).await.is(State::Refused, "no member");
    leave(&rig, &daemon, 50).await;
    let cancelled = send(&daemon, event(Cloud::Hetzner, "server_id", &ids[0])).await;
    let joined = send(&daemon, event(Cloud::Hetzner, "server_id", &ids[1])).await;
    sleep(Duration::from_secs(5)).await;
    daemon.run(&joined).await.unwrap().is(State::Queued, WAITING);

    daemon.control(&cancelled, Control::Cancel, "tester").await.unwrap().is(State::Cancelled, "");
    assert_eq!(daemon.begin_by(TriggerKind::Http, REBUILD, json!({"server_id": ids[1]})).await.id, joined);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(rig.wiped(), ["node-1"]);
    assert_eq!(rig.keys(&format!("lock.hetzner.{}", ids[0])).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_run_says_that_it_waits_for_allowance_whoever_asked_and_whatever_for() {
    let (rig, ids) = nodes(Cloud::Latitude, 2, "");
    let daemon = rig.daemon();
    for _ in 0..60 {
        daemon.check_account("latitude").await.unwrap();
    }
    let persons = daemon.begin("server_reinstall", json!({"server_id": ids[0]})).await.id;
    let for_a_list = send(&daemon, event(Cloud::Latitude, "server_name", "nobody")).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(daemon.run(&persons).await.unwrap().message, format!("{WAITING} latitude"));
    daemon.run(&for_a_list).await.unwrap().is(State::Queued, WAITING);
    let sent = daemon.until(&persons, |run| run.changed).await;
    assert!(!sent.message.contains(WAITING), "{}", sent.message);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_waits_for_allowance_holds_up_no_person_and_keeps_to_its_deadline() {
    let (rig, _) = nodes(Cloud::Hetzner, 1, "");
    let daemon = rig.daemon();
    outcome(&daemon, event(Cloud::Hetzner, "server_name", "stranger")).await;
    leave(&rig, &daemon, 100).await;
    let mut hasty = event(Cloud::Hetzner, "server_name", "node-0");
    hasty.input["start_within"] = "30s".into();
    let (id, began) = (send(&daemon, hasty).await, rig.elapsed());
    sleep(Duration::from_secs(2)).await;

    let reboot = json!({"server_name": "node-0", "operation": "reboot"});
    daemon.perform("server_power", reboot).await.is(State::Succeeded, "reboot");
    daemon.run(&id).await.unwrap().is(State::Queued, WAITING);
    daemon.settled(&id).await.is(State::Refused, WAITING);
    assert!(rig.elapsed() - began < Duration::from_secs(35));
    assert_eq!(rig.sim.ledger().wipes().len(), 0);
}
