//! A pool's limits hold for every trigger, and a restart forgets none of them.

use chrono::{Timelike, Utc};
use serde_json::{Value, json};

use super::{GATE, SICK, WORKERS, broken_rebuild, list, rebuild, stuck_rebuild, text, waits_for};
use crate::support::{Daemon, Run, World, eventually};

fn workers(daemon: &Daemon) -> Value {
    daemon.get("/v1/pools")["pools"][0].take()
}

/// Reports a server as sick, and returns the run's id.
fn report(daemon: &Daemon, host: &str) -> String {
    text(&daemon.post("/hooks/sick", json!({"host": host})).is(201).json()["runs"][0]["id"]).to_owned()
}

fn restart(world: &World, daemon: &mut Daemon) {
    daemon.stop();
    daemon.restart(world);
}

#[test]
fn max_unavailable_counts_every_trigger_and_outlasts_a_crash() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}{SICK}"));
    let first = rebuild(&daemon, "47");
    eventually("the first wipe", || world.sim.wipes_of("47") == 1);
    let (second, third) = (report(&daemon, "worker-2"), rebuild(&daemon, "49"));
    waits_for(&daemon, &second, "workers");
    waits_for(&daemon, &third, "workers");

    daemon.restart(&world);
    for id in [&first, &second, &third] {
        daemon.wait_for_run(id, |run| run["orphaned"] == false);
    }
    assert_eq!(workers(&daemon)["unavailable"][0]["run_id"], first);
    assert_eq!(world.sim.ledger().wipes().len(), 1);
    ["47", "48", "49"].into_iter().for_each(|server| world.let_pass(server));
    for id in [first, second, third] {
        daemon.wait_for_state(&id, "succeeded");
    }
    assert_eq!((world.sim.ledger().wipes().len(), world.sim.ledger().most_out_at_once()), (3, 1));
}

#[test]
fn cooldown_refuses_a_rule_but_not_a_direct_request() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("{WORKERS}{SICK}"));
    daemon.wait_for_state(&report(&daemon, "worker-1"), "succeeded");
    restart(&world, &mut daemon);
    assert!(text(&daemon.wait_for_state(&report(&daemon, "worker-1"), "refused")["message"]).contains("cooldown"));
    assert_eq!(world.sim.wipes_of("47"), 1);
    daemon.wait_for_state(&rebuild(&daemon, "47"), "succeeded");
}

#[test]
fn the_daily_cap_refuses_a_rule_for_that_server_only() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("{WORKERS}cooldown = '0s'\nmax_wipes_per_day = 2\n{SICK}"));
    for _ in 0..2 {
        daemon.wait_for_state(&report(&daemon, "worker-1"), "succeeded");
    }
    restart(&world, &mut daemon);
    let refused = daemon.wait_for_state(&report(&daemon, "worker-1"), "refused");
    assert!(text(&refused["message"]).contains("max_wipes_per_day"), "{refused}");
    daemon.wait_for_state(&report(&daemon, "worker-2"), "succeeded");
    assert_eq!(world.sim.wipes_of("47"), 2);
}

#[test]
fn a_run_waits_for_the_window_or_is_refused_at_its_start_within() {
    let world = World::new();
    let window = |cron: &str| format!("{WORKERS}window = {{ cron = '{cron}', duration = '1h' }}");
    let mut daemon = Daemon::start(&world, &window(&format!("0 {} * * *", (Utc::now().hour() + 12) % 24)));
    let patient = rebuild(&daemon, "47");
    waits_for(&daemon, &patient, "window");
    assert_eq!(workers(&daemon)["window_open"], false);
    daemon
        .wait_for_state(&daemon.submit("server_rebuild", json!({"server_id": "48", "start_within": "1s"})), "refused");

    restart(&world, &mut daemon);
    waits_for(&daemon, &patient, "window");
    assert!(world.sim.ledger().writes().is_empty());
    assert!(daemon.reload(&world, &window("* * * * *")));
    daemon.wait_for_state(&patient, "succeeded");
}

