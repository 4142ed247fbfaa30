//! `history.<time>.<id>`: a small summary of each finished run, newest first.
//!
//! A filter finds its summaries through an index, which takes no write of its own: SQLite keeps one by itself, and on
//! any other store a daemon keeps one in memory. A process that has neither reads the summaries in order.

mod memory_index;
mod server_filter;
mod stored_index;
mod summary;

use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;
use tokio::sync::Mutex;

use self::memory_index::MemoryIndex;
pub use self::server_filter::ServerFilter;
use self::summary::Facts;
pub use self::summary::Summary;
use super::Runs;
use super::documents::{Documents, unless_unreadable};
use crate::api::{Error, RunQuery};
use crate::engine::model::{Run, Time};
use crate::store::{Entry, index};

pub(super) const PREFIX: &str = index::PREFIX;
/// Later than any run, in microseconds.
const END_OF_TIME: i64 = 9_999_999_999_999_999;
/// Calls to the store that go out together. SQLite syncs such writes once.
const AT_ONCE: usize = 64;
/// So that a daemon's other chores do not wait for a long history of an earlier release.
const COMPLETED_PER_CHORE: usize = 10_000;

/// Summaries by position. None stands for one that cannot be read.
type Page = Vec<(String, Option<Summary>)>;

struct Search<'a> {
    servers: &'a ServerFilter,
    wants: &'a (dyn Fn(&Facts) -> bool + Sync),
    after: Option<&'a str>,
    limit: usize,
}

#[derive(Clone)]
pub struct History {
    documents: Arc<Documents>,
    runs: Runs,
    memory_index: Arc<OnceLock<Mutex<MemoryIndex>>>,
}

impl History {
    pub(super) fn new(documents: Arc<Documents>) -> Self {
        Self { runs: Runs(documents.clone()), documents, memory_index: Arc::default() }
    }

    /// A run's position in the history. It serves as a cursor too.
    pub fn position(created_at: Time, id: &str) -> String {
        format!("{:016}.{id}", END_OF_TIME - created_at.timestamp_micros().clamp(0, END_OF_TIME))
    }

    /// Sorts after the positions of the runs created at `time` or later, and before all others.
    pub fn end_of(time: Time) -> String {
        // A tilde sorts after every character of an id.
        Self::position(time, "~")
    }

    pub async fn add(&self, run: &Run) -> Result<(), Error> {
        let position = Self::position(run.request.created_at, &run.id);
        self.documents.create(&key(&position), &self.summarize(run).await?).await.map(drop)
    }

    pub async fn older_than(&self, position: Option<&str>, limit: usize) -> Result<Page, Error> {
        scan(&self.documents, position, limit).await
    }

    /// As [`Self::older_than`], but it may pass over summaries that cannot match.
    pub async fn candidates(
        &self,
        query: &RunQuery,
        servers: &ServerFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page, Error> {
        let wants = |facts: &Facts| facts.may_match(query);
        self.search(Search { servers, wants: &wants, after, limit }).await
    }

    /// The summaries with the facts that they lacked, which come from their runs and are stored for the next time. One
    /// whose run is missing is left out, and left as it is: an import writes the run later.
    pub async fn complete(&self, summaries: &[(String, Summary)]) -> Result<Vec<(String, Summary)>, Error> {
        let mut completed = Vec::new();
        for batch in summaries.chunks(AT_ONCE) {
            let each = batch.iter().map(|(position, summary)| self.complete_one(position, summary));
            completed.extend(try_join_all(each).await?.into_iter().flatten());
        }
        Ok(completed)
    }

    /// Does ahead of time what a search would wait for. From the first call on, this process keeps an index if the
    /// store does not, which pays only in a daemon.
    pub async fn prepare_searches(&self) -> Result<(), Error> {
        if !index::is_kept(&*self.documents.store).await? {
            self.memory_index.get_or_init(|| Mutex::new(MemoryIndex::new(&self.documents)));
        }
        let wants = |facts: &Facts| !facts.is_complete();
        let servers = &ServerFilter::default();
        let mut after = None;
        let mut completed = 0;
        while completed < COMPLETED_PER_CHORE {
            let page = self.search(Search { servers, wants: &wants, after: after.as_deref(), limit: 500 }).await?;
            let Some((last, _)) = page.last() else { break };
            after = Some(last.clone());
            let readable = page.into_iter().filter_map(|(position, summary)| Some((position, summary?)));
            let incomplete: Vec<_> = readable.filter(|(_, summary)| wants(&summary.facts)).collect();
            completed += self.complete(&incomplete).await?.len();
        }
        Ok(())
    }

    pub async fn remove(&self, position: &str) -> Result<(), Error> {
        self.documents.delete(&key(position)).await
    }

    async fn search(&self, search: Search<'_>) -> Result<Page, Error> {
        if let Some(index) = self.memory_index.get()
            && let Some(page) = index.lock().await.search(&self.documents, &search).await?
        {
            Ok(page)
        } else if index::is_kept(&*self.documents.store).await? {
            stored_index::search(&self.documents, &search).await
        } else {
            self.older_than(search.after, search.limit).await
        }
    }

    async fn complete_one(&self, position: &str, summary: &Summary) -> Result<Option<(String, Summary)>, Error> {
        let Some(run) = unless_unreadable(self.runs.find(&summary.id).await)? else { return Ok(None) };
        let whole = self.summarize(&run).await?;
        if run.has_ended() {
            let complete = |stored: &mut Option<Summary>| stored.iter_mut().for_each(|it| it.complete_from(&whole));
            // A store that takes no writes can still be searched.
            if let Err(error) = self.documents.update(&key(position), complete).await {
                tracing::debug!(%error, run_id = &*run.id, "cannot complete the run's summary");
            }
        }
        let mut summary = summary.clone();
        summary.complete_from(&whole);
        Ok(Some((position.to_owned(), summary)))
    }

    async fn summarize(&self, run: &Run) -> Result<Summary, Error> {
        let mut summary = Summary::of(run);
        if !summary.facts.is_complete() {
            summary.set_wiped(self.wiped_a_member(run).await?);
        }
        Ok(summary)
    }

    /// A member can be changed and not wiped, as when it fails after its shutdown, and only its own run tells.
    async fn wiped_a_member(&self, rollout: &Run) -> Result<bool, Error> {
        let action = rollout.request.given("action").and_then(|name| rekindle_actions::find(&name).ok());
        if action.is_some_and(|action| !action.wipes) {
            return Ok(false);
        }
        for id in rollout.members().iter().filter(|member| member.changed).filter_map(|member| member.run_id.as_deref())
        {
            // One that cannot be read may have wiped.
            if unless_unreadable(self.runs.find(&id.into()).await)?.is_none_or(|member| member.journal.wiped()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn key(position: &str) -> String {
    format!("{PREFIX}{position}")
}

async fn scan(documents: &Documents, after: Option<&str>, limit: usize) -> Result<Page, Error> {
    Ok(page_of(documents, documents.store.scan(PREFIX, after.map(key).as_deref(), limit).await?))
}

fn page_of(documents: &Documents, entries: impl IntoIterator<Item = Entry>) -> Page {
    entries.into_iter().map(|entry| (entry.key[PREFIX.len()..].to_owned(), documents.read(&entry).ok())).collect()
}
