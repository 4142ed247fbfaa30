//! Which alerts are worth a wipe: one for each firing, none that a wipe has not stopped, and none without data.

use super::*;

const NO_LIMITS: &str = "cooldown = '0s'\nmax_wipes_per_day = 100";

#[tokio::test(start_paused = true)]
async fn an_alert_whose_start_moves_is_wiped_once_and_anew_only_after_it_has_resolved() {
    let rig = nodes(NO_LIMITS, "");
    let daemon = rig.daemon();
    let began = rig.clock.now();
    let run = repair(&daemon, &firing("Sick", "node-1", began)).await;
    let alert = run.is(State::Succeeded, "fresh install").trigger.alert.clone().unwrap();
    assert_eq!((run.trigger.name.as_deref(), alert.name.as_deref()), (Some("repair"), Some("Sick")));
    assert_eq!(alert.started_at, began);

    sleep(MINUTE).await;
    let moved = [began - MINUTE, began + SECOND, rig.clock.now()].map(|start| firing("Sick", "node-1", start));
    assert!(post(&daemon, &moved).await.iter().all(|repeat| repeat.id == run.id));
    sleep(SECOND).await;
    resolve(&rig, &daemon, &moved[0]).await;
    // From a replica that is behind.
    assert_eq!(post(&daemon, &moved).await, []);
    sleep(MINUTE).await;
    assert_eq!((rig.wiped().len(), history(&daemon).await.len()), (1, 1));

    repair(&daemon, &sick(&rig, "node-1")).await.is(State::Succeeded, "fresh install");
    assert_eq!(rig.wiped().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn it_resolves_under_any_of_its_starts_and_a_late_resolution_spares_the_next_firing() {
    let rig = nodes(NO_LIMITS, "");
    let daemon = rig.daemon();
    daemon.set_freeze(true, "tester").await.unwrap();
    let first = fire(&daemon, &sick(&rig, "node-1")).await;
    sleep(MINUTE).await;
    let resolution = resolved(&rig, &firing("Sick", "node-1", rig.started_at - MINUTE));
    post(&daemon, std::slice::from_ref(&resolution)).await;
    daemon.settled(&first).await.is(State::Cancelled, "the alert resolved");

    sleep(MINUTE).await;
    let second = fire(&daemon, &sick(&rig, "node-1")).await;
    post(&daemon, &[resolution]).await;
    daemon.set_freeze(false, "tester").await.unwrap();
    daemon.settled(&second).await.is(State::Succeeded, "fresh install");
    assert_eq!(rig.wiped(), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn an_alert_that_began_before_the_last_wipe_wipes_nothing() {
    let rig = nodes(NO_LIMITS, "");
    let daemon = rig.daemon();
    let alert = sick(&rig, "node-1");
    sleep(MINUTE).await;
    daemon.perform("server_rebuild", json!({"server_name": "node-1"})).await.is(State::Succeeded, "fresh install");
    sleep(MINUTE).await;
    repair(&daemon, &alert).await.is(State::Refused, "the alert began before the server was wiped");
    assert_eq!(rig.wiped().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_alert_that_outlasts_its_own_repair_is_recorded_once_as_not_helped() {
    let rig = nodes(NO_LIMITS, "");
    let daemon = rig.daemon();
    let alert = sick(&rig, "node-1");
    let id = repair(&daemon, &alert).await.id;
    sleep(9 * MINUTE).await;
    assert_eq!(fire(&daemon, &alert).await, id, "the monitoring has not had its time yet");
    for _ in 0..2 {
        sleep(MINUTE).await;
        repair(&daemon, &alert)
            .await
            .is(State::Refused, &format!("the repair did not help: run {id} ended as succeeded"));
    }
    assert_eq!((rig.wiped().len(), history(&daemon).await.len()), (1, 2));
}

/// As Grafana's webhook contact point sends an alert.
fn from_grafana(rig: &Rig, name: &str, reason: Option<&str>) -> Value {
    let mut alert = firing(name, "node-1", rig.started_at);
    alert["labels"]["grafana_folder"] = "Nodes".into();
    alert["annotations"] = reason.map_or(json!({}), |reason| json!({"grafana_state_reason": reason}));
    for (field, value) in [("silenceURL", json!("")), ("values", Value::Null), ("valueString", json!(""))] {
        alert[field] = value;
    }
    alert
}

#[tokio::test(start_paused = true)]
async fn grafanas_alerts_about_missing_data_wipe_nothing_and_do_not_use_up_the_real_one() {
    let rig = nodes("", "");
    let daemon = rig.daemon();
    let renamed = ["DatasourceError", "DatasourceNoData"].map(|name| from_grafana(&rig, name, None));
    let reasons = ["Error", "NoData", "Error, KeepLast", "NoData, KeepLast"];
    let with_reason = reasons.map(|reason| from_grafana(&rig, "Sick", Some(reason)));
    assert_eq!(post(&daemon, &[&renamed[..], &with_reason].concat()).await, []);
    sleep(MINUTE).await;
    assert_eq!(rig.sim.ledger().requests.len(), 0);

    repair(&daemon, &from_grafana(&rig, "Sick", None)).await.is(State::Succeeded, "fresh install");
    assert_eq!(rig.wiped(), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_stops_when_grafana_loses_the_data_of_its_alert() {
    let rig = nodes("", "reset_first = '5m'");
    let daemon = rig.daemon();
    let id = fire(&daemon, &from_grafana(&rig, "Sick", None)).await;
    sleep(MINUTE).await;
    post(&daemon, &[from_grafana(&rig, "Sick", Some("NoData"))]).await;
    daemon.settled(&id).await.is(State::Cancelled, "the monitoring has lost its data");
    assert_eq!((resets(&rig), rig.wiped().len()), (1, 0));

    sleep(15 * MINUTE).await;
    repair(&daemon, &from_grafana(&rig, "Sick", None)).await.is(State::Succeeded, "fresh install");
    assert_eq!((resets(&rig), rig.wiped().len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_alert_that_lapses_and_comes_back_with_its_old_start_is_repaired_but_not_twice() {
    let rig = nodes(NO_LIMITS, "");
    let daemon = rig.daemon();
    let alert = sick(&rig, "node-1");
    daemon.set_freeze(true, "tester").await.unwrap();
    for _ in 0..2 {
        let id = fire(&daemon, &alert).await;
        sleep(MINUTE).await;
        resolve(&rig, &daemon, &alert).await;
        daemon.settled(&id).await.is(State::Cancelled, "the alert resolved");
        sleep(6 * MINUTE).await;
    }
    daemon.set_freeze(false, "tester").await.unwrap();
    let id = repair(&daemon, &alert).await.is(State::Succeeded, "fresh install").id.clone();
    assert_eq!(fire(&daemon, &alert).await, id);

    resolve(&rig, &daemon, &alert).await;
    sleep(6 * MINUTE).await;
    repair(&daemon, &alert).await.is(State::Refused, "the alert began before the server was wiped");
    assert_eq!((rig.wiped().len(), history(&daemon).await.len()), (1, 4));
}

#[tokio::test(start_paused = true)]
async fn an_alert_whose_server_stayed_busy_is_recorded_as_not_repaired_although_its_rule_has_changed() {
    let mut rig = nodes(&format!("{ALL_HOOKS}busy_exit_code = 75"), "input = { start_within = '2m' }");
    rig.make_busy("node-1", 100);
    let daemon = rig.daemon();
    let alert = sick(&rig, "node-1");
    let id = repair(&daemon, &alert).await.is(State::Skipped, "was busy").id.clone();
    for image in ["debian-12", "debian-13"] {
        rig.config = rig.config.replace("input = {", &format!("input = {{ image = '{image}' }} #"));
        daemon.reload(rig.parse_config()).unwrap();
        sleep(10 * MINUTE).await;
        repair(&daemon, &alert).await.is(State::Refused, &format!("no repair was made: run {id} ended as skipped"));
    }
    assert_eq!((rig.wiped().len(), history(&daemon).await.len()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn an_alert_is_forgotten_a_week_or_two_after_it_last_fired() {
    let rig = nodes("", "dry_run = true");
    let day = 24 * 60 * MINUTE;
    let alert = sick(&rig, "node-1");
    for (days, fires, is_kept) in [(0, true, true), (6, true, true), (2, false, true), (8, false, false)] {
        sleep(days * day).await;
        let daemon = rig.daemon();
        if fires {
            repair(&daemon, &alert).await;
        }
        sleep(MINUTE).await;
        assert_eq!(rig.keys("alert.").await.len(), usize::from(is_kept), "after {days} more days");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_in_grafanas_data_does_not_undo_a_persons_cancellation() {
    let rig = nodes("", "reset_first = '5m'");
    let daemon = rig.daemon();
    let id = fire(&daemon, &from_grafana(&rig, "Sick", None)).await;
    sleep(MINUTE).await;
    daemon.control(&id, Control::Cancel, "tester").await.unwrap();
    post(&daemon, &[from_grafana(&rig, "Sick", Some("NoData"))]).await;
    sleep(15 * MINUTE).await;
    repair(&daemon, &from_grafana(&rig, "Sick", None)).await.is(State::Refused, "no repair was made");
    assert_eq!((resets(&rig), rig.wiped().len()), (1, 0));
}
