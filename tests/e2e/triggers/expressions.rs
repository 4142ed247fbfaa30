//! What a rule's expressions make of an event's text.

use super::*;

#[test]
fn a_rule_names_the_server_from_an_alerts_instance() {
    let world = World::new();
    let rule = alert_rule("workers").replace("'event.labels.host'", "\"event.labels.instance.split(':')[0]\"");
    let daemon = Daemon::start(&world, &(rule + WORKERS));
    let mut firing = alert("firing", "exporter");
    firing["labels"]["instance"] = json!("worker-1:9100");

    daemon.post("/hooks/alerts", notification([firing])).is(201);

    assert_all(&finished(&daemon, 1), "succeeded");
    assert_wiped(&world, &[("47", 1)]);
}

#[test]
fn an_event_that_would_use_up_the_memory_is_refused_and_the_next_one_runs() {
    let world = World::new();
    let rule = "[[rules]]\nname = 'named'\nwebhook = 'json'\nserver_name = \"event.host.replace('N', event.number)\"\n\
                pool = 'workers'\naction = 'server_rebuild'\n";
    let daemon = Daemon::start(&world, &format!("{rule}{WORKERS}"));

    let huge = json!({"host": "N".repeat(400_000), "number": "1".repeat(400_000)});
    assert!(daemon.post("/hooks/named", huge).is(400).text.contains("more than 32 MiB"));
    daemon.post("/hooks/named", json!({"host": "worker-N", "number": "2"})).is(201);

    finished(&daemon, 1);
    assert_wiped(&world, &[("48", 1)]);
}
