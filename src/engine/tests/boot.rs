//! What `ready_cloud_init` does to a run, a rollout and a pool.

use rekindle_sim::Cloud;
use serde_json::{Value, json};

use super::guests::{FAILS, LOCKS, OUTPUT, WORK};
use super::rig::{Expect, Rig};
use crate::api::{Proof, State};

const REBUILD: &str = "server_rebuild";

fn gated(server: &str, command: &str) -> Value {
    json!({"server_name": server, "user_data": format!("#!/bin/sh\n{command}\n"), "ready_cloud_init": true})
}

#[tokio::test(start_paused = true)]
async fn every_wiping_action_on_every_cloud_waits_for_cloud_init_and_fails_with_it() {
    let cases = [
        (Cloud::Hetzner, REBUILD, "web-1"),
        (Cloud::Vultr, REBUILD, "vm-1"),
        (Cloud::Vultr, "server_reinstall", "bare-1"),
        (Cloud::Latitude, "server_reinstall", "metal-1"),
        (Cloud::Stackit, "server_recreate", "app-1"),
    ];
    for (cloud, action, server) in cases {
        let rig = Rig::new(cloud);
        let run = rig.run(action, gated(server, "true")).await;
        assert_eq!(run.is(State::Succeeded, "SSH host keys changed").proof, Some(Proof::CloudInit));
        let booted = rig.sim.ledger().effects.iter().filter_map(|effect| Some(effect.guest_back?.elapsed)).max();
        assert!(run.finished_at.unwrap() >= rig.started_at + booted.unwrap() + WORK);

        rig.run(action, gated(server, FAILS)).await.is(State::Failed, "cloud-init failed in module scripts_user");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_boot_is_no_revision_and_its_log_is_for_operators_only() {
    let rig = Rig::new(Cloud::Hetzner);
    let mut input = gated("web-1", FAILS);
    input["if_changed"] = true.into();
    for wipes in 1..=2 {
        let run = rig.run(REBUILD, input.clone()).await;
        assert_eq!(run.is(State::Failed, "has the log").boot.as_ref().unwrap().log, OUTPUT);
        assert!(!json!(run.public()).to_string().contains(OUTPUT));
        assert_eq!(rig.sim.wipes_of("42"), wipes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollout_halts_at_such_a_canary_and_shows_its_log() {
    let rig = Rig::new(Cloud::Hetzner);
    let rollout = |command: &str| {
        let user_data = format!("#!/bin/sh\n{command}\n");
        json!({"action": REBUILD, "selector": "role=web", "batch": 2, "user_data": user_data, "ready_cloud_init": true})
    };
    let halted = rig.run("server_rollout", rollout(FAILS)).await;
    assert_eq!(halted.is(State::Failed, "module scripts_user").boot.as_ref().unwrap().log, OUTPUT);
    assert_eq!(rig.sim.ledger().wipes().len(), 1);

    let run = rig.run("server_rollout", rollout("true")).await;
    assert_eq!(run.is(State::Succeeded, "3 of 3").proof, Some(Proof::CloudInit));
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_held_until_cloud_init_has_ended() {
    let rig = Rig::new(Cloud::Hetzner).configured("[pools.web]\nselector = 'role=web'");
    let daemon = rig.daemon();
    let runs = ["web-1", "web-2", "web-3"].map(|server| daemon.perform(REBUILD, gated(server, "true")));
    assert!(futures::future::join_all(runs).await.iter().all(|run| run.state == State::Succeeded));
    for pair in rig.sim.ledger().wipes().windows(2) {
        assert!(pair[1].started.elapsed >= pair[0].guest_back.unwrap().elapsed + WORK);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_key_is_named_with_the_way_out() {
    let rig = Rig::new(Cloud::Hetzner);
    let run = rig.run(REBUILD, gated("web-1", LOCKS)).await;
    run.is(State::Failed, "within 10m: the server refuses the SSH key").is(State::Failed, "`ssh_authorized_keys`");
}

#[tokio::test(start_paused = true)]
async fn what_proves_little_or_locks_out_is_warned_of() {
    let rig = Rig::new(Cloud::Hetzner);
    let warnings = async |mut input: Value| {
        input["server_id"] = "42".into();
        input["user_data"] = "#!/bin/sh\n".into();
        rig.run(REBUILD, input).await.warnings.join("\n")
    };
    assert!(warnings(json!({})).await.contains("Hetzner set a new root password"));
    assert!(!rig.dump("").await.contains(&rig.sim.options().credentials.root_password));
    rig.sim.change_server("42", |server| server.ssh_keys = vec!["deploy".into()]);
    assert_eq!(warnings(json!({})).await, "");
    assert!(warnings(json!({"dry_run": true, "ready_tcp_port": 22})).await.contains("port 22 says nothing"));
    assert_eq!(warnings(json!({"dry_run": true, "ready_tcp_port": 22, "ready_cloud_init": true})).await, "");
    let raw = json!({"dry_run": true, "ready_cloud_init": true, "user_data_format": "raw"});
    assert!(warnings(raw).await.contains("needs an image with cloud-init"));
    assert!(warnings(json!({"dry_run": true, "ssh_user": "debian"})).await.contains("only with `ready_cloud_init`"));
}
