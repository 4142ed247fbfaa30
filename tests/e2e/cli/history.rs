//! `runs list --since --by --wipes`, and the name that a local run is recorded under.

use super::{REBUILD, id};
use crate::support::nats::{NEW, NatsServer};
use crate::support::{Daemon, Run, VIEWER, World, eventually};

/// Leaves the store as an earlier release would have: no index, and summaries that say neither who nor whether it wiped.
const DOWNGRADE: &str = "
    DROP TRIGGER history_added; DROP TRIGGER history_changed; DROP TRIGGER history_removed;
    DROP TABLE history_members; DROP TABLE history_groups; DROP TABLE history_backlog;
    UPDATE entries SET value = CAST(json_remove(CAST(value AS TEXT), '$.doc.by', '$.doc.wiped') AS BLOB)
        WHERE key LIKE 'history.%'";

#[test]
fn an_earlier_releases_history_is_filtered_by_a_command_and_after_an_import_into_jetstream() {
    let mut world = World::new();
    let wipe = world.run(REBUILD).exits(0).json();
    world.set_env("USER", "ci");
    let dry_run = world.run(&format!("{REBUILD} --dry-run")).exits(0).json();
    rusqlite::Connection::open(world.path("state/rekindle.db")).unwrap().execute_batch(DOWNGRADE).unwrap();
    world.run("store export backup").exits(0);

    let [wipe, dry_run] = [id(&wipe), id(&dry_run)];
    let cases: [(&str, &[&str]); 7] = [
        ("--since 7d --by tester --wipes --server web-1", &[wipe]),
        ("--search EB-1", &[dry_run, wipe]),
        ("--search 4", &[]),
        ("--by ci", &[dry_run]),
        ("--by ci --wipes", &[]),
        ("--since 2020-01-01T02:00:00+02:00", &[dry_run, wipe]),
        ("--since 2999-01-01", &[]),
    ];
    let check = |world: &World| {
        for (filters, expected) in cases {
            assert_eq!(world.runs(filters).iter().map(id).collect::<Vec<_>>(), expected, "{filters}");
        }
        world.run("runs list --since yesterday").exits(2).says("such as 7d");
    };
    check(&world);

    let nats = NatsServer::single(NEW);
    world.set_env("REKINDLE_KEY", "5f".repeat(32));
    let store = "[store]\nkind = 'jetstream'\nencryption_key_env = 'REKINDLE_KEY'\n";
    let daemon = Daemon::start(&world, &format!("{store}{}", nats.config_section()));
    assert!(daemon.runs().is_empty());
    world.run("store import backup").exits(0);
    eventually("the daemon to hear of the import", || daemon.runs().len() == 2);
    assert_eq!(id(&daemon.get("/v1/runs?wipes=false&since=1h")["runs"][0]), dry_run);
    daemon.request("GET", "/v1/runs?since=7").send().is(400);
    world.set_env("REKINDLE_URL", &daemon.url);
    world.set_env("REKINDLE_TOKEN", VIEWER);
    check(&world);
}

#[test]
fn a_local_run_is_recorded_under_the_users_name_whatever_the_environment_lacks() {
    let mut world = World::new();
    let by = |world: &World| world.run(&format!("{REBUILD} --dry-run")).exits(0).json()["trigger"]["by"].take();
    world.set_env("USER", "");
    world.set_env("LOGNAME", "from-cron");
    assert_eq!(by(&world), "from-cron");

    world.env.retain(|name, _| name != "USER" && name != "LOGNAME");
    let system = world.program("sh").args(["-c", "id -un 2>/dev/null >name && cat name || echo uid $(id -u)"]).finish();
    assert_eq!(by(&world), system.stdout.trim());
}
