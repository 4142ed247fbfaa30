use std::process::{Command, Stdio};
use std::time::Instant;

use futures::future::join_all;

use super::*;
use crate::store::contract::{self, eventually, files_hold, increment};

#[tokio::test(flavor = "multi_thread")]
async fn keeps_the_contract() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Arc::new(SqliteStore::open(dir.path()).unwrap());
    contract::check(open(), open()).await;
}

#[tokio::test]
async fn entries_and_used_revisions_survive_a_reopening() {
    let dir = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(dir.path()).unwrap();
    let kept = store.put("kept", "value".into(), None).await.unwrap();
    let deleted = store.put("deleted", "value".into(), None).await.unwrap();
    store.delete("deleted", deleted).await.unwrap();
    drop(store);

    let store = SqliteStore::open(dir.path()).unwrap();
    assert_eq!(store.get("kept").await.unwrap().unwrap().revision, kept);
    assert!(store.put("deleted", "again".into(), None).await.unwrap() > deleted);
}

#[tokio::test]
async fn only_the_owner_can_read_the_folder_and_its_files() {
    let dir = tempfile::tempdir().unwrap();
    let state_dir = dir.path().join("new/state");
    let store = SqliteStore::open(&state_dir).unwrap();
    store.put("a", "value".into(), None).await.unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&state_dir), 0o700);
    let modes: Vec<_> = state_dir.read_dir().unwrap().map(|file| mode(&file.unwrap().path())).collect();
    assert_eq!(modes, [0o600; 3]);
}

#[test]
fn a_newer_schema_and_a_foreign_file_are_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(FILE_NAME);
    let refusal = || SqliteStore::open(dir.path()).err().unwrap().to_string();
    Connection::open(&path).unwrap().pragma_update(None, "user_version", SCHEMA_VERSION + 1).unwrap();
    assert!(refusal().contains("upgrade rekindle"));

    std::fs::write(&path, "someone's notes").unwrap();
    assert!(refusal().contains("not a database"));
    assert_eq!(std::fs::read(&path).unwrap(), b"someone's notes");
}

