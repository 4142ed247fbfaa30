//! What every backend must do. Each runs [`check`] from its own tests.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::StoreError::Conflict;
use super::{Change, Entry, Store};

const PATIENCE: Duration = Duration::from_secs(60);

/// `ours` and `theirs` are two handles on one empty store, as two processes would hold them.
pub async fn check(ours: Arc<dyn Store>, theirs: Arc<dyn Store>) {
    let (ours, theirs) = (&*ours, &*theirs);
    a_write_needs_the_current_revision(ours, theirs).await;
    values_come_back_byte_for_byte(ours, theirs).await;
    a_malformed_key_holds_nothing(ours).await;
    scans_page_through_one_prefix_in_key_order(ours, theirs).await;
    one_of_many_racing_writers_wins(ours, theirs).await;
    puts_and_deletes_are_announced_to_everyone(ours, theirs).await;
    random_operations_match_a_map(ours, theirs).await;
}

pub async fn eventually(claim: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("it never became true that {claim}"));
}

/// Searches in another process, since closing a database file in this one would drop SQLite's locks.
pub fn files_hold(dir: &Path, text: &str) -> bool {
    std::process::Command::new("grep").args(["-rqsF", text]).arg(dir).status().unwrap().success()
}

pub async fn increment(store: &dyn Store, key: &str) {
    loop {
        let entry = store.get(key).await.unwrap();
        let count: u32 = entry.as_ref().map_or(0, |entry| str::from_utf8(&entry.value).unwrap().parse().unwrap());
        match store.put(key, (count + 1).to_string().into(), entry.map(|entry| entry.revision)).await {
            Err(Conflict) => {}
            Ok(_) => return,
            Err(error) => panic!("{error}"),
        }
    }
}

async fn a_write_needs_the_current_revision(ours: &dyn Store, theirs: &dyn Store) {
    let key = "cas.a";
    assert_eq!(ours.get(key).await, Ok(None));
    assert_eq!(ours.put(key, "x".into(), Some(0)).await, Err(Conflict));
    assert_eq!(ours.put(key, "x".into(), Some(1)).await, Err(Conflict));
    assert_eq!(ours.delete(key, 1).await, Err(Conflict));

    let first = ours.put(key, "one".into(), None).await.unwrap();
    assert_eq!(theirs.put(key, "x".into(), None).await, Err(Conflict));
    let second = theirs.put(key, "two".into(), Some(first)).await.unwrap();
    assert_eq!(ours.put(key, "x".into(), Some(first)).await, Err(Conflict));
    assert_eq!(ours.delete(key, first).await, Err(Conflict));
    assert_eq!(ours.get(key).await, Ok(Some(Entry { key: key.into(), value: "two".into(), revision: second })));

    ours.delete(key, second).await.unwrap();
    assert_eq!(theirs.get(key).await, Ok(None));
    assert_eq!(theirs.delete(key, second).await, Err(Conflict));
    assert_eq!(theirs.put(key, "x".into(), Some(second)).await, Err(Conflict));
    let third = theirs.put(key, "three".into(), None).await.unwrap();
    assert!(first < second && second < third);
}

async fn values_come_back_byte_for_byte(ours: &dyn Store, theirs: &dyn Store) {
    let large: Bytes = (0..=255).cycle().take(900_000).collect();
    for (key, value) in [("value.empty", Bytes::new()), ("value.Large_=-9", large), ("data.value", "text".into())] {
        ours.put(key, value.clone(), None).await.unwrap();
        assert!(theirs.get(key).await.unwrap().unwrap().value == value, "{key}");
        assert_eq!(theirs.put(key, "x".into(), None).await, Err(Conflict));
    }
    assert_eq!(theirs.scan("value.", None, 9).await.unwrap().len(), 2);
}

async fn a_malformed_key_holds_nothing(store: &dyn Store) {
    let revision = store.put("odd.a", "x".into(), None).await.unwrap();
    for key in ["", "odd.*", "odd.>", "odd..a", "odd.a.", "odd.a b", "odd.a\r\n", "odd.ä", &"a".repeat(5000)] {
        assert_eq!(store.get(key).await, Ok(None));
        assert!(store.put(key, "x".into(), None).await.unwrap_err().to_string().contains("not a valid key"));
        assert_eq!(store.delete(key, revision).await, Err(Conflict));
    }
    assert_eq!(store.scan("*.", None, 9).await, Ok(vec![]));
}

