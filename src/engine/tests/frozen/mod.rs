//! Runs that an earlier release left half done are finished by this one, on each real store, and nothing is repeated.
//!
//! `tests/stores/format-1/README.md` describes the recordings.

mod ports;
mod recording;

use std::sync::Arc;
use std::time::Duration;

use rekindle_sim::Cloud;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

use self::ports::{Blocking, EarlierCalendar};
use self::recording::{Recording, Request, Stop};
use super::cases;
use super::fuse::Fuse;
use super::rig::{Process, Rig};
use super::sweep::{self, Case};
use crate::api::{Control, RunQuery, Service, State, TriggerKind};
use crate::clock::Clock;
use crate::config::Config;
use crate::config::HookName;
use crate::engine::Role;
use crate::nats::server::{DAEMON_USER, NEW, NatsServer};
use crate::store::{self, SqliteStore, Store};

/// Short, so that a wipe which was sent is still at work when this release starts.
const DOWNTIME: Duration = Duration::from_secs(1);

#[test]
fn every_store_of_format_1_is_finished_on_sqlite() {
    let runtime = real_time();
    finish_each(|finish| {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(SqliteStore::open(folder.path()).unwrap());
        finish(Blocking { store, runtime: runtime.handle().clone() });
    });
}

#[test]
fn every_store_of_format_1_is_finished_on_jetstream() {
    let runtime = real_time();
    let server = NatsServer::single(NEW);
    let config = format!("[store]\nkind = 'jetstream'\n{}", server.config_section());
    let config = Config::parse(&config, None, &|_| None).unwrap();
    let jetstream = runtime.block_on(async { async_nats::jetstream::new(server.client(DAEMON_USER).await) });
    finish_each(|finish| {
        let store = runtime.block_on(store::open(&config)).unwrap();
        finish(Blocking { store, runtime: runtime.handle().clone() });
        runtime.block_on(jetstream.delete_stream("KV_rekindle")).unwrap();
    });
}

fn real_time() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// `with_empty_store` lends a new store to the function that it is given.
fn finish_each(with_empty_store: impl Fn(&dyn Fn(Blocking))) {
    let recordings = Recording::all("format-1");
    assert_eq!(recordings.len(), 30);
    for recording in &recordings {
        for stop in &recording.stops {
            // Shown if the test fails.
            println!("{}, stopped {}", recording.name, stop.label);
            with_empty_store(&|store| sweep::on_paused_time(finish(recording, stop, Arc::new(store))));
        }
    }
}

async fn finish(recording: &Recording, stop: &Stop, store: Arc<dyn Store>) {
    let case = cases::named(&recording.row);
    let mut rig = Rig::new(case.cloud).configured(&recording.config).with_fake_hooks();
    let calendar_shift = recording.start - rig.started_at;
    rig.started_at = recording.start;
    rig.clock = Clock::Paused(recording.start, Instant::now());
    let submission = sweep::submission(&case, &rig.sim, TriggerKind::Cli);
    replay(&rig, case.cloud, &recording.requests[..stop.requests_before]).await;
    sleep_until(rig.guests.started + stop.at + DOWNTIME).await;
    for (key, value) in &stop.entries {
        store.put(key, value.clone(), None).await.unwrap();
    }

    let fuse = Fuse::new(store.clone(), rig.sim.clone(), None);
    let wire = Arc::new(EarlierCalendar { wire: fuse.clone(), shift: calendar_shift });
    let process = rig.start_with(Role::OneShot, fuse, wire);
    assert!(!process.resume(None).await.unwrap().is_empty(), "no unfinished run was found");
    let repeat = process.submit(submission).await.unwrap();
    assert!(!repeat.created, "the request's key no longer leads to its run");
    assert_eq!(attend(&rig, &process, store.as_ref(), &repeat.run.id).await, case.ends);

    assert!(!sweep::is_wiping(&rig.sim), "the run ended before its wipe did");
    assert_eq!(sweep::counts(&rig.sim), recording.effects);
    (case.check)(&rig.sim);
    sleep(Duration::from_secs(1)).await;
    assert_nothing_is_left(&rig, &case, &process, store.as_ref()).await;
}

/// Sends the simulator what it received when the recording was made, each request at its time.
async fn replay(rig: &Rig, cloud: Cloud, requests: &[Request]) {
    for recorded in requests {
        sleep_until(rig.guests.started + recorded.at).await;
        let request = http::Request::builder()
            .method(recorded.method.as_str())
            .uri(&recorded.target)
            .header("authorization", format!("Bearer {}", rig.sim.token(cloud)))
            .header("content-type", "application/json")
            .body(recorded.body.clone());
        let reply = rig.sim.handle(request.unwrap()).await.unwrap();
        assert_eq!(reply.status(), recorded.status, "the simulator now answers otherwise: {recorded:?}");
    }
}

/// Follows the run, resolves doubt by what the cloud received, and returns how the work ended.
async fn attend(rig: &Rig, process: &Process, store: &dyn Store, id: &str) -> State {
    let mut run = process.settled(id).await;
    if let Some(member) = sweep::member_in_doubt(&run) {
        assert_eq!(Box::pin(attend(rig, process, store, &member)).await, State::Succeeded);
        match sweep::retry_rollout(process, &run).await {
            Some(retry) => run = process.settled(&retry).await,
            None => return State::Succeeded,
        }
    }
    if run.state == State::NeedsAttention {
        let resolution = sweep::resolution_by_ledger(rig, store, id).await;
        process.control(id, Control::Resolve(resolution), "tester").await.unwrap();
        run = process.settled(id).await;
    }
    // Shown if the test fails.
    println!("  {}: {}", run.state, run.message);
    run.state
}

async fn assert_nothing_is_left(rig: &Rig, case: &Case, process: &Process, store: &dyn Store) {
    for prefix in ["lock.", "open."] {
        assert_eq!(store.scan(prefix, None, usize::MAX).await.unwrap(), [], "left in the store");
    }
    let runs = process.runs(RunQuery::default()).await.unwrap().runs;
    assert!(runs.iter().all(|run| run.state.is_final()), "{runs:#?}");
    assert!(runs.len() == 1 || case.action == "server_rollout", "{runs:#?}");
    for pool in process.pools().await.unwrap() {
        assert_eq!(pool.unavailable, [], "a slot is left");
        let last = rig.hook_executions().pop();
        assert!(last.is_some_and(|hook| hook.name == HookName::After && hook.passed), "the server was left drained");
    }
}
