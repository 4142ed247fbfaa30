//! The `secrets` hook as a real program, and what hooks find in their environment.

use serde_json::{Value, json};

use super::REBUILD;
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

    world.run(REBUILD).exits(0);

    let seen = std::fs::read_to_string(world.path("seen")).unwrap();
    let value = |name: &str| seen.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let server = world.sim.server("42").unwrap();
    assert_eq!(serde_json::from_str::<Value>(value("REKINDLE_SERVER_LABELS").unwrap()).unwrap(), json!(server.labels));
    assert_eq!(value("REKINDLE_SERVER_PRIVATE_IP"), Some(&*server.private_networks[0].ip.to_string()));
    let names = ["REKINDLE_POOL", "REKINDLE_TRIGGER", "LISTED", "UNLISTED", "UNSET", "HCLOUD_TOKEN"];
    assert_eq!(names.map(value), [Some("web"), Some("cli"), Some("yes"), None, None, None]);
}
