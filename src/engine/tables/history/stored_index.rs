//! Searching the [index that the store keeps](crate::store::index).

use std::collections::BTreeMap;

use super::summary::Facts;
use super::{Page, Search, key, page_of};
use crate::api::Error;
use crate::engine::tables::documents::{Documents, decode};
use crate::store::index;

pub(super) async fn search(documents: &Documents, search: &Search<'_>) -> Result<Page, Error> {
    let after = search.after.map(key);
    let members = async |groups: Vec<String>| {
        let members = index::members(&*documents.store, &groups, after.as_deref(), search.limit).await?;
        Ok::<_, Error>(members.into_iter().map(|entry| (entry.key.clone(), entry)))
    };
    let mut groups = Groups::read(documents, search).await?;
    if groups.hold_everything {
        return super::scan(documents, search.after, search.limit).await;
    }
    // Another process may be completing summaries, which moves them to other groups and to new ones. One that moves
    // between these two looks is seen twice; in the other order it would be missed.
    let mut found = BTreeMap::new();
    if !groups.incomplete.is_empty() {
        found.extend(members(groups.incomplete).await?);
        groups = Groups::read(documents, search).await?;
    }
    found.extend(members(groups.complete).await?);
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
        let store = &*documents.store;
        let listed = if search.servers.needs_listing() { index::servers(store).await? } else { Vec::new() };
        let places = search.servers.places(listed.iter().map(String::as_str));
        let mut groups = Self { complete: Vec::new(), incomplete: Vec::new(), hold_everything: places == [None] };
        for group in index::groups(store, &places).await? {
            match decode::<Facts>(&group.value) {
                Some(facts) if !(search.wants)(&facts) => groups.hold_everything = false,
                Some(facts) if facts.is_complete() => groups.complete.push(group.key),
                _ => groups.incomplete.push(group.key),
            }
        }
        Ok(groups)
    }
}
