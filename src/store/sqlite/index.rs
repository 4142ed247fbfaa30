//! Keeps the [index of the history](crate::store::index) with triggers.
//!
//! They are part of the file, so they fire whoever writes: this release, an earlier one, or `sqlite3`. And they are part
//! of the write's transaction, so they add no sync and no crash can come between a summary and its place in the index.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::entry;
use crate::store::Entry;
use crate::store::index::{GROUPS, IS_KEPT, MEMBERS, PREFIX, SERVERS};

/// How many summaries of a store without an index are added to it under one hold of the write lock.
const BATCH: i64 = 1000;
/// Other writers try for the lock every millisecond.
const PAUSE: Duration = Duration::from_millis(3);

/// `history_backlog` has a row for as long as summaries after its key may be missing from the index.
fn schema() -> String {
    // An error in a trigger would fail the write, so a value that is not JSON counts as an empty document.
    let doc = "iif(json_valid(CAST(NEW.value AS TEXT)), CAST(NEW.value AS TEXT), '{}')";
    let groups = format!(
        "(SELECT server, json_remove({doc}, '$.doc.id', '$.doc.server') AS shared FROM (
            SELECT '' AS server UNION SELECT '=' || value FROM json_each({doc}, '$.doc.server') WHERE type = 'text'))"
    );
    // Nothing here may meet a conflict, since the writer's own `OR IGNORE` or `OR REPLACE` would decide it.
    let add = format!(
        "DELETE FROM history_members WHERE key = NEW.key;
        INSERT INTO history_groups (server, shared) SELECT server, shared FROM {groups} AS needed WHERE NOT EXISTS (
            SELECT 1 FROM history_groups WHERE server = needed.server AND shared = needed.shared);
        INSERT INTO history_members SELECT id, NEW.key FROM {groups} CROSS JOIN history_groups USING (server, shared);"
    );
    let is_summary = format!("key BETWEEN '{PREFIX}' AND '{PREFIX}~'");
    format!(
        "CREATE TABLE history_groups (
            id INTEGER PRIMARY KEY, server TEXT NOT NULL, shared TEXT NOT NULL, UNIQUE (server, shared));
        CREATE TABLE history_members (
            group_id INTEGER NOT NULL, key TEXT NOT NULL, PRIMARY KEY (group_id, key)) WITHOUT ROWID;
        CREATE INDEX history_members_by_key ON history_members (key);
        CREATE TABLE history_backlog (key TEXT NOT NULL);
        INSERT INTO history_backlog VALUES ('{PREFIX}');

        CREATE TRIGGER history_added AFTER INSERT ON entries WHEN NEW.{is_summary} BEGIN {add} END;
        CREATE TRIGGER history_changed AFTER UPDATE ON entries WHEN NEW.{is_summary} BEGIN {add} END;
        CREATE TRIGGER history_removed AFTER DELETE ON entries WHEN OLD.{is_summary} BEGIN
            DELETE FROM history_members WHERE key = OLD.key;
        END;
        CREATE TRIGGER history_group_emptied AFTER DELETE ON history_members BEGIN
            DELETE FROM history_groups WHERE id = OLD.group_id
                AND NOT EXISTS (SELECT 1 FROM history_members WHERE group_id = OLD.group_id);
        END;"
    )
}

/// Makes the index if there is none, or finishes one that another process began.
pub(super) fn build(connection: &mut Connection) -> rusqlite::Result<()> {
    while !is_whole(connection)? {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !exists(&transaction)? {
            transaction.execute_batch(&schema())?;
        }
        let has_more = add_batch(&transaction)?;
        transaction.commit()?;
        if has_more {
            std::thread::sleep(PAUSE);
        }
    }
    Ok(())
}

/// True if there may be more.
fn add_batch(connection: &Connection) -> rusqlite::Result<bool> {
    let Some(after) = backlog(connection)? else { return Ok(false) };
    let end = format!("{PREFIX}~");
    let last: Option<String> = connection
        .query_row(
            "SELECT key FROM entries WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT 1 OFFSET ?3",
            (&after, &end, BATCH - 1),
            |row| row.get(0),
        )
        .optional()?;
    // This changes nothing, but fires the trigger.
    let touch = "UPDATE entries SET revision = revision WHERE key > ?1 AND key <= ?2";
    connection.execute(touch, (&after, last.as_ref().unwrap_or(&end)))?;
    match &last {
        Some(last) => connection.execute("UPDATE history_backlog SET key = ?1", [last])?,
        None => connection.execute("DELETE FROM history_backlog", [])?,
    };
    Ok(last.is_some())
}

fn exists(connection: &Connection) -> rusqlite::Result<bool> {
    connection.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'history_backlog'")?.exists([])
}

fn backlog(connection: &Connection) -> rusqlite::Result<Option<String>> {
    connection.prepare_cached("SELECT key FROM history_backlog")?.query_row([], |row| row.get(0)).optional()
}

fn is_whole(connection: &Connection) -> rusqlite::Result<bool> {
    Ok(exists(connection)? && backlog(connection)?.is_none())
}

