//! A daemon's own index, for a store that keeps none. It reads the history once, and then only what changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::broadcast::{self, error::TryRecvError};

use super::summary::{Facts, Summary};
use super::{AT_ONCE, PREFIX, Page, Search, key, page_of};
use crate::api::Error;
use crate::engine::tables::documents::{ChangeLog, Documents};
use crate::store::Change;

const LOAD_BATCH: usize = 500;

type Position = Arc<str>;

/// Whoever asks may go away at any `await`, so what is still to be read is always noted here.
pub(super) struct MemoryIndex {
    changed: Arc<ChangeLog>,
    /// The same news, without the delay of the task that fills `changed`. Another process's run that has left the
    /// open ones must not be missing here.
    latest: broadcast::Receiver<Change>,
    load: Load,
    unread: BTreeSet<String>,
    summaries: Summaries,
}

enum Load {
    After(Option<String>),
    Done,
}

#[derive(Default)]
struct Summaries {
    /// One that cannot be read is left out. Reading it has reported it.
    by_position: BTreeMap<Position, Summary>,
    /// By server, with None for all servers.
    groups: HashMap<Option<String>, HashMap<Arc<Facts>, BTreeSet<Position>>>,
}

impl MemoryIndex {
    pub fn new(documents: &Documents) -> Self {
        Self {
            changed: documents.changes.log(&[PREFIX]),
            latest: documents.store.changes(),
            load: Load::After(None),
            unread: BTreeSet::new(),
            summaries: Summaries::default(),
        }
    }

    /// None until the whole history is loaded. Each search loads at least as much as its caller will then scan, so a
    /// short one does not wait for it all, and one that scans it all leaves the index ready.
    pub async fn search(&mut self, documents: &Documents, search: &Search<'_>) -> Result<Option<Page>, Error> {
        self.take_news();
        if let Load::After(after) = &self.load {
            let batch = search.limit.max(LOAD_BATCH);
            let page = super::scan(documents, after.as_deref(), batch).await?;
            self.load = page.get(batch - 1).map_or(Load::Done, |(last, _)| Load::After(Some(last.clone())));
            page.into_iter().for_each(|(position, summary)| self.summaries.insert(&position, summary));
        }
        if !matches!(self.load, Load::Done) {
            return Ok(None);
        }
        while !self.unread.is_empty() {
            let keys: Vec<_> = self.unread.iter().take(AT_ONCE).map(|position| key(position)).collect();
            let entries = try_join_all(keys.iter().map(|key| documents.store.get(key))).await?;
            for position in std::iter::from_fn(|| self.unread.pop_first()).take(keys.len()) {
                self.summaries.remove(&position);
            }
            for (position, summary) in page_of(documents, entries.into_iter().flatten()) {
                self.summaries.insert(&position, summary);
            }
        }
        Ok(Some(self.summaries.search(search)))
    }

    fn take_news(&mut self) {
        loop {
            match self.latest.try_recv() {
                Ok(Change::Key(key)) => self.unread.extend(key.strip_prefix(PREFIX).map(str::to_owned)),
                Ok(Change::Unknown) | Err(TryRecvError::Lagged(_)) => {}
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        match self.changed.take() {
            Some(positions) => self.unread.extend(positions),
            None => {
                self.summaries = Summaries::default();
                self.unread.clear();
                self.load = Load::After(None);
            }
        }
    }
}

impl Summaries {
    fn insert(&mut self, position: &str, summary: Option<Summary>) {
        let Some(mut summary) = summary else { return };
        let position = Position::from(position);
        // Equal facts are kept once.
        if let Some((shared, _)) = self.groups.get(&None).and_then(|all| all.get_key_value(&summary.facts)) {
            summary.facts = shared.clone();
        }
        for server in servers_of(&summary) {
            self.groups.entry(server).or_default().entry(summary.facts.clone()).or_default().insert(position.clone());
        }
        self.by_position.insert(position, summary);
    }

    fn remove(&mut self, position: &str) {
        let Some(summary) = self.by_position.remove(position) else { return };
        for server in servers_of(&summary) {
            let Some(groups) = self.groups.get_mut(&server) else { continue };
            if groups.get_mut(&summary.facts).is_some_and(|group| group.remove(position) && group.is_empty()) {
                groups.remove(&summary.facts);
            }
            if groups.is_empty() {
                self.groups.remove(&server);
            }
        }
    }

    fn search(&self, search: &Search<'_>) -> Page {
        let places = search.servers.places(self.groups.keys().flatten().map(String::as_str));
        let groups = places.into_iter().filter_map(|server| self.groups.get(&server.map(str::to_owned))).flatten();
        let mut first = BTreeSet::new();
        for (_, group) in groups.filter(|(facts, _)| (search.wants)(facts)) {
            for position in group.range::<str, _>((search.after.map_or(Unbounded, Excluded), Unbounded)) {
                first.insert(position);
                if first.len() > search.limit && first.pop_last() == Some(position) {
                    break;
                }
            }
        }
        first.into_iter().map(|position| (position.to_string(), self.by_position.get(position).cloned())).collect()
    }
}

fn servers_of(summary: &Summary) -> impl Iterator<Item = Option<String>> {
    summary.server.iter().cloned().map(Some).chain([None])
}
