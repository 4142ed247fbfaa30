//! A document that cannot be read is reported, can be cleared, and stops nothing else.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::limits::{REBUILD, failing, pool, wipes};
use super::rig::{Expect, Process, Rig};
use crate::api::{Error, RunQuery, Service, State, Submission, Trigger, TriggerKind};
use crate::store::Store;

async fn edit(rig: &Rig, key: &str, change: impl FnOnce(&mut Value)) {
    let entry = rig.store.get(key).await.unwrap();
    let mut stored = entry.as_ref().map_or(json!({}), |entry| serde_json::from_slice(&entry.value).unwrap());
    change(&mut stored);
    rig.store.put(key, stored.to_string().into(), entry.map(|entry| entry.revision)).await.unwrap();
}

pub async fn spoil(rig: &Rig, key: &str) {
    edit(rig, key, |stored| stored["format"] = 99.into()).await;
}

async fn reported(process: &Process) -> Vec<String> {
    let keys = process.runs(RunQuery::default()).await.unwrap().unreadable;
    let gauge = format!("rekindle_unreadable_documents {}\n", keys.len());
    assert!(process.render_metrics().await.contains(&gauge), "{gauge}");
    keys
}

fn keyed(id: &str) -> Value {
    json!({"server_id": id, "idempotency_key": id})
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_run_keeps_its_server_until_it_is_discarded_and_its_key_never_wipes_again() {
    let rig = pool("max_unavailable = 3");
    let killed = rig.daemon();
    let mut ids = Vec::new();
    for server in ["47", "48"] {
        ids.push(killed.begin(REBUILD, keyed(server)).await.id);
    }
    sleep(Duration::from_secs(1)).await;
    drop(killed);
    let key = format!("run.{}", ids[0]);
    edit(&rig, &key, |stored| stored["doc"]["run"]["order"]["trigger"]["kind"] = "newer".into()).await;

    let daemon = rig.daemon();
    daemon.settled(&ids[1]).await.is(State::Succeeded, "");
    let behind = daemon.begin(REBUILD, json!({"server_id": "47", "image": "debian-12"})).await.id;
    daemon.until(&behind, |run| run.message.contains("cannot be read")).await;
    assert_eq!(reported(&daemon).await, [key.as_str()]);
    assert_eq!(daemon.reset_pool("workers", "tester").await.unwrap().unavailable[0].server_id, "47");
    assert!(daemon.run(&ids[0]).await.unwrap_err().to_string().contains(&format!("store discard {key}")));
    assert_eq!(rig.command().resume(None).await.unwrap().len(), 1);

    assert!(matches!(daemon.discard(&format!("run.{}", ids[1])).await, Err(Error::Conflict(_))));
    sleep(Duration::from_secs(60)).await;
    let copy = rig.command().discard(&key).await.unwrap().unwrap();
    assert!(rig.dump("discarded.").await.starts_with(&copy) && rig.dump("discarded.").await.contains("newer"));
    daemon.settled(&behind).await.is(State::Succeeded, "");
    assert_eq!((reported(&daemon).await, daemon.pools().await.unwrap()[0].unavailable.len()), (vec![], 0));
    let repeat = daemon.submit(Submission::new(REBUILD, keyed("47"), Trigger::new(TriggerKind::Nats))).await;
    assert!(matches!(repeat, Err(Error::Conflict(_))));
    assert_eq!(wipes(&rig), [2, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_document_of_any_other_kind_leaves_the_other_servers_and_every_listing_alone() {
    let keys = [
        "expiry.000000000001.run.x",
        "history.0000000000000001.x",
        "history.9999999999999998.x",
        "join.x",
        "lock.hetzner.47",
        "node.x",
        "open.x",
        "outbox.nats.0000000000000001.x",
        "pool.web",
        "pools",
        "schedule.x",
        "sequence",
        "server.hetzner.47",
    ];
    for key in keys {
        let rig = pool("[pools.web]\nselector = 'role=web'");
        spoil(&rig, key).await;
        let daemon = rig.daemon();
        daemon.perform(REBUILD, json!({"server_id": "48", "image": "debian-12"})).await.is(State::Succeeded, "");
        assert_eq!(daemon.runs(RunQuery::default()).await.unwrap().runs.len(), 1, "{key}");
        assert!(daemon.pools().await.unwrap().iter().any(|pool| pool.name == "workers"), "{key}");
        assert!(
            daemon.status(Default::default()).await.unwrap().servers.iter().any(|server| server.server_id == "48"),
            "{key}"
        );
        daemon.engine.0.retention.catch_up().await.unwrap();
        // A daemon removes the heartbeat of a dead process by itself.
        if key != "node.x" {
            rig.command().discard(key).await.unwrap();
        }
        assert_eq!(reported(&daemon).await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_needs_an_unreadable_document_sends_nothing() {
    for key in ["lock.hetzner.47", "server.hetzner.47", "pool.workers", "freeze"] {
        let rig = pool("");
        spoil(&rig, key).await;
        let daemon = rig.daemon();
        daemon.perform(REBUILD, json!({"server_id": "47"})).await.is(State::Refused, "");
        assert_eq!((reported(&daemon).await, wipes(&rig)), (vec![key.to_owned()], [0, 0, 0]));
        daemon.discard(key).await.unwrap();
        daemon.perform(REBUILD, json!({"server_id": "47"})).await.is(State::Succeeded, "");
    }
}

#[tokio::test(start_paused = true)]
async fn the_fields_of_a_later_release_survive_this_ones_writes() {
    let rig = pool("");
    let daemon = rig.daemon();
    rig.sim.add_fault(failing("47"));
    daemon.perform(REBUILD, json!({"server_id": "47"})).await.is(State::Failed, "");
    let id = daemon.begin(REBUILD, json!({"server_id": "47"})).await.id;
    daemon.until(&id, |run| run.changed).await;
    let run = format!("run.{id}");
    let places = [
        (run.as_str(), "/doc/run"),
        (run.as_str(), "/doc/run/order"),
        (run.as_str(), "/doc/run/journal/steps/0"),
        ("server.hetzner.47", "/doc"),
        ("pool.workers", "/doc"),
        ("pool.workers", "/doc/failures/0"),
    ];
    for (key, pointer) in places {
        edit(&rig, key, |stored| stored.pointer_mut(pointer).unwrap()["later"] = pointer.into()).await;
    }
    daemon.settled(&id).await.is(State::Succeeded, "");
    for (key, pointer) in places {
        edit(&rig, key, |stored| assert_eq!(stored.pointer(pointer).unwrap()["later"], pointer, "{key}")).await;
    }
}
