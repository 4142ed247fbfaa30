//! An operator with `pools`.

use serde_json::{Value, json};

use super::{As, config, denied, id_of, wiped};
use crate::daemon::{GATE, broken_rebuild, stuck_rebuild, text};
use crate::support::{Daemon, OPERATOR, VIEWER, World, eventually};

fn move_to_web(world: &World, server_id: &str) {
    world.sim.change_server(server_id, |server| drop(server.labels.insert("role".into(), "web".into())));
}

#[test]
fn no_way_of_naming_a_server_reaches_outside_the_tokens_pools() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, "input.image = 'debian-12'", "input.image = 'debian-12'"));
    let limited = As(&daemon, "of-workers");
    let single = [
        json!({"server_id": "42"}),
        json!({"server_name": "web-1"}),
        json!({"server_id": "45"}),
        json!({"server_id": "42", "from_pool": true}),
        json!({"server_id": "42", "require_pool": "workers"}),
        json!({"server_id": "47", "require_pool": "web"}),
        json!({"server_id": "42", "dry_run": true}),
    ];
    let fleets = [
        json!({"pool": "web"}),
        json!({"pool": "web", "require_pool": "workers"}),
        json!({"selector": "env=prod"}),
        json!({"server_ids": ["47", "42"]}),
        json!({"servers": [{"server_id": "47"}, {"server_id": "42"}]}),
    ];
    let rollout = |mut fleet: Value| {
        fleet["action"] = "server_rebuild".into();
        ("server_rollout", fleet)
    };
    let power = ("server_power", json!({"server_id": "42", "operation": "reboot"}));
    for (action, input) in single.map(|it| ("server_rebuild", it)).into_iter().chain(fleets.map(rollout)).chain([power])
    {
        for path in ["/v1/runs", "/v1/preview?diff=true"] {
            denied(limited.post(path, json!({"action": action, "input": input})), "only in its pools (workers)");
        }
    }
    denied(limited.post("/hooks/slow", json!({"host": "web-1"})), "pool web");
    denied(As(&daemon, "of-both").roll_out(json!({"server_ids": ["47", "42"]})), "a request for each");
    assert!(daemon.runs().is_empty());
    daemon.wait_for_state(&id_of(limited.post("/hooks/sick", json!({"host": "web-1"})), 201), "refused");
    daemon.wait_for_state(&id_of(limited.rebuild("999"), 201), "refused");
    assert!(world.sim.ledger().writes().is_empty());

    let by_name = limited.submit("server_rebuild", json!({"server_name": "worker-1", "from_pool": true}));
    daemon.wait_for_state(&id_of(by_name, 201), "succeeded");
    daemon.wait_for_state(&id_of(limited.roll_out(json!({"selector": "role=worker"})), 201), "succeeded");
    daemon.wait_for_state(&id_of(As(&daemon, "of-both").rebuild("49"), 201), "succeeded");
    assert_eq!(wiped(&world), ["47", "47", "48", "49", "49"]);
}

#[test]
fn the_runs_of_another_pool_can_be_neither_steered_nor_repeated() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, "max_unavailable = 3", "approval = true"));
    let (operator, of_web, of_workers) = (As(&daemon, OPERATOR), As(&daemon, "of-web"), As(&daemon, "of-workers"));
    let (failed, stuck) = (broken_rebuild(&world, &daemon, "47"), stuck_rebuild(&world, &daemon, "48"));
    for (id, verb) in [(&failed, "retry"), (&failed, "rollback"), (&stuck, "resolve"), (&stuck, "resume")] {
        denied(of_web.decide(id, verb), "pool workers");
    }
    denied(of_web.post("/v1/pools/workers/reset", json!({})), "pool workers");

    let keyed = json!({"server_id": "42", "image": "debian-12", "idempotency_key": "deploy-7"});
    let waiting = id_of(operator.submit("server_rebuild", keyed.clone()), 201);
    let across = id_of(operator.roll_out(json!({"server_ids": ["43", "49"]})), 201);
    for id in [&waiting, &across] {
        let before = daemon.wait_for_state(id, "awaiting_approval");
        of_workers.decide(id, "approve").is(403);
        of_workers.decide(id, "cancel").is(403);
        assert_eq!(daemon.run(id), before);
    }
    // The server is now the token's, and the run still is not.
    world.sim.change_server("42", |server| drop(server.labels.insert("role".into(), "worker".into())));
    denied(of_workers.submit("server_rebuild", keyed), "which this request repeats");
    denied(of_workers.rebuild("42"), "which this request repeats");
    assert_eq!(wiped(&world), ["47"]);

    of_workers.decide(&stuck, "resolve").is(200);
    daemon.wait_for_state(&id_of(of_workers.decide(&failed, "retry"), 200), "succeeded");
    eventually("the resent wipe", || wiped(&world) == ["47", "47", "48"]);
}

