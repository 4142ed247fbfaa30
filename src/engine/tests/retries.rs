//! A retry spares what has been repaired since, and belongs to whoever asked for it.

use serde_json::{Value, json};

use super::limits::{REBUILD, ROLLOUT, failing, pool, wipes, workers};
use super::questions::{answer, assert_conflict};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Run, RunQuery, Service, State, TriggerKind};

/// By name, so that it joins no retry.
pub fn same_input(name: &str) -> Value {
    json!({"server_name": name, "user_data": workers(json!({}))["user_data"]})
}

pub async fn halt_at_canary(rig: &Rig, daemon: &Process) -> Run {
    rig.sim.add_fault(failing("47"));
    let halted = daemon.perform(ROLLOUT, workers(json!({}))).await;
    halted.is(State::Failed, "1 failed, 2 untouched");
    halted
}

#[tokio::test(start_paused = true)]
async fn a_canary_that_was_repaired_with_the_same_input_is_spared_by_either_retry() {
    let rig = pool("");
    let daemon = rig.daemon();
    let halted = halt_at_canary(&rig, &daemon).await;
    let repair = daemon.perform(REBUILD, same_input("worker-1")).await.id;

    let canary = daemon.run(halted.members[0].run_id.as_ref().unwrap()).await.unwrap();
    assert_eq!(canary.repaired_by.as_ref(), Some(&repair));
    assert_conflict(answer(&daemon, &canary, Control::Retry).await, &format!("run {repair} has given worker-1"));
    let seen = daemon.run(&halted.id).await.unwrap();
    assert_eq!(seen.members.iter().map(|it| it.repaired_by.clone()).collect::<Vec<_>>(), [Some(repair), None, None]);

    let retry = answer(&daemon, &seen, Control::Retry).await.unwrap();
    daemon.settled(&retry.id).await.is(State::Succeeded, "2 of 2");
    assert_eq!(wipes(&rig), [2, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_is_still_under_way_when_the_retry_is_asked_for_counts_too() {
    for is_rollout in [true, false] {
        let rig = pool("");
        let daemon = rig.daemon();
        let halted = halt_at_canary(&rig, &daemon).await;
        let repair = daemon.begin(REBUILD, same_input("worker-1")).await.id;
        daemon.until(&repair, |run| run.changed).await;

        let id = if is_rollout { &halted.id } else { halted.members[0].run_id.as_ref().unwrap() };
        let retry = daemon.settled(&daemon.control(id, Control::Retry, "on-call").await.unwrap().id).await;
        match is_rollout {
            true => retry.is(State::Succeeded, "3 of 3 servers done, 1 unchanged"),
            false => retry.is(State::Skipped, &format!("run {repair} has given worker-1 this input since")),
        };
        assert_eq!(wipes(&rig), if is_rollout { [2, 1, 1] } else { [2, 0, 0] });
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_later_wipe_with_this_input_that_still_stands_is_a_repair() {
    let rig = pool("max_unavailable = 3\nbreaker = { failures = 9, within = '1h' }");
    let daemon = rig.daemon();
    daemon.perform(REBUILD, same_input("worker-3")).await.is(State::Succeeded, "");
    let halted = halt_at_canary(&rig, &daemon).await;
    daemon.perform(REBUILD, json!({"server_id": "48", "image": "debian-12"})).await.is(State::Succeeded, "");
    daemon.perform(REBUILD, same_input("worker-1")).await.is(State::Succeeded, "");
    rig.sim.add_fault(failing("47"));
    daemon.perform(REBUILD, same_input("worker-1")).await.is(State::Failed, "");

    assert!(daemon.run(&halted.id).await.unwrap().members.iter().all(|member| member.repaired_by.is_none()));
}

#[tokio::test(start_paused = true)]
async fn the_trigger_of_a_retry_and_of_its_members_is_whoever_retried() {
    let rig = pool("before = ['drain']").with_fake_hooks();
    let daemon = rig.daemon();
    rig.sim.add_fault(failing("47"));
    let tick = daemon.begin_by(TriggerKind::Schedule, ROLLOUT, workers(json!({}))).await;
    let retry = answer(&daemon, &daemon.settled(&tick.id).await, Control::Retry).await.unwrap();
    daemon.settled(&retry.id).await.is(State::Succeeded, "3 of 3");

    let query = RunQuery { trigger: Some(TriggerKind::Http), by: Some("on-call".into()), ..RunQuery::default() };
    assert_eq!(daemon.runs(query).await.unwrap().runs.len(), 4);
    // A hook may skip the drain of a server that an alert has found dead, and that holds for the retry too.
    assert_eq!(Vec::from_iter(rig.hook_executions().iter().map(|hook| hook.trigger)), [TriggerKind::Schedule; 4]);
}

#[tokio::test(start_paused = true)]
async fn the_retry_of_a_rule_does_not_make_its_input_a_persons() {
    let rig = pool("cooldown = '0s'");
    let daemon = rig.daemon();
    let input = |text: &str| json!({"server_id": "47", "user_data": format!("#cloud-config\nruncmd: [{text}]\n")});
    rig.sim.add_fault(failing("47"));
    let direct = daemon.perform(REBUILD, input("person")).await;
    rig.sim.add_fault(failing("47"));
    let by_rule = daemon.settled(&daemon.begin_by(TriggerKind::Rule, REBUILD, input("rule")).await.id).await;
    daemon.settled(&answer(&daemon, &by_rule, Control::Retry).await.unwrap().id).await.is(State::Succeeded, "");

    daemon.settled(&answer(&daemon, &direct, Control::Retry).await.unwrap().id).await.is(State::Succeeded, "");
    assert!(rig.sim.server("47").unwrap().user_data.unwrap().contains("person"));
}
