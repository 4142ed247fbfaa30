//! Each way to search the history finds what a look at every run finds, and the indexes read no more in a longer one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};

use super::listed;
use crate::api::Service;
use crate::engine::Role;
use crate::engine::model::Time;
use crate::engine::tables::History;
use crate::engine::tests::fuse::Fuse;
use crate::engine::tests::limits::{REBUILD, pool};
use crate::engine::tests::rig::{Process, Rig};
use crate::store::{MemoryStore, SqliteStore, Store, backup};

/// Some are the start of another, or hold what JSON, SQL or a key treats specially.
const SERVERS: [&str; 6] = ["4", "47", "", "web.1 'ü\"%", "a\0b", "a"];
const SEARCHES: [&str; 7] = ["4", "7", "A", "\0B", "Ü\"%", "_", " "];
const NAMES: [&str; 3] = ["ci", "ci 2", "nightly"];
const POOLS: [&str; 2] = ["web", "workers"];
const ACTIONS: [&str; 2] = [REBUILD, "server_power"];
const STATES: [&str; 3] = ["succeeded", "failed", "cancelled"];
const TRIGGERS: [&str; 2] = ["cli", "webhook"];

/// A finished run that is copied into a store, behind the back of every process.
#[derive(Clone)]
struct Copied {
    id: String,
    created_at: Time,
    server: Vec<&'static str>,
    pool: Option<&'static str>,
    action: &'static str,
    state: &'static str,
    trigger: &'static str,
    by: Option<&'static str>,
    wiped: bool,
    from_earlier_release: bool,
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

/// Within few enough seconds that some are equal.
fn random_time(rng: &mut Rng, now: Time) -> Time {
    now - Duration::from_secs(rng.u64(..200))
}

impl Copied {
    fn random(rng: &mut Rng, now: Time) -> Self {
        Self {
            id: format!("{:020x}", rng.u64(..)),
            created_at: random_time(rng, now),
            server: (0..rng.usize(..=3)).map(|_| pick(rng, &SERVERS)).collect(),
            pool: rng.bool().then(|| pick(rng, &POOLS)),
            action: pick(rng, &ACTIONS),
            state: pick(rng, &STATES),
            trigger: pick(rng, &TRIGGERS),
            by: rng.bool().then(|| pick(rng, &NAMES)),
            wiped: rng.bool(),
            from_earlier_release: rng.bool(),
        }
    }

    fn key(&self) -> String {
        format!("history.{}", History::position(self.created_at, &self.id))
    }

    async fn write(&self, store: &dyn Store, wipe: &Value) {
        let mut stored = wipe.clone();
        let run = &mut stored["doc"]["run"];
        run["id"] = json!(self.id);
        run["order"]["trigger"] = json!({"kind": self.trigger, "by": self.by});
        // The name is the last of them, as in a summary. One alone is the name too.
        run["server_name"] = json!(self.server.last());
        run["journal"]["steps"].as_array_mut().unwrap().retain(|step| self.wiped && step["intent"].is_object());
        let Self { id, action, state, trigger, server, pool, .. } = self;
        let mut summary =
            json!({"id": id, "action": action, "state": state, "trigger": trigger, "server": server, "pool": pool});
        if !self.from_earlier_release {
            summary["by"] = json!(self.by.as_slice());
            summary["wiped"] = json!(self.wiped);
        }
        store.put(&format!("run.{id}"), stored.to_string().into(), None).await.unwrap();
        store.put(&self.key(), json!({"format": 1, "doc": summary}).to_string().into(), None).await.unwrap();
    }

