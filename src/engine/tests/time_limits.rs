//! A time limit counts from when its step first began, however often the run is resumed.

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::guests::LOCKS;
use super::rig::{Expect, Rig};
use super::{stackit, vultr};
use crate::api::{Control, Resolution, Run, Service, State};

const MINUTE: Duration = Duration::from_secs(60);
/// Longer than a lease, so that the next process takes the run over at once.
const DOWNTIME: Duration = Duration::from_secs(20);

async fn kill_once_done(rig: &Rig, action: &str, input: Value, step: &str, after: Duration) -> String {
    let killed = rig.command();
    let id = killed.begin(action, input).await.id;
    killed.until(&id, |run| run.steps.iter().any(|it| it.name == step && it.state == "done")).await;
    sleep(after).await;
    id
}

/// Resumes the run in one process after another, and kills each after a minute.
async fn resume_again_and_again(rig: &Rig, id: &str) -> Run {
    for _ in 0..20 {
        sleep(DOWNTIME).await;
        let command = rig.command();
        command.resume(None).await.unwrap();
        if let Ok(run) = timeout(MINUTE, command.settled(id)).await {
            return run;
        }
    }
    panic!("the run outlived 20 processes");
}

#[track_caller]
fn assert_took_five_minutes(began: Instant) {
    assert!((5 * MINUTE..6 * MINUTE).contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_wipe_that_never_ends_needs_attention_in_time_and_a_resolution_gives_it_its_time_again() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.configure(|options| options.durations.wipe = 8 * MINUTE);
    let began = Instant::now();
    let id =
        kill_once_done(&rig, "server_rebuild", json!({"server_id": "42", "timeout": "5m"}), "rebuild", MINUTE).await;
    resume_again_and_again(&rig, &id).await.is(State::NeedsAttention, "timed out after 5m");
    assert_took_five_minutes(began);
    rig.control(&id, Control::Resolve(Resolution::Applied)).await.is(State::Succeeded, "");
    assert_eq!(rig.sim.wipes_of("42"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_never_passes_fails_in_time() {
    let rig = Rig::new(Cloud::Hetzner);
    let user_data = format!("#!/bin/sh\n{LOCKS}\n");
    let input = json!({"server_id": "42", "user_data": user_data, "ready_cloud_init": true, "ready_timeout": "5m"});
    let began = Instant::now();
    let id = kill_once_done(&rig, "server_rebuild", input, "rebuild", MINUTE).await;
    resume_again_and_again(&rig, &id).await.is(State::Failed, "not ready within 5m");
    assert_took_five_minutes(began);
    assert_eq!(rig.sim.wipes_of("42"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_always_turned_away_is_given_up_in_time() {
    let rig = Rig::new(Cloud::Vultr);
    rig.sim.add_fault(Fault { count: None, ..Fault::new(FaultKind::Locked).on("POST", "/reinstall") });
    let input = json!({"server_name": "vm-1", "user_data": vultr::USER_DATA, "timeout": "5m"});
    let began = Instant::now();
    let id = kill_once_done(&rig, "server_rebuild", input, "store the user data", MINUTE).await;
    let run = resume_again_and_again(&rig, &id).await;
    run.is(State::Failed, "could not reinstall");
    assert_took_five_minutes(began);
    assert!(rig.sim.ledger().wipes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_resumed_after_its_time_still_sees_that_all_went_well() {
    let vultr = json!({"server_name": "vm-1", "user_data": vultr::USER_DATA, "timeout": "5m"});
    let boot = json!({"server_id": "42", "user_data": vultr::USER_DATA, "ready_cloud_init": true});
    let cases = [
        (Cloud::Hetzner, json!({"server_id": "42", "timeout": "5m"}), "rebuild"),
        (Cloud::Vultr, vultr, "wait for the reinstall to start"),
        (Cloud::Hetzner, boot, "wait for the server to settle"),
    ];
    for (cloud, input, step) in cases {
        let rig = Rig::new(cloud);
        rig.sim.configure(|options| options.durations.wipe = MINUTE);
        let id = kill_once_done(&rig, "server_rebuild", input, step, Duration::from_secs(15)).await;
        sleep(60 * MINUTE).await;
        resume_again_and_again(&rig, &id).await.is(State::Succeeded, "");
        assert_eq!(rig.sim.ledger().wipes().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_freeze_that_outlasts_both_the_timeout_and_the_process_does_not_fail_a_half_done_run() {
    let rig = Rig::new(Cloud::Stackit);
    let killed = rig.command();
    let id = killed.begin("server_recreate", stackit::sweep_input(&rig.sim)).await.id;
    killed.until(&id, |run| run.steps.iter().any(|step| step.name == "shut down" && step.state == "done")).await;
    killed.set_freeze(true, "tester").await.unwrap();
    sleep(60 * MINUTE).await;
    drop(killed);
    sleep(DOWNTIME).await;

    let command = rig.command();
    command.resume(None).await.unwrap();
    sleep(60 * MINUTE).await;
    assert!(rig.sim.ledger().requests_to("DELETE", "/servers/").is_empty());
    rig.sim.add_fault(Fault::new(FaultKind::RateLimited).on("DELETE", "/servers/"));
    command.set_freeze(false, "tester").await.unwrap();
    command.settled(&id).await.is(State::Succeeded, "");
    stackit::assert_swept(&rig.sim);
}
