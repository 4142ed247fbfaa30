//! Listing runs: the unfinished ones from the index of open runs, the rest from their summaries.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::{Error, RunPage, RunQuery, State};
use crate::engine::model::{Run, RunId};
use crate::engine::node::{Active, Ownership};
use crate::engine::tables::{History, OpenRuns, Runs, ServerFilter, Servers, Summary, Unreadable, unless_unreadable};

const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;
const LARGEST_SCAN: usize = 5000;

pub struct RunList {
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub history: History,
    pub servers: Servers,
    pub unreadable: Unreadable,
    pub active: Arc<Active>,
    pub ownership: Arc<Ownership>,
}

/// By position in the history.
type Found = BTreeMap<String, RunId>;

impl RunList {
    pub async fn page(&self, query: RunQuery) -> Result<RunPage, Error> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!("`limit` must be from 1 to {LARGEST_PAGE}; page on with the cursor")));
        }
        let is_cursor = |cursor: &str| cursor.split_once('.').is_some_and(|(time, _)| time.parse::<u64>().is_ok());
        if query.cursor.as_deref().is_some_and(|cursor| !is_cursor(cursor)) {
            return Err(Error::Invalid("`cursor` must be the `next` of an earlier page".into()));
        }
        let end = query.earliest(self.ownership.clock.now())?.map(History::end_of);
        let is_in_range = |position: &str| {
            Some(position) > query.cursor.as_deref() && end.as_deref().is_none_or(|end| position < end)
        };
        let servers = ServerFilter::of(&query, &self.servers).await?;
        // The open runs come first: one that ends meanwhile enters the history before it leaves their index.
        let mut found = self.open(&query, &servers, is_in_range).await?;
        if query.unfinished != Some(true) && query.state.is_none_or(State::is_final) {
            found.extend(self.ended(&query, &servers, is_in_range, limit + 1).await?);
        }
        let next = found.keys().nth(limit - 1).filter(|_| found.len() > limit).cloned();
        let mut runs = Vec::new();
        for id in found.into_values().take(limit) {
            if let Some(run) = unless_unreadable(self.runs.find(&id).await)? {
                runs.push(self.ownership.view(&run).await);
            }
        }
        Ok(RunPage { runs, next, unreadable: self.unreadable.keys().await? })
    }

    /// The ids of all finished runs that match, newest first. It reads no run.
    pub async fn all_ended(&self, query: &RunQuery) -> Result<Vec<RunId>, Error> {
        let servers = ServerFilter::of(query, &self.servers).await?;
        Ok(self.ended(query, &servers, |_| true, usize::MAX).await?.into_values().collect())
    }

    async fn open(
        &self,
        query: &RunQuery,
        servers: &ServerFilter,
        is_in_range: impl Fn(&str) -> bool,
    ) -> Result<Found, Error> {
        let summarize = |run: &Run| (History::position(run.request.created_at, &run.id), Summary::of(run));
        let mut summaries = Vec::new();
        for id in self.open_runs.list().await? {
            let summary = match self.active.get(&id) {
                Some(driven) => Some(summarize(&driven.latest.borrow())),
                None => unless_unreadable(self.runs.find_own(&id).await)?.as_ref().map(summarize),
            };
            summaries.extend(summary.filter(|(position, _)| is_in_range(position)));
        }
        self.matching(query, servers, summaries).await
    }

    /// Where an index is kept and the summaries are complete, the first round gives all that is wanted.
    async fn ended(
        &self,
        query: &RunQuery,
        servers: &ServerFilter,
        is_in_range: impl Fn(&str) -> bool,
        wanted: usize,
    ) -> Result<Found, Error> {
        let mut found = Found::new();
        let mut after = query.cursor.clone();
        let mut chunk = wanted.min(LARGEST_SCAN);
        while found.len() < wanted {
            let mut candidates = self.history.candidates(query, servers, after.as_deref(), chunk).await?;
            candidates.retain(|(position, _)| is_in_range(position));
            let is_last = candidates.len() < chunk;
            after = candidates.last().map(|(position, _)| position.clone());
            let readable = candidates.into_iter().filter_map(|(position, summary)| Some((position, summary?)));
            found.extend(self.matching(query, servers, readable.collect()).await?);
            if is_last {
                break;
            }
            chunk = (chunk * 4).min(LARGEST_SCAN);
        }
        Ok(found)
    }

    async fn matching(
        &self,
        query: &RunQuery,
        servers: &ServerFilter,
        summaries: Vec<(String, Summary)>,
    ) -> Result<Found, Error> {
        let possible = summaries.into_iter().filter(|(_, it)| it.may_match(query) && servers.may_match(it));
        let (sure, unsure): (Vec<_>, Vec<_>) = possible.partition(|(_, summary)| summary.can_answer(query));
        let completed = self.history.complete(&unsure).await?.into_iter();
        let matching = sure.into_iter().chain(completed.filter(|(_, summary)| summary.may_match(query)));
        let mut found = Found::new();
        for (position, summary) in matching {
            if !servers.needs_name(&summary) || servers.matches_name(self.server_name(&summary.id).await?.as_deref()) {
                found.insert(position, summary.id);
            }
        }
        Ok(found)
    }

    async fn server_name(&self, id: &RunId) -> Result<Option<String>, Error> {
        Ok(unless_unreadable(self.runs.find(id).await)?.and_then(|run| run.shown_server_name()))
    }
}
