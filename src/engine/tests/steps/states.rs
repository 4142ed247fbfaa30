//! The steps of a run show where it waits, and where it failed.

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{MINUTE, Node, not_done, until, wait_for_wipe};
use crate::api::{Service, State};
use crate::engine::tests::fake_hooks::{ALL_HOOKS, SECRETS_HOOK};
use crate::engine::tests::guests::{FAILS, LOCKS};
use crate::engine::tests::rig::{Expect, Rig};

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_marks_the_step_that_waited_for_it() {
    for cloud in Cloud::ALL {
        let node = Node::on(cloud, "");
        let run = node.wipe(node.make_the_install_fail()).await;
        let step = if cloud == Cloud::Stackit { "wait for the new server" } else { wait_for_wipe(cloud) };
        assert_eq!(not_done(run.is(State::Failed, "")), [format!("{step}: failed")]);
        assert!(node.installs()[0].failed);
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_a_job_that_is_no_wipe() {
    let snapshot = json!({"snapshot_first": true});
    let cases = [
        (Cloud::Hetzner, "/create_image", &snapshot, "wait for create_image"),
        (Cloud::Vultr, "/snapshots", &snapshot, "wait for the snapshot"),
        (Cloud::Stackit, "/volumes", &json!({}), "wait for the boot volume"),
        (Cloud::Stackit, "/stop", &json!({}), "wait for the server to shut down"),
    ];
    for (cloud, path, input, step) in cases {
        let node = Node::on(cloud, "");
        node.rig.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", path));
        let run = node.wipe(input.clone()).await;
        assert_eq!((&not_done(&run)[0], node.wipes()), (&format!("{step}: failed"), 0), "{run:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_come_back_as_it_was_fails_the_step_that_verifies_it() {
    for cloud in [Cloud::Hetzner, Cloud::Vultr, Cloud::Latitude] {
        let node = Node::on(cloud, "");
        node.rig.sim.change_during_wipe(&node.id, |server| server.ip = [192, 0, 2, 77].into());
        assert_eq!(not_done(node.wipe(json!({})).await.is(State::Failed, "as it was")), ["verify: failed"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_fails_or_times_out_is_the_failed_step() {
    let gated = |command| json!({"user_data": format!("#!/bin/sh\n{command}\n"), "ready_cloud_init": true});
    let cases = [
        (gated(FAILS), "wait for cloud-init: failed"),
        (gated(LOCKS), "wait for cloud-init: failed"),
        (json!({"user_data": "#!/bin/sh\nunhealthy\n"}), "wait for the health gates: failed"),
    ];
    for (input, step) in cases {
        let node = Node::on(Cloud::Hetzner, ALL_HOOKS);
        node.rig.sim.configure(|options| options.unhealthy_user_data = Some("unhealthy".into()));
        let run = node.wipe(input).await;
        assert_eq!(not_done(run.is(State::Failed, "was wiped but")), [step]);
        assert!(run.steps.iter().all(|step| step.finished_at.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_refused_has_a_failed_step_too() {
    let refused = async |node: &Node, action: &str, input: Value| {
        let run = node.rig.run(action, input).await;
        assert_eq!(node.writes(), 0);
        not_done(run.is(State::Refused, ""))
    };
    let node = Node::on(Cloud::Hetzner, SECRETS_HOOK);
    assert_eq!(refused(&node, node.action(), node.input(json!({"image": "none"}))).await, ["check: failed"]);

    node.rig.hook_log.as_ref().unwrap().make_secrets_fail();
    assert_eq!(refused(&node, node.action(), node.input(json!({}))).await, ["run the secrets hook: failed"]);

    node.rig.sim.change_server(&node.id, |server| server.running = false);
    let reboot = json!({"server_id": node.id, "operation": "reboot"});
    assert_eq!(refused(&node, "server_power", reboot).await, ["see whether it may start: failed"]);

    let node = Node::on(Cloud::Hetzner, "");
    node.rig.command().set_freeze(true, "on-call").await.unwrap();
    assert_eq!(refused(&node, node.action(), node.input(json!({}))).await, ["see whether it may start: failed"]);

    let node = Node::on(Cloud::Hetzner, "approval = true");
    let brief = node.input(json!({"start_within": "1m"}));
    assert_eq!(refused(&node, node.action(), brief).await, ["wait for its turn: failed"]);
}

#[tokio::test]
async fn an_after_hook_that_fails_is_the_failed_step() {
    let rig = Rig::new(Cloud::Hetzner).configured("[pools.web]\nselector = 'role=web'\nafter = ['false']");
    rig.sim.configure(|options| options.durations.wipe = Duration::ZERO);
    let run = rig.run("server_rebuild", json!({"server_id": "42"})).await;
    assert_eq!(not_done(run.is(State::Failed, "the after hook")), ["run the after hook: failed"]);
}

#[tokio::test(start_paused = true)]
async fn another_process_sees_the_wait_for_a_job_as_running() {
    for cloud in Cloud::ALL {
        let node = Node::on(cloud, "");
        let (daemon, reader) = (node.rig.daemon(), node.rig.command());
        let id = daemon.begin(node.action(), node.input(json!({}))).await.id;
        until(|| node.wipes() == 1).await;
        for after in [Duration::from_secs(3), MINUTE / 2] {
            sleep(after).await;
            let run = reader.until(&id, |_| true).await;
            assert_eq!(not_done(&run), [format!("{}: running", wait_for_wipe(cloud))]);
        }
        assert_eq!(not_done(daemon.settled(&id).await.is(State::Succeeded, "")), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn on_hetzner_listing_the_wait_costs_no_write_however_long_the_job_takes() {
    let writes = async |job| {
        let node = Node::on(Cloud::Hetzner, "");
        node.make_jobs_take(job);
        let command = node.rig.command();
        command.perform(node.action(), node.input(json!({}))).await.is(State::Succeeded, "");
        command.fuse.events().iter().filter(|event| event.contains("run.")).count()
    };
    let at_once = writes(Duration::ZERO).await;
    assert!(at_once > 0);
    assert_eq!([writes(Duration::from_secs(3)).await, writes(MINUTE).await], [at_once; 2]);
}
