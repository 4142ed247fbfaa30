//! `server_ip`.

use std::net::{Ipv4Addr, Ipv6Addr};

use rekindle_sim::{Addresses, PrivateNetwork};

use super::*;
use crate::api::{Control, State};
use crate::engine::tests::rig::Expect;

fn by_address(cloud: Cloud, address: impl ToString) -> Submission {
    event(cloud, "server_ip", &address.to_string())
}

/// The simulator derives a server's /64 from its IPv4 address.
fn in_network_of(ip: Ipv4Addr, host: u128) -> Ipv6Addr {
    (0x2001_0db8_u128 << 96 | u128::from(ip.to_bits()) << 64 | host).into()
}

fn in_private_network(name: &str, network: u64, ip: [u8; 4]) -> Server {
    let private_networks = vec![PrivateNetwork { network, ip: ip.into(), alias_ips: Vec::new() }];
    Server { private_networks, ..node(Cloud::Hetzner, name) }
}

#[tokio::test(start_paused = true)]
async fn a_member_is_found_by_each_address_that_its_cloud_gives() {
    for cloud in Cloud::ALL {
        let (rig, ids) = nodes(cloud, 3, "");
        let ip = |id: &String| rig.sim.server(id).unwrap().ip;
        let mut addresses = vec![(ids[0].clone(), ip(&ids[0]).to_string())];
        if cloud != Cloud::Stackit {
            addresses.push((ids[1].clone(), in_network_of(ip(&ids[1]), 1).to_string()));
        }
        if matches!(cloud, Cloud::Hetzner | Cloud::Vultr) {
            addresses.push((ids[2].clone(), in_network_of(ip(&ids[2]), 0xbeef).to_string()));
        }
        if cloud != Cloud::Latitude {
            let id = rig.sim.add_server(Server { addresses: Addresses::PrivateOnly, ..node(cloud, "private") });
            addresses.push((id.clone(), ip(&id).to_string()));
        }
        if cloud == Cloud::Hetzner {
            let mut server = in_private_network("two-networks", 4711, [10, 0, 0, 5]);
            let second =
                PrivateNetwork { network: 4712, ip: [10, 1, 0, 5].into(), alias_ips: vec![[10, 1, 0, 6].into()] };
            server.private_networks.push(second);
            addresses.push((rig.sim.add_server(server), "10.1.0.6".into()));
        }
        let daemon = rig.daemon();
        for (id, address) in &addresses {
            let run = outcome(&daemon, by_address(cloud, address)).await;
            run.is(State::Succeeded, "");
            assert_eq!((run.server_id.as_ref(), Value::from(run.input)), (Some(id), json!({"server_ip": address})));
        }
        assert_eq!(rig.sim.ledger().wipes().len(), addresses.len(), "{cloud:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_members_count_and_an_address_that_two_of_them_have_is_refused() {
    let (rig, _) = nodes(Cloud::Hetzner, 0, "cooldown = '0s'");
    let address = [10, 0, 0, 5];
    rig.sim.add_server(Server { labels: Default::default(), ..in_private_network("outsider", 4713, address) });
    rig.sim.add_server(in_private_network("first", 4711, address));
    let daemon = rig.daemon();
    outcome(&daemon, by_address(Cloud::Hetzner, "10.0.0.5")).await.is(State::Succeeded, "");

    // The last list does not have this one.
    rig.sim.add_server(in_private_network("second", 4712, address));
    let run = outcome(&daemon, by_address(Cloud::Hetzner, "10.0.0.5")).await;
    run.is(State::Refused, "2 members of pool nodes have the address 10.0.0.5: first");
    assert_eq!(rig.wiped(), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_arrives_at_its_run_after_the_address_has_moved_and_a_new_event_at_the_new_server() {
    let (rig, ids) = nodes(Cloud::Hetzner, 2, "");
    let address = rig.sim.server(&ids[0]).unwrap().ip;
    let alert = |key: &str| Submission { default_key: Some(key.into()), ..by_address(Cloud::Hetzner, address) };
    let daemon = rig.daemon();
    let first = outcome(&daemon, alert("a")).await;
    rig.sim.change_server(&ids[0], |server| server.ip = [127, 9, 9, 9].into());
    rig.sim.change_server(&ids[1], |server| server.ip = address);

    let repeat = daemon.submit(alert("a")).await.unwrap();
    assert_eq!((repeat.created, repeat.run.id), (false, first.id));
    outcome(&daemon, alert("b")).await.is(State::Succeeded, "");
    assert_eq!(rig.wiped(), ["node-0", "node-1"]);
}

#[tokio::test(start_paused = true)]
async fn the_address_holds_in_a_dry_run_a_retry_and_after_a_crash() {
    let (rig, _) = nodes(Cloud::Hetzner, 0, "");
    // Its name must never be taken for its address.
    rig.sim.add_server(node(Cloud::Hetzner, "10.0.0.5"));
    let alert = by_address(Cloud::Hetzner, "10.0.0.5");
    let first = rig.daemon();
    let refused = outcome(&first, alert.clone()).await;
    refused.is(State::Refused, "no member of pool nodes has the address 10.0.0.5");

    let id = rig.sim.add_server(in_private_network("late", 4711, [10, 0, 0, 5]));
    let mut dry = alert;
    dry.input["dry_run"] = true.into();
    assert_eq!(outcome(&first, dry).await.is(State::Skipped, "dry run").server_id, Some(id));
    let retry = first.control(&refused.id, Control::Retry, "tester").await.unwrap();
    drop(first);
    rig.daemon().settled(&retry.id).await.is(State::Succeeded, "");
    assert_eq!(rig.wiped(), ["late"]);
}
