//! The index of `history.` that a store may keep by itself. SQLite does.
//!
//! It sorts the summaries into groups. Those of one group are equal in all but `id` and `server`, so a filter takes or
//! leaves a group whole. Each summary is in one group of all servers, and in one for each name in its `server`.
//!
//! The index is read by scanning prefixes that no key can have. So a store without one answers with nothing, and
//! neither a write nor an export can reach it.

use super::{Entry, Store, StoreError};

/// The keys that are indexed.
pub const PREFIX: &str = "history.";

pub(super) const IS_KEPT: &str = "?kept";
pub(super) const SERVERS: &str = "?servers";
/// Followed by a JSON list of servers' ids or names, with null for all servers.
pub(super) const GROUPS: &str = "?groups ";
/// Followed by the keys of groups, with commas between them.
pub(super) const MEMBERS: &str = "?members ";

pub async fn is_kept(store: &dyn Store) -> Result<bool, StoreError> {
    Ok(!store.scan(IS_KEPT, None, 1).await?.is_empty())
}

/// Every id and name that has a group.
pub async fn servers(store: &dyn Store) -> Result<Vec<String>, StoreError> {
    let entries = store.scan(SERVERS, None, usize::MAX).await?;
    Ok(entries.into_iter().filter_map(|entry| String::from_utf8(entry.value.to_vec()).ok()).collect())
}

/// The groups of these servers, where None stands for all. Each value is the document that the group's summaries share.
pub async fn groups(store: &dyn Store, servers: &[Option<&str>]) -> Result<Vec<Entry>, StoreError> {
    store.scan(&format!("{GROUPS}{}", serde_json::json!(servers)), None, usize::MAX).await
}

/// As a scan of [`PREFIX`] that sees only the summaries of these groups.
pub async fn members(
    store: &dyn Store,
    groups: &[String],
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<Entry>, StoreError> {
    let prefix = format!("{MEMBERS}{}", groups.join(","));
    let mut members: Vec<Entry> = Vec::new();
    // A summary comes once for each of its groups, so one scan may not fill the page.
    while members.len() < limit {
        let page = store.scan(&prefix, members.last().map(|last| last.key.as_str()).or(after), limit).await?;
        let is_last = page.len() < limit;
        members.extend(page);
        members.dedup_by(|a, b| a.key == b.key);
        if is_last {
            break;
        }
    }
    members.truncate(limit);
    Ok(members)
}
