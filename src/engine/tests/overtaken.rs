//! Older input never overwrites newer: live, resumed or retried, and whatever the clocks say.

use std::time::Duration;

use rekindle_sim::Cloud;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fuse::Mishap;
use super::limits::{REBUILD, ROLLOUT, failing, pool, wipes, workers};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Service, State, TriggerKind};
use crate::clock::Clock;
use crate::engine::Role;

const OLDER: &str = "#cloud-config\nruncmd: [older]\n";
const NEWER: &str = "#cloud-config\nruncmd: [newer]\n";
const REFUSAL: &str = "from newer input";
/// Long enough for a killed command to be known as dead.
const LEASE: Duration = Duration::from_secs(4);

fn rebuild(user_data: &str) -> Value {
    json!({"server_id": "47", "user_data": user_data})
}

async fn begin_wipe(command: &Process, input: Value) -> String {
    command.until(&command.begin(REBUILD, input).await.id, |run| run.changed).await.id
}

#[track_caller]
fn assert_newer_stands(rig: &Rig, id: &str, wipes: usize) {
    assert_eq!((rig.sim.server(id).unwrap().user_data.as_deref(), rig.sim.wipes_of(id)), (Some(NEWER), wipes));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_that_is_resumed_or_retried_does_not_undo_a_newer_one() {
    let newer = workers(json!({"user_data": NEWER}));
    let rig = pool("");
    let killed = rig.command();
    let id = killed.begin(ROLLOUT, workers(json!({"pause": "1m"}))).await.id;
    killed.until(&id, |run| run.message.contains("pausing")).await;
    drop(killed);
    rig.run(ROLLOUT, newer).await.is(State::Succeeded, "3 of 3");

    let command = rig.command();
    command.resume(None).await.unwrap();
    command.settled(&id).await.is(State::Failed, REFUSAL);
    let refusal = command.control(&id, Control::Retry, "tester").await.unwrap_err();
    assert!(refusal.to_string().contains(REFUSAL), "{refusal}");
    assert_eq!(wipes(&rig), [2, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_died_before_it_stored_its_server_is_refused() {
    let rig = Rig::new(Cloud::Hetzner);
    // Its writes are the join, the open entry, the user data, the sequence and the run, and then the lock.
    let killed = rig.start(Role::OneShot, Some((5, Mishap::CrashBefore)));
    let older = killed.begin(REBUILD, rebuild(OLDER)).await.id;
    sleep(LEASE).await;
    assert!(killed.fuse.events()[5].starts_with("put lock."));
    rig.run(REBUILD, rebuild(NEWER)).await.is(State::Succeeded, "");
    let command = rig.command();
    command.resume(None).await.unwrap();
    command.settled(&older).await.is(State::Refused, REFUSAL);
    assert_newer_stands(&rig, "47", 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_resumed_during_the_newer_wipe_is_refused() {
    let rig = Rig::new(Cloud::Hetzner);
    let (command, killed) = (rig.command(), rig.command());
    let first = begin_wipe(&command, json!({"server_id": "47"})).await;
    let older = killed.begin(REBUILD, rebuild(OLDER)).await.id;
    killed.until(&older, |run| run.message.contains(&first)).await;
    drop(killed);
    sleep(LEASE).await;
    begin_wipe(&command, rebuild(NEWER)).await;
    command.resume(Some(&older)).await.unwrap();
    command.settled(&older).await.is(State::Refused, REFUSAL);
    assert_newer_stands(&rig, "47", 2);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_retried_during_the_newer_wipe_is_refused_each_time() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.add_fault(failing("47"));
    let older = rig.run(REBUILD, rebuild(OLDER)).await.is(State::Failed, "").id.clone();
    let command = rig.command();
    begin_wipe(&command, rebuild(NEWER)).await;
    rig.control(&older, Control::Retry).await.is(State::Refused, REFUSAL);
    let refusal = command.control(&older, Control::Retry, "tester").await.unwrap_err();
    assert!(refusal.to_string().contains(REFUSAL), "{refusal}");
    assert_newer_stands(&rig, "47", 2);
}

#[tokio::test(start_paused = true)]
async fn a_resumed_rollout_spares_a_member_that_is_built_anew_while_it_pauses() {
    let rig = pool("");
    let killed = rig.command();
    let id = killed.begin(ROLLOUT, workers(json!({"pause": "10m"}))).await.id;
    killed.until(&id, |run| run.message.contains("pausing")).await;
    drop(killed);
    sleep(LEASE).await;
    let command = rig.command();
    command.resume(None).await.unwrap();
    rig.run(REBUILD, json!({"server_id": "48", "user_data": NEWER})).await.is(State::Succeeded, "");
    command.settled(&id).await.is(State::Failed, REFUSAL);
    assert_newer_stands(&rig, "48", 1);
}

async fn pause_after_canary(process: &Process) -> String {
    let id = process.begin(ROLLOUT, workers(json!({"pause": "10m"}))).await.id;
    process.until(&id, |run| run.message.contains("pausing")).await.id
}

#[tokio::test(start_paused = true)]
async fn a_live_rollout_spares_a_member_that_was_fixed_while_it_paused_also_after_a_rule_rebuilt_it() {
    let rig = pool("cooldown = '0s'");
    let daemon = rig.daemon();
    let id = pause_after_canary(&daemon).await;
    daemon.perform(REBUILD, json!({"server_id": "48", "user_data": NEWER})).await.is(State::Succeeded, "");
    let repair = daemon.begin_by(TriggerKind::Rule, REBUILD, json!({"server_id": "48"})).await;
    daemon.settled(&repair.id).await.is(State::Succeeded, "");
    daemon.settled(&id).await.is(State::Failed, REFUSAL);
    assert_newer_stands(&rig, "48", 2);
}

#[tokio::test(start_paused = true)]
async fn a_newer_request_counts_although_it_found_nothing_to_change() {
    let rig = pool("");
    let daemon = rig.daemon();
    let keep = json!({"server_id": "48", "user_data": NEWER, "if_changed": true});
    daemon.perform(REBUILD, keep.clone()).await.is(State::Succeeded, "");
    let id = pause_after_canary(&daemon).await;
    daemon.perform(REBUILD, keep).await.is(State::Skipped, "");
    daemon.settled(&id).await.is(State::Failed, REFUSAL);
    assert_newer_stands(&rig, "48", 1);
}

#[tokio::test(start_paused = true)]
async fn a_newer_rebuild_that_brings_no_input_does_not_halt_a_rollout() {
    let rig = pool("");
    let daemon = rig.daemon();
    let id = pause_after_canary(&daemon).await;
    daemon.perform(REBUILD, json!({"server_id": "48"})).await.is(State::Succeeded, "");
    daemon.settled(&id).await.is(State::Succeeded, "3 of 3");
    assert_eq!(wipes(&rig), [1, 2, 1]);
}

/// Processes that start from now on have a clock that is this much ahead of the first one's.
fn set_clock_ahead(rig: &mut Rig, seconds: i64) {
    rig.clock = Clock::Paused(rig.started_at + chrono::TimeDelta::seconds(seconds), rig.guests.started);
}

#[tokio::test(start_paused = true)]
async fn the_store_orders_requests_and_a_fast_clock_takes_no_run_from_a_live_daemon() {
    let mut rig = pool("[nats]\nurl = 'nats://127.0.0.1:9'\n[store]\nkind = 'jetstream'");
    let slow = rig.daemon();
    set_clock_ahead(&mut rig, 300);
    let fast = rig.daemon();

    fast.perform(REBUILD, rebuild(OLDER)).await.is(State::Succeeded, "");
    let newer = slow.perform(REBUILD, rebuild(NEWER)).await;
    newer.is(State::Succeeded, "");
    assert!(rig.dump("run.").await.lines().all(|run| run.contains(r#""epoch":0"#)), "a run was taken over");
    assert_newer_stands(&rig, "47", 2);

    let id = pause_after_canary(&fast).await;
    slow.perform(REBUILD, json!({"server_id": "48", "user_data": NEWER})).await.is(State::Succeeded, "");
    fast.settled(&id).await.is(State::Failed, REFUSAL);
    assert_newer_stands(&rig, "48", 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_joins_a_run_is_not_undone_by_one_that_came_between_them() {
    let rig = pool("");
    let daemon = rig.daemon();
    let first = begin_wipe(&daemon, rebuild(NEWER)).await;
    let between = daemon.begin(REBUILD, rebuild(OLDER)).await.id;
    assert_eq!(daemon.begin(REBUILD, rebuild(NEWER)).await.id, first);
    daemon.settled(&between).await.is(State::Refused, REFUSAL);
    assert_newer_stands(&rig, "47", 1);
}

#[tokio::test(start_paused = true)]
async fn newer_input_that_was_sent_counts_although_its_run_failed() {
    let rig = pool("max_unavailable = 2");
    let daemon = rig.daemon();
    let id = pause_after_canary(&daemon).await;
    rig.sim.add_fault(failing("48"));
    daemon.perform(REBUILD, json!({"server_id": "48", "user_data": NEWER})).await.is(State::Failed, "");
    daemon.settled(&id).await.is(State::Failed, REFUSAL);
    assert_eq!(wipes(&rig), [1, 1, 0]);
}
