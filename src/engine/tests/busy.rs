//! A `before` hook that says "not now".

use std::time::Duration;

use rekindle_sim::Cloud;
use serde_json::{Value, json};

use super::fake_hooks::{ALL_HOOKS, BUSY_CODE, Execution};
use super::rig::{Expect, Rig};
use crate::api::{Control, Run, Service, State, TriggerKind};
use crate::config::HookName;

const ALWAYS: usize = usize::MAX;

fn nodes(count: usize, more_config: &str) -> Rig {
    let pool =
        format!("[pools.nodes]\nselector = 'role=node'\nbreaker.failures = 1\n{ALL_HOOKS}{BUSY_CODE}{more_config}");
    let rig = Rig::new(Cloud::Hetzner).with_fake_hooks().configured(&pool);
    rig.add_nodes(count);
    rig
}

fn rollout(mut fields: Value) -> Value {
    fields["action"] = "server_rebuild".into();
    fields["pool"] = "nodes".into();
    fields
}

fn hooks_of(rig: &Rig, server_name: &str) -> Vec<Execution> {
    rig.hook_executions().into_iter().filter(|hook| hook.server_name == server_name).collect()
}

fn busy_names(run: &Run) -> Vec<&str> {
    run.members.iter().filter(|member| member.busy).map(|member| member.server_name.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_goes_to_the_back_and_the_next_is_the_canary() {
    let rig = nodes(4, "busy_retry = '1s'");
    rig.make_busy("node-1", 2);
    rig.make_busy("node-3", 1);

    let run = rig.run("server_rollout", rollout(json!({}))).await;

    run.is(State::Succeeded, "4 of 4 servers done");
    assert_eq!(rig.wiped(), ["node-2", "node-4", "node-3", "node-1"]);
    assert_eq!(busy_names(&run), [""; 0]);
    assert_eq!(rig.sim.ledger().most_out_at_once(), 1);
    let first: Vec<_> = hooks_of(&rig, "node-1").iter().map(|hook| hook.name).take(4).collect();
    assert_eq!(first, [HookName::Before, HookName::Before, HookName::Before, HookName::Ready]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_comes_due_waits_for_the_canary_although_the_pool_has_room() {
    let rig = nodes(3, "busy_retry = '1s'\nmax_unavailable = 3");
    rig.make_busy("node-1", 1);

    rig.run("server_rollout", rollout(json!({"batch": 3}))).await.is(State::Succeeded, "3 of 3");

    let canary_ended = hooks_of(&rig, "node-2").last().unwrap().ended.unwrap();
    assert!(hooks_of(&rig, "node-1")[1].started >= canary_ended);
    assert_eq!(rig.sim.ledger().most_out_at_once(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_that_stays_busy_is_skipped_by_name_and_is_no_failure() {
    let rig = nodes(3, "busy_retry = '10m'");
    rig.make_busy("node-2", ALWAYS);

    // Longer than the hour that a later member has by itself.
    let run = rig.run("server_rollout", rollout(json!({"start_within": "75m"}))).await;

    run.is(State::Succeeded, "2 of 3 servers done, 1 busy. Skipped as busy: node-2");
    assert_eq!((busy_names(&run), run.members[1].state), (vec!["node-2"], Some(State::Skipped)));
    assert_eq!(rig.wiped(), ["node-1", "node-3"]);
    let asked = hooks_of(&rig, "node-2");
    assert!(asked.len() == 8 && asked.iter().all(|hook| hook.said_not_now), "{asked:#?}");
    let pool = rig.command().pools().await.unwrap().remove(0);
    assert!(pool.unavailable.is_empty() && !pool.breaker_tripped, "{pool:?}");

    rig.make_busy("node-2", 0);
    rig.control(&run.id, Control::Retry).await.is(State::Succeeded, "1 of 1");
    assert_eq!(rig.wiped(), ["node-1", "node-3", "node-2"]);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_window_ends_the_asking() {
    let rig = nodes(1, "");
    let opens = rig.clock.now().format("%M %H * * *");
    let config = format!("{}window = {{ cron = '{opens}', duration = '20m' }}", rig.config);
    let rig = rig.configured(&config);
    rig.make_busy("node-1", ALWAYS);

    let run = rig.run("server_rebuild", json!({"server_name": "node-1", "start_within": "48h"})).await;

    assert!(run.is(State::Skipped, "node-1 was busy until").busy && !run.is_done());
    assert!((19..=20).contains(&(rig.elapsed().as_secs() / 60)), "{:?}", rig.elapsed());
    assert_eq!(rig.sim.ledger().writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_of_its_own_frees_its_slot_meanwhile_and_keeps_its_wait_through_a_crash() {
    let rig = nodes(2, "busy_retry = '10m'");
    rig.make_busy("node-1", 1);
    let first = rig.daemon();
    let busy = first.begin_by(TriggerKind::Http, "server_rebuild", json!({"server_name": "node-1"})).await.id;
    first.until(&busy, |run| run.busy).await.is(State::Queued, "the server is busy");
    first.perform("server_rebuild", json!({"server_name": "node-2"})).await.is(State::Succeeded, "fresh install");
    drop(first);

    let run = rig.daemon().settled(&busy).await;

    assert!(run.is(State::Succeeded, "fresh install").is_done());
    assert_eq!(rig.wiped(), ["node-2", "node-1"]);
    let asked = hooks_of(&rig, "node-1");
    assert!(asked[1].started - asked[0].started >= Duration::from_mins(10));
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_was_cut_short_is_undone_before_the_slot_is_given_up() {
    let rig = nodes(1, "");
    let first = rig.daemon();
    let id = first.begin_by(TriggerKind::Http, "server_rebuild", json!({"server_name": "node-1"})).await.id;
    first.until(&id, |run| run.message.contains("before hook")).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    drop(first);
    rig.make_busy("node-1", 1);

    rig.daemon().until(&id, |run| run.busy).await;

    let hooks: Vec<_> = rig.hook_executions().iter().map(|hook| (hook.name, hook.passed)).collect();
    assert_eq!(hooks, [(HookName::Before, false), (HookName::Before, false), (HookName::After, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_halt_cancels_the_members_that_wait() {
    let rig = nodes(3, "busy_retry = '1s'");
    rig.sim.configure(|options| options.unhealthy_user_data = Some("poison".into()));
    rig.make_busy("node-1", 1);
    let input = json!({"user_data": "#!/bin/sh\npoison\n", "ready_timeout": "1m"});

    let run = rig.run("server_rollout", rollout(input)).await;

    run.is(State::Failed, "1 busy, 1 failed, 1 untouched. node-2");
    let states: Vec<_> = run.members.iter().map(|member| member.state).collect();
    assert_eq!(states, [Some(State::Cancelled), Some(State::Failed), None]);
    assert_eq!(rig.wiped(), ["node-2"]);
}

#[tokio::test(start_paused = true)]
async fn one_that_keeps_the_only_slot_as_a_broken_server_is_still_asked_again() {
    let rig = nodes(2, "");
    let config = rig.config.replace("failures = 1", "failures = 9");
    let rig = rig.configured(&config);
    rig.sim.configure(|options| options.unhealthy_user_data = Some("poison".into()));
    let input = json!({"server_name": "node-2", "user_data": "#!/bin/sh\npoison\n", "ready_timeout": "1m"});
    rig.run("server_rebuild", input).await.is(State::Failed, "not ready");
    rig.make_busy("node-2", 2);

    rig.run("server_rollout", rollout(json!({"user_data": "#!/bin/true"}))).await.is(State::Succeeded, "2 of 2");

    assert_eq!(rig.wiped(), ["node-2", "node-2", "node-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_resumed_without_its_rollout_asks_again_by_itself() {
    let rig = nodes(1, "");
    rig.make_busy("node-1", 1);
    let first = rig.command();
    let id = first.begin("server_rollout", rollout(json!({}))).await.id;
    let member = first.until(&id, |run| busy_names(run) == ["node-1"]).await.members.remove(0).run_id.unwrap();
    drop(first);

    let second = rig.command();
    second.resume(Some(&member)).await.unwrap();

    second.settled(&member).await.is(State::Succeeded, "fresh install");
    assert!(rig.elapsed() < Duration::from_mins(5), "{:?}", rig.elapsed());
}
