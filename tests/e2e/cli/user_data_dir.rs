//! `rekindle rollout --user-data-dir`.

use rekindle_sim::Cloud;

use super::cloud_config;
use crate::support::{Daemon, Run, World};

const ROLLOUT: &str = "rollout server_rebuild --user-data-dir nodes --yes --json";
const WEB: &str = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\n";

/// With a file for each of the servers 42 to 44, named and saved in three ways.
fn world() -> World {
    let world = World::new();
    world.write("nodes/web-1.yaml", cloud_config("one"));
    world.write("nodes/43.cfg", format!("\u{feff}{}", cloud_config("two").replace('\n', "\r\n")));
    world.write("nodes/web-3", cloud_config("three"));
    world.write("nodes/web-1.yaml.bak", cloud_config("old"));
    world
}

fn received(world: &World) -> Vec<(String, String)> {
    world.sim.ledger().wipes().iter().map(|wipe| (wipe.server_id.clone(), wipe.user_data.clone().unwrap())).collect()
}

fn expected(wipes: &[(&str, &str)]) -> Vec<(String, String)> {
    wipes.iter().map(|(id, word)| (id.to_string(), cloud_config(word))).collect()
}

#[test]
fn each_server_gets_its_file_and_a_repeat_wipes_only_those_whose_file_changed() {
    let world = world();
    world.config(WEB);
    let first = world.run(&format!("{ROLLOUT} --pool web")).exits(0).says("Not used").says("web-1.yaml.bak").json();
    assert_eq!(first["input"]["require_pool"], "web");

    world.write("nodes/web-3", cloud_config("new"));
    world.run(&format!("{ROLLOUT} --pool web --dry-run")).exits(0).says("Would wipe: web-3");
    world.run(&format!("{ROLLOUT} --selector role=web")).exits(0).says("2 unchanged");
    world.run(&format!("{ROLLOUT} --server-id 43 42 --if-changed=false")).exits(0);

    let wipes = [("42", "one"), ("43", "two"), ("44", "three"), ("44", "new"), ("43", "two"), ("42", "one")];
    assert_eq!(received(&world), expected(&wipes));
}

#[test]
fn a_missing_doubled_or_broken_file_stops_all() {
    let world = world();
    let refused = |says: &str| world.run(&format!("{ROLLOUT} --selector role=web")).exits(2).says(says);
    world.write("nodes/web-3", "#cloud-config\nruncmd: [a\n");
    refused("for server 44, the user data").says("finds errors in nodes/web-3");
    world.write("nodes/web-3", "");
    refused("finds errors in nodes/web-3");
    world.run(&format!("{ROLLOUT} --server-id 42 999")).exits(2).says("has no server 999");
    let cut_short =
        world.run(r#"rollout server_rebuild --yes --servers [{"user_data":"hunter2""#).exits(2).says("not JSON");
    assert!(!cut_short.stderr.contains("hunter2"));
    world.write("nodes/44.yaml", cloud_config("three"));
    refused("both fit web-3 (44)");
    std::fs::remove_file(world.path("nodes/43.cfg")).unwrap();
    std::fs::remove_file(world.path("nodes/web-3")).unwrap();
    refused("there is no file for web-2 (43)");
    world.sim.change_server("43", |server| server.name = "web-1".into());
    refused("fits both");
    world.run(&format!("{ROLLOUT} --selector role=none")).exits(2).says("matches no server");
    world
        .run("rollout server_rebuild --user-data-dir nowhere --selector role=web --yes")
        .exits(2)
        .says("readable folder");
    world.assert_no_write();
}

#[test]
fn it_serves_an_action_that_requires_user_data() {
    let world = World::new().on(Cloud::Vultr);
    let id = world.sim.server_named(Cloud::Vultr, "vm-1").unwrap().id;
    world.write("nodes/vm-1.yaml", cloud_config("one"));
    world
        .run(&format!("rollout server_update_user_data --user-data-dir nodes --server-id {}", id.to_uppercase()))
        .exits(0);
    assert_eq!(world.sim.server(&id).unwrap().user_data, Some(cloud_config("one")));
}

#[test]
fn a_daemon_takes_more_than_a_mebibyte_with_servers_and_only_with_that() {
    let world = World::new();
    let text = |name: &str| format!("#!/bin/sh\necho {name}\n{}", format!("# {}\n", "x".repeat(997)).repeat(32));
    let ids = crate::triggers::add_nodes(&world, 36);
    for id in &ids {
        world.write(&format!("nodes/{id}.sh"), text(id));
    }
    let daemon = Daemon::start(&world, "[pools.nodes]\naccount = 'prod'\nselector = 'role=node'\nmax_unavailable = 36");

    daemon.client(world.command(&format!("{ROLLOUT} --pool nodes --batch 36 --canary 0"))).finish().exits(0);

    assert!(
        ids.iter().all(|id| world.sim.wipes_of(id) == 1 && world.sim.server(id).unwrap().user_data == Some(text(id)))
    );
    let one = serde_json::json!({"action": "server_rebuild", "input": {"server_id": ids[0], "user_data": text("a").repeat(36)}});
    daemon.post("/v1/runs", one).is(413);
}
