//! Events for servers outside the pool cost a few lists, and no list decides more than it may.

use std::time::Duration;

use rekindle_sim::{Fault, FaultKind};
use tokio::time::sleep;

use super::*;
use crate::api::{Control, State};
use crate::engine::tests::rig::Expect;

const NO_MEMBER: &str = "no member of pool nodes has the";

fn id_of_nobody(cloud: Cloud, number: usize) -> String {
    match cloud {
        Cloud::Hetzner => (900_000 + number).to_string(),
        Cloud::Latitude => format!("sv_nobody{number}"),
        Cloud::Vultr | Cloud::Stackit => format!("ffffffff-0000-4000-8000-{number:012}"),
    }
}

/// Until lists are as far apart as they get. The last has just been read.
async fn storm(daemon: &Process) {
    for number in 0..5 {
        let stranger = event(Cloud::Hetzner, "server_name", &format!("stranger-{number}"));
        outcome(daemon, stranger).await.is(State::Refused, NO_MEMBER);
    }
}

#[tokio::test(start_paused = true)]
async fn a_storm_about_other_servers_costs_two_lists_however_it_names_them() {
    for (cloud, by_ids) in Cloud::ALL.into_iter().flat_map(|cloud| [(cloud, false), (cloud, true)]) {
        let (mut rig, ids) = nodes(cloud, 3, "");
        if by_ids {
            rig.config = format!("[pools.nodes]\nserver_ids = {ids:?}");
        }
        let (daemon, mut runs) = (rig.daemon(), Vec::new());
        for number in 0..25 {
            let id = rig.sim.add_server(Server::on(cloud).named(format!("outsider-{number}")));
            let outsider = rig.sim.server(&id).unwrap();
            let targets = [
                ("server_id", id),
                ("server_name", outsider.name),
                ("server_ip", outsider.ip.to_string()),
                ("server_id", id_of_nobody(cloud, number)),
                ("server_name", format!("nobody-{number}")),
                ("server_ip", format!("192.0.2.{number}")),
            ];
            for (field, server) in targets {
                runs.push((send(&daemon, event(cloud, field, &server)).await, server));
            }
        }
        for (id, server) in runs {
            daemon.settled(&id).await.is(State::Refused, NO_MEMBER).is(State::Refused, &server);
        }
        // A list takes up to two requests, and STACKIT also needs a token.
        assert!(requests(&rig) <= 5, "{cloud:?}, by ids: {by_ids}: {} requests", requests(&rig));
        assert_eq!(rig.sim.ledger().effects.len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_single_events_costs_a_small_part_of_the_allowance_in_a_pool_of_any_size() {
    for (members, most) in [(3, 36), (1000, 340)] {
        let (rig, _) = nodes(Cloud::Hetzner, members, "");
        let (daemon, mut runs) = (rig.daemon(), Vec::new());
        for number in 0..360 {
            runs.push(send(&daemon, event(Cloud::Hetzner, "server_name", &format!("nobody-{number}"))).await);
            sleep(Duration::from_secs(10)).await;
        }
        for id in runs {
            daemon.settled(&id).await.is(State::Refused, NO_MEMBER);
        }
        assert!(requests(&rig) <= most, "{} requests for {members} members", requests(&rig));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_just_joined_waits_for_the_next_list_and_is_rebuilt() {
    for (field, start_within) in [("server_id", "1h"), ("server_name", "1h"), ("server_ip", "1h"), ("server_id", "40s")]
    {
        let (rig, _) = nodes(Cloud::Hetzner, 1, "");
        let daemon = rig.daemon();
        storm(&daemon).await;
        let new = rig.sim.server(&rig.sim.add_server(node(Cloud::Hetzner, "new"))).unwrap();
        let server = json!({"server_id": new.id, "server_name": new.name, "server_ip": new.ip});
        let mut alert = event(Cloud::Hetzner, field, server[field].as_str().unwrap());
        alert.input["start_within"] = start_within.into();
        let id = send(&daemon, alert).await;
        sleep(Duration::from_secs(10)).await;
        daemon.run(&id).await.unwrap().is(State::Queued, "waiting for the next list of pool nodes");
        daemon.settled(&id).await.is(State::Succeeded, "");
        assert_eq!(rig.wiped(), ["new"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_known_member_does_not_wait_out_the_gap_that_a_storm_has_left() {
    let (rig, ids) = nodes(Cloud::Hetzner, 3, "max_unavailable = 3");
    let daemon = rig.daemon();
    storm(&daemon).await;
    let address = rig.sim.server(&ids[2]).unwrap().ip.to_string();
    for (field, server) in [("server_id", ids[0].as_str()), ("server_name", "node-1"), ("server_ip", &address)] {
        send(&daemon, event(Cloud::Hetzner, field, server)).await;
    }
    sleep(Duration::from_secs(7)).await;
    assert_eq!(rig.sim.ledger().wipes_per_server().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_old_list_wipes_no_server_that_has_left_the_pool_or_shares_its_name() {
    let (rig, ids) = nodes(Cloud::Vultr, 3, "");
    let daemon = rig.daemon();
    let by = |field, server| outcome(&daemon, event(Cloud::Vultr, field, server));
    by("server_name", "nobody").await.is(State::Refused, NO_MEMBER);
    rig.sim.change_server(&ids[0], |server| server.tags.clear());
    rig.sim.add_server(Server::on(Cloud::Vultr).named("node-1"));
    rig.sim.change_server(&ids[2], |server| server.name = "renamed".into());

    by("server_id", &ids[0]).await.is(State::Refused, "not a member of pool nodes");
    by("server_name", "node-0").await.is(State::Refused, "not a member of pool nodes");
    by("server_name", "node-1").await.is(State::Refused, "2 servers are named");
    by("server_name", "node-2").await.is(State::Refused, "no server named");
    assert_eq!(rig.sim.ledger().writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_loses_its_name_or_address_while_the_run_waits_is_left_alone() {
    for field in ["server_name", "server_ip"] {
        let (rig, ids) = nodes(Cloud::Hetzner, 1, "approval = true");
        let daemon = rig.daemon();
        let was = json!({"server_name": "node-0", "server_ip": rig.sim.server(&ids[0]).unwrap().ip});
        let id = send(&daemon, event(Cloud::Hetzner, field, was[field].as_str().unwrap())).await;
        daemon.until(&id, |run| run.state == State::AwaitingApproval).await;
        rig.sim.change_server(&ids[0], |server| (server.name, server.ip) = ("other".into(), [127, 9, 9, 9].into()));
        daemon.control(&id, Control::Approve, "tester").await.unwrap();
        daemon.settled(&id).await.is(State::Refused, "no longer has the");
        assert_eq!(rig.sim.ledger().writes().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_waits_out_an_outage_of_the_list_until_its_deadline() {
    let (rig, _) = nodes(Cloud::Hetzner, 2, "");
    let daemon = rig.daemon();
    rig.sim.add_fault(Fault::new(FaultKind::Reply { status: 503, body: String::new() }).always());
    let patient = send(&daemon, event(Cloud::Hetzner, "server_name", "node-0")).await;
    let mut hasty = event(Cloud::Hetzner, "server_name", "node-1");
    hasty.input["start_within"] = "5m".into();
    outcome(&daemon, hasty).await.is(State::Refused, "cannot list the members of pool nodes");
    rig.sim.clear_faults();
    daemon.settled(&patient).await.is(State::Succeeded, "");
    assert_eq!(rig.wiped(), ["node-0"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_waits_for_a_list_can_be_cancelled() {
    let (rig, _) = nodes(Cloud::Hetzner, 1, "");
    let daemon = rig.daemon();
    storm(&daemon).await;
    let (id, before) = (send(&daemon, event(Cloud::Hetzner, "server_name", "nobody")).await, requests(&rig));
    sleep(Duration::from_secs(5)).await;
    daemon.control(&id, Control::Cancel, "tester").await.unwrap().is(State::Cancelled, "");
    sleep(Duration::from_secs(600)).await;
    assert_eq!(requests(&rig), before);
}

#[tokio::test(start_paused = true)]
async fn runs_that_wait_for_a_list_do_not_fill_the_queue() {
    let (mut rig, _) = nodes(Cloud::Hetzner, 1, "");
    rig.config += "[server]\nmax_queued_runs = 40";
    let daemon = rig.daemon();
    storm(&daemon).await;
    for number in 0..120 {
        send(&daemon, event(Cloud::Hetzner, "server_name", &format!("nobody-{number}"))).await;
        sleep(Duration::from_secs(1)).await;
    }
    assert!(requests(&rig) <= 5 + 12, "{} requests", requests(&rig));
}
