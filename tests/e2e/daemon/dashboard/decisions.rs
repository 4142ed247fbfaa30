//! A dialog about a run says what its button does, and does only that.

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind, Loss, Server};
use serde_json::{Value, json};

use super::verdicts::open_run;
use super::{
    CONFIRM, WEB, assert_erases, assert_fits, assert_no_errors, assert_stale, can_confirm, go_back, is_red, signed_in,
};
use crate::daemon::{GATE, WORKERS, broken_rebuild, list, rebuild, text, wipes_take};
use crate::support::browser::Browser;
use crate::support::{Daemon, OPERATOR, World, eventually};

#[track_caller]
fn ask(browser: &Browser, daemon: &Daemon, id: &str, button: &str) {
    open_run(browser, daemon, id);
    browser.click(".heading button", button);
}

#[track_caller]
fn choose(browser: &Browser, label: &str) {
    browser.click("dialog .choice", label);
}

#[track_caller]
fn confirm(browser: &Browser, verb: &str) {
    browser.click(CONFIRM, verb);
    browser.sees_none("dialog");
}

fn lose(path: &str, server_id: &str) -> Fault {
    Fault::new(FaultKind::RequestLost(Loss::BadGateway)).on("POST", path).server(server_id)
}

fn rebuilds_asked(world: &World, server_id: &str) -> usize {
    world.sim.ledger().requests_to("POST", &format!("/{server_id}/actions/rebuild")).len()
}

fn roll_out(daemon: &Daemon, mut input: Value) -> String {
    input["action"] = "server_rebuild".into();
    input["image"] = "debian-12".into();
    daemon.submit("server_rollout", input)
}

/// Waits until the rollout has started this member, and gives its run's id.
#[track_caller]
fn member(daemon: &Daemon, rollout: &str, index: usize) -> String {
    let run = daemon.wait_for_run(rollout, |run| run["members"][index]["run_id"].is_string());
    text(&run["members"][index]["run_id"]).to_owned()
}

#[test]
fn resolve_is_red_where_it_erases_offers_to_keep_waiting_and_answers_only_the_doubt_that_it_showed() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}max_unavailable = 3"));
    world.sim.add_fault(lose("/rebuild", "47").times(2));
    world.sim.add_fault(lose("/create_image", "48"));
    wipes_take(&world, Duration::from_secs(3600));
    let [lost, snapshot, slow] = ["47", "48", "49"].map(|id| {
        let input = json!({"server_id": id, "image": "debian-12", "timeout": "3s", "snapshot_first": id == "48"});
        daemon.submit("server_rebuild", input)
    });
    let browser = signed_in(&world, &daemon, OPERATOR);
    let labels = || browser.texts("dialog .choice strong");

    let first = daemon.wait_for_state(&lost, "needs_attention")["question"].take();
    ask(&browser, &daemon, &lost, "Resolve");
    choose(&browser, "It took effect");
    assert_eq!(labels(), ["It took effect", "It did not take effect", "Give up"]);
    assert!(!is_red(&browser) && browser.texts("dialog .warning").is_empty());
    choose(&browser, "It did not take effect");
    assert_erases(&browser, &["worker-1"]);
    assert_fits(&browser, "resend");
    daemon.post(&format!("/v1/runs/{lost}/resolve"), json!({"as": "resend"})).is(200);
    daemon.wait_for_run(&lost, |run| run["state"] == "needs_attention" && run["question"] != first);
    browser.wait_for_refresh();
    assert_stale(&browser, "has moved on");
    assert_eq!((rebuilds_asked(&world, "47"), list(&daemon.run(&lost)["decisions"]).len()), (2, 1));
    browser.click(".heading button", "Resolve");
    choose(&browser, "It did not take effect");
    confirm(&browser, "Resolve and wipe");
    eventually("the wipe", || world.sim.wipes_of("47") == 1);

    // Whatever became of the snapshot, the wipe comes next.
    ask(&browser, &daemon, &snapshot, "Resolve");
    choose(&browser, "It took effect");
    assert_erases(&browser, &["worker-2"]);
    choose(&browser, "Give up");
    assert!(!is_red(&browser));
    confirm(&browser, "Resolve");
    daemon.wait_for_state(&snapshot, "failed");

    ask(&browser, &daemon, &slow, "Resolve");
    choose(&browser, "Keep waiting");
    assert_eq!(labels(), ["Keep waiting", "It took effect", "It did not take effect", "Give up"]);
    assert!(!is_red(&browser));
    assert_fits(&browser, "keep-waiting");
    confirm(&browser, "Resolve");
    assert_eq!(daemon.run(&slow)["decisions"][0]["what"], "wait");
    assert_eq!(["47", "48", "49"].map(|id| rebuilds_asked(&world, id)), [3, 0, 1]);
    assert_no_errors(&browser);
}

