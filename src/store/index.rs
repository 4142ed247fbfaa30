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
/// Followed by nothing for all servers, or by `=` and a server's id or name.
pub(super) const GROUPS: &str = "?groups ";
/// Followed by a group's key.
pub(super) const MEMBERS: &str = "?members ";

pub async fn is_kept(store: &dyn Store) -> Result<bool, StoreError> {
    Ok(!store.scan(IS_KEPT, None, 1).await?.is_empty())
}

/// The groups of one server, or of all. Each value is the document that the group's summaries share.
pub async fn groups(store: &dyn Store, server: Option<&str>) -> Result<Vec<Entry>, StoreError> {
    let server = server.map(|server| format!("={server}")).unwrap_or_default();
    store.scan(&format!("{GROUPS}{server}"), None, usize::MAX).await
}

/// As a scan of [`PREFIX`] that sees only the summaries of one group.
pub async fn members(
    store: &dyn Store,
    group: &str,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<Entry>, StoreError> {
    store.scan(&format!("{MEMBERS}{group}"), after, limit).await
}
