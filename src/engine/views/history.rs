//! Listing runs: the unfinished ones from the index of open runs, the rest from their summaries.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::{Error, RunPage, RunQuery, State};
use crate::engine::model::{Run, RunId};
use crate::engine::node::{Active, Ownership};
use crate::engine::tables::{History, OpenRuns, Runs, Summary, Unreadable, unless_unreadable};

const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;
const LARGEST_SCAN: usize = 5000;

pub struct RunList {
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub history: History,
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
        // The open runs come first: one that ends meanwhile enters the history before it leaves their index.
        let mut found = self.open(&query).await?;
        if query.unfinished != Some(true) && query.state.is_none_or(State::is_final) {
            found.extend(self.ended(&query, limit + 1).await?);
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

    async fn open(&self, query: &RunQuery) -> Result<Found, Error> {
        let position_if_wanted = |run: &Run| {
            let position = History::position(run.request.created_at, &run.id);
            (Summary::of(run).matches(query) && Some(&position) > query.cursor.as_ref()).then_some(position)
        };
        let mut found = Found::new();
        for id in self.open_runs.list().await? {
            let position = match self.active.get(&id) {
                Some(driven) => position_if_wanted(&driven.latest.borrow()),
                None => unless_unreadable(self.runs.find_own(&id).await)?.as_ref().and_then(position_if_wanted),
            };
            found.extend(position.map(|position| (position, id)));
        }
        Ok(found)
    }

    async fn ended(&self, query: &RunQuery, wanted: usize) -> Result<Found, Error> {
        let mut found = Found::new();
        let mut after = query.cursor.clone();
        let mut chunk = wanted;
        while found.len() < wanted {
            let summaries = self.history.older_than(after.as_deref(), chunk).await?;
            let Some((last, _)) = summaries.last() else { break };
            after = Some(last.clone());
            chunk = (chunk * 4).min(LARGEST_SCAN);
            let matching = summaries.into_iter().filter_map(|(position, summary)| {
                summary.filter(|summary| summary.matches(query)).map(|summary| (position, summary.id))
            });
            found.extend(matching.take(wanted - found.len()));
        }
        Ok(found)
    }
}
