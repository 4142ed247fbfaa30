//! `history.<time>.<id>`: a small summary of each finished run, newest first.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Documents};
use crate::api::{Error, RunQuery, State, TriggerKind};
use crate::engine::model::{PoolName, Run, RunId, Time};

pub(super) const PREFIX: &str = "history.";
/// Later than any run, in microseconds.
const END_OF_TIME: i64 = 9_999_999_999_999_999;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub id: RunId,
    action: String,
    state: State,
    trigger: TriggerKind,
    /// Its ids and its name.
    server: Vec<String>,
    pool: Option<PoolName>,
}

impl Document for Summary {
    const FORMAT: u32 = 1;
}

impl Summary {
    pub fn of(run: &Run) -> Self {
        let new_id = run.target().and_then(|target| target.new_id.clone());
        Self {
            id: run.id.clone(),
            action: run.request.action.clone(),
            state: run.state(),
            trigger: run.request.trigger.kind,
            server: [run.shown_server_id(), new_id, run.shown_server_name()].into_iter().flatten().collect(),
            pool: run.pool.as_ref().map(|pool| pool.name.clone()),
        }
    }

    pub fn matches(&self, query: &RunQuery) -> bool {
        query.server.as_ref().is_none_or(|server| self.server.contains(server))
            && query.pool.as_deref().is_none_or(|pool| self.pool.as_deref() == Some(pool))
            && query.action.as_ref().is_none_or(|action| self.action == *action)
            && query.state.is_none_or(|state| self.state == state)
            && query.trigger.is_none_or(|trigger| self.trigger == trigger)
            && query.unfinished.is_none_or(|unfinished| self.state.is_final() != unfinished)
    }
}

#[derive(Clone)]
pub struct History(pub(super) Arc<Documents>);

impl History {
    /// A run's position in the history. It serves as a cursor too.
    pub fn position(created_at: Time, id: &str) -> String {
        format!("{:016}.{id}", END_OF_TIME - created_at.timestamp_micros())
    }

    pub async fn add(&self, run: &Run) -> Result<(), Error> {
        let position = Self::position(run.request.created_at, &run.id);
        self.0.create(&format!("{PREFIX}{position}"), &Summary::of(run)).await.map(drop)
    }

    /// The summaries after a position, each with its own. None stands for one that cannot be read.
    pub async fn older_than(
        &self,
        position: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Option<Summary>)>, Error> {
        let after = position.map(|position| format!("{PREFIX}{position}"));
        let page = self.0.scan(PREFIX, after.as_deref(), limit).await?;
        Ok(page.documents.into_iter().map(|(key, summary)| (key[PREFIX.len()..].to_owned(), summary)).collect())
    }

    pub async fn remove(&self, position: &str) -> Result<(), Error> {
        self.0.delete(&format!("{PREFIX}{position}")).await
    }
}
