use rekindle_sim::{Cloud, Ledger};
use serde_json::{Value, json};

use crate::{Client, pass, start};

#[tokio::test(start_paused = true)]
async fn the_simulator_can_be_steered_and_read_over_http() {
    let (sim, client) = start(Cloud::Hetzner);
    let control = Client { base: "/_sim".into(), token: String::new(), sim: sim.clone() };
    control.send("PATCH", "/options", json!({"durations": {"wipe": 10}})).await;
    let added = control.send("POST", "/servers", json!({"name": "new", "labels": {"a": "1", "b": "2"}})).await.body;
    assert_eq!(added["id"], "50");
    control.send("PATCH", "/servers/50/during-wipe", json!({"labels": {"a": null}})).await;
    control.send("POST", "/faults", json!({"kind": {"reply_lost": "bad_gateway"}, "path": "/rebuild"})).await;

    assert_eq!(client.rebuild("50").await.unwrap().status, 502);
    pass(9.0).await;
    assert!(sim.is_busy("50"));
    pass(1.0).await;
    assert_eq!(control.get("/servers/50").await.body["labels"], json!({"b": "2"}));
    assert_eq!(control.get("/summary").await.body["wipes"], json!({"50": 1}));
    let ledger: Ledger = serde_json::from_value(control.get("/ledger").await.body).unwrap();
    assert_eq!((ledger.requests.len(), ledger.wipes_of("50")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_bad_control_request_says_why_and_changes_nothing() {
    let (sim, client) = start(Cloud::Hetzner);
    let control = Client { base: "/_sim".into(), ..client };
    let before = (sim.options(), sim.servers(Cloud::Hetzner));
    let mistakes = [
        ("PATCH", "/options", json!({"durations": {"wipe": -1}}), "seconds"),
        ("PATCH", "/options", json!({"duration": {}}), "unknown field"),
        ("POST", "/faults", json!({"kind": "fire"}), "unknown variant"),
        ("POST", "/servers", json!({"id": "42"}), "taken"),
        ("POST", "/servers", json!({"id": "web"}), "digits"),
        ("PATCH", "/servers/42", json!({"cloud": "vultr"}), "cannot change"),
        ("DELETE", "/servers/1", Value::Null, "no such server"),
    ];
    for (method, path, body, reason) in mistakes {
        let reply = control.send(method, path, body).await;
        assert!(reply.status >= 400 && reply.body["error"].as_str().unwrap().contains(reason), "{}", reply.body);
    }
    assert_eq!((sim.options(), sim.servers(Cloud::Hetzner)), before);
}
