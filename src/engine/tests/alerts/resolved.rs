//! An alert that resolves stops its run before the wipe.

use rekindle_sim::{Fault, FaultKind};

use super::*;

const CANCELLED: &str = "since the alert resolved; no disk was erased";

#[tokio::test(start_paused = true)]
async fn of_three_alerts_that_resolve_only_the_one_whose_wipe_has_begun_is_repaired() {
    let rig = nodes("", "");
    let daemon = rig.daemon();
    let alerts = ["node-1", "node-2", "node-3"].map(|host| sick(&rig, host));
    let runs = post(&daemon, &alerts).await;
    daemon.until(&runs[0].id, |run| run.changed).await;
    post(&daemon, &alerts.each_ref().map(|alert| resolved(&rig, alert))).await;

    assert!(!daemon.settled(&runs[0].id).await.is(State::Succeeded, "fresh install").cancel_requested);
    for run in &runs[1..] {
        assert!(!daemon.settled(&run.id).await.is(State::Cancelled, CANCELLED).changed);
    }
    sleep(MINUTE).await;
    assert_eq!(rig.wiped(), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn any_daemon_may_hear_it_also_after_a_restart() {
    let rig = nodes("", "");
    let (first, other) = (rig.daemon(), rig.daemon());
    first.set_freeze(true, "tester").await.unwrap();
    let alerts = ["node-1", "node-2"].map(|host| sick(&rig, host));
    let runs = post(&first, &alerts).await;
    sleep(SECOND).await;
    resolve(&rig, &other, &alerts[0]).await;
    other.settled(&runs[0].id).await.is(State::Cancelled, CANCELLED);

    drop((first, other));
    let restarted = rig.daemon();
    resolve(&rig, &restarted, &alerts[1]).await;
    restarted.set_freeze(false, "tester").await.unwrap();
    restarted.settled(&runs[1].id).await.is(State::Cancelled, CANCELLED);
    assert_eq!(rig.sim.ledger().writes().len(), 0);
}

/// On Latitude.sh, Vultr and STACKIT there are calls between the drain and the wipe.
#[test]
fn whenever_it_resolves_no_wipe_follows_and_the_drain_is_undone() {
    async fn trial(cloud: Cloud, resolve_after_events: usize) -> bool {
        let (rig, ids) = nodes_on(cloud, ALL_HOOKS, "input = { user_data = \"#cloud-config\\nruncmd: [a]\" }");
        let (daemon, other) = (rig.daemon(), rig.daemon());
        let alert = sick(&rig, "node-1");
        let id = fire(&daemon, &alert).await;
        while daemon.fuse.events().len() < resolve_after_events {
            sleep(Duration::from_millis(4)).await;
        }
        resolve(&rig, &other, &alert).await;
        let heard_at = rig.elapsed();

        let run = daemon.settled(&id).await;
        let ledger = rig.sim.ledger();
        let erased = ledger.effects.iter().find(|effect| effect.kind.wipes() || effect.kind == EffectKind::Delete);
        match erased {
            Some(wipe) => {
                let on_its_way = Duration::from_millis(10);
                assert!(wipe.started.elapsed <= heard_at + on_its_way, "{cloud:?}, {resolve_after_events}: {run:#?}");
                run.is(State::Succeeded, "fresh install");
            }
            None => {
                run.is(State::Cancelled, CANCELLED);
                assert!(rig.sim.server(&ids[0]).unwrap().running, "{cloud:?}, {resolve_after_events}");
            }
        }
        assert!(hooks(&rig).last().is_none_or(|last| *last == (HookName::After, true)), "{:?}", hooks(&rig));
        erased.is_some()
    }

    for cloud in [Cloud::Hetzner, Cloud::Latitude, Cloud::Vultr, Cloud::Stackit] {
        let too_late = (0..).find(|events| crate::engine::tests::sweep::on_paused_time(trial(cloud, *events)));
        assert!(too_late > Some(10), "{cloud:?}: {too_late:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wipe_that_the_cloud_has_put_off_is_not_sent_again() {
    let rig = nodes("", "");
    rig.sim.add_fault(Fault::new(FaultKind::Locked).on("POST", "/rebuild").times(3));
    let daemon = rig.daemon();
    let alert = sick(&rig, "node-1");
    let id = fire(&daemon, &alert).await;
    // Its intent is stored then, and its refusal has not come back.
    daemon.until(&id, |run| run.changed).await;
    resolve(&rig, &daemon, &alert).await;
    daemon.settled(&id).await.is(State::Cancelled, CANCELLED);
    assert_eq!((rig.sim.ledger().writes().len(), rig.wiped()), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_a_person_has_joined_goes_on() {
    let rig = nodes("", "");
    let daemon = rig.daemon();
    daemon.set_freeze(true, "tester").await.unwrap();
    let alert = sick(&rig, "node-1");
    let id = fire(&daemon, &alert).await;
    assert_eq!(daemon.begin_by(TriggerKind::Http, "server_rebuild", json!({"server_name": "node-1"})).await.id, id);
    resolve(&rig, &daemon, &alert).await;
    daemon.set_freeze(false, "tester").await.unwrap();
    daemon.settled(&id).await.is(State::Succeeded, "fresh install");
    assert_eq!(rig.wiped(), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn an_alert_does_not_cancel_the_run_of_a_person_that_it_has_joined() {
    let rig = nodes("", "");
    let daemon = rig.daemon();
    daemon.set_freeze(true, "tester").await.unwrap();
    let id = daemon.begin_by(TriggerKind::Http, "server_rebuild", json!({"server_name": "node-1"})).await.id;
    let alert = sick(&rig, "node-1");
    assert_eq!(fire(&daemon, &alert).await, id);
    resolve(&rig, &daemon, &alert).await;
    daemon.set_freeze(false, "tester").await.unwrap();
    daemon.settled(&id).await.is(State::Succeeded, "fresh install");
    assert_eq!(rig.wiped(), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_two_alerts_share_stops_only_when_both_have_resolved() {
    let rig = nodes("", "");
    let daemon = rig.daemon();
    daemon.set_freeze(true, "tester").await.unwrap();
    let mut ids = Vec::new();
    for (host, resolving) in [("node-1", 1), ("node-2", 2)] {
        let alerts = ["Sick", "Slow"].map(|name| firing(name, host, rig.clock.now()));
        let runs = post(&daemon, &alerts).await;
        assert_eq!(runs[0].id, runs[1].id);
        ids.push(runs[0].id.clone());
        for alert in &alerts[..resolving] {
            resolve(&rig, &daemon, alert).await;
        }
    }
    daemon.set_freeze(false, "tester").await.unwrap();
    daemon.settled(&ids[0]).await.is(State::Succeeded, "fresh install");
    daemon.settled(&ids[1]).await.is(State::Cancelled, CANCELLED);
    assert_eq!(rig.wiped(), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_comes_while_the_drain_is_undone_gets_a_run_of_its_own() {
    let rig = nodes(ALL_HOOKS, "");
    let daemon = rig.daemon();
    let alert = sick(&rig, "node-1");
    let id = fire(&daemon, &alert).await;
    sleep(2 * SECOND).await;
    resolve(&rig, &daemon, &alert).await;
    sleep(SECOND).await;
    assert_eq!(hooks(&rig), [(HookName::Before, false), (HookName::After, false)]);

    let own = daemon.begin_by(TriggerKind::Http, "server_rebuild", json!({"server_name": "node-1"})).await;
    daemon.settled(&id).await.is(State::Cancelled, CANCELLED);
    daemon.settled(&own.id).await.is(State::Succeeded, "fresh install");
    assert_eq!(rig.wiped(), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_person_may_retry_a_run_whose_alert_has_resolved() {
    let rig = nodes("", "reset_first = '5m'");
    let daemon = rig.daemon();
    daemon.set_freeze(true, "tester").await.unwrap();
    let alert = sick(&rig, "node-1");
    let id = fire(&daemon, &alert).await;
    resolve(&rig, &daemon, &alert).await;
    daemon.settled(&id).await.is(State::Cancelled, CANCELLED);
    daemon.set_freeze(false, "tester").await.unwrap();
    let retry = daemon.control(&id, Control::Retry, "tester").await.unwrap();
    daemon.settled(&retry.id).await.is(State::Succeeded, "fresh install");
    assert_eq!((rig.wiped().len(), resets(&rig)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_stored_just_after_its_alert_resolved_wipes_nothing() {
    use crate::engine::tests::fuse::Mishap;
    let rig = nodes("", "");
    let (slow, other) = (rig.daemon(), rig.daemon());
    sleep(SECOND).await;
    // The alert's expiry and its record are written, and its run is not.
    slow.fuse.plan(1, Mishap::FrozenAfter(2 * SECOND));
    let alert = sick(&rig, "node-1");
    let resolve_meanwhile = async {
        sleep(SECOND).await;
        assert_eq!((rig.keys("alert.").await.len(), rig.keys("run.").await.len()), (1, 0));
        resolve(&rig, &other, &alert).await;
    };
    let (run, ()) = tokio::join!(repair(&slow, &alert), resolve_meanwhile);
    run.is(State::Cancelled, CANCELLED);
    assert_eq!(rig.sim.ledger().writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_waits_for_approval_ends_when_its_rule_leaves_the_config() {
    let mut rig = nodes("approval = true", "");
    let daemon = rig.daemon();
    let id = fire(&daemon, &sick(&rig, "node-1")).await;
    daemon.until(&id, |run| run.state == State::AwaitingApproval).await;
    rig.config.truncate(rig.config.find("[[rules]]").unwrap());
    daemon.reload(rig.parse_config()).unwrap();
    daemon.settled(&id).await.is(State::Cancelled, "has left the config");
    assert_eq!(rig.sim.ledger().writes().len(), 0);
}
