//! Searching the [index that the store keeps](crate::store::index).

use std::collections::BTreeMap;

use super::summary::Facts;
use super::{Page, Search, key, page_of};
use crate::api::Error;
use crate::engine::tables::documents::{Documents, decode};
use crate::store::{Entry, index};

pub(super) async fn search(documents: &Documents, search: &Search<'_>) -> Result<Page, Error> {
    let after = search.after.map(key);
    let merge = async |groups| merge(documents, groups, after.as_deref(), search.limit).await;
    let mut groups = Groups::read(documents, search).await?;
    if groups.hold_everything {
        return super::scan(documents, search.after, search.limit).await;
    }
    // Another process may be completing summaries, which moves them to other groups and to new ones. One that moves
    // between these two looks is seen twice; in the other order it would be missed.
    let mut found = BTreeMap::new();
    if !groups.incomplete.is_empty() {
        found = merge(groups.incomplete).await?;
        groups = Groups::read(documents, search).await?;
    }
    found.extend(merge(groups.complete).await?);
    Ok(page_of(documents, found.into_values().take(search.limit)))
}

/// The keys of the groups that a search wants.
struct Groups {
    complete: Vec<String>,
    /// Also those that cannot be read, so that their summaries are reported.
    incomplete: Vec<String>,
    hold_everything: bool,
}

impl Groups {
    async fn read(documents: &Documents, search: &Search<'_>) -> Result<Self, Error> {
        let mut groups =
            Self { complete: Vec::new(), incomplete: Vec::new(), hold_everything: search.server.is_none() };
        for group in index::groups(&*documents.store, search.server).await? {
            match decode::<Facts>(&group.value) {
                Some(facts) if !(search.wants)(&facts) => groups.hold_everything = false,
                Some(facts) if facts.is_complete() => groups.complete.push(group.key),
                _ => groups.incomplete.push(group.key),
            }
        }
        Ok(groups)
    }
}

/// The first `limit` members of all the groups together, by key. It reads one of each group, and then twice as many of
/// a group each time that those are used up.
async fn merge(
    documents: &Documents,
    groups: Vec<String>,
    after: Option<&str>,
    limit: usize,
) -> Result<BTreeMap<String, Entry>, Error> {
    let mut to_read: Vec<_> = groups.into_iter().map(|group| (group, after.map(str::to_owned), 1)).collect();
    let mut waiting = BTreeMap::new();
    // By the key of a group's last entry in `waiting`, if the group may hold more.
    let mut next_reads = BTreeMap::new();
    let mut found = BTreeMap::new();
    while found.len() < limit {
        for (group, after, count) in to_read.drain(..) {
            let members = index::members(&*documents.store, &group, after.as_deref(), count).await?;
            if let Some(last) = members.get(count - 1) {
                next_reads.insert(last.key.clone(), (group, Some(last.key.clone()), count * 2));
            }
            waiting.extend(members.into_iter().map(|entry| (entry.key.clone(), entry)));
        }
        let Some((key, entry)) = waiting.pop_first() else { break };
        to_read.extend(next_reads.remove(&key));
        found.insert(key, entry);
    }
    Ok(found)
}
