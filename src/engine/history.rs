//! Listing runs: the unfinished ones from their markers, the rest from an index of small summaries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pool::WAITING_FOR_SLOT;
use super::record::Record;
use super::{Engine, key};
use crate::api::{Error, RunPage, RunQuery, State, TriggerKind};

const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;
const LARGEST_SCAN: usize = 5000;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub action: String,
    pub state: State,
    pub trigger: TriggerKind,
    /// Its ids and its name.
    pub server: Vec<String>,
    pub pool: Option<String>,
    #[serde(skip)]
    pub waits_for_slot: bool,
    /// Its place in the index, for an unfinished run.
    #[serde(skip)]
    place: String,
}

impl Summary {
    pub fn of(run: &Record) -> Self {
        Self {
            id: run.id.clone(),
            action: run.order.action.clone(),
            state: run.state,
            trigger: run.order.trigger.kind,
            server: [run.shown_server_id(), run.new_server_id.clone(), run.shown_server_name()]
                .into_iter()
                .flatten()
                .collect(),
            pool: run.pool.clone(),
            waits_for_slot: run.message.starts_with(WAITING_FOR_SLOT),
            place: key::history(run.order.created_at, &run.id),
        }
    }

    fn matches(&self, query: &RunQuery) -> bool {
        query.server.as_ref().is_none_or(|server| self.server.contains(server))
            && query.pool.as_ref().is_none_or(|pool| self.pool.as_ref() == Some(pool))
            && query.action.as_ref().is_none_or(|action| self.action == *action)
            && query.state.is_none_or(|state| self.state == state)
            && query.trigger.is_none_or(|trigger| self.trigger == trigger)
            && query.unfinished.is_none_or(|unfinished| self.state.is_final() != unfinished)
    }
}

impl Engine {
    /// The runs that still have a marker. A few of them may just have ended.
    pub(super) async fn open_summaries(&self) -> Result<Vec<Summary>, Error> {
        let mut summaries = Vec::new();
        for (id, _) in self.open_markers().await? {
            summaries.extend(match self.worker(&id) {
                Some(worker) => Some(worker.peek(Summary::of)),
                None => self.find_record(&id).await?.filter(|run| run.id == id).as_ref().map(Summary::of),
            });
        }
        Ok(summaries)
    }

    pub(super) async fn list(&self, query: RunQuery) -> Result<RunPage, Error> {
        let limit = query.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!("`limit` must be from 1 to {LARGEST_PAGE}; page on with the cursor")));
        }
        let is_cursor = |cursor: &str| cursor.split_once('.').is_some_and(|(time, _)| time.parse::<u64>().is_ok());
        if query.cursor.as_deref().is_some_and(|cursor| !is_cursor(cursor)) {
            return Err(Error::Invalid("`cursor` must be the `next` of an earlier page".into()));
        }
        let start = query.cursor.as_ref().map(|cursor| format!("{}{cursor}", key::HISTORY));

        // The markers come first: a run that ends meanwhile enters the index before its marker goes.
        let mut open = self.open_summaries().await?;
        open.retain(|run| run.matches(&query) && Some(&run.place) > start.as_ref());
        let mut found: BTreeMap<_, _> = open.into_iter().map(|run| (run.place, run.id)).collect();

        let wants_ended = query.unfinished != Some(true) && query.state.is_none_or(State::is_final);
        let (mut after, mut ended, mut chunk) = (start, 0, limit + 1);
        while wants_ended && ended <= limit {
            let entries = self.documents().scan::<Summary>(key::HISTORY, after.as_deref(), chunk).await?;
            let Some((last, _)) = entries.last() else { break };
            (after, chunk) = (Some(last.clone()), (chunk * 4).min(LARGEST_SCAN));
            for (place, run) in entries.into_iter().filter(|(_, run)| run.matches(&query)).take(limit + 1 - ended) {
                found.insert(place, run.id);
                ended += 1;
            }
        }

        let next = found
            .keys()
            .nth(limit - 1)
            .filter(|_| found.len() > limit)
            .map(|place| place[key::HISTORY.len()..].to_owned());
        let mut runs = Vec::new();
        for id in found.into_values().take(limit) {
            if let Some(record) = self.find_record(&id).await? {
                runs.push(self.view(&record).await);
            }
        }
        Ok(RunPage { runs, next })
    }
}