#[test]
fn the_limit_holds_for_a_member_that_moves_although_the_next_daemon_does_not_know_the_token() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &config(&world, GATE, ""));
    let id = id_of(As(&daemon, "of-workers").roll_out(json!({"server_ids": ["47", "48"]})), 201);
    eventually("the first wipe", || wiped(&world) == ["47"]);
    daemon.kill();
    move_to_web(&world, "48");
    world.let_pass("47");
    daemon.config = daemon.config.replace("pools = ['workers']", "").replace("tokens.of-workers", "tokens.other");
    daemon.restart(&world);

    let halted = daemon.wait_for_state(&id, "failed");
    assert!(text(&halted["message"]).contains("not a member of pool workers"), "{halted:#}");
    daemon.wait_for_state(&id_of(As(&daemon, OPERATOR).decide(&id, "retry"), 200), "refused");
    assert_eq!(wiped(&world), ["47"]);
}

#[test]
fn a_retry_and_a_rollback_leave_alone_a_server_that_has_moved_to_another_pool() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, "max_unavailable = 3", ""));
    let (operator, limited) = (As(&daemon, OPERATOR), As(&daemon, "of-workers"));
    let failed = broken_rebuild(&world, &daemon, "47");
    daemon.wait_for_state(&id_of(operator.rebuild("48"), 201), "succeeded");
    let newer = daemon.submit("server_rebuild", json!({"server_id": "48", "image": "ubuntu-24.04"}));
    daemon.wait_for_state(&newer, "succeeded");
    limited.decide(&newer, "rollback/preview").is(200);
    move_to_web(&world, "47");
    move_to_web(&world, "48");

    limited.decide(&newer, "rollback/preview").is(409);
    for (id, verb) in [(&failed, "retry"), (&newer, "rollback")] {
        let refused = daemon.wait_for_state(&id_of(limited.decide(id, verb), 200), "refused");
        assert!(text(&refused["message"]).contains("not a member of pool workers"), "{refused:#}");
    }
    assert_eq!(wiped(&world), ["47", "48", "48"]);
}

#[test]
fn outside_its_pools_an_operator_reads_as_a_viewer() {
    let world = World::new();
    world.sim.change_server("47", |server| server.ssh_keys.clear());
    let hook = "before = ['echo', 'marker-hook']";
    let daemon = Daemon::start(&world, &(config(&world, hook, "") + "[store]\nkeep_revisions = 2"));
    let input = json!({"server_id": "47", "image": "debian-12", "user_data": "#cloud-config\nhostname: marker-data\n"});
    let id = daemon.submit("server_rebuild", input);
    daemon.wait_for_state(&id, "succeeded");
    let read = |token: &str| {
        let paths = ["", "/ID", "/ID/events", "/ID/diff"].map(|path| format!("/v1/runs{path}").replace("ID", &id));
        paths.map(|path| As(&daemon, token).get(&path).is(200).text)
    };
    assert_eq!(read("of-web"), read(VIEWER));
    assert_eq!(read("of-workers"), read(OPERATOR));
    assert!(read("of-workers").iter().all(|reply| reply.contains("marker-")));
    assert!(!read("of-web").concat().contains("marker-"));
    let me = As(&daemon, "of-web").get("/v1/me").is(200).json();
    assert_eq!(me, json!({"name": "of-web", "role": "operator", "pools": ["web"]}));
}

#[test]
fn a_preview_of_a_server_that_the_cloud_lacks_shows_no_user_data_from_its_record() {
    let world = World::new();
    world.sim.change_server("42", |server| server.ssh_keys.clear());
    let daemon = Daemon::start(&world, &(config(&world, "", GATE) + "[store]\nkeep_revisions = 2"));
    let with = |hostname: &str| json!({"server_id": "42", "image": "debian-12", "user_data": format!("#cloud-config\nhostname: {hostname}\n")});
    world.let_pass("42");
    daemon.wait_for_state(&daemon.submit("server_rebuild", with("marker-data")), "succeeded");
    // As during a recreate: a run holds the lock, and the server is gone.
    std::fs::remove_file(world.path("pass-42")).unwrap();
    daemon.submit("server_rebuild", with("marker-data"));
    eventually("the second wipe", || wiped(&world) == ["42", "42"]);
    world.sim.delete_server("42");

    let request = json!({"action": "server_rebuild", "input": with("other")});
    let preview = |token| As(&daemon, token).post("/v1/preview?diff=true", request.clone()).is(200).text;
    assert!(preview(OPERATOR).contains("marker-data"), "{}", preview(OPERATOR));
    assert!(!preview("of-workers").contains("marker-data"));
}