async fn scans_page_through_one_prefix_in_key_order(ours: &dyn Store, theirs: &dyn Store) {
    for key in ["scan.b", "scan.a.2", "scans.a", "scan.Z", "scan", "scan.a.10", "scan-a", "scan.gone", "scan.z"] {
        ours.put(key, key.into(), None).await.unwrap();
    }
    ours.delete("scan.gone", ours.get("scan.gone").await.unwrap().unwrap().revision).await.unwrap();
    let keys = async |prefix: &str, after: Option<&str>, limit: usize| -> Vec<String> {
        theirs.scan(prefix, after, limit).await.unwrap().into_iter().map(|entry| entry.key).collect()
    };
    assert_eq!(keys("scan.", None, usize::MAX).await, ["scan.Z", "scan.a.10", "scan.a.2", "scan.b", "scan.z"]);
    assert_eq!(keys("scan.", Some("a"), 2).await, ["scan.Z", "scan.a.10"]);
    assert_eq!(keys("scan.", Some("scan.a.10"), 2).await, ["scan.a.2", "scan.b"]);
    assert_eq!(keys("scan.", Some("scan.c"), 2).await, ["scan.z"]);
    assert_eq!(keys("scan.a.", None, 9).await, ["scan.a.10", "scan.a.2"]);
    assert_eq!(keys("", Some("scan.b"), 2).await, ["scan.z", "scans.a"]);
    assert!(keys("scan.", Some("z"), 9).await.is_empty());
    assert!(keys("scan.", None, 0).await.is_empty());
    assert!(keys("nothing.", None, 9).await.is_empty());
}

async fn one_of_many_racing_writers_wins(ours: &dyn Store, theirs: &dyn Store) {
    let racers = [ours, theirs, ours, theirs, ours, theirs];
    let race = async |expected| {
        let outcomes = join_all(racers.map(|store| store.put("race.lock", "x".into(), expected))).await;
        assert_eq!(outcomes.iter().filter(|outcome| **outcome == Err(Conflict)).count(), 5, "{outcomes:?}");
        outcomes.into_iter().find_map(Result::ok).unwrap()
    };
    for _ in 0..20 {
        let created = race(None).await;
        let updated = race(Some(created)).await;
        let deletes = join_all(racers.map(|store| store.delete("race.lock", updated))).await;
        assert_eq!(deletes.iter().flatten().count(), 1, "{deletes:?}");
    }
    join_all(racers.repeat(4).into_iter().map(|store| increment(store, "race.counter"))).await;
    assert_eq!(ours.get("race.counter").await.unwrap().unwrap().value, "24");
}

async fn puts_and_deletes_are_announced_to_everyone(ours: &dyn Store, theirs: &dyn Store) {
    let mut listeners = [ours.changes(), theirs.changes()];
    let mut all_hear = async || {
        for listener in &mut listeners {
            while timeout(PATIENCE, listener.recv()).await.unwrap().unwrap() != Change::Key("told.a".into()) {}
        }
    };
    let revision = ours.put("told.a", "x".into(), None).await.unwrap();
    all_hear().await;
    theirs.delete("told.a", revision).await.unwrap();
    all_hear().await;
}

async fn random_operations_match_a_map(ours: &dyn Store, theirs: &dyn Store) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut model = BTreeMap::<String, Entry>::new();
    let mut used = HashSet::new();
    let listed = |model: &BTreeMap<String, Entry>| Ok(model.values().cloned().collect::<Vec<_>>());
    assert_eq!(theirs.scan("model.", None, 99).await, listed(&model));
    for step in 0..300 {
        let key = format!("model.{}", random.u8(..6));
        let current = model.get(&key).map(|entry| entry.revision);
        let expected = [current, current, None, current.map(|revision| revision - 1)][random.usize(..4)];
        let value = Bytes::from(step.to_string());
        let outcome = match expected {
            Some(expected) if random.bool() => ours.delete(&key, expected).await.map(|()| model.remove(&key)),
            _ => ours.put(&key, value.clone(), expected).await.map(|revision| {
                assert!(used.insert((key.clone(), revision)), "a revision was reused");
                model.insert(key.clone(), Entry { key: key.clone(), value, revision })
            }),
        };
        assert_eq!(outcome.err(), (expected != current).then_some(Conflict), "step {step}");
        assert_eq!(theirs.get(&key).await.unwrap().as_ref(), model.get(&key), "step {step}");
        assert_eq!(ours.scan("model.", None, 99).await, listed(&model), "a scan sees its own handle's writes");
    }
    eventually("a repeated scan catches up", async || theirs.scan("model.", None, 99).await == listed(&model)).await;
}