#[test]
fn giving_up_a_deleted_server_is_red_and_says_what_is_lost() {
    let mut world = World::new();
    world.env.extend(world.sim.env_for(Cloud::Stackit, &world.url));
    let old = world.sim.add_server(Server::on(Cloud::Stackit).named("db").label("role", "database"));
    let refusal = FaultKind::Reply { status: 403, body: String::new() };
    world.sim.add_fault(Fault::new(refusal).on("POST", "/servers").nth(2).always());
    let pool = "[accounts.eu]\ncloud = 'stackit'\n[pools.db]\naccount = 'eu'\nselector = 'role=database'";
    let daemon = Daemon::start(&world, pool);
    let id = daemon.submit("server_recreate", json!({"account": "eu", "server_id": old}));
    let browser = signed_in(&world, &daemon, OPERATOR);
    daemon.wait_for_state(&id, "needs_attention");
    world.sim.clear_faults();

    ask(&browser, &daemon, &id, "Resolve");
    choose(&browser, "Give up");
    browser.sees("dialog .warning", "db is deleted, and this run holds the only record of it");
    assert!(is_red(&browser));
    assert_fits(&browser, "give-up");
    choose(&browser, "bring a server back");
    assert!(!is_red(&browser) && browser.texts("dialog .warning").is_empty());
    confirm(&browser, "Resolve");
    daemon.wait_for_run(&id, |run| run["finished_at"].is_string());
    assert!(world.sim.server_named(Cloud::Stackit, "db").is_some_and(|server| server.running));
    assert_eq!(world.sim.ledger().wipes().len(), 1);
    assert_no_errors(&browser);
}

#[test]
fn retry_names_exactly_the_servers_that_it_erases_and_a_stale_one_names_the_run_that_did_it() {
    let world = World::new();
    world.sim.add_server(Server::on(Cloud::Hetzner).named("worker-4").label("role", "worker"));
    let daemon = Daemon::start(&world, WORKERS);
    world.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/rebuild").server("48"));
    let halted = roll_out(&daemon, json!({"pool": "workers"}));
    let browser = signed_in(&world, &daemon, OPERATOR);
    let failed = member(&daemon, &halted, 1);
    daemon.wait_for_state(&halted, "failed");
    let offers_no_retry_but_links_to = |id: &str| {
        browser.sees(&format!("main a[href='#/runs/{id}']"), "");
        browser.sees_none(".heading button[data-key=Retry]");
    };

    ask(&browser, &daemon, &failed, "Retry");
    assert_erases(&browser, &["worker-2"]);
    assert_fits(&browser, "retry");
    let repair = rebuild(&daemon, "48");
    daemon.wait_for_state(&repair, "succeeded");
    assert_stale(&browser, &format!("Run {repair} has given the server this input"));
    offers_no_retry_but_links_to(&repair);

    ask(&browser, &daemon, &halted, "Retry");
    assert_erases(&browser, &["worker-3", "worker-4"]);
    assert_eq!(browser.texts("dialog .spared bdi"), ["worker-1", "worker-2"]);
    assert_fits(&browser, "retry-rollout");
    let retry = daemon.post(&format!("/v1/runs/{halted}/retry"), json!({})).json()["id"].take();
    assert_stale(&browser, &format!("Nothing was started. Run {} has retried this one", text(&retry)));
    assert!(!browser.eval("document.getElementById('announcer').textContent").to_string().contains("Started"));
    offers_no_retry_but_links_to(text(&retry));
    daemon.wait_for_state(text(&retry), "succeeded");
    assert_eq!((["47", "48", "49"].map(|id| world.sim.wipes_of(id)), world.sim.ledger().wipes().len()), ([1, 2, 1], 5));

    // This one ends before it knows its servers.
    let denial = FaultKind::Reply { status: 403, body: String::new() };
    world.sim.add_fault(Fault::new(denial).on("GET", "/servers").always());
    let unpinned = roll_out(&daemon, json!({"selector": "role=worker"}));
    assert_eq!(daemon.wait_for_run(&unpinned, |run| run["finished_at"].is_string())["members"], json!([]));
    ask(&browser, &daemon, &unpinned, "Retry");
    browser.sees("dialog .problem", "This cannot be retried now");
    assert!(!can_confirm(&browser));
    go_back(&browser);
    world.sim.clear_faults();
    browser.click(".heading button", "Retry");
    assert_erases(&browser, &["worker-1", "worker-2", "worker-3", "worker-4"]);
    assert_eq!(world.sim.ledger().writes().len(), 5);
    assert_no_errors(&browser);
}

