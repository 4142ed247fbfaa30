//! Rules that name their server by its address.

use serde_json::json;

use super::*;

const RULE: &str = "
[[rules]]
name = 'down'
webhook = 'json'
server_ip = 'event.instance'
pool = 'workers'
action = 'server_rebuild'
";

#[test]
fn a_rule_finds_a_member_by_what_prometheus_calls_its_instance() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{RULE}{WORKERS}"));
    let deliver = |key, instance: String| {
        daemon.request("POST", "/hooks/down").header("Idempotency-Key", key).json(&json!({"instance": instance})).send()
    };
    let [member, outsider] = ["48", "42"].map(|id| world.sim.server(id).unwrap().ip);

    deliver("a", format!("{member}:9100")).is(201);
    let run = &finished(&daemon, 1)[0];
    assert_eq!((&run["server_name"], &run["input"]["server_ip"]), (&json!("worker-2"), &json!(member)));
    deliver("a", format!("[::ffff:{member}]:9100")).is(200);
    deliver("b", format!("{outsider}:9100")).is(201);
    assert!(deliver("c", "worker-1:9100".into()).is(400).text.contains("is not an address"));
    finished(&daemon, 2);
    assert_wiped(&world, &[("48", 1)]);
}
