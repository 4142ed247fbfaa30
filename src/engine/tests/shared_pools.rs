//! A pool's limits hold through another account name, and for a process that shares the store but not the config.

use std::path::Path;
use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind};
use serde_json::json;
use tokio::time::sleep;

use super::limits::{REBUILD, ROLLOUT, pool, wipes};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Error, Service, State};
use crate::config::Config;

const TWO_ACCOUNTS: &str = "[accounts.one]\ncloud = 'hetzner'\n[accounts.two]\ncloud = 'hetzner'\n\
    [pools.workers]\naccount = 'one'\nselector = 'role=worker'\napproval = true";

fn use_file(rig: &Rig, process: &Process, path: &str, text: &str) {
    process.reload(Config::parse(text, Path::new(path), &|name| rig.env.get(name).cloned()).unwrap()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn approval_and_slots_hold_through_a_second_name_for_the_account() {
    let rig = Rig::new(Cloud::Hetzner).configured(TWO_ACCOUNTS);
    let command = rig.command();
    let mut ids = Vec::new();
    for (account, id) in [("two", "47"), ("one", "48"), ("two", "49")] {
        let run = command.begin(REBUILD, json!({"account": account, "server_id": id})).await;
        ids.push(command.until(&run.id, |run| run.state == State::AwaitingApproval).await.id);
    }
    assert_eq!(wipes(&rig), [0, 0, 0]);
    for id in &ids {
        command.control(id, Control::Approve, "tester").await.unwrap();
    }
    for id in &ids {
        command.settled(id).await.is(State::Succeeded, "");
    }
    assert_eq!((wipes(&rig), rig.sim.ledger().most_out_at_once()), ([1, 1, 1], 1));
}

#[tokio::test(start_paused = true)]
async fn the_same_labels_in_another_project_make_no_member_but_an_account_that_cannot_say_refuses() {
    for (status, code, ends) in [(404, "not_found", State::Succeeded), (401, "unauthorized", State::Refused)] {
        let rig = Rig::new(Cloud::Hetzner).configured(TWO_ACCOUNTS);
        let body = json!({"error": {"code": code, "message": code}}).to_string();
        // The first read is the run's own. The second is made with the pool's account.
        rig.sim.add_fault(Fault::new(FaultKind::Reply { status, body }).on("GET", "/servers/47").nth(2));
        let run = rig.run(REBUILD, json!({"account": "two", "server_id": "47"})).await;
        assert_eq!((&run.is(ends, "").pool, rig.sim.wipes_of("47")), (&None, usize::from(ends.is_good())));
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_account_name_cannot_bring_a_looser_pool_for_the_same_server() {
    let rig = Rig::new(Cloud::Hetzner)
        .configured(&format!("{TWO_ACCOUNTS}\n[pools.mine]\naccount = 'two'\nserver_ids = [47]"));
    rig.run(REBUILD, json!({"account": "two", "server_id": "47"})).await.is(State::Refused, "in two pools");
}

#[tokio::test(start_paused = true)]
async fn a_process_without_the_config_is_refused_with_the_way_out_until_the_pool_is_forgotten() {
    let mut rig = pool("approval = true");
    let daemon = rig.daemon();
    use_file(&rig, &daemon, "/etc/rekindle/rekindle.toml", &rig.config);
    sleep(Duration::from_secs(1)).await;
    assert!(matches!(daemon.forget_pool("workers").await, Err(Error::Conflict(_))));
    drop(daemon);

    let narrower = "[pools.workers]\nserver_ids = [48]";
    let looser = "[pools.mine]\nserver_ids = [47]";
    let without_approval = "[pools.workers]\nselector = 'role=worker'";
    for config in [narrower, looser, without_approval, ""] {
        rig.config = config.into();
        for dry_run in [true, false] {
            let run = rig.run(REBUILD, json!({"server_id": "47", "dry_run": dry_run})).await;
            run.is(State::Refused, "pool workers of /etc/rekindle/rekindle.toml").is(State::Refused, "--config");
        }
    }
    rig.run(ROLLOUT, json!({"action": REBUILD, "selector": "role=worker"})).await.is(State::Refused, "forget-pool");
    rig.run(REBUILD, json!({"server_id": "42"})).await.is(State::Succeeded, "");
    assert_eq!(wipes(&rig), [0, 0, 0]);

    rig.command().forget_pool("workers").await.unwrap();
    rig.run(REBUILD, json!({"server_id": "49"})).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_leaves_its_own_file_refuses_nobody() {
    let mut rig = pool("");
    let with_pool = std::mem::take(&mut rig.config);
    for (text, id) in [(with_pool.as_str(), "47"), ("", "48")] {
        let command = rig.command();
        use_file(&rig, &command, "/home/rekindle.toml", text);
        command.perform(REBUILD, json!({"server_id": id})).await.is(State::Succeeded, "");
    }
    rig.run(REBUILD, json!({"server_id": "49"})).await.is(State::Succeeded, "");
}
