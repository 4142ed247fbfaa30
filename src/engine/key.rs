//! Every key in the store. Users keep these, so a name never changes.

use std::hash::{BuildHasher, RandomState};

use chrono::{DateTime, Utc};
use rekindle_actions::CloudKind;
use sha2::{Digest, Sha256};

pub const FREEZE: &str = "freeze";
/// One marker per run that is unfinished or not yet cleaned up after, so that nobody has to scan the history.
pub const OPEN: &str = "open.";
pub const HISTORY: &str = "history.";
pub const NODES: &str = "node.";
pub const SERVERS: &str = "server.";
pub const SCHEDULES: &str = "schedule.";
pub const OUTBOX: &str = "outbox.";
pub const EXPIRY: &str = "expiry.";

/// Later than any run, in microseconds.
const END_OF_TIME: i64 = 9_999_999_999_999_999;

pub fn run(id: &str) -> String {
    format!("run.{id}")
}

pub fn open(id: &str) -> String {
    format!("{OPEN}{id}")
}

/// The fingerprint keeps apart two different requests that race for one idempotency key.
pub fn secrets(id: &str, fingerprint: &str) -> String {
    format!("data.{id}.{fingerprint}")
}

/// Names the unfinished run that an equal request joins.
pub fn join(fingerprint: &str) -> String {
    format!("join.{fingerprint}")
}

/// Sorts newest first.
pub fn history(created_at: DateTime<Utc>, id: &str) -> String {
    format!("{HISTORY}{:016}.{id}", END_OF_TIME - created_at.timestamp_micros())
}

pub fn lock(cloud: CloudKind, server_id: &str) -> String {
    format!("lock.{cloud}.{server_id}")
}

pub fn server(cloud: CloudKind, server_id: &str) -> String {
    format!("{SERVERS}{cloud}.{server_id}")
}

pub fn pool(name: &str) -> String {
    format!("pool.{name}")
}

pub fn schedule(name: &str) -> String {
    format!("{SCHEDULES}{name}")
}

pub fn node(id: &str) -> String {
    format!("{NODES}{id}")
}

/// Sorts oldest first.
pub fn outbox(sink: &str, at: DateTime<Utc>, id: &str) -> String {
    format!("{OUTBOX}{sink}.{:016}.{id}", at.timestamp_micros())
}

/// Asks for `key` to be deleted at `due`. Sorts soonest first.
pub fn expiry(due: DateTime<Utc>, key: &str) -> String {
    format!("{EXPIRY}{:012}.{key}", due.timestamp())
}

/// 80 bits of SHA-256: a run's id, from whatever makes the run unique.
pub fn derive_id(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(serde_json::json!(parts).to_string())[..10])
}

/// The standard library seeds each `RandomState` from the operating system.
pub fn random_id() -> String {
    let [a, b] = [0, 1].map(|half| RandomState::new().hash_one(half).to_string());
    derive_id(&[&a, &b])
}
