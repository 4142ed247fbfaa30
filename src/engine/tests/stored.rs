//! What users have stored opens in every later release. Never edit a file in `tests/stores/`; add one per format.

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind, Loss};
use serde_json::json;

use super::rig::{Expect, Rig};
use crate::api::{Control, Resolution, RunQuery, Service, Standing, State};
use crate::clock::Clock;
use crate::store::backup;

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/format-1.jsonl");
const POOL: &str = "[pools.workers]\naccount = 'hetzner'\nselector = 'role=worker'\nmax_unavailable = 2";
const USER_DATA: &str = "#cloud-config\nruncmd: [stored]\n";

/// Leaves one run in each interesting state, and the simulator as those runs left it.
async fn history(rig: &Rig) {
    let input = |id: &str| json!({"server_id": id, "image": "debian-12", "user_data": USER_DATA, "idempotency_key": id, "timeout": "30s"});
    rig.run("server_rebuild", input("42")).await.is(State::Succeeded, "");
    rig.sim.add_fault(Fault::new(FaultKind::RequestLost(Loss::Reset)).on("POST", "/rebuild"));
    rig.run("server_rebuild", input("43")).await.is(State::NeedsAttention, "");
    rig.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/rebuild").server("48"));
    let rollout = json!({"action": "server_rebuild", "pool": "workers", "user_data": USER_DATA});
    rig.run("server_rollout", rollout).await.is(State::Failed, "");
    let killed = rig.command();
    killed.begin("server_rebuild", input("44")).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_store_of_format_1_opens_whole_and_its_journals_replay() {
    let mut rig = Rig::new(Cloud::Hetzner).configured(POOL);
    // The stored times begin here.
    rig.clock = Clock::Paused("2026-12-25T12:00:00Z".parse().unwrap(), tokio::time::Instant::now());
    history(&rig).await;
    if std::env::var_os("REKINDLE_BLESS").is_some() && !std::path::Path::new(FORMAT_1).exists() {
        backup::export(rig.store.as_ref(), std::fs::File::create(FORMAT_1).unwrap()).await.unwrap();
    }
    rig.store = Default::default();
    backup::import(rig.store.as_ref(), std::fs::read(FORMAT_1).unwrap().as_slice()).await.unwrap();

    let command = rig.command();
    let runs = command.runs(RunQuery::default()).await.unwrap().runs;
    let states: Vec<_> = runs.iter().map(|run| run.state).collect();
    use State::{Failed, NeedsAttention, Running, Succeeded};
    assert_eq!(states, [Running, Failed, Succeeded, Failed, NeedsAttention, Succeeded]);
    let found = command.runs(RunQuery { search: Some("WORKER".into()), ..RunQuery::default() }).await.unwrap().runs;
    assert_eq!(found.iter().map(|run| run.server_id.as_deref()).collect::<Vec<_>>(), [Some("48"), Some("47")]);
    assert!(command.pools().await.unwrap()[0].unavailable[0].broken);
    assert_eq!(
        command.status(crate::api::StatusQuery::of("workers")).await.unwrap().servers[0].standing,
        Standing::Current
    );

    let repeat = json!({"server_id": "42", "image": "debian-12", "user_data": USER_DATA, "idempotency_key": "42"});
    assert_eq!(rig.run("server_rebuild", repeat).await.id, runs[5].id);
    let unchanged = json!({"server_id": "42", "image": "debian-12", "user_data": USER_DATA, "if_changed": true});
    rig.run("server_rebuild", unchanged).await.is(State::Skipped, "already");
    command.resume(None).await.unwrap();
    command.settled(&runs[0].id).await.is(Succeeded, "");
    rig.control(&runs[4].id, Control::Resolve(Resolution::Resend)).await.is(Succeeded, "");
    rig.control(&runs[3].id, Control::Retry).await.is(Succeeded, "2 of 2");
    assert_eq!(["42", "43", "44", "47", "48", "49"].map(|id| rig.sim.wipes_of(id)), [1, 1, 1, 1, 2, 1]);
    assert!(rig.sim.ledger().wipes().iter().all(|wipe| wipe.user_data.as_deref() == Some(USER_DATA)));
}
