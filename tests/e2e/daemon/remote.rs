//! The CLI with `REKINDLE_URL`.

use std::io::Read;
use std::net::TcpListener;

use serde_json::json;

use super::{GATE, WORKERS, list, rebuild, stuck_rebuild, text};
use crate::support::{Daemon, OPERATOR, Run, VIEWER, World, eventually, wait_for};

const REBUILD: &str = "run server_rebuild --server-id 47 --image debian-12 --yes --json";

#[test]
fn a_run_outlives_its_command_and_repeating_the_command_rejoins_it() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}"));
    let first = daemon.client(world.command(REBUILD)).start();
    eventually("the wipe", || world.sim.wipes_of("47") == 1);
    first.kill();

    let mut second = daemon.client(world.command(REBUILD)).start();
    second.wait_for_output("joining run");
    world.let_pass("47");
    let run = second.wait().exits(0).json();
    assert_eq!((&run["state"], &run["trigger"]), (&json!("succeeded"), &json!({"kind": "cli", "by": "default"})));
    assert_eq!((daemon.runs().len(), world.sim.wipes_of("47")), (1, 1));
}

#[test]
fn a_follower_sees_the_end_of_a_run_across_a_stop_and_a_crash() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}"));
    let mut command = daemon.client(world.command(REBUILD)).start();
    command.wait_for_output("(run ");
    eventually("the wipe", || world.sim.wipes_of("47") == 1);
    daemon.stop();
    daemon.restart(&world);
    daemon.kill();
    world.let_pass("47");
    daemon.restart(&world);
    assert_eq!(command.wait().exits(0).json()["state"], "succeeded");
    assert_eq!(world.sim.wipes_of("47"), 1);
}

#[test]
fn a_daemon_that_cannot_be_used_is_an_error_and_never_a_local_run() {
    let mut world = World::new();
    let mut daemon = Daemon::start(&world, WORKERS);
    // The command keeps its cloud credential, so a local run would work.
    world.set_env("REKINDLE_URL", &daemon.url);
    world.run(REBUILD).exits(2).says("REKINDLE_TOKEN");
    let with =
        |name: &str, value: &str| world.command(REBUILD).env("REKINDLE_TOKEN", OPERATOR).env(name, value).finish();
    with("REKINDLE_TOKEN", "").exits(2).says("REKINDLE_TOKEN");
    with("REKINDLE_TOKEN", "wrong").exits(2).says("did not accept the token");
    with("REKINDLE_TOKEN", VIEWER).exits(2).says("viewer");
    let with_password =
        with("REKINDLE_URL", &daemon.url.replace("//", "//me:hunter2@")).exits(2).says("must look like");
    assert!(!with_password.stderr.contains("hunter2"));
    with("REKINDLE_URL", daemon.url.trim_start_matches("http://")).exits(2).says("must look like");
    daemon.stop();
    with("REKINDLE_URL", &daemon.url).exits(1).says("cannot reach the daemon");
    assert!(world.sim.ledger().writes().is_empty());
}

#[test]
fn a_submit_whose_reply_is_lost_is_not_sent_again() {
    let mut world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    world.set_env("REKINDLE_URL", format!("http://{}/under/a/prefix/", listener.local_addr().unwrap()));
    world.set_env("REKINDLE_TOKEN", OPERATOR);
    let command = world.start(REBUILD);

    let (mut connection, _) = wait_for("the request", || listener.accept().ok());
    let expected = b"POST /under/a/prefix/v1/runs ";
    let mut received = expected.map(|_| 0);
    connection.read_exact(&mut received).unwrap();
    assert_eq!(&received, expected);
    drop(connection);
    command.wait().exits(1).says("may have acted");
    assert!(listener.accept().is_err(), "a second request came");
}

#[test]
fn every_command_works_through_the_daemon() {
    let mut world = World::new();
    let web = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\napproval = true";
    let daemon = Daemon::start(&world, &format!("{WORKERS}input = {{ image = 'debian-12' }}\n{web}"));
    // A command that used a store of its own would find nothing in it.
    world.set_env("REKINDLE_STATE_DIR", world.path("unused").display());
    let cli =
        |line: &str, code: i32| daemon.client(world.command(&format!("{line} --json"))).finish().exits(code).json();

    let stuck = stuck_rebuild(&world, &daemon, "47");
    assert_eq!(cli(&format!("runs follow {stuck}"), 3)["state"], "needs_attention");
    assert_eq!(cli(&format!("runs resolve {stuck} --abandon"), 1)["state"], "failed");
    cli("pools reset workers", 0);
    assert_eq!(list(&cli("pools list", 0)).len(), 2);

    let waiting = rebuild(&daemon, "42");
    daemon.wait_for_state(&waiting, "awaiting_approval");
    cli(&format!("runs approve {waiting}"), 0);
    assert_eq!(daemon.wait_for_state(&waiting, "succeeded")["decisions"][0]["by"], "default");

    let rollout = cli("rollout server_rebuild --pool workers --image debian-12 --yes", 0);
    assert_eq!(list(&rollout["members"]).len(), 3);
    assert_eq!(cli(&format!("runs show {}", text(&rollout["id"])), 0)["id"], rollout["id"]);
    assert_eq!(list(&cli("runs list --state failed", 0)).len(), 1);
    assert!(list(&cli("status --pool workers", 0)).iter().all(|server| server["standing"] == "current"));
    assert!(list(&cli("runs resume", 0)).is_empty());
    daemon.client(world.command("runs show ../freeze")).finish().exits(2);

    daemon.client(world.command("freeze")).finish().exits(0);
    assert_eq!(daemon.get("/v1/freeze")["by"], "default");
    daemon.client(world.command("unfreeze")).finish().exits(0);
    assert_eq!(daemon.get("/v1/freeze")["frozen"], false);
    assert!(!world.path("unused").exists());
}