#[test]
fn retry_sends_nothing_once_a_server_that_it_said_it_spares_has_broken_again() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}breaker = {{ failures = 9, within = '1h' }}"));
    world.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/rebuild").server("47"));
    let halted = roll_out(&daemon, json!({"pool": "workers"}));
    daemon.wait_for_state(&halted, "failed");
    daemon.wait_for_state(&rebuild(&daemon, "47"), "succeeded");
    let browser = signed_in(&world, &daemon, OPERATOR);
    ask(&browser, &daemon, &halted, "Retry");
    assert_erases(&browser, &["worker-2", "worker-3"]);

    broken_rebuild(&world, &daemon, "47");
    assert_stale(&browser, "would now erase 1 more server");
    assert_eq!(daemon.run(&halted)["retried_by"], Value::Null);
    assert_no_errors(&browser);
}

#[test]
fn cancel_says_what_it_does_to_the_rollout_and_can_skip_one_server_instead() {
    let world = World::new();
    let fourth = world.sim.add_server(Server::on(Cloud::Hetzner).named("worker-4").label("role", "worker"));
    let daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}"));
    // It keeps the pool's one slot, so each member queues.
    broken_rebuild(&world, &daemon, "47");
    let halted = roll_out(&daemon, json!({"server_ids": ["48", "49", fourth]}));
    let browser = signed_in(&world, &daemon, OPERATOR);
    let cancel_queued = |rollout: &str, index: usize| {
        let id = member(&daemon, rollout, index);
        daemon.wait_for_run(&id, |run| run["waits_for"] == "slot");
        ask(&browser, &daemon, &id, "Cancel");
    };

    cancel_queued(&halted, 0);
    browser.sees("dialog", "halts the rollout");
    assert_eq!(browser.texts("dialog .left bdi"), ["worker-3", "worker-4"]);
    choose(&browser, "Skip only this server");
    assert_fits(&browser, "cancel-member");
    confirm(&browser, "Skip the server");
    cancel_queued(&halted, 1);
    choose(&browser, "Halt the rollout");
    confirm(&browser, "Cancel and halt");
    let members = daemon.wait_for_state(&halted, "failed")["members"].take();
    assert_eq!([&members[0]["skipped_by"], &members[2]["state"]], [&json!("default"), &Value::Null]);

    browser.click("nav a", "Overview");
    browser.click("button", "Dismiss");
    assert_eq!(browser.texts("dialog .left bdi"), ["worker-2", "worker-3", "worker-4"]);
    assert_fits(&browser, "dismiss");
    confirm(&browser, "Dismiss");
    browser.sees_none("button[data-key=Dismiss]");
    assert_eq!(daemon.get("/v1/halted")["runs"], json!([]));

    let tolerant = roll_out(&daemon, json!({"server_ids": ["48", "49", fourth], "max_failures": 1}));
    cancel_queued(&tolerant, 0);
    browser.sees("dialog", "failure 1 of the 1 that the rollout tolerates");
    choose(&browser, "Count it as a failure");
    confirm(&browser, "Cancel the run");
    cancel_queued(&tolerant, 1);
    assert_eq!(daemon.get(&format!("/v1/runs/{tolerant}"))["failures"], 1);
    browser.sees("dialog", "halts the rollout");
    go_back(&browser);
    assert_eq!(world.sim.ledger().wipes().len(), 1);

    daemon.post("/v1/pools/workers/reset", json!({})).is(200);
    eventually("the wipe", || world.sim.wipes_of("49") == 1);
    daemon.wait_for_run(&tolerant, |run| run["members"][1]["state"] == "running");
    browser.click(".heading button", "Cancel");
    browser.sees("dialog", "The run will end as it would have");
    assert_fits(&browser, "cancel-sent");
    confirm(&browser, "Cancel the run anyway");
    browser.sees("#verdict", "Cancelled too late, so it goes on to its end");
    ask(&browser, &daemon, &tolerant, "Cancel");
    browser.sees("dialog .working", "goes on to its end, wipe included");
    assert_eq!(browser.texts("dialog .working bdi"), ["worker-3"]);
    assert_eq!(browser.texts("dialog .left bdi"), ["worker-4"]);
    assert_fits(&browser, "cancel-rollout");
    confirm(&browser, "Cancel the rollout");
    world.let_pass("49");
    assert_eq!(daemon.wait_for_state(&tolerant, "cancelled")["members"][1]["state"], "succeeded");
    assert_eq!(["47", "48", "49", &fourth].map(|id| world.sim.wipes_of(id)), [1, 0, 1, 0]);
    assert_no_errors(&browser);
}

