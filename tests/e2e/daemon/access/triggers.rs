use serde_json::json;

use super::{As, SLOW, config, denied, id_of, wiped};
use crate::support::{Daemon, OPERATOR, World};

#[test]
fn a_trigger_wipes_through_its_rule_and_in_no_other_way() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, "", "approval = true"));
    let alerts = As(&daemon, "alerts");
    let waiting = id_of(As(&daemon, OPERATOR).post("/hooks/slow", json!({"host": "web-1"})), 201);
    let before = daemon.wait_for_state(&waiting, "awaiting_approval");

    denied(alerts.rebuild("48"), "trigger");
    denied(alerts.decide(&waiting, "approve"), "trigger");
    alerts.post("/hooks/sick", json!({"host": "web-1"})).is(403);
    daemon.wait_for_state(&id_of(alerts.post("/hooks/sick", json!({"host": "web-2"})), 201), "refused");
    assert_eq!(daemon.run(&waiting), before);
    assert!(world.sim.ledger().writes().is_empty());

    let id = id_of(alerts.post("/hooks/sick", json!({"host": "worker-1"})), 201);
    assert_eq!(daemon.wait_for_state(&id, "succeeded")["trigger"]["by"], "alerts");
    assert_eq!(wiped(&world), ["47"]);
}

#[test]
fn a_trigger_does_not_learn_which_other_rules_exist() {
    let world = World::new();
    let hidden = SLOW.replace("'slow'", "'hidden'").replace("'web'", "'workers'");
    let daemon = Daemon::start(&world, &(config(&world, "approval = true", "") + &hidden));
    let (alerts, event) = (As(&daemon, "alerts"), json!({"host": "worker-1"}));

    let of_no_rule = alerts.post("/hooks/unknown", event.clone()).is(403).text;
    for path in ["/hooks/hidden", "/hooks/sick/", "/hooks/sickly", "/hooks", "/v1/unknown"] {
        assert_eq!(alerts.post(path, event.clone()).is(403).text, of_no_rule);
        assert_eq!(alerts.get(path).is(403).text, of_no_rule);
    }
    let id = id_of(As(&daemon, OPERATOR).post("/hooks/hidden", event.clone()), 201);
    let joined = alerts.post("/hooks/sick", event).is(200).text;
    assert!(joined.contains(&id) && !joined.contains("hidden"), "{joined}");
    assert!(!alerts.get("/metrics").is(200).text.contains("hidden"));
}
