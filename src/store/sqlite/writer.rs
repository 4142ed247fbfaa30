//! The one thread that writes. It commits whatever has queued up as one transaction and never waits for more, so a
//! lone write costs one sync and a crowd shares it. Between commits it looks for other processes' changes.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{broadcast, oneshot};

use super::files::Files;
use super::{unavailable, wait_for_lock};
use crate::store::{Change, Revision, StoreError, USER_DATA_PREFIX};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_BATCH: usize = 512;
pub(super) const CHANGES_KEPT: i64 = 4096;

/// How long one try for the write lock takes, in waits of a millisecond.
const WAITS_PER_TRY: i32 = 50;
/// A lock is stuck once it has been held this long without a commit. While others commit, the store is only busy.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Under load, the WAL is emptied of deleted user data at most this often.
const SCRUB_INTERVAL: Duration = Duration::from_secs(1);

/// `secure_delete` misses the copies that SQLite leaves behind when it moves rows between pages. A page of padding
/// before a value pushes all of it into overflow pages, which never move and are zeroed when freed.
static PADDING: [u8; 4096] = [0; 4096];

pub(super) struct Writer {
    queue: mpsc::Sender<Option<Write>>,
    thread: Option<JoinHandle<()>>,
}

struct Write {
    key: Arc<str>,
    /// `None` deletes.
    value: Option<Bytes>,
    expected: Option<Revision>,
    reply: oneshot::Sender<Result<Revision, StoreError>>,
}

impl Writer {
    pub(super) fn start(
        mut connection: Connection,
        files: Arc<Files>,
        changes: broadcast::Sender<Change>,
    ) -> anyhow::Result<Self> {
        let seen = connection.query_row("SELECT coalesce(max(revision), 0) FROM changes", [], |row| row.get(0))?;
        connection.busy_handler(Some(|waits| waits < WAITS_PER_TRY && wait_for_lock(waits)))?;
        let worker = Worker {
            connection,
            files,
            feed: Feed { changes, seen },
            stuck: None,
            needs_scrub: false,
            next_scrub: Instant::now(),
        };
        let (queue, writes) = mpsc::channel();
        let thread = std::thread::Builder::new().name("sqlite-writer".into()).spawn(move || worker.run(&writes))?;
        Ok(Self { queue, thread: Some(thread) })
    }

    pub(super) async fn write(
        &self,
        key: &str,
        value: Option<Bytes>,
        expected: Option<Revision>,
    ) -> Result<Revision, StoreError> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.queue.send(Some(Write { key: key.into(), value, expected, reply }));
        outcome.await.map_err(|_| unavailable("the SQLite writer has stopped"))?
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.queue.send(None);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Worker {
    connection: Connection,
    files: Arc<Files>,
    feed: Feed,
    /// When a write last gave up on a stuck lock, and the newest revision then.
    stuck: Option<(Instant, i64)>,
    needs_scrub: bool,
    next_scrub: Instant,
}

impl Worker {
    fn run(mut self, writes: &mpsc::Receiver<Option<Write>>) {
        let mut open = true;
        // A process that crashed may have left deleted user data in the WAL. That waits for the first idle moment.
        let mut inherited = true;
        while open {
            match writes.recv_timeout(POLL_INTERVAL) {
                Ok(first) => {
                    let queued = std::iter::once(first).chain(writes.try_iter()).take(MAX_BATCH);
                    let batch = queued.inspect(|write| open &= write.is_some()).flatten().collect();
                    self.answer(batch);
                }
                Err(RecvTimeoutError::Timeout) => {
                    if let Err(error) = self.feed.catch_up(&self.connection) {
                        tracing::debug!(%error, "cannot look for other processes' changes");
                    }
                    self.needs_scrub |= std::mem::take(&mut inherited);
                    self.scrub();
                }
                Err(RecvTimeoutError::Disconnected) => open = false,
            }
        }
        self.scrub();
    }

    fn answer(&mut self, batch: Vec<Write>) {
        if batch.is_empty() {
            return;
        }
        let outcomes = self.write(&batch).unwrap_or_else(|error| vec![Err(error); batch.len()]);
        self.needs_scrub |=
            batch.iter().any(|write| write.expected.is_some() && write.key.starts_with(USER_DATA_PREFIX));
        // Before the reply, since a one-shot command may exit as soon as it has one.
        if self.needs_scrub && Instant::now() >= self.next_scrub {
            self.scrub();
            self.next_scrub = Instant::now() + SCRUB_INTERVAL;
        }
        for (write, outcome) in batch.into_iter().zip(outcomes) {
            if outcome.is_ok() {
                let _ = self.feed.changes.send(Change::Key(write.key));
            }
            let _ = write.reply.send(outcome);
        }
    }

    /// The files are checked after the commit too, since a write that went to a deleted one must not be confirmed.
    fn write(&mut self, batch: &[Write]) -> Result<Vec<Result<Revision, StoreError>>, StoreError> {
        self.files.check()?;
        let outcomes = self.commit_when_unlocked(batch);
        self.files.check()?;
        outcomes
    }

