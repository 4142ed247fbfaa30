//! `require_pool` and `from_pool`.

use rekindle_sim::Cloud;
use serde_json::{Value, json};

use super::rig::{Expect, Rig};
use crate::api::{Control, Service, State, Submission, Trigger, TriggerKind};

const GOOD: &str = "#!/bin/sh\necho good\n";

fn nodes() -> (Rig, Vec<String>) {
    let input = format!("input = {{ image = 'debian-13', user_data = {GOOD:?} }}");
    let config = format!("[pools.nodes]\nselector = 'role=node'\n{input}\n[pools.bare]\nserver_ids = [43]");
    let rig = Rig::new(Cloud::Hetzner).configured(&config);
    let ids = rig.add_nodes(2);
    (rig, ids)
}

async fn error_of(rig: &Rig, action: &str, input: Value) -> String {
    rig.command()
        .submit(Submission::new(action, input, Trigger::new(TriggerKind::Cli)))
        .await
        .err()
        .unwrap()
        .to_string()
}

#[tokio::test(start_paused = true)]
async fn without_its_config_a_request_that_requires_a_pool_changes_nothing() {
    let (rig, ids) = nodes();
    let rig = rig.configured("");
    let requests = [
        ("server_rebuild", json!({"server_id": ids[0], "require_pool": "nodes"})),
        ("server_power", json!({"server_id": ids[0], "operation": "reset", "require_pool": "nodes"})),
        ("server_rollout", json!({"action": "server_rebuild", "server_ids": ids, "require_pool": "nodes"})),
    ];
    for (action, input) in requests {
        let error = error_of(&rig, action, input).await;
        assert!(error.contains("no pool \"nodes\"") && error.contains("no config file was found"), "{error}");
    }
    assert_eq!(rig.sim.ledger().writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_server_outside_the_required_pool_is_refused_and_stops_its_whole_rollout() {
    let (rig, ids) = nodes();
    let rollout =
        |last: &str| json!({"action": "server_rebuild", "server_ids": [ids[0], last], "require_pool": "nodes"});
    for outsider in ["42", "43"] {
        let run = rig.run("server_rebuild", json!({"server_id": outsider, "require_pool": "nodes"})).await;
        run.is(State::Refused, "not a member of pool nodes");
        rig.run("server_rollout", rollout(outsider)).await.is(State::Refused, "none was touched");
    }
    let other = json!({"action": "server_rebuild", "pool": "bare", "require_pool": "nodes"});
    assert!(error_of(&rig, "server_rollout", other).await.contains("make them agree"));
    assert_eq!(rig.sim.ledger().writes().len(), 0);

    rig.run("server_rollout", rollout(&ids[1])).await.is(State::Succeeded, "2 of 2");
}

#[tokio::test(start_paused = true)]
async fn from_pool_starts_from_the_pools_input_however_the_servers_are_named() {
    let (rig, ids) = nodes();
    let rollout = |field: &str, value: Value| json!({"action": "server_rebuild", field: value, "from_pool": true});
    let requests = [
        ("server_rebuild", json!({"server_name": "node-1", "from_pool": true})),
        ("server_rebuild", json!({"server_id": ids[1], "from_pool": true, "image": null})),
        ("server_rollout", rollout("pool", "nodes".into())),
        ("server_rollout", rollout("selector", "role=node".into())),
        ("server_rollout", rollout("server_ids", json!(ids))),
        ("server_rollout", rollout("servers", json!([{"server_id": ids[0], "image": "debian-12"}]))),
    ];
    for (action, input) in requests {
        assert_eq!(rig.run(action, input).await.state, State::Succeeded);
    }
    let ledger = rig.sim.ledger();
    assert!(ledger.wipes().iter().all(|wipe| wipe.user_data.as_deref() == Some(GOOD)));
    let images: Vec<_> = ledger.wipes().iter().map(|wipe| wipe.image.as_deref().unwrap()).collect();
    assert_eq!(images, [vec!["debian-13"; 8], vec!["debian-12"]].concat());
}

#[tokio::test(start_paused = true)]
async fn from_pool_is_refused_where_there_is_no_one_input() {
    let (rig, ids) = nodes();
    for (id, says) in [("42", "is in no pool"), ("43", "pool bare has no `input`"), ("999999", "no such server")] {
        let error = error_of(&rig, "server_rebuild", json!({"server_id": id, "from_pool": true})).await;
        assert!(error.contains(says), "{error}");
    }
    let mixed = json!({"action": "server_rebuild", "server_ids": [ids[0], "43"], "from_pool": true});
    rig.run("server_rollout", mixed).await.is(State::Refused, "not a member of pool nodes");
    assert_eq!(rig.sim.ledger().writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_repeats_the_input_that_the_pool_had() {
    let (rig, ids) = nodes();
    rig.command().set_freeze(true, "tester").await.unwrap();
    let refused = rig.run("server_rebuild", json!({"server_id": ids[0], "from_pool": true})).await;
    rig.command().set_freeze(false, "tester").await.unwrap();
    let edited = rig.config.replace("good", "later");
    let rig = rig.configured(&edited);

    assert_eq!(rig.control(&refused.id, Control::Retry).await.state, State::Succeeded);
    assert_eq!(rig.sim.server(&ids[0]).unwrap().user_data.as_deref(), Some(GOOD));
}

#[tokio::test(start_paused = true)]
async fn the_warning_of_earlier_user_data_points_to_from_pool_where_that_would_help() {
    let (rig, ids) = nodes();
    for (id, points) in [(ids[0].as_str(), true), ("43", false)] {
        let warnings = rig.run("server_rebuild", json!({"server_id": id, "dry_run": true})).await.warnings;
        assert!(
            warnings[0].contains("earlier user data") && warnings[0].contains("`from_pool`") == points,
            "{warnings:?}"
        );
    }
}