#[tokio::test]
async fn a_read_does_not_wait_for_a_commit() {
    let dir = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(dir.path()).unwrap();
    let first = store.put("a", "old".into(), None).await.unwrap();
    let other = Connection::open(dir.path().join(FILE_NAME)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut write = store.put("a", "new".into(), Some(first));
    assert!(futures::poll!(&mut write).is_pending());
    assert_eq!(store.get("a").await.unwrap().unwrap().value, "old");
    other.execute_batch("ROLLBACK").unwrap();
    write.await.unwrap();
}

#[tokio::test]
async fn a_store_whose_files_are_deleted_moved_or_replaced_takes_no_call_again() {
    let mishaps = [
        ("rm -r state", "deleted or moved"),
        ("mv state elsewhere", "deleted or moved"),
        ("rm state/rekindle.db", "deleted or moved"),
        ("rm state/rekindle.db-wal", "deleted or moved"),
        ("rm state/rekindle.db-shm", "deleted or moved"),
        ("cp state/rekindle.db copy && mv copy state/rekindle.db", "replaced"),
        ("mv state elsewhere && cp -r elsewhere state", "replaced"),
    ];
    for (mishap, fate) in mishaps {
        let dir = tempfile::tempdir().unwrap();
        let shell = |line| Command::new("sh").args(["-c", line]).current_dir(&dir).status().unwrap().success();
        let store = SqliteStore::open(&dir.path().join("state")).unwrap();
        let revision = store.put("a", "x".into(), None).await.unwrap();
        assert!(shell(mishap));

        let refusal = store.put("b", "x".into(), None).await.unwrap_err();
        let said = refusal.to_string();
        assert!(said.contains(&format!("was {fate}")) && said.contains("restart rekindle"), "{mishap}: {said}");
        assert!(shell("if test -d elsewhere; then rm -rf state && mv elsewhere state; fi"));
        assert_eq!(store.get("a").await, Err(refusal.clone()));
        assert_eq!(store.scan("", None, 9).await, Err(refusal.clone()));
        assert_eq!(store.delete("a", revision).await, Err(refusal));
    }
}

#[tokio::test]
async fn a_lost_store_leaves_its_successor_alone() {
    let dir = tempfile::tempdir().unwrap();
    let state_dir = dir.path().join("state");
    let lost = SqliteStore::open(&state_dir).unwrap();
    lost.put("old", "x".into(), None).await.unwrap();
    std::fs::remove_dir_all(&state_dir).unwrap();
    let successor = SqliteStore::open(&state_dir).unwrap();
    let revision = successor.put("new", "x".into(), None).await.unwrap();
    assert!(lost.get("new").await.is_err());
    drop(lost);
    let new = Entry { key: "new".into(), value: "x".into(), revision };
    assert_eq!(successor.scan("", None, 9).await, Ok(vec![new]));
}

#[tokio::test]
async fn a_stuck_lock_fails_a_queue_of_writes_after_one_wait_and_a_busy_one_fails_none() {
    let stuck = async {
        let dir = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(dir.path()).unwrap();
        let other = Connection::open(dir.path().join(FILE_NAME)).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        let began = Instant::now();
        for _ in 0..5 {
            let refusal = store.put("a", "x".into(), None).await.unwrap_err();
            assert!(refusal.to_string().contains("holds SQLite's write lock"), "{refusal}");
        }
        assert!(began.elapsed() < 2 * writer::STUCK_AFTER, "{:?}", began.elapsed());
        other.execute_batch("ROLLBACK").unwrap();
        store.put("a", "x".into(), None).await.unwrap();
    };
    let busy = async {
        let dir = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(dir.path()).unwrap();
        let other = connect(&dir.path().join(FILE_NAME), OpenFlags::default()).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        let commit_and_keep_the_lock = async {
            for _ in 0..writer::STUCK_AFTER.as_secs() + 1 {
                tokio::time::sleep(Duration::from_secs(1)).await;
                other.execute_batch("INSERT INTO changes (key) VALUES ('b'); COMMIT; BEGIN IMMEDIATE").unwrap();
            }
            other.execute_batch("ROLLBACK").unwrap();
        };
        tokio::join!(store.put("a", "x".into(), None), commit_and_keep_the_lock).0.unwrap();
    };
    tokio::join!(stuck, busy);
}

#[tokio::test]
async fn deleted_and_overwritten_user_data_leaves_every_file() {
    let dir = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(dir.path()).unwrap();
    // An open connection keeps SQLite from removing the WAL by itself.
    let bystander = Connection::open(dir.path().join(FILE_NAME)).unwrap();
    bystander.execute_batch("SELECT * FROM changes").unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut secrets = Vec::new();
    for n in 0..300 {
        let key = format!("data.{n}");
        let value = "s3cret".repeat(random.usize(1..400));
        secrets.push((store.put(&key, value.into(), None).await.unwrap(), key));
        store.put(&format!("run.{n}"), vec![b'x'; random.usize(..900)].into(), None).await.unwrap();
    }
    assert!(files_hold(dir.path(), "s3cret"));
    random.shuffle(&mut secrets);
    for (revision, key) in secrets {
        if random.bool() {
            store.delete(&key, revision).await.unwrap();
        } else {
            store.put(&key, "erased".into(), Some(revision)).await.unwrap();
        }
    }
    eventually("the files hold no user data", async || !files_hold(dir.path(), "s3cret")).await;

    for _ in 0..2 {
        let revision = store.put("data.last", "s3cret".into(), None).await.unwrap();
        store.delete("data.last", revision).await.unwrap();
    }
    drop(store);
    assert!(!files_hold(dir.path(), "s3cret"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_of_writers_all_land_and_the_change_log_stays_bounded() {
    let dir = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(dir.path()).unwrap();
    let started = Instant::now();
    join_all((0..200).map(async |task| {
        let mut revision = None;
        for _ in 0..50 {
            revision = Some(store.put(&format!("run.{task}"), vec![0; 500].into(), revision).await.unwrap());
        }
    }))
    .await;
    println!("10,000 writes took {:?}", started.elapsed());
    let count = |connection: &Connection| {
        connection.query_row("SELECT count(*), max(revision) FROM changes", [], |row| Ok((row.get(0)?, row.get(1)?)))
    };
    let (kept, written): (i64, i64) = store.readers.read(count).unwrap();
    assert_eq!(written, 10_000);
    assert!(kept < 2 * writer::CHANGES_KEPT);
}

/// Runs itself again in eight processes, which find the folder in their environment.
#[tokio::test]
async fn processes_that_create_the_file_at_once_lose_no_update() {
    const FOLDER: &str = "REKINDLE_TEST_SHARED_STORE";
    if let Some(dir) = std::env::var_os(FOLDER) {
        std::io::read_to_string(std::io::stdin()).unwrap();
        let store = SqliteStore::open(Path::new(&dir)).unwrap();
        for _ in 0..20 {
            increment(&store, "counter").await;
        }
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let state_dir = dir.path().join("state");
    let start = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("processes_that_create_the_file_at_once").env(FOLDER, &state_dir);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut children: Vec<_> = (0..8).map(start).collect();
    children.iter_mut().for_each(|child| drop(child.stdin.take()));
    for child in children {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    assert_eq!(SqliteStore::open(&state_dir).unwrap().get("counter").await.unwrap().unwrap().value, "160");
}