    /// Writes that follow one which met a stuck lock try only once, or each would add its wait to those behind it.
    fn commit_when_unlocked(&mut self, batch: &[Write]) -> Result<Vec<Result<Revision, StoreError>>, StoreError> {
        let began = Instant::now();
        let stuck_at = self.stuck.take().filter(|(at, _)| at.elapsed() < STUCK_AFTER).map(|(_, revision)| revision);
        let mut last_commit = began;
        loop {
            let seen = self.feed.seen;
            match self.commit(batch) {
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {}
                outcome => return outcome.map_err(unavailable),
            }
            if self.feed.catch_up(&self.connection).is_ok() && self.feed.seen > seen {
                last_commit = Instant::now();
            }
            if stuck_at == Some(self.feed.seen) || last_commit.elapsed() >= STUCK_AFTER {
                self.stuck = Some((Instant::now(), self.feed.seen));
                return Err(unavailable(
                    "another process holds SQLite's write lock and does not let go; look for a stopped rekindle or an \
                     open transaction in sqlite3, and end it",
                ));
            }
            if began.elapsed() >= LONGEST_WAIT {
                return Err(unavailable("other processes keep SQLite too busy; hand their work to one daemon"));
            }
        }
    }

    fn commit(&mut self, batch: &[Write]) -> rusqlite::Result<Vec<Result<Revision, StoreError>>> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        self.feed.catch_up(&transaction)?;
        let mut last = self.feed.seen;
        let mut outcomes = Vec::with_capacity(batch.len());
        for write in batch {
            outcomes.push(if apply(&transaction, write, last + 1)? {
                last += 1;
                Ok(last.cast_unsigned())
            } else {
                Err(StoreError::Conflict)
            });
        }
        // Trimming in strides keeps it out of most commits.
        if last / 256 != self.feed.seen / 256 {
            transaction.prepare_cached("DELETE FROM changes WHERE revision <= ?1")?.execute([last - CHANGES_KEPT])?;
        }
        transaction.commit()?;
        self.feed.seen = last;
        Ok(outcomes)
    }

    /// Empties the WAL, which holds earlier versions of pages. A long reader postpones this rather than stall writes.
    fn scrub(&mut self) {
        if !self.needs_scrub {
            return;
        }
        let blocked = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        self.needs_scrub = blocked.unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot empty the WAL yet");
            true
        });
    }
}

/// Whether the key was at the expected revision, and so was written.
fn apply(connection: &Connection, write: &Write, revision: i64) -> rusqlite::Result<bool> {
    let key = &*write.key;
    let padding = key.starts_with(USER_DATA_PREFIX).then_some(&PADDING[..]);
    let rows = match (write.value.as_deref(), write.expected.map(u64::cast_signed)) {
        (Some(value), None) => connection
            .prepare_cached("INSERT OR IGNORE INTO entries (key, revision, padding, value) VALUES (?1, ?2, ?3, ?4)")?
            .execute((key, revision, padding, value))?,
        (Some(value), Some(expected)) => connection
            .prepare_cached("UPDATE entries SET revision = ?2, value = ?3 WHERE key = ?1 AND revision = ?4")?
            .execute((key, revision, value, expected))?,
        (None, expected) => connection
            .prepare_cached("DELETE FROM entries WHERE key = ?1 AND revision = ?2")?
            .execute((key, expected))?,
    };
    if rows > 0 {
        connection.prepare_cached("INSERT INTO changes (revision, key) VALUES (?1, ?2)")?.execute((revision, key))?;
    }
    Ok(rows > 0)
}

struct Feed {
    changes: broadcast::Sender<Change>,
    /// The newest revision that listeners have been told of.
    seen: i64,
}

impl Feed {
    fn catch_up(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let mut query =
            connection.prepare_cached("SELECT revision, key FROM changes WHERE revision > ?1 ORDER BY 1")?;
        let mut rows = query.query([self.seen])?;
        while let Some(row) = rows.next()? {
            let revision = row.get(0)?;
            if revision != self.seen + 1 {
                let _ = self.changes.send(Change::Unknown);
            }
            let _ = self.changes.send(Change::Key(row.get(1)?));
            self.seen = revision;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_that_fell_behind_the_kept_changes_is_told_so() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(super::super::SCHEMA).unwrap();
        connection.execute_batch("INSERT INTO changes VALUES (7, 'a'), (8, 'b')").unwrap();
        let (changes, mut listener) = broadcast::channel(8);
        Feed { changes, seen: 5 }.catch_up(&connection).unwrap();
        let heard: Vec<_> = std::iter::from_fn(|| listener.try_recv().ok()).collect();
        assert_eq!(heard, [Change::Unknown, Change::Key("a".into()), Change::Key("b".into())]);
    }
}
