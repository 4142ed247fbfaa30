//! The `secrets` hook as a real program, and what hooks find in their environment.

use serde_json::{Value, json};

use super::{REBUILD, id};
use crate::support::World;

const MARKER: &str = "marker-7Qx2hunter";

fn with_hooks(hooks: &[(&str, &str)], more: &str) -> World {
    let world = World::new();
    let hooks: String =
        hooks.iter().map(|(name, script)| format!("{name} = ['sh', '-c', {}]\n", json!(script))).collect();
    world.config(&format!("[pools.web]\naccount = 'prod'\nselector = 'role=web'\n{hooks}{more}"));
    world.write("values.json", json!({"token": MARKER}).to_string());
    world.write("join.sh", "#!/bin/sh\njoin {{ rekindle.secret.token }}\n");
    world
}

#[test]
fn hooks_know_their_server_pool_and_trigger_and_inherit_only_what_is_listed() {
    let mut world = with_hooks(&[("before", "env > seen")], "hook_env = ['LISTED', 'UNSET']");
    world.set_env("LISTED", "yes");
    world.set_env("UNLISTED", "no");
    world.sim.change_server("42", |server| drop(server.labels.insert("note".into(), "a \"b\" $(c)".into())));

    world.run("check").exits(0).says("UNSET is in `hook_env`, but is not set");
    world.run(REBUILD).exits(0);

    let seen = std::fs::read_to_string(world.path("seen")).unwrap();
    let value = |name: &str| seen.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let server = world.sim.server("42").unwrap();
    assert_eq!(serde_json::from_str::<Value>(value("REKINDLE_SERVER_LABELS").unwrap()).unwrap(), json!(server.labels));
    assert_eq!(value("REKINDLE_SERVER_PRIVATE_IP"), Some(&*server.private_networks[0].ip.to_string()));
    let names = ["REKINDLE_POOL", "REKINDLE_TRIGGER", "LISTED", "UNLISTED", "UNSET", "HCLOUD_TOKEN"];
    assert_eq!(names.map(value), [Some("web"), Some("cli"), Some("yes"), None, None, None]);
}

fn order(world: &World) -> String {
    std::fs::read_to_string(world.path("order")).unwrap_or_default().replace('\n', " ")
}

#[track_caller]
fn assert_marker_is_nowhere(world: &World, run: &Value) -> String {
    let shown = world.run(&format!("runs show {}", id(run))).stdout;
    assert!(!shown.contains(MARKER) && !run.to_string().contains(MARKER), "{shown}");
    assert!(!crate::support::is_on_disk(&world.path("state"), MARKER));
    shown
}

#[test]
fn it_runs_once_for_each_wipe_and_its_values_go_to_the_cloud_alone() {
    let note = |name: &str| format!("echo {name} >> order; cat values.json; cat values.json >&2");
    let (secrets, ready, after) = (note("secrets"), note("ready"), note("after"));
    let world = with_hooks(
        &[("before", "echo before >> order"), ("secrets", &secrets), ("ready", &ready), ("after", &after)],
        "",
    );
    let line = format!("{REBUILD} --user-data-file join.sh --if-changed");
    world.run(&format!("{line} --dry-run")).exits(0);
    assert_eq!(order(&world), "");

    let run = world.run(&line).exits(0).json();

    assert_eq!(world.sim.server("42").unwrap().user_data, Some(format!("#!/bin/sh\njoin {MARKER}\n")));
    assert!(assert_marker_is_nowhere(&world, &run).contains(r#"{"token":"[secret]"}"#));
    world.write("values.json", r#"{"token": "another"}"#);
    assert_eq!(world.run(&line).exits(0).json()["state"], "skipped");
    assert_eq!(order(&world), "before secrets ready after ");
}

#[test]
fn whatever_is_wrong_with_it_nothing_is_wiped_and_the_drain_is_undone() {
    let faults = [
        (
            "cat values.json; cat values.json >&2; echo >&2; echo no luck >&2; exit 1",
            "The secrets hook last said: no luck",
        ),
        ("cat values.json values.json", "did not print one JSON object of strings"),
        ("cut -d: -f2 values.json", "did not print one JSON object of strings"),
        (r#"echo '{"token": 7}'"#, "did not print one JSON object of strings"),
        ("yes | head -c 300000; cat values.json", "more than the limit of 256 KiB"),
        ("sed s/token/other/ values.json", "rekindle.secret.token"),
        (r#"echo '{"token": ""}'"#, "rekindle.secret.token"),
        ("sed 's/hunter/hunter; reboot/' values.json", "| json"),
    ];
    for (number, (script, says)) in faults.into_iter().enumerate() {
        let world = with_hooks(&[("before", "true"), ("secrets", script), ("after", "echo after >> order")], "");

        let run = world.run(&format!("{REBUILD} --user-data-file join.sh")).exits(2).says(says).json();

        world.assert_no_write();
        assert_eq!(order(&world), "after ");
        assert_eq!(assert_marker_is_nowhere(&world, &run).contains("no luck"), number == 0);
    }
}