/// None unless `prefix` asks for the index.
pub(super) fn scan(
    connection: &Connection,
    prefix: &str,
    after: &str,
    limit: i64,
) -> rusqlite::Result<Option<Vec<Entry>>> {
    let entries = if prefix == IS_KEPT {
        let yes = Entry { key: IS_KEPT.into(), value: Default::default(), revision: 0 };
        Vec::from_iter(is_whole(connection)?.then_some(yes))
    } else if prefix == SERVERS {
        connection.prepare_cached(SERVERS_QUERY)?.query_map([], entry)?.collect::<Result<_, _>>()?
    } else if let Some(servers) = prefix.strip_prefix(GROUPS) {
        let mut statement = connection.prepare_cached(GROUPS_QUERY)?;
        let mut groups = Vec::new();
        for server in serde_json::from_str::<Vec<Option<String>>>(servers).unwrap_or_default() {
            let server = server.map(|server| format!("={server}")).unwrap_or_default();
            groups.extend(statement.query_map([server], entry)?.collect::<Result<Vec<_>, _>>()?);
        }
        groups
    } else if let Some(groups) = prefix.strip_prefix(MEMBERS) {
        connection.prepare_cached(MEMBERS_QUERY)?.query_map((groups, after, limit), entry)?.collect::<Result<_, _>>()?
    } else {
        return Ok(None);
    };
    Ok(Some(entries))
}

const SERVERS_QUERY: &str = "SELECT '', substr(CAST(server AS BLOB), 2), 0
    FROM (SELECT DISTINCT server FROM history_groups WHERE server > '')";
const GROUPS_QUERY: &str = "SELECT CAST(id AS TEXT), CAST(shared AS BLOB), 0 FROM history_groups WHERE server = ?1";
/// SQLite leaves each group at its first key that is too late for the page. With `DISTINCT` it would read them all.
const MEMBERS_QUERY: &str = "SELECT key, value, revision FROM (
        SELECT key FROM history_members WHERE group_id IN (SELECT value FROM json_each('[' || ?1 || ']')) AND key > ?2
        ORDER BY key LIMIT ?3)
    CROSS JOIN entries USING (key) ORDER BY key";

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;

    fn without_index(summaries: i64) -> Connection {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(super::super::SCHEMA).unwrap();
        for number in 0..summaries {
            copy_in(&connection, number, "old");
        }
        connection
    }

    /// Gives the steps that SQLite took for it.
    fn copy_in(connection: &Connection, number: i64, state: &str) -> i32 {
        let doc = format!(r#"{{"doc":{{"id":"{number}","state":"{state}","server":["s{number}","s{number}"]}}}}"#);
        let mut insert = connection.prepare("INSERT OR REPLACE INTO entries VALUES (?1, 1, NULL, ?2)").unwrap();
        insert.execute((format!("history.{number:05}"), doc.as_bytes())).unwrap();
        insert.get_status(StatementStatus::VmStep)
    }

    /// The sizes of the groups, smallest first.
    fn sizes(connection: &Connection, server: Option<&str>) -> Vec<usize> {
        let read = |prefix: String| scan(connection, &prefix, "", i64::MAX).unwrap().unwrap();
        let size = |group: Entry| read(format!("{MEMBERS}{}", group.key)).len();
        let mut sizes: Vec<_> =
            read(format!("{GROUPS}{}", serde_json::json!([server]))).into_iter().map(size).collect();
        sizes.sort_unstable();
        sizes
    }

    #[test]
    fn a_build_that_was_cut_short_is_not_used_and_the_next_finishes_it() {
        let mut connection = without_index(BATCH + 5);
        assert_eq!(scan(&connection, IS_KEPT, "", 1).unwrap(), Some(vec![]));
        connection.execute_batch(&schema()).unwrap();
        assert!(add_batch(&connection).unwrap());
        assert_eq!(scan(&connection, IS_KEPT, "", 1).unwrap(), Some(vec![]));

        // One on each side of where it stopped.
        copy_in(&connection, 0, "new");
        copy_in(&connection, BATCH + 1, "new");
        build(&mut connection).unwrap();
        assert_eq!(scan(&connection, IS_KEPT, "", 1).unwrap().unwrap().len(), 1);
        assert_eq!(sizes(&connection, None), [2, BATCH as usize + 3]);
        assert_eq!(sizes(&connection, Some("s0")), [1]);

        connection.execute("DELETE FROM entries", []).unwrap();
        let left = "SELECT 1 FROM history_groups UNION ALL SELECT 1 FROM history_members";
        assert!(!connection.prepare(left).unwrap().exists([]).unwrap());
    }

    #[test]
    fn neither_a_write_nor_a_read_takes_more_steps_in_a_longer_history() {
        let steps = |summaries| {
            let mut connection = without_index(summaries);
            build(&mut connection).unwrap();
            for number in (0..summaries).step_by(2) {
                copy_in(&connection, number, "even");
            }
            let mut read = connection.prepare(MEMBERS_QUERY).unwrap();
            let groups = scan(&connection, &format!("{GROUPS}[null]"), "", 1).unwrap().unwrap();
            let both = format!("{},{}", groups[0].key, groups[1].key);
            assert_eq!(read.query_map((both, "history.00003", 5), entry).unwrap().count(), 5);
            (read.get_status(StatementStatus::VmStep), copy_in(&connection, 7, "new"))
        };
        assert_eq!(steps(20), steps(200));
    }
}