#[test]
fn approve_names_what_it_erases_says_that_a_freeze_comes_first_and_is_not_offered_to_whoever_asked() {
    let world = World::new();
    world.write("ann", "token-of-ann");
    let ann = "[tokens.ann]\ntoken_file = 'ann'\nrole = 'operator'";
    let daemon = Daemon::start(&world, &format!("{WORKERS}approval = true\n{WEB}self_approval = false\n{ann}"));
    let approve_as_ann = |id: &str| {
        daemon.anonymous("POST", &format!("/v1/runs/{id}/approve")).token("token-of-ann").send().is(200);
        daemon.wait_for_state(id, "succeeded");
    };
    let [own, built] = ["42", "47"].map(|id| rebuild(&daemon, id));
    let browser = signed_in(&world, &daemon, OPERATOR);
    daemon.wait_for_state(&built, "awaiting_approval");
    approve_as_ann(&built);

    browser.sees("#waiting .barred", "someone else must approve");
    browser.wait_until("one run's buttons", || browser.texts("#waiting button") == ["Cancel"]);
    assert_fits(&browser, "barred");
    approve_as_ann(&own);

    let rollout = roll_out(&daemon, json!({"pool": "workers", "if_changed": true}));
    daemon.wait_for_state(&rollout, "awaiting_approval");
    daemon.request("PUT", "/v1/freeze").send().is(200);
    ask(&browser, &daemon, &rollout, "Approve");
    assert_erases(&browser, &["worker-2", "worker-3"]);
    assert_eq!(browser.texts("dialog .spared bdi"), ["worker-1"]);
    browser.sees("dialog", "It starts only after the freeze");
    assert_fits(&browser, "approve-rollout");
    confirm(&browser, "Approve");
    daemon.wait_for_run(&rollout, |run| run["waits_for"] == "freeze");
    assert_eq!(world.sim.ledger().wipes().len(), 2);
    daemon.request("DELETE", "/v1/freeze").send().is(200);
    daemon.wait_for_state(&rollout, "succeeded");
    assert_eq!(["47", "48", "49"].map(|id| world.sim.wipes_of(id)), [1, 1, 1]);
    assert_no_errors(&browser);
}
