//! Which servers' runs a query asks for.

use std::collections::BTreeSet;

use super::Summary;
use crate::api::{Error, RunQuery};
use crate::engine::tables::Servers;

/// The filters `server` and `search`, each with every id that its server has had.
#[derive(Default)]
pub struct ServerFilter {
    exact: Option<BTreeSet<String>>,
    loose: Option<Loose>,
}

/// All in lower case.
struct Loose {
    part_of_name: String,
    ids: BTreeSet<String>,
}

impl ServerFilter {
    pub async fn of(query: &RunQuery, servers: &Servers) -> Result<Self, Error> {
        let mut filter = Self::default();
        if let Some(server) = &query.server {
            filter.exact = Some(servers.all_ids_of(server).await?);
        }
        if let Some(text) = query.search.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
            // The clouds that give a server a new id write their ids in lower case.
            let part_of_name = lower(text);
            let ids = servers.all_ids_of(&part_of_name).await?.iter().map(|id| lower(id)).collect();
            filter.loose = Some(Loose { part_of_name, ids });
        }
        Ok(filter)
    }

    /// The last word, unless [`Self::needs_name`].
    pub fn may_match(&self, summary: &Summary) -> bool {
        let known_as = &summary.server;
        self.exact.as_ref().is_none_or(|exact| known_as.iter().any(|it| exact.contains(it)))
            && (self.matches_whole(summary) || self.matches_name(known_as.last().map(String::as_str)))
    }

    /// A run that never found its server has only the id or the name that it was given, and its summary does not say which.
    pub fn needs_name(&self, summary: &Summary) -> bool {
        summary.server.len() == 1 && !self.matches_whole(summary)
    }

    pub fn matches_name(&self, name: Option<&str>) -> bool {
        self.loose.as_ref().is_none_or(|loose| name.is_some_and(|name| lower(name).contains(&loose.part_of_name)))
    }

    fn matches_whole(&self, summary: &Summary) -> bool {
        self.loose.as_ref().is_none_or(|loose| summary.server.iter().any(|it| loose.ids.contains(&lower(it))))
    }

    /// Whether [`Self::places`] chooses among those that an index has.
    pub(super) fn needs_listing(&self) -> bool {
        self.exact.is_none() && self.loose.is_some()
    }

    /// The ids and names under which an index has every summary that may match. None stands for all servers.
    pub(super) fn places<'a>(&'a self, listed: impl Iterator<Item = &'a str>) -> Vec<Option<&'a str>> {
        match (&self.exact, &self.loose) {
            (Some(exact), _) => exact.iter().map(|it| Some(it.as_str())).collect(),
            (None, Some(loose)) => {
                let fits = |it: String| it.contains(&loose.part_of_name) || loose.ids.contains(&it);
                listed.filter(|it| fits(lower(it))).map(Some).collect()
            }
            (None, None) => vec![None],
        }
    }
}

/// Letter by letter, so that a part of a name comes out as it does within the name.
fn lower(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}
