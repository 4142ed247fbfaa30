//! A request that is taken up again does not undo a newer one.

use std::time::Duration;

use rekindle_sim::Cloud;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fuse::Mishap;
use super::limits::{REBUILD, ROLLOUT, failing, pool, wipes, workers};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Service, State};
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
    // Its writes are the join, the marker, the user data and the run, and then the lock.
    let killed = rig.start(Role::OneShot, Some((4, Mishap::CrashBefore)));
    let older = killed.begin(REBUILD, rebuild(OLDER)).await.id;
    sleep(LEASE).await;
    assert!(killed.fuse.events()[4].starts_with("put lock."));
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
