//! The status for a client that asks every few seconds.

use std::time::Duration;

use rekindle_sim::{Fault, FaultKind};
use tokio::time::sleep;

use super::super::rig::Process;
use super::*;
use crate::api::{Standing, Status, StatusQuery};

const POLL: Duration = Duration::from_secs(3);

async fn cached(daemon: &Process) -> Status {
    daemon.status(StatusQuery { cached: true, ..Default::default() }).await.unwrap()
}

fn standings(status: &Status) -> Vec<(Option<&str>, Standing)> {
    status.servers.iter().map(|server| (server.pool.as_deref(), server.standing)).collect()
}

fn requests(rig: &Rig, cloud: Cloud) -> usize {
    rig.sim.ledger().requests.iter().filter(|request| request.cloud == cloud).count()
}

#[tokio::test(start_paused = true)]
async fn it_follows_the_store_at_once_and_lists_a_pool_every_two_minutes_for_all_who_ask() {
    let (rig, ids) = nodes(NODES, 1);
    let daemon = rig.daemon();
    let first = cached(&daemon).await;
    assert_eq!(standings(&first), [(Some("nodes"), Standing::Unknown)]);
    rig.run(REBUILD, json!({"server_id": ids[0]})).await.is(State::Succeeded, "");
    let (second, before) = (cached(&daemon).await, requests(&rig, Cloud::Hetzner));
    assert_eq!((standings(&second), second.listed_at), (vec![(Some("nodes"), Standing::Current)], first.listed_at));

    for _ in 0..200 {
        sleep(POLL).await;
        let (status, _) = tokio::join!(cached(&daemon), cached(&daemon));
        assert!(rig.clock.since(status.listed_at.unwrap()) <= Duration::from_secs(120));
    }
    assert_eq!(requests(&rig, Cloud::Hetzner) - before, 5, "in ten minutes");

    sleep(Duration::from_secs(10)).await;
    rig.sim.delete_server(&ids[0]);
    assert_eq!(standings(&daemon.status(Default::default()).await.unwrap()), [(None, Standing::Gone)]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_a_run_has_changed_and_the_list_lacks_is_in_its_pool_within_seconds() {
    for (cloud, action) in [(Cloud::Hetzner, REBUILD), (Cloud::Stackit, "server_recreate")] {
        let rig = Rig::new(cloud).configured("[pools.nodes]\nselector = 'role=node'");
        let add = || rig.sim.add_server(Server::on(cloud).named("node").label("role", "node"));
        // On STACKIT it is the run that brings a new id.
        let listed = (cloud == Cloud::Stackit).then(add);
        let daemon = rig.daemon();
        cached(&daemon).await;
        rig.run(action, json!({"server_id": listed.unwrap_or_else(add)})).await.is(State::Succeeded, "");
        sleep(Duration::from_secs(10)).await;
        assert!(rig.elapsed() < Duration::from_secs(120), "the list would be read again anyway");

        assert_eq!(standings(&cached(&daemon).await), [(Some("nodes"), Standing::Current)], "{cloud:?}");
        let before = requests(&rig, cloud);
        sleep(Duration::from_secs(100)).await;
        cached(&daemon).await;
        assert_eq!(requests(&rig, cloud), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_fails_or_hangs_is_named_holds_up_no_other_pool_and_is_seldom_asked() {
    let refusal = FaultKind::Reply { status: 401, body: "{}".into() };
    // A read that is late is sent again, some ten times before it is given up.
    for (failure, most_requests) in [(refusal, 25), (FaultKind::Delay(Duration::from_secs(600)), 60)] {
        let (mut rig, _) = nodes("", 1);
        rig.env.extend(rig.sim.env_for(Cloud::Vultr, "http://127.0.0.1:9"));
        let vm = KINDS[1].server(&rig).id;
        rig.config = format!("{NODES}account = 'hetzner'\n[pools.a]\naccount = 'vultr'\nserver_ids = ['{vm}']");
        let daemon = rig.daemon();
        assert_eq!(cached(&daemon).await.servers.len(), 2);
        rig.sim.add_fault(Fault::new(failure).cloud(Cloud::Vultr).always());

        for _ in 0..200 {
            sleep(POLL).await;
            let asked_at = rig.elapsed();
            let status = cached(&daemon).await;
            assert!(rig.elapsed() - asked_at < Duration::from_secs(4));
            assert!(status.servers.iter().any(|server| server.server_name == "node-1"));
            let is_named = status.errors.iter().any(|error| error.pool.as_deref() == Some("a"));
            assert!(is_named || asked_at < Duration::from_secs(170), "{status:?}");
        }
        let asked = requests(&rig, Cloud::Vultr);
        assert!(asked <= most_requests, "{asked} requests in ten minutes");
    }
}
