//! A run that is resumed from a journal which another release wrote.

use std::time::Duration;

use rekindle_actions::Journal;
use rekindle_sim::{Cloud, Sim};
use serde_json::{Value, json};

use super::iso_and_snapshot::HETZNER_ISO;
use super::rig::{Expect, Rig};
use super::{latitude, stackit, vultr};
use crate::api::{Control, Resolution, Service, State};
use crate::store::Store;

type Input = fn(&Sim) -> Value;

const WIPES: [(Cloud, &str, Input); 4] = [
    (Cloud::Hetzner, "server_rebuild", |_| json!({"server_id": "42", "snapshot_first": true, "iso": HETZNER_ISO})),
    (Cloud::Vultr, "server_rebuild", |_| json!({"server_name": "vm-1", "user_data": vultr::USER_DATA})),
    (Cloud::Latitude, "server_reinstall", latitude::sweep_input),
    (Cloud::Stackit, "server_recreate", stackit::sweep_input),
];

/// The steps of the journal, wherever the document has it.
fn steps_in(document: &mut Value) -> Option<&mut Vec<Value>> {
    let mut fields = document.as_object_mut()?.iter_mut();
    fields.find_map(|(name, value)| if name == "steps" { value.as_array_mut() } else { steps_in(value) })
}

async fn edit_steps(rig: &Rig, id: &str, edit: impl FnMut(&mut Value)) {
    let entry = rig.store.get(&format!("run.{id}")).await.unwrap().unwrap();
    let mut document: Value = serde_json::from_slice(&entry.value).unwrap();
    steps_in(&mut document).unwrap().iter_mut().for_each(edit);
    rig.store.put(&entry.key, document.to_string().into(), Some(entry.revision)).await.unwrap();
}

/// Kills a run just after its wipe was accepted.
async fn killed_after_its_wipe(rig: &Rig, action: &str, input: Input) -> String {
    let killed = rig.command();
    let id = killed.begin(action, input(&rig.sim)).await.id;
    let wipes = ["rebuild", "reinstall", "delete the old server"];
    let is_wipe = |name: &str| wipes.contains(&name);
    killed.until(&id, |run| run.steps.iter().any(|step| is_wipe(&step.name) && step.state == "done")).await;
    id
}

async fn resume(rig: &Rig, id: &str) -> crate::api::Run {
    let command = rig.command();
    let resumed = async {
        loop {
            command.resume(None).await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! { run = command.settled(id) => run, never = resumed => never }
}

fn rig(cloud: Cloud) -> Rig {
    let rig = Rig::new(cloud);
    // Long enough to be under way still when another process takes the run over.
    rig.sim.configure(|options| options.durations.wipe = Duration::from_secs(60));
    rig
}

fn writes(rig: &Rig) -> usize {
    rig.sim.ledger().writes().len()
}

#[tokio::test(start_paused = true)]
async fn neither_a_reworded_label_nor_a_dropped_id_makes_a_run_write_again() {
    let reword: fn(&mut Value) = |step| step["name"] = format!("once called {}", step["name"]).into();
    let drop_id: fn(&mut Value) = |step| drop(step.as_object_mut().unwrap().remove("id").unwrap());
    for (cloud, action, input) in WIPES {
        let clean = rig(cloud);
        clean.run(action, input(&clean.sim)).await.is(State::Succeeded, "");
        for edit in [reword, drop_id] {
            let rig = rig(cloud);
            let id = killed_after_its_wipe(&rig, action, input).await;
            edit_steps(&rig, &id, edit).await;
            resume(&rig, &id).await.is(State::Succeeded, "");
            assert_eq!(writes(&rig), writes(&clean), "{cloud:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_intent_that_the_replay_does_not_come_to_stops_the_run_and_nothing_is_sent() {
    for (cloud, action, input) in WIPES {
        let rig = rig(cloud);
        let id = killed_after_its_wipe(&rig, action, input).await;
        let rename = |step: &mut Value| {
            if step["intent"]["effect"] == "wipe" {
                step["id"] = "from-another-release".into();
            }
        };
        edit_steps(&rig, &id, rename).await;
        let before = writes(&rig);
        resume(&rig, &id).await.is(State::NeedsAttention, "does not come to");
        rig.control(&id, Control::Resolve(Resolution::Applied)).await.is(State::NeedsAttention, "does not come to");
        rig.control(&id, Control::Resolve(Resolution::Abandon)).await.is(State::Failed, "");
        assert_eq!(writes(&rig), before, "{cloud:?}");
    }
}

/// An older daemon finds steps by their labels, so while one may share a store they stay as they are.
#[tokio::test(start_paused = true)]
async fn every_label_still_stands_for_its_id() {
    let others: [(Cloud, &str, Input); 6] = [
        (Cloud::Stackit, "server_recreate", stackit::contrary_sweep_input),
        (Cloud::Stackit, "server_recreate", stackit::failing_sweep_input),
        (Cloud::Hetzner, "server_rebuild", |_| json!({"server_id": "42", "ready_cloud_init": true})),
        (Cloud::Hetzner, "server_power", |_| json!({"server_id": "42", "operation": "off"})),
        (Cloud::Vultr, "server_iso", |_| json!({"server_name": "vm-1", "iso": "SystemRescue", "reboot": true})),
        (
            Cloud::Hetzner,
            "server_networks",
            |_| json!({"server_id": "42", "networks": [{"network_id": 4711, "ip": "10.0.0.20"}]}),
        ),
    ];
    for (cloud, action, input) in WIPES.into_iter().chain(others) {
        let rig = Rig::new(cloud);
        let id = rig.run(action, input(&rig.sim)).await.id;
        let (mut ids, mut steps) = (Vec::new(), Vec::new());
        let take_id = |step: &mut Value| {
            ids.push(step.as_object_mut().unwrap().remove("id").unwrap());
            steps.push(step.clone());
        };
        edit_steps(&rig, &id, take_id).await;
        let journal: Journal = serde_json::from_str(&json!({"steps": steps}).to_string()).unwrap();
        assert!(ids.len() > 2, "{action} on {cloud:?}");
        assert_eq!(ids, journal.steps.iter().map(|step| step.id()).collect::<Vec<_>>());
    }
}