#[test]
fn an_approval_covers_one_run_and_expires() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("{WORKERS}approval = true"));
    let approved = rebuild(&daemon, "47");
    daemon.wait_for_state(&approved, "awaiting_approval");
    let expired = daemon.submit("server_rebuild", json!({"server_id": "48", "start_within": "1s"}));
    daemon.wait_for_state(&expired, "refused");
    daemon.post(&format!("/v1/runs/{expired}/approve"), json!({})).is(409);

    restart(&world, &mut daemon);
    daemon.wait_for_state(&approved, "awaiting_approval");
    assert!(world.sim.ledger().writes().is_empty());
    let other = daemon.submit("server_rebuild", json!({"server_id": "47", "image": "debian-13"}));
    daemon.post(&format!("/v1/runs/{approved}/approve"), json!({})).is(200);
    daemon.wait_for_state(&approved, "succeeded");
    daemon.wait_for_state(&other, "awaiting_approval");
    assert_eq!(world.sim.ledger().wipes().len(), 1);
}

#[test]
fn a_broken_server_keeps_its_slot_until_its_repair_or_a_reset() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, WORKERS);
    broken_rebuild(&world, &daemon, "47");
    restart(&world, &mut daemon);
    eventually("the slot to be marked", || workers(&daemon)["unavailable"][0]["broken"] == true);
    let next = rebuild(&daemon, "48");
    waits_for(&daemon, &next, "workers");
    assert_eq!(world.sim.wipes_of("48"), 0);
    daemon.wait_for_state(&rebuild(&daemon, "47"), "succeeded");
    daemon.wait_for_state(&next, "succeeded");

    broken_rebuild(&world, &daemon, "48");
    let last = rebuild(&daemon, "49");
    waits_for(&daemon, &last, "workers");
    daemon.post("/v1/pools/workers/reset", json!({})).is(200);
    daemon.wait_for_state(&last, "succeeded");
}

#[test]
fn a_server_in_doubt_keeps_its_slot_even_through_a_reset() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    let stuck = stuck_rebuild(&world, &daemon, "47");
    let next = rebuild(&daemon, "48");
    waits_for(&daemon, &next, "workers");
    let pool = daemon.post("/v1/pools/workers/reset", json!({})).is(200).json();
    assert_eq!((list(&pool["unavailable"]).len(), &pool["unavailable"][0]["run_id"]), (1, &json!(stuck)));
    assert!(world.sim.ledger().wipes().is_empty());
}

#[test]
fn a_tripped_breaker_lets_nothing_through_until_a_reset() {
    let world = World::new();
    let config = format!("{WORKERS}max_unavailable = 3\nbreaker = {{ failures = 2, within = '1h' }}");
    let mut daemon = Daemon::start(&world, &config);
    broken_rebuild(&world, &daemon, "47");
    assert_eq!(workers(&daemon)["breaker_tripped"], false);
    broken_rebuild(&world, &daemon, "48");
    restart(&world, &mut daemon);
    eventually("the breaker to trip", || workers(&daemon)["breaker_tripped"] == true);

    let held = rebuild(&daemon, "49");
    waits_for(&daemon, &held, "breaker");
    assert_eq!(world.sim.wipes_of("49"), 0);
    daemon.client(world.command("pools reset workers")).finish().exits(0);
    daemon.wait_for_state(&held, "succeeded");
}

#[test]
fn a_freeze_holds_every_wipe_until_it_is_lifted() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("{WORKERS}max_unavailable = 3\n{SICK}"));
    daemon.request("PUT", "/v1/freeze").send().is(200);
    restart(&world, &mut daemon);
    let held = [rebuild(&daemon, "47"), report(&daemon, "worker-2")];
    held.iter().for_each(|id| waits_for(&daemon, id, "freeze"));
    assert!(world.sim.ledger().writes().is_empty());
    daemon.request("DELETE", "/v1/freeze").send().is(200);
    for id in held {
        daemon.wait_for_state(&id, "succeeded");
    }
}

#[test]
fn a_server_that_leaves_its_pool_while_it_waits_is_not_wiped() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}"));
    rebuild(&daemon, "47");
    eventually("the first wipe", || world.sim.wipes_of("47") == 1);
    let waiting = rebuild(&daemon, "48");
    waits_for(&daemon, &waiting, "workers");
    world.sim.change_server("48", |server| server.labels.clear());
    world.let_pass("47");
    daemon.wait_for_state(&waiting, "refused");
    assert_eq!(world.sim.wipes_of("48"), 0);
}
