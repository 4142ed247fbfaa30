//! A daemon whose store, clients or input misbehave.

use std::net::TcpStream;
use std::time::Instant;

use rekindle_sim::{Fault, FaultKind};
use serde_json::json;

use super::{WORKERS, rebuild};
use crate::support::http::Request;
use crate::support::{BINARY, Daemon, OPERATOR, Run, World, eventually};

#[test]
fn a_daemon_whose_store_was_deleted_is_unready_and_takes_no_request() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    std::fs::remove_dir_all(world.path("state")).unwrap();
    world.run("freeze").exits(0);

    let request = json!({"action": "server_rebuild", "input": {"server_id": "47", "image": "debian-12"}});
    let refusal = daemon.post("/v1/runs", request).is(503).text;
    assert!(refusal.contains("rekindle.db was") && refusal.contains("restart rekindle"), "{refusal}");
    eventually("/readyz to say why", || daemon.anonymous("GET", "/readyz").send().text.contains("rekindle.db was"));
    daemon.anonymous("GET", "/readyz").send().is(503);
    assert!(world.sim.ledger().writes().is_empty());
}

#[test]
fn more_idle_connections_than_the_daemon_may_open_files_hold_up_no_request_and_no_hook() {
    let mut world = World::new();
    world.set_env("REKINDLE_TOKEN", OPERATOR);
    world.config(&format!("[server]\nlisten = '127.0.0.1:0'\n{WORKERS}before = ['true']\nafter = ['true']"));
    let mut daemon = world.program("sh").args(["-c", "ulimit -n 128 && exec \"$0\" serve", BINARY]).start();
    let url = daemon.wait_for_output("listening on ").split(' ').next().unwrap().to_owned();
    let _idle: Vec<_> = (0..150).map(|_| TcpStream::connect(url.trim_start_matches("http://")).unwrap()).collect();

    let asked = Instant::now();
    Request::new("GET", &format!("{url}/healthz")).send().is(200);
    assert!(asked.elapsed().as_secs() < 14, "it waited for the idle connections to time out");
    world.set_env("REKINDLE_URL", &url);
    world.run("run server_rebuild --server-id 47 --image debian-12 --yes").exits(0);
    assert_eq!(world.sim.wipes_of("47"), 1);
}

#[test]
fn a_name_or_a_clouds_message_stays_within_its_line_of_the_log() {
    const HOSTILE: &str = "a\nFORGED \u{1b}[2J\u{2028}FORGED \u{202e}z";
    for format in ["text", "json"] {
        let world = World::new();
        world.sim.change_server("47", |server| server.name = HOSTILE.into());
        let body = json!({"error": {"code": "invalid_input", "message": HOSTILE}}).to_string();
        let refusal = FaultKind::Reply { status: 400, body };
        world.sim.add_fault(Fault::new(refusal).on("POST", "/rebuild"));
        let daemon = Daemon::start(&world, &format!("log_format = '{format}'\n{WORKERS}"));
        daemon.wait_for_state(&rebuild(&daemon, "47"), "refused");

        eventually("the message to be logged", || daemon.logs().contains("FORGED"));
        let logs = daemon.logs();
        assert!(!logs.contains("\nFORGED") && !logs.contains(['\u{1b}', '\u{2028}', '\u{202e}']), "{logs}");
    }
}

#[test]
fn a_short_encryption_key_draws_a_warning_that_does_not_quote_it() {
    let mut world = World::new();
    world.set_env("KEY", "hunter2");
    let daemon = Daemon::start(&world, &format!("[store]\nencryption_key_env = 'KEY'\n{WORKERS}"));
    let checked = world.command("check").env("REKINDLE_TOKEN", OPERATOR).env("VIEWER_TOKEN", "other").finish().exits(0);
    for said in [daemon.logs(), checked.stdout] {
        assert!(said.contains("encryption key has fewer than 32 characters") && !said.contains("hunter2"), "{said}");
    }
}
