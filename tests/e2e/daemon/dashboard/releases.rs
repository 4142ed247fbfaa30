//! Unfreeze and Reset list what they release, and lift only the hold that they showed.

use rekindle_sim::{Cloud, Server};
use serde_json::json;

use super::{BUILDERS, CONFIRM, WEB, assert_erases, assert_fits, assert_no_errors, assert_stale, is_red, signed_in};
use crate::daemon::{GATE, WORKERS, broken_rebuild, rebuild, stuck_rebuild};
use crate::support::{Daemon, OPERATOR, World, eventually};

#[test]
fn unfreeze_lists_the_held_runs_and_all_that_a_held_rollout_has_still_to_wipe() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}{WEB}{BUILDERS}"));
    let freeze = |method: &str| daemon.request(method, "/v1/freeze").send().is(200);
    let browser = signed_in(&world, &daemon, OPERATOR);
    freeze("PUT");
    browser.click("button", "Unfreeze");
    browser.sees("dialog", "No run is waiting");
    assert!(!is_red(&browser));
    freeze("DELETE");
    freeze("PUT");
    assert_stale(&browser, "The freeze that you saw has been lifted");
    assert_eq!(daemon.get("/v1/freeze")["frozen"], true);
    freeze("DELETE");

    let input = json!({"action": "server_rebuild", "pool": "workers", "image": "debian-12"});
    let rollout = daemon.submit("server_rollout", input);
    eventually("the canary's wipe", || world.sim.wipes_of("47") == 1);
    daemon.wait_for_run(&rollout, |run| run["members"][0]["state"] == "running");
    freeze("PUT");
    browser.click("button", "Unfreeze");
    assert_erases(&browser, &["worker-2", "worker-3"]);
    let (held, unapproved) = (rebuild(&daemon, "45"), rebuild(&daemon, "42"));
    daemon.wait_for_run(&held, |run| run["waits_for"] == "freeze");
    daemon.wait_for_state(&unapproved, "awaiting_approval");
    assert_stale(&browser, "would now erase 1 more server");
    assert_eq!(daemon.get("/v1/freeze")["frozen"], true);

    ["47", "48", "49"].into_iter().for_each(|id| world.let_pass(id));
    daemon.wait_for_run(&rollout, |run| run["held_until"].is_string());
    browser.click("button", "Unfreeze");
    assert_erases(&browser, &["worker-2", "worker-3", "arm-1"]);
    assert_eq!(browser.texts("dialog .released a"), ["Rollout of workers", "arm-1"]);
    assert_eq!(browser.texts("dialog .released bdi"), ["worker-2", "worker-3"]);
    assert_fits(&browser, "unfreeze");
    assert_eq!(world.sim.ledger().wipes().len(), 1);
    browser.click(CONFIRM, "Unfreeze");
    daemon.wait_for_state(&rollout, "succeeded");
    daemon.wait_for_state(&held, "succeeded");
    assert_eq!(["47", "48", "49", "45", "42"].map(|id| world.sim.wipes_of(id)), [1, 1, 1, 1, 0]);
    assert_no_errors(&browser);
}

#[test]
fn unfreeze_also_lists_a_resend_and_the_servers_that_are_still_being_drained() {
    let world = World::new();
    // As a `before` hook, the gate holds back each wipe.
    let drain = GATE.replacen("ready", "before", 1);
    let daemon = Daemon::start(&world, &format!("{WORKERS}max_unavailable = 3\n{drain}{BUILDERS}"));
    let stuck = stuck_rebuild(&world, &daemon, "45");
    let alone = rebuild(&daemon, "47");
    let input = json!({"action": "server_rebuild", "server_ids": ["48", "49"], "image": "debian-12"});
    let rollout = daemon.submit("server_rollout", input);
    daemon.wait_for_state(&alone, "running");
    daemon.wait_for_run(&rollout, |run| run["members"][0]["state"] == "running");
    daemon.request("PUT", "/v1/freeze").send().is(200);
    daemon.post(&format!("/v1/runs/{stuck}/resolve"), json!({"as": "resend"})).is(200);

    let browser = signed_in(&world, &daemon, OPERATOR);
    browser.click("button", "Unfreeze");
    assert_erases(&browser, &["arm-1", "worker-1", "worker-2", "worker-3"]);
    assert!(world.sim.ledger().wipes().is_empty());
    browser.click(CONFIRM, "Unfreeze");
    ["47", "48", "49"].into_iter().for_each(|id| world.let_pass(id));
    for id in [stuck, alone, rollout] {
        daemon.wait_for_state(&id, "succeeded");
    }
    assert_eq!(["45", "47", "48", "49"].map(|id| world.sim.wipes_of(id)), [1; 4]);
    assert_no_errors(&browser);
}

#[test]
fn reset_names_the_broken_servers_and_what_waits_for_their_slots() {
    let world = World::new();
    let [fourth, fifth] = ["worker-4", "worker-5"]
        .map(|name| world.sim.add_server(Server::on(Cloud::Hetzner).named(name).label("role", "worker")));
    let daemon = Daemon::start(&world, &format!("{WORKERS}max_unavailable = 2"));
    broken_rebuild(&world, &daemon, "47");
    let browser = signed_in(&world, &daemon, OPERATOR);
    browser.click("#pools button", "Reset");
    browser.sees("dialog", "No run is waiting");
    assert_eq!(browser.texts("dialog .broken bdi"), ["worker-1"]);
    assert!(!is_red(&browser));

    broken_rebuild(&world, &daemon, "48");
    eventually("the second failure to count", || daemon.get("/v1/pools")["pools"][0]["recent_failures"] == 2);
    assert_stale(&browser, "have changed since you looked");

    let input = json!({"action": "server_rebuild", "server_ids": ["49", fourth], "image": "debian-12"});
    let rollout = daemon.submit("server_rollout", input);
    let reboot = daemon.submit("server_power", json!({"server_id": fifth, "operation": "reboot"}));
    eventually("two runs to wait", || daemon.runs().iter().filter(|run| run["waits_for"] == "slot").count() == 2);
    daemon.wait_for_run(&rollout, |run| run["members"][0]["run_id"].is_string());
    browser.click("#pools button", "Reset");
    assert_erases(&browser, &["worker-3", "worker-4"]);
    assert_eq!(browser.texts("dialog .broken bdi"), ["worker-1", "worker-2"]);
    assert_eq!(browser.texts("dialog .released a"), ["Rollout of workers", "worker-5"]);
    assert_fits(&browser, "reset");
    assert_eq!(world.sim.ledger().writes().len(), 2);
    browser.click(CONFIRM, "Reset");
    daemon.wait_for_state(&rollout, "succeeded");
    daemon.wait_for_state(&reboot, "succeeded");
    assert_eq!(["47", "48", "49", &fourth, &fifth].map(|id| world.sim.wipes_of(id)), [1, 1, 1, 1, 0]);
    assert_no_errors(&browser);
}
