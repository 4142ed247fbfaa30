//! What others have left in a daemon's store, and commands that share it.

use super::{WORKERS, list, rebuild};
use crate::support::{Daemon, Run, World, eventually};

fn database(world: &World) -> rusqlite::Connection {
    rusqlite::Connection::open(world.path("state/rekindle.db")).unwrap()
}

#[test]
fn an_unreadable_run_is_named_in_the_log_the_metrics_and_the_list_until_it_is_discarded() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    let ids = ["47", "48"].map(|server| rebuild(&daemon, server));
    ids.iter().for_each(|id| drop(daemon.wait_for_state(id, "succeeded")));
    let key = format!("run.{}", ids[0]);
    database(&world).execute("UPDATE entries SET value = CAST('{' AS BLOB) WHERE key = ?1", [&key]).unwrap();

    let page = daemon.get("/v1/runs");
    assert_eq!((list(&page["runs"]).len(), list(&page["unreadable"])), (1, &[key.as_str().into()][..]));
    let metrics = || daemon.anonymous("GET", "/metrics").send().is(200).text;
    assert!(daemon.logs().contains(&format!("cannot read {key}")));
    assert!(metrics().contains("rekindle_unreadable_documents 1\n"));
    world.run("runs list").exits(0).says(&ids[1]).says(&format!("rekindle store discard {key}"));

    world.run(&format!("store discard run.{}", ids[1])).exits(2).says("can be read");
    world.run("store discard nothing").exits(2).says("holds no");
    world.run(&format!("store discard {key}")).exits(0).says(&format!("discarded.{key}"));
    assert!(metrics().contains("rekindle_unreadable_documents 0\n"));
    assert!(!world.run("runs list").exits(0).stderr.contains("discard"));
}

#[test]
fn a_command_with_another_config_leaves_the_daemons_pool_alone() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, WORKERS);
    daemon.wait_for_state(&rebuild(&daemon, "48"), "succeeded");
    let own = world.write("other.toml", "");
    let command = |line: &str| world.command(line).arg("--config").arg(&own).finish();
    let wipe = "run server_rebuild --account hetzner --server-id 47 --yes";
    command(wipe).exits(2).says("pool workers").says("rekindle.toml").says("store forget-pool workers");
    assert_eq!(world.sim.wipes_of("47"), 0);

    daemon.stop();
    command("store forget-pool nothing").exits(2).says("no pool");
    command("store forget-pool workers").exits(0);
    command(wipe).exits(0);
}

#[test]
fn a_retention_pass_that_fails_is_a_warning() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, WORKERS);
    let stuck = r#"
        INSERT INTO entries (key, revision, value)
            VALUES ('expiry.000000000001.run.x', 1, CAST('{"format":1,"doc":"run.x"}' AS BLOB));
        CREATE TRIGGER stuck BEFORE DELETE ON entries WHEN old.key LIKE 'expiry.%'
            BEGIN SELECT RAISE(ABORT, 'disk error'); END;"#;
    database(&world).execute_batch(stuck).unwrap();
    assert!(daemon.reload(&world, WORKERS));
    let is_warning =
        |line: &str| line.contains("WARN") && line.contains("erase old user data") && line.contains("disk error");
    eventually("the warning", || daemon.logs().lines().any(is_warning));
}
