//! A window that closes when the test says, however slow the machine is.

use chrono::Utc;
use serde_json::{Value, json};

use super::World;

/// Makes now the stored deadline of a run, which it got from its pool's window. No daemon may be running.
pub fn close_for(world: &World, run_id: &str) {
    let store = rusqlite::Connection::open(world.path("state/rekindle.db")).unwrap();
    let key = format!("run.{run_id}");
    let stored: Vec<u8> =
        store.query_row("SELECT value FROM entries WHERE key = ?1", [&key], |row| row.get(0)).unwrap();
    let mut run: Value = serde_json::from_slice(&stored).unwrap();
    *run.pointer_mut("/doc/run/start_by").expect("a deadline") = json!(Utc::now());
    store.execute("UPDATE entries SET value = ?1 WHERE key = ?2", (run.to_string().into_bytes(), key)).unwrap();
}