    fn matches(&self, query: &Value) -> bool {
        query.as_object().unwrap().iter().all(|(filter, wanted)| match filter.as_str() {
            "server" => self.server.iter().any(|server| wanted == server),
            "search" => {
                let text = wanted.as_str().unwrap().trim().to_lowercase();
                let is_in_name = self.server.last().is_some_and(|name| name.contains(&text));
                text.is_empty() || is_in_name || self.server.contains(&text.as_str())
            }
            "pool" => *wanted == json!(self.pool),
            "action" => wanted == self.action,
            "state" => wanted == self.state,
            "trigger" => wanted == self.trigger,
            "by" => *wanted == json!(self.by),
            "wipes" => *wanted == self.wiped,
            "since" => self.created_at >= wanted.as_str().unwrap().parse::<Time>().unwrap(),
            _ => true,
        })
    }
}

fn random_query(rng: &mut Rng, now: Time) -> Value {
    let mut query = json!({
        "server": pick(rng, &SERVERS),
        "search": pick(rng, &SEARCHES),
        "pool": pick(rng, &POOLS),
        "action": pick(rng, &ACTIONS),
        "state": pick(rng, &STATES),
        "trigger": pick(rng, &TRIGGERS),
        "by": pick(rng, &NAMES),
        "wipes": rng.bool(),
        "since": random_time(rng, now),
    });
    query.as_object_mut().unwrap().retain(|_, _| rng.u8(..4) == 0);
    query["limit"] = json!(rng.usize(1..20));
    query
}

/// A rig on real time, which SQLite's threads need, and the document of a run that wiped.
async fn rig_and_wipe() -> (Rig, Value) {
    let rig = pool("");
    let id = rig.run(REBUILD, json!({"server_id": "47"})).await.id;
    let stored = rig.store.get(&format!("run.{id}")).await.unwrap().unwrap();
    tokio::time::resume();
    (rig, serde_json::from_slice(&stored.value).unwrap())
}

/// Only a daemon calls `catch_up`, which starts its index. A real one would add its own reads to the count.
async fn process_on(rig: &Rig, store: Arc<dyn Store>, as_daemon: bool) -> Process {
    let fuse = Fuse::new(store, rig.sim.clone(), None);
    let process = rig.start_with(Role::OneShot, fuse.clone(), fuse);
    if as_daemon {
        process.engine.0.retention.catch_up().await.unwrap();
    }
    process
}

#[tokio::test(start_paused = true)]
async fn every_filter_finds_what_a_plain_scan_finds_while_runs_come_and_go() {
    let (rig, wipe) = rig_and_wipe().await;
    let now = rig.started_at;
    let folder = tempfile::tempdir().unwrap();
    let sqlite = |name: &str| Arc::new(SqliteStore::open(&folder.path().join(name)).unwrap());
    let memory = || Arc::new(MemoryStore::default());
    let setups: [(Arc<dyn Store>, bool); 3] = [(sqlite("first"), false), (memory(), true), (memory(), false)];
    for (seed, (store, as_daemon)) in (1..).zip(setups) {
        let rng = &mut Rng::with_seed(seed);
        let process = process_on(&rig, store.clone(), as_daemon).await;
        let mut runs = Vec::new();
        let agrees = async |process: &Process, runs: &[Copied], rng: &mut Rng| {
            for query in std::iter::repeat_with(|| random_query(rng, now)).take(14) {
                let expected: Vec<_> = runs.iter().filter(|run| run.matches(&query)).map(|run| &*run.id).collect();
                assert_eq!(listed(process, query.clone()).await, expected, "seed {seed}, {query}");
            }
        };
        for round in 0..4 {
            let new: Vec<_> = (0..22).map(|_| Copied::random(rng, now)).collect();
            join_all(new.iter().map(|run| run.write(&*store, &wipe))).await;
            runs.extend(new);
            runs.sort_by_key(Copied::key);
            for _ in 0..4 {
                let entry = store.get(&runs.remove(rng.usize(..runs.len())).key()).await.unwrap().unwrap();
                store.delete(&entry.key, entry.revision).await.unwrap();
            }
            let damaged = format!("history.{}", History::position(random_time(rng, now), "damaged"));
            let value = ["{", "[]", r#"{"format":2,"doc":{"server":7}}"#, r#"{"format":1,"doc":{"server":["4"]}}"#];
            store.put(&format!("{damaged}{round}"), value[round].into(), None).await.unwrap();
            // Meanwhile another process completes the earlier release's summaries.
            tokio::join!(agrees(&process, &runs, rng), process_on(&rig, store.clone(), true));
        }
        let page = process.runs(serde_json::from_value(json!({"pool": "none"})).unwrap()).await.unwrap();
        assert_eq!((page.runs.len(), page.unreadable.len()), (0, 4));

        let mut file = Vec::new();
        backup::export(&*store, &mut file).await.unwrap();
        let imported = sqlite(&format!("import {seed}"));
        backup::import(&*imported, file.as_slice()).await.unwrap();
        agrees(&process_on(&rig, imported, false).await, &runs, rng).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_takes_no_more_reads_in_a_history_ten_times_as_long() {
    let (rig, wipe) = rig_and_wipe().await;
    // Each of these filters is true of half the runs, but some pairs of them are true of none.
    let run = |age: usize| Copied {
        id: format!("{age:020}"),
        created_at: rig.started_at - Duration::from_secs(age as u64),
        server: vec![SERVERS[age % 2], ["web-4", "worker-47"][age % 2]],
        pool: Some(POOLS[age % 2]),
        action: ACTIONS[age % 2],
        state: STATES[age / 2 % 2],
        trigger: TRIGGERS[age / 2 % 2],
        by: Some(NAMES[age % 2]),
        wiped: age.is_multiple_of(2),
        from_earlier_release: age.is_multiple_of(3),
    };
    let matching = [
        json!({}),
        json!({"wipes": true}),
        json!({"server": "47", "state": "failed"}),
        json!({"since": "9d"}),
        json!({"search": "W"}),
        json!({"search": "4"}),
    ];
    let empty = [
        json!({"state": "cancelled"}),
        json!({"server": "none"}),
        json!({"search": "none"}),
        json!({"search": "WEB", "pool": "workers"}),
        json!({"by": "nobody"}),
        json!({"since": "9999-01-01"}),
        json!({"server": "4", "pool": "workers"}),
        json!({"state": "failed", "trigger": "cli"}),
        json!({"wipes": true, "by": "ci 2", "since": "9d"}),
    ];
    let folder = tempfile::tempdir().unwrap();
    let sqlite = Arc::new(SqliteStore::open(folder.path()).unwrap());
    let setups: [(Arc<dyn Store>, bool); 2] = [(sqlite, false), (Arc::new(MemoryStore::default()), true)];
    for (store, as_daemon) in setups {
        if as_daemon {
            tokio::time::pause();
        }
        let daemon = process_on(&rig, store.clone(), as_daemon).await;
        let mut reads = Vec::new();
        for ages in [0..60, 60..600] {
            let runs: Vec<_> = ages.map(run).collect();
            join_all(runs.iter().map(|run| run.write(&*store, &wipe))).await;
            // This completes the earlier release's summaries, once for all processes.
            assert_eq!(listed(&daemon, json!({"by": "nobody"})).await, [""; 0]);
            // On paused time this ends once the news of those writes is in, and the next search reads them.
            tokio::time::sleep(Duration::from_millis(1)).await;
            listed(&daemon, json!({"by": "nobody"})).await;

            let mut counts = Vec::new();
            for (queries, size) in [(&matching[..], 5), (&empty[..], 0)] {
                for mut query in queries.iter().cloned() {
                    let command = process_on(&rig, store.clone(), false).await;
                    let process = if as_daemon { &daemon } else { &command };
                    query["limit"] = json!(5);
                    process.fuse.reads.store(0, Relaxed);
                    let page = process.runs(serde_json::from_value(query.clone()).unwrap()).await.unwrap();
                    let count = process.fuse.reads.load(Relaxed);
                    // A search also lists the servers, and meets a summary under both its id and its name.
                    let most = if query["search"].is_string() { 40 } else { 30 };
                    assert!(
                        page.runs.len() == size && count < most,
                        "{query}: {count} reads, {} runs",
                        page.runs.len()
                    );
                    counts.push(count);
                }
            }
            reads.push(counts);
        }
        assert_eq!(reads[0], reads[1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_missed_changes_reads_the_history_again_and_a_first_page_does_not_wait_for_that() {
    let (rig, wipe) = rig_and_wipe().await;
    let store = Arc::new(MemoryStore::default());
    let rng = &mut Rng::with_seed(1);
    let [gone, new] = [(); 2].map(|()| Copied { pool: Some("web"), ..Copied::random(rng, rig.started_at) });
    gone.write(&*store, &wipe).await;
    let daemon = process_on(&rig, store.clone(), true).await;
    assert_eq!(listed(&daemon, json!({"pool": "web"})).await, [&*gone.id]);

    store.delete(&gone.key(), store.get(&gone.key()).await.unwrap().unwrap().revision).await.unwrap();
    new.write(&*store, &wipe).await;
    // More than a listener may fall behind.
    let summary = json!({"id": new.id, "action": REBUILD, "state": "failed", "trigger": "cli", "server": []});
    let summary = json!({"format": 1, "doc": summary}).to_string();
    for number in 0..5000 {
        store.put(&format!("history.{number:016}.x"), summary.clone().into(), None).await.unwrap();
    }
    tokio::time::pause();
    tokio::time::sleep(Duration::from_millis(1)).await;

    let reads = || daemon.fuse.reads.swap(0, Relaxed);
    reads();
    assert_eq!(daemon.runs(serde_json::from_value(json!({"limit": 1})).unwrap()).await.unwrap().runs.len(), 1);
    assert!(reads() < 1000);
    assert_eq!(listed(&daemon, json!({"pool": "web"})).await, [&*new.id]);
    assert!(reads() > 4000);
    assert_eq!(listed(&daemon, json!({"pool": "web"})).await, [&*new.id]);
    assert_eq!(reads(), 1);
}
