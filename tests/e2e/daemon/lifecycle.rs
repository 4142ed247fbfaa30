use std::fs::File;
use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{GATE, WORKERS, rebuild, text};
use crate::support::{Daemon, OPERATOR, Run, World, eventually, tool};

#[test]
fn the_daemon_does_not_start_without_a_token_of_its_own_for_each_name() {
    let mut world = World::new();
    world.config(&format!("[server]\nlisten = '127.0.0.1:0'\n{WORKERS}"));
    world.run("serve").exits(2).says("REKINDLE_TOKEN");
    world.command("serve").env("REKINDLE_TOKEN", " ").finish().exits(2).says("REKINDLE_TOKEN");

    world.set_env("REKINDLE_TOKEN", OPERATOR);
    world.config("[server]\nlisten = '127.0.0.1:0'\n[tokens.wall]\ntoken_env = 'REKINDLE_TOKEN'\nrole = 'viewer'");
    let refused = world.run("serve").exits(2).says("same value");
    assert!(!refused.stderr.contains(OPERATOR));
}

#[test]
fn an_address_in_use_is_named() {
    let mut world = World::new();
    world.set_env("REKINDLE_TOKEN", OPERATOR);
    let taken = world.url.trim_start_matches("http://");
    world.config(&format!("[server]\nlisten = '{taken}'"));
    world.run("serve").exits(1).says(&format!("cannot listen on {taken}"));
}

#[test]
fn sighup_applies_a_good_file_and_keeps_the_old_config_for_a_bad_one() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, WORKERS);
    daemon.wait_for_state(&rebuild(&daemon, "42"), "refused");

    let web = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\n";
    assert!(daemon.reload(&world, web));
    daemon.wait_for_state(&rebuild(&daemon, "42"), "succeeded");

    assert!(!daemon.reload(&world, &format!("{WORKERS}max_unavailible = 2")));
    assert!(daemon.logs().contains("max_unavailable"), "the nearest key is named");
    assert!(!daemon.reload(&world, &format!("{WORKERS}[tokens.ci]\ntoken_file = 'absent'\nrole = 'operator'")));
    daemon.wait_for_state(&rebuild(&daemon, "43"), "succeeded");
    daemon.wait_for_state(&rebuild(&daemon, "47"), "refused");
}

#[test]
fn a_named_token_signs_its_runs_until_a_reload_replaces_it() {
    const OLD: &str = "old-token-3f1c9a7e5b2d8046";
    const NEW: &str = "new-token-8e0a4c6f1d7b3952";
    let world = World::new();
    world.write("ci.token", format!("\u{feff}{OLD}\r\n"));
    let config = format!("{WORKERS}approval = true\n[tokens.ci]\ntoken_file = 'ci.token'\nrole = 'operator'");
    let mut daemon = Daemon::start(&world, &config);
    let request = json!({"action": "server_rebuild", "input": {"server_id": "47"}});
    let run = daemon.anonymous("POST", "/v1/runs").token(OLD).json(&request).send().is(201).json();
    assert_eq!(run["trigger"]["by"], "ci");
    let stream = daemon.anonymous("GET", &format!("/v1/runs/{}/events", text(&run["id"]))).token(OLD).open().unwrap();

    world.write("ci.token", NEW);
    assert!(daemon.reload(&world, &config));
    stream.read().expect("the withdrawn token's stream to end").is(200);
    daemon.anonymous("GET", "/v1/me").token(OLD).send().is(401);
    let me = daemon.anonymous("GET", "/v1/me").token(NEW).send().is(200).json();
    assert_eq!(me, json!({"name": "ci", "role": "operator"}));
}

#[test]
fn sigterm_stops_cleanly_with_clients_attached_and_the_next_start_resumes_every_run() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}"));
    let running = rebuild(&daemon, "47");
    eventually("the wipe", || world.sim.wipes_of("47") == 1);
    let queued = rebuild(&daemon, "48");
    let stream = daemon.request("GET", &format!("/v1/runs/{running}/events")).open().unwrap();
    let mut stalled = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    write!(stalled, "POST /v1/runs HTTP/1.1\r\nauthorization: Bearer {OPERATOR}\r\ncontent-length: 9\r\n\r\n{{")
        .unwrap();

    daemon.stop().says("the next start resumes");
    stream.read().expect("the stream to end in good order");
    assert_eq!(world.sim.wipes_of("48"), 0);

    world.let_pass("47");
    world.let_pass("48");
    daemon.restart(&world);
    daemon.wait_for_state(&running, "succeeded");
    daemon.wait_for_state(&queued, "succeeded");
    assert_eq!((world.sim.wipes_of("47"), world.sim.wipes_of("48")), (1, 1));
}

#[test]
fn metrics_count_runs_steps_and_cloud_requests_in_a_form_that_prometheus_reads() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    daemon.wait_for_state(&rebuild(&daemon, "47"), "succeeded");
    let scrape = || daemon.anonymous("GET", "/metrics").send().is(200).text;
    let has = |parts: &[&str]| {
        scrape().lines().any(|line| line.starts_with("rekindle_") && parts.iter().all(|part| line.contains(part)))
    };
    eventually("the run to be counted", || has(&["runs", r#"state="succeeded""#, "} 1"]));
    for parts in [&["step", "seconds"][..], &["cloud_requests", "prod"], &["allowance", "prod"]] {
        assert!(has(parts), "no metric with {parts:?} in\n{}", scrape());
    }
    let page = File::open(world.write("metrics.txt", scrape())).unwrap();
    // Exit code 3 is for advice on naming, which promtool gives by the older text format's rules.
    let checked = world.program(tool("promtool")).args(["check", "metrics"]).stdin(page).finish();
    assert!(matches!(checked.code, Some(0 | 3)), "{checked}");
}

#[test]
fn json_logs_are_one_object_a_line_and_carry_the_run_id() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("log_format = 'json'\n{WORKERS}"));
    let id = rebuild(&daemon, "47");
    daemon.wait_for_state(&id, "succeeded");
    let logs = daemon.stop().stderr;
    let records: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let of_the_run = |record: &&Value| record["run_id"] == id || record["span"]["run_id"] == id;
    assert!(records.iter().filter(of_the_run).any(|record| record.to_string().contains("succeeded")), "{logs}");
}
