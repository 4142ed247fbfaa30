//! The embedded store: one SQLite file that any number of processes on one machine may share.

mod files;
mod index;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, TransactionBehavior};
use tokio::sync::{Semaphore, broadcast};

use self::files::Files;
use self::writer::Writer;
use super::{CHANGE_BACKLOG, Change, Entry, Revision, Store, StoreError, require_key, unavailable};

const FILE_NAME: &str = "rekindle.db";
const SCHEMA_VERSION: i64 = 1;
const MAX_SCANS: usize = 2;

/// `changes` holds the latest writes. It numbers them, and tells other processes which keys to read again.
const SCHEMA: &str = "
    CREATE TABLE entries (key TEXT NOT NULL UNIQUE, revision INTEGER NOT NULL, padding BLOB, value BLOB NOT NULL);
    CREATE TABLE changes (revision INTEGER PRIMARY KEY, key TEXT NOT NULL);";

/// Dropping the store finishes the writes already handed to it and erases deleted user data.
pub struct SqliteStore {
    readers: Arc<Readers>,
    scans: Arc<Semaphore>,
    writer: Writer,
    changes: broadcast::Sender<Change>,
}

struct Readers {
    path: PathBuf,
    files: Arc<Files>,
    idle: Mutex<Vec<Connection>>,
}

impl SqliteStore {
    pub fn open(state_dir: &Path) -> Result<Self, StoreError> {
        let path = state_dir.join(FILE_NAME);
        let changes = broadcast::Sender::new(CHANGE_BACKLOG);
        let start = || {
            let connection = prepare(state_dir, &path)?;
            let files = Arc::new(Files::of(&path)?);
            anyhow::Ok((Writer::start(connection, files.clone(), changes.clone())?, files))
        };
        let (writer, files) = start().map_err(|cause| {
            StoreError::Unavailable(format!(
                "cannot open {}: {cause}. REKINDLE_STATE_DIR chooses the folder",
                path.display()
            ))
        })?;
        let readers = Arc::new(Readers { path, files, idle: Mutex::default() });
        Ok(Self { readers, scans: Arc::new(Semaphore::new(MAX_SCANS)), writer, changes })
    }

    pub fn exists(state_dir: &Path) -> bool {
        state_dir.join(FILE_NAME).exists()
    }
}

impl Readers {
    /// Reads on a connection of its own, so that it never waits for a commit.
    fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        self.files.check()?;
        let reused = self.idle.lock().pop();
        let connection = match reused {
            Some(connection) => connection,
            None => connect(&self.path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE).map_err(unavailable)?,
        };
        let result = query(&connection);
        self.idle.lock().push(connection);
        result.map_err(unavailable)
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        // Read in place: handing one row to another thread costs several times as much as reading it.
        tokio::task::consume_budget().await;
        self.readers.read(|connection| {
            connection
                .prepare_cached("SELECT key, value, revision FROM entries WHERE key = ?1")?
                .query_row([key], entry)
                .optional()
        })
    }

    async fn put(&self, key: &str, value: Bytes, expected: Option<Revision>) -> Result<Revision, StoreError> {
        require_key(key)?;
        self.writer.write(key, Some(value), expected).await
    }

    async fn delete(&self, key: &str, expected: Revision) -> Result<(), StoreError> {
        self.writer.write(key, None, Some(expected)).await.map(drop)
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let (prefix, after) = (prefix.to_owned(), after.unwrap_or_default().to_owned());
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let (readers, turn) = (self.readers.clone(), self.scans.clone().acquire_owned().await.map_err(unavailable)?);
        let scan = move |connection: &Connection| {
            let _turn = turn;
            if let Some(entries) = index::scan(connection, &prefix, &after, limit)? {
                return Ok(entries);
            }
            // A tilde sorts after every character that a key may hold.
            let end = format!("{prefix}~");
            let start = after.max(prefix);
            connection
                .prepare_cached(
                    "SELECT key, value, revision FROM entries WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT ?3",
                )?
                .query_map((start, end, limit), entry)?
                .collect()
        };
        tokio::task::spawn_blocking(move || readers.read(scan)).await.map_err(unavailable)?
    }

    fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let value = row.get::<_, Vec<u8>>(1)?.into();
    Ok(Entry { key: row.get(0)?, value, revision: row.get::<_, i64>(2)?.cast_unsigned() })
}

/// Waits about 30 s for a process that is creating or recovering the file. SQLite's own handler backs off to 100 ms, and
/// so starves behind a busy writer.
fn wait_for_lock(attempts: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    attempts < 30_000
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(wait_for_lock))?;
    Ok(connection)
}

/// Opens the writing connection, creating the folder, the file and the schema if no other process has yet.
fn prepare(state_dir: &Path, path: &Path) -> anyhow::Result<Connection> {
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
    let mut connection = connect(path, OpenFlags::default())?;
    // By path, since closing a second descriptor would drop this process's locks. The WAL inherits the mode.
    std::fs::set_permissions(path, Permissions::from_mode(0o600))?;

    // SQLite calls no busy handler when two processes change the journal mode at once.
    let mut attempts = 0;
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        attempts += 1;
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait_for_lock(attempts) {
            return Err(error.into());
        }
    }
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
    )?;

    let version =
        |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0));
    if version(&connection)? == 0 {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if version(&transaction)? == 0 {
            transaction.execute_batch(SCHEMA)?;
            transaction.pragma_update(None, "user_version", SCHEMA_VERSION)?;
        }
        transaction.commit()?;
    }
    let found = version(&connection)?;
    anyhow::ensure!(
        found == SCHEMA_VERSION,
        "a newer rekindle wrote it (schema {found}; this one reads {SCHEMA_VERSION}), so upgrade rekindle"
    );
    // Such as on a full disk. Nothing depends on the index but speed, and the next start goes on with it.
    if let Err(error) = index::build(&mut connection) {
        tracing::warn!(%error, "cannot index the history, so its filters may be slow");
    }
    Ok(connection)
}
