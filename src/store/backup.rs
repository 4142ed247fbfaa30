//! A whole store as JSON lines: for a backup, and for the move from one backend to another.
//!
//! The first line gives the format's version, and the last a digest of the entries between them.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufWriter, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Store, StoreError, is_key};

const VERSION: u32 = 1;
const PAGE: usize = 500;
const CONCURRENT_CALLS: usize = 32;

/// Heartbeats describe live processes, and would be false anywhere else.
const HEARTBEAT_PREFIX: &str = "node.";

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Start { rekindle_backup: u32 },
    Entry { key: String, base64: String },
    End { sha256: String },
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("{0}; nothing was imported")]
    Invalid(String),
    #[error("the store already holds a different {0}, and an import overwrites nothing; import into an empty store")]
    Differs(String),
    #[error("{0}; it is safe to run the command again")]
    Store(StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Imported {
    pub written: usize,
    /// Entries that the store already held, with the same value.
    pub unchanged: usize,
}

/// Gives the number of entries written. It is no snapshot: what changes meanwhile may be caught before or after.
pub async fn export(store: &dyn Store, out: impl Write) -> Result<usize, BackupError> {
    let mut out = BufWriter::new(out);
    let mut write =
        |line: Line| serde_json::to_writer(&mut out, &line).map_err(io::Error::from).and_then(|()| writeln!(out));
    write(Line::Start { rekindle_backup: VERSION })?;
    let (mut digest, mut count, mut after) = (Sha256::new(), 0, None);
    loop {
        let page = store.scan("", after.as_deref(), PAGE).await.map_err(BackupError::Store)?;
        let Some(last) = page.last() else { break };
        after = Some(last.key.clone());
        for entry in page.into_iter().filter(|entry| !entry.key.starts_with(HEARTBEAT_PREFIX)) {
            let base64 = BASE64_STANDARD.encode(entry.value);
            add_to(&mut digest, &entry.key, &base64);
            write(Line::Entry { key: entry.key, base64 })?;
            count += 1;
        }
    }
    write(Line::End { sha256: hex::encode(digest.finalize()) })?;
    out.flush()?;
    Ok(count)
}

/// Checks the whole file, and that the store contradicts none of it, before the first write. Repeating an import
/// finishes one that was interrupted.
pub async fn import(store: &dyn Store, input: impl BufRead) -> Result<Imported, BackupError> {
    let entries = read(input)?;
    let checks = stream::iter(&entries)
        .map(async |(key, value)| holds(store, key, value).await.map(|held| (!held).then_some((key, value))));
    let checked: Vec<_> = checks.buffered(CONCURRENT_CALLS).try_collect().await?;
    let missing: Vec<_> = checked.into_iter().flatten().collect();

    let writes =
        stream::iter(&missing).map(async |(key, value)| match store.put(key, Bytes::clone(value), None).await {
            Ok(_) => Ok(()),
            Err(error) => holds(store, key, value).await?.then_some(()).ok_or(BackupError::Store(error)),
        });
    writes.buffered(CONCURRENT_CALLS).try_collect::<()>().await?;
    Ok(Imported { written: missing.len(), unchanged: entries.len() - missing.len() })
}

async fn holds(store: &dyn Store, key: &str, value: &Bytes) -> Result<bool, BackupError> {
    match store.get(key).await.map_err(BackupError::Store)? {
        Some(entry) if entry.value != value => Err(BackupError::Differs(entry.key)),
        found => Ok(found.is_some()),
    }
}

fn add_to(digest: &mut Sha256, key: &str, base64: &str) {
    [key, " ", base64, "\n"].into_iter().for_each(|part| digest.update(part));
}

fn read(input: impl BufRead) -> Result<BTreeMap<String, Bytes>, BackupError> {
    let invalid = |problem: &str| Err(BackupError::Invalid(problem.to_owned()));
    let (mut entries, mut digest) = (BTreeMap::new(), Sha256::new());
    let (mut started, mut ended) = (false, false);
    for (index, line) in input.lines().enumerate() {
        let line = line?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let damaged = || BackupError::Invalid(format!("the backup is damaged or cut short at line {}", index + 1));
        match (started, ended, serde_json::from_str(line)) {
            (false, _, Ok(Line::Start { rekindle_backup: VERSION })) => started = true,
            (false, _, Ok(Line::Start { .. })) => {
                return invalid("a newer rekindle wrote this backup, so upgrade rekindle");
            }
            (false, ..) => return invalid("this is not a file from `rekindle store export`"),
            (_, false, Ok(Line::Entry { key, base64 })) if is_key(&key) => {
                add_to(&mut digest, &key, &base64);
                entries.insert(key, BASE64_STANDARD.decode(base64).map_err(|_| damaged())?.into());
            }
            (_, false, Ok(Line::End { sha256 })) if sha256 == hex::encode(digest.finalize_reset()) => ended = true,
            (_, false, Ok(Line::End { .. })) => return invalid("the backup is damaged: its digest does not match"),
            _ => return Err(damaged()),
        }
    }
    if ended { Ok(entries) } else { invalid("the backup is cut short: its last line is missing") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    async fn store_with(entries: &[(&str, &'static str)]) -> MemoryStore {
        let store = MemoryStore::default();
        for (key, value) in entries {
            store.put(key, (*value).into(), None).await.unwrap();
        }
        store
    }

    async fn exported(store: &MemoryStore) -> String {
        let mut file = Vec::new();
        export(store, &mut file).await.unwrap();
        String::from_utf8(file).unwrap()
    }

    async fn backup() -> String {
        exported(&store_with(&[("data.a", "two\nlines"), ("node.1", "alive"), ("open.a", ""), ("run.a", "{}")]).await)
            .await
    }

    #[tokio::test]
    async fn an_import_restores_all_but_heartbeats_and_can_be_repeated() {
        let (file, store) = (backup().await, store_with(&[("run.a", "{}")]).await);
        assert_eq!(import(&store, file.as_bytes()).await.unwrap(), Imported { written: 2, unchanged: 1 });
        assert_eq!(store.get("data.a").await.unwrap().unwrap().value, "two\nlines");
        assert_eq!(store.get("node.1").await, Ok(None));
        assert_eq!(exported(&store).await, file);

        let from_windows = format!("\u{feff}{}\r\n", file.replace('\n', "\r\n"));
        assert_eq!(import(&store, from_windows.as_bytes()).await.unwrap(), Imported { written: 0, unchanged: 3 });
    }

    #[tokio::test]
    async fn a_file_cut_anywhere_or_altered_writes_nothing() {
        let (file, store) = (backup().await, MemoryStore::default());
        let cut = (0..file.trim_end().len()).map(|length| file[..length].to_owned());
        let without_a_line = file.lines().filter(|line| !line.contains("open.a")).collect::<Vec<_>>().join("\n");
        let altered = [without_a_line, file.replace("run.a", "run.b"), file.repeat(2), file.replacen('1', "2", 1)];
        for bad in cut.chain(altered) {
            assert!(matches!(import(&store, bad.as_bytes()).await, Err(BackupError::Invalid(_))), "{bad}");
        }
        assert_eq!(store.scan("", None, 9).await, Ok(vec![]));
    }

    #[tokio::test]
    async fn one_different_value_stops_the_import_before_any_write() {
        let store = store_with(&[("run.a", "another run")]).await;
        let before = exported(&store).await;
        let refusal = import(&store, backup().await.as_bytes()).await.unwrap_err();
        assert!(matches!(refusal, BackupError::Differs(key) if key == "run.a"));
        assert_eq!(exported(&store).await, before);
    }
}
