//! A cancellation that comes after the wipe changes nothing.

use std::time::Duration;

use rekindle_sim::{Cloud, EffectKind};
use serde_json::json;
use tokio::time::sleep;

use super::{MINUTE, Node, USER_DATA, until};
use crate::api::{Control, Proof, Service, State};
use crate::config::HookName;
use crate::engine::tests::fake_hooks::ALL_HOOKS;
use crate::engine::tests::guests::LOCKS;
use crate::engine::tests::iso_and_snapshot::HETZNER_ISO;
use crate::engine::tests::rig::{Expect, Process, Rig};

/// The guest answers long after the cloud's job has ended, so every gate has to wait.
fn slow_to_boot(cloud: Cloud) -> Node {
    let node = Node::on(cloud, ALL_HOOKS);
    node.rig.sim.configure(|options| options.durations.boot = MINUTE);
    node
}

async fn cancel(process: &Process, id: &str) {
    assert!(process.control(id, Control::Cancel, "tester").await.unwrap().cancel_requested);
}

async fn assert_back_in_service(node: &Node, process: &Process) {
    let executions = node.rig.hook_executions();
    let passed: Vec<_> = executions.iter().filter(|hook| hook.passed).map(|hook| hook.name).collect();
    assert_eq!(passed, [HookName::Before, HookName::Ready, HookName::After]);
    assert_eq!((node.wipes(), node.installs().len()), (1, 1));
    assert_eq!(process.pools().await.unwrap()[0].unavailable, []);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_cancelled_during_the_job_or_a_gate_passes_its_gates_and_hooks() {
    let moments =
        [(None, true), (None, false), (Some("wait for cloud-init"), true), (Some("wait for the health gates"), false)];
    for cloud in Cloud::ALL {
        for (gate, logs_in) in moments {
            let node = slow_to_boot(cloud);
            let daemon = node.rig.daemon();
            let id = daemon.begin(node.action(), node.input(json!({"ready_cloud_init": logs_in}))).await.id;
            match gate {
                None => until(|| node.wipes() == 1).await,
                Some(gate) => drop(daemon.until(&id, |run| run.steps.iter().any(|step| step.name == gate)).await),
            }
            cancel(&daemon, &id).await;
            let run = daemon.settled(&id).await;
            assert_eq!(run.is(State::Succeeded, "").proof, Some(if logs_in { Proof::CloudInit } else { Proof::Probe }));
            assert!(run.revision.is_some());
            assert_back_in_service(&node, &daemon).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_process_that_takes_such_a_run_over_finishes_it_too() {
    for cloud in Cloud::ALL {
        let node = slow_to_boot(cloud);
        let killed = node.rig.daemon();
        let id = killed.begin(node.action(), node.input(json!({}))).await.id;
        until(|| node.wipes() == 1).await;
        sleep(Duration::from_secs(5)).await;
        cancel(&killed, &id).await;
        drop(killed);
        sleep(Duration::from_secs(20)).await;
        let command = node.rig.command();
        command.resume(None).await.unwrap();
        command.settled(&id).await.is(State::Succeeded, "");
        assert_back_in_service(&node, &command).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_never_passes_still_fails_a_cancelled_run() {
    let node = slow_to_boot(Cloud::Hetzner);
    let daemon = node.rig.daemon();
    let input = node.input(json!({"user_data": format!("#!/bin/sh\n{LOCKS}\n"), "ready_cloud_init": true}));
    let id = daemon.begin(node.action(), input).await.id;
    daemon.until(&id, |run| run.message.contains("refuses the SSH key")).await;
    cancel(&daemon, &id).await;
    daemon.settled(&id).await.is(State::Failed, "was not ready within 10m");
    assert!(daemon.pools().await.unwrap()[0].unavailable[0].broken);
}

#[tokio::test(start_paused = true)]
async fn the_calls_that_follow_a_wipe_are_still_sent() {
    for (cloud, iso) in [(Cloud::Hetzner, HETZNER_ISO), (Cloud::Vultr, "SystemRescue")] {
        let node = slow_to_boot(cloud);
        node.rig.sim.configure(|options| options.vultr.reinstall_powers_on = false);
        node.rig.sim.change_server(&node.id, |server| server.running = false);
        let daemon = node.rig.daemon();
        let id = daemon.begin(node.action(), node.input(json!({"iso": iso}))).await.id;
        until(|| node.wipes() == 1).await;
        cancel(&daemon, &id).await;
        daemon.settled(&id).await.is(State::Succeeded, "");
        let ledger = node.rig.sim.ledger();
        assert_eq!([EffectKind::PowerOn, EffectKind::Iso].map(|kind| ledger.effects_of(kind).len()), [1, 1]);
        assert_back_in_service(&node, &daemon).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lesser_change_that_was_sent_is_watched_to_its_end() {
    // Latitude shows a server as on from the moment of the call.
    for cloud in [Cloud::Hetzner, Cloud::Vultr, Cloud::Stackit] {
        let node = Node::on(cloud, "");
        node.rig.sim.configure(|options| options.durations.power = MINUTE);
        node.rig.sim.change_server(&node.id, |server| server.running = false);
        let daemon = node.rig.daemon();
        let id = daemon.begin("server_power", json!({"server_id": node.id, "operation": "on"})).await.id;
        until(|| node.rig.sim.is_busy(&node.id)).await;
        cancel(&daemon, &id).await;
        daemon.settled(&id).await.is(State::Succeeded, "is on");
        assert_eq!(node.rig.sim.ledger().effects_of(EffectKind::PowerOn).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_during_the_snapshot_still_stops_the_wipe_at_once() {
    for cloud in [Cloud::Hetzner, Cloud::Vultr] {
        let node = Node::on(cloud, "");
        node.rig.sim.configure(|options| options.durations.snapshot = 10 * MINUTE);
        let daemon = node.rig.daemon();
        let id = daemon.begin(node.action(), node.input(json!({"snapshot_first": true}))).await.id;
        until(|| node.writes() == 1).await;
        cancel(&daemon, &id).await;
        daemon.settled(&id).await.is(State::Cancelled, "");
        assert!(node.rig.elapsed() < MINUTE && node.writes() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_rollout_lets_its_wiped_member_pass_its_gates_and_starts_no_other() {
    let config = format!("[pools.nodes]\nselector = 'role=node'\n{ALL_HOOKS}");
    let rig = Rig::new(Cloud::Hetzner).with_fake_hooks().configured(&config);
    rig.add_nodes(3);
    let daemon = rig.daemon();
    let input = json!({"action": "server_rebuild", "pool": "nodes", "user_data": USER_DATA, "ready_cloud_init": true});
    let id = daemon.begin("server_rollout", input).await.id;
    until(|| !rig.wiped().is_empty()).await;
    cancel(&daemon, &id).await;
    let rollout = daemon.settled(&id).await;
    let canary = rollout.is(State::Cancelled, "").members[0].run_id.clone().unwrap();
    assert_eq!(daemon.settled(&canary).await.is(State::Succeeded, "").proof, Some(Proof::CloudInit));
    assert_eq!(rig.wiped(), ["node-1"]);
    assert!(rig.hook_executions().pop().is_some_and(|hook| hook.name == HookName::After && hook.passed));
    assert_eq!(daemon.pools().await.unwrap()[0].unavailable, []);
}
