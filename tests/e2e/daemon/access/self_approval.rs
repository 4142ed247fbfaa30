use serde_json::json;

use super::{As, config, denied, id_of, wiped};
use crate::support::{Daemon, OPERATOR, Run, World};

const TWO_PEOPLE: &str = "approval = true\nself_approval = false";

#[track_caller]
fn cannot_approve(daemon: &Daemon, id: &str, tokens: &[&str]) {
    daemon.wait_for_state(id, "awaiting_approval");
    for token in tokens {
        denied(
            As(daemon, token).decide(id, "approve"),
            "let someone who did not ask for it run `rekindle runs approve",
        );
    }
    assert_eq!(daemon.run(id)["state"], "awaiting_approval");
}

#[track_caller]
fn approve(daemon: &Daemon, id: &str, token: &str) {
    As(daemon, token).decide(id, "approve").is(200);
    daemon.wait_for_state(id, "succeeded");
}

#[test]
fn nobody_who_submitted_joined_or_repeated_a_run_may_approve_it_even_after_a_restart() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &config(&world, TWO_PEOPLE, ""));
    let keyed = json!({"server_name": "worker-1", "image": "debian-12", "idempotency_key": "deploy-7"});
    let id = id_of(As(&daemon, "ann").submit("server_rebuild", keyed.clone()), 201);
    assert_eq!(id_of(As(&daemon, "bob").submit("server_rebuild", keyed), 200), id);
    assert_eq!(id_of(As(&daemon, "of-both").post("/hooks/sick", json!({"host": "worker-1"})), 200), id);
    let hooked = id_of(As(&daemon, "ann").post("/hooks/sick", json!({"host": "worker-2"})), 201);
    daemon.restart(&world);

    cannot_approve(&daemon, &id, &["ann", "bob", "of-both"]);
    cannot_approve(&daemon, &hooked, &["ann"]);
    assert!(world.sim.ledger().writes().is_empty());
    approve(&daemon, &id, "of-workers");
    assert_eq!(wiped(&world), ["47"]);
}

#[test]
fn nobody_who_asked_for_a_retry_or_a_rollback_may_approve_it() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, TWO_PEOPLE, ""));
    let (ann, bob, third) = (As(&daemon, "ann"), As(&daemon, "bob"), As(&daemon, "of-both"));
    let first = id_of(ann.rebuild("47"), 201);
    daemon.wait_for_state(&first, "awaiting_approval");
    ann.decide(&first, "cancel").is(200);
    daemon.wait_for_state(&first, "cancelled");
    let retry = id_of(bob.decide(&first, "retry"), 200);
    assert_eq!(id_of(third.decide(&first, "retry"), 200), retry);
    cannot_approve(&daemon, &retry, &["ann", "bob", "of-both"]);
    assert!(world.sim.ledger().writes().is_empty());
    approve(&daemon, &retry, OPERATOR);

    let newer = id_of(ann.submit("server_rebuild", json!({"server_id": "47", "image": "ubuntu-24.04"})), 201);
    daemon.wait_for_state(&newer, "awaiting_approval");
    approve(&daemon, &newer, "bob");
    let back = id_of(bob.decide(&newer, "rollback"), 200);
    assert_eq!(id_of(third.decide(&newer, "rollback"), 200), back);
    cannot_approve(&daemon, &back, &["bob", "of-both"]);
    assert_eq!(wiped(&world), ["47", "47"]);
    approve(&daemon, &back, "ann");
}

#[test]
fn nobody_whose_retry_came_second_may_approve_it_whether_from_a_dialog_or_a_command() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, TWO_PEOPLE, ""));
    let ann = As(&daemon, "ann");
    let first = id_of(ann.rebuild("47"), 201);
    daemon.wait_for_state(&first, "awaiting_approval");
    ann.decide(&first, "cancel").is(200);
    let question = daemon.wait_for_state(&first, "cancelled")["question"].take();
    let retry = id_of(ann.decide(&first, "retry"), 200);

    As(&daemon, "bob").post(&format!("/v1/runs/{first}/retry"), json!({"question": question})).is(409);
    let command = daemon.client(world.command(&format!("runs retry {first}"))).env("REKINDLE_TOKEN", "of-both").start();
    daemon.wait_for_run(&retry, |run| run["may_not_approve"] == json!(["ann", "bob", "of-both"]));
    cannot_approve(&daemon, &retry, &["ann", "bob", "of-both"]);
    approve(&daemon, &retry, OPERATOR);
    command.wait().exits(0);
    assert_eq!((wiped(&world), daemon.runs().len()), (vec!["47".to_owned()], 2));
}

#[test]
fn a_rollout_with_any_member_in_the_pool_needs_a_second_person() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &config(&world, TWO_PEOPLE, "approval = true"));
    let ann = As(&daemon, "ann");
    let fleets = [json!({"pool": "workers"}), json!({"server_ids": ["42", "47"]}), json!({"server_ids": ["43"]})];
    let [whole, across, elsewhere] = fleets.map(|fleet| id_of(ann.roll_out(fleet), 201));
    cannot_approve(&daemon, &whole, &["ann"]);
    cannot_approve(&daemon, &across, &["ann"]);
    daemon.wait_for_state(&elsewhere, "awaiting_approval");

    let renamed = daemon.config.replace("pools.workers", "pools.nodes").replace("'workers'", "'nodes'");
    assert!(daemon.reload(&world, &renamed));
    cannot_approve(&daemon, &whole, &["ann"]);
    cannot_approve(&daemon, &across, &["ann"]);
    approve(&daemon, &elsewhere, "ann");
    assert_eq!(wiped(&world), ["43"]);
}

#[test]
fn a_command_on_the_store_goes_by_the_local_user_whichever_config_it_has() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, TWO_PEOPLE, ""));
    let started = world.run("run server_rebuild --server-id 47 --image debian-12 --yes --detach --json").json();
    let id = started["id"].as_str().expect("the run's id");
    daemon.wait_for_state(id, "awaiting_approval");

    let own = std::fs::read_to_string(world.path("rekindle.toml")).unwrap();
    world.write("loose.toml", own.replace("self_approval = false", ""));
    world.write("empty.toml", "");
    for file in ["rekindle.toml", "loose.toml", "empty.toml"] {
        let refused = world.run(&format!("--config {file} runs approve {id}"));
        assert_ne!(refused.says("tester asked for run").code, Some(0));
    }
    assert!(world.sim.ledger().writes().is_empty());
    world.command(&format!("runs approve {id}")).env("USER", "colleague").finish().exits(0);
    daemon.wait_for_state(id, "succeeded");
}
