//! `run.<id>`: request, owner and journal in one document, so the write of an intent also fences a former owner.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Documents, Listener};
use crate::api::Error;
use crate::engine::model::{Run, RunId};

pub(super) const PREFIX: &str = "run.";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stored {
    Run(Box<Run>),
    /// The idempotency key of a request that joined this run.
    Alias(RunId),
    /// Stands for a run that could not be read, so that a repeat of its key does not wipe again.
    Discarded,
}

impl Document for Stored {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Runs(pub(super) Arc<Documents>);

pub(super) fn key(id: &RunId) -> String {
    format!("{PREFIX}{id}")
}

impl Runs {
    /// The run with this id, or the one that it is an alias of.
    pub async fn find(&self, id: &RunId) -> Result<Option<Run>, Error> {
        Ok(match self.follow_aliases(id).await? {
            Some(Stored::Run(run)) => Some(*run),
            _ => None,
        })
    }

    /// As [`Self::find`], but an alias counts as nothing.
    pub async fn find_own(&self, id: &RunId) -> Result<Option<Run>, Error> {
        Ok(self.find(id).await?.filter(|run| run.id == *id))
    }

    /// As [`Self::find`], for a request that would take the id if it were free.
    pub async fn find_repeated(&self, id: &RunId) -> Result<Option<Run>, Error> {
        match self.follow_aliases(id).await? {
            Some(Stored::Run(run)) => Ok(Some(*run)),
            Some(_) => Err(Error::Conflict(format!(
                "this request repeats run {id}, whose record was discarded; if it is still wanted, use a new idempotency key"
            ))),
            None => Ok(None),
        }
    }

    pub async fn get(&self, id: &RunId) -> Result<Run, Error> {
        self.find(id).await?.ok_or_else(|| no_such_run(id))
    }

    /// True also if there is no such run. One that cannot be read may still be at work.
    pub async fn is_over(&self, id: &RunId) -> Result<bool, Error> {
        super::unless_unreadable(self.find(id).await.map(|run| run.is_none_or(|run| run.has_ended())))
    }

    /// False if the id is taken.
    pub async fn create(&self, run: &Run) -> Result<bool, Error> {
        self.0.create(&key(&run.id), &Stored::Run(Box::new(run.clone()))).await
    }

    /// False if the id is taken.
    pub async fn create_alias(&self, id: &RunId, target: &RunId) -> Result<bool, Error> {
        self.0.create(&key(id), &Stored::Alias(target.clone())).await
    }

    /// Returns the run as written. When `change` fails, it must have changed nothing.
    pub async fn update<E>(
        &self,
        id: &RunId,
        mut change: impl FnMut(&mut Run) -> Result<(), E>,
    ) -> Result<Result<Run, E>, Error> {
        let change = |stored: &mut Option<Stored>| match stored {
            Some(Stored::Run(run)) => Ok(change(run).map(|()| Run::clone(run))),
            _ => Err(no_such_run(id)),
        };
        self.0.update(&key(id), change).await?
    }

    pub fn listen(&self, id: &RunId) -> Listener {
        self.0.changes.listen(&key(id))
    }

    /// Wakes this process's listeners, for news that is not stored.
    pub fn notify(&self, id: &RunId) {
        self.0.changes.notify(&key(id));
    }

    async fn follow_aliases(&self, id: &RunId) -> Result<Option<Stored>, Error> {
        let mut stored = self.0.get(&key(id)).await?;
        while let Some(Stored::Alias(target)) = &stored {
            stored = self.0.get(&key(target)).await?;
        }
        Ok(stored)
    }
}

fn no_such_run(id: &RunId) -> Error {
    let id: String = id.chars().take(80).collect();
    Error::NotFound(format!("there is no run {id:?} in this store; see `rekindle runs list`"))
}
