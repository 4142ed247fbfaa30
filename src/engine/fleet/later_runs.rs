//! What later runs have done about one that did not succeed: retried it, rolled it back, or done its work.

use rekindle_actions::{Build, Request};

use super::InputOrder;
use crate::api::Error;
use crate::engine::model::{Run, RunId, ServerKey};
use crate::engine::tables::{Runs, Servers};

#[derive(Clone)]
pub struct LaterRuns {
    pub runs: Runs,
    pub servers: Servers,
    pub input_order: InputOrder,
}

/// A wipe that ended well, and whose build the server still runs.
pub struct Rebuild {
    by: RunId,
    build: Build,
}

impl Rebuild {
    /// Its run, if that has done all that `request` would do to the server.
    pub fn into_repair_for(self, request: &Request, server: &ServerKey) -> Option<RunId> {
        (request.wipes() && self.build.covers(request.build_of(&server.id))).then_some(self.by)
    }
}

impl LaterRuns {
    /// The run's retry, the retry of that, and so on.
    pub async fn retries(&self, id: &RunId) -> Result<Vec<Run>, Error> {
        let (mut retries, mut next) = (Vec::new(), id.retry());
        while let Some(run) = self.runs.find(&next).await? {
            next = run.id.retry();
            retries.push(run);
        }
        Ok(retries)
    }

    /// None also for a member that never had a run.
    pub async fn successful_retry(&self, id: Option<&RunId>) -> Result<Option<RunId>, Error> {
        let Some(id) = id else { return Ok(None) };
        Ok(self.retries(id).await?.into_iter().find(Run::is_done).map(|retry| retry.id))
    }

    /// The latest try at a rollback, and the id for another. One that ended with nothing changed, as under a freeze,
    /// does not count.
    pub async fn rollback(&self, source: &RunId) -> Result<(Option<Run>, RunId), Error> {
        let (mut latest, mut id) = (None, source.rollback());
        while let Some(run) = self.runs.find(&id).await? {
            latest = Some(run).filter(|run| !run.has_ended() || run.changed()).or(latest);
            id = id.retry();
        }
        Ok((latest, id))
    }

    /// The server's latest wipe, if that began after `run`'s input was asked for.
    pub async fn rebuild_since(&self, run: &Run, server: &ServerKey) -> Result<Option<Rebuild>, Error> {
        let (_, record) = self.servers.current(server).await?;
        let Some(((by, at), present)) = record.present_wipe().zip(record.present()) else { return Ok(None) };
        // What has settled a server that this run disturbed came later, whatever the clocks say.
        let is_later = run.journal.altered_build() || at > self.input_order.asked_at(run).await?;
        // A run whose `after` hook failed has built the server, but has left it out of service.
        let has_ended_well = is_later && self.runs.find(by).await?.is_some_and(|run| run.is_done());
        Ok(has_ended_well.then(|| Rebuild { by: by.clone(), build: present.build.clone() }))
    }

    /// The run that has given the server what `run` was to give it, so that a retry would wipe it for nothing.
    pub async fn repair(&self, run: &Run, request: &Request, server: &ServerKey) -> Result<Option<RunId>, Error> {
        Ok(self.rebuild_since(run, server).await?.and_then(|rebuild| rebuild.into_repair_for(request, server)))
    }

    /// Whether the server has had other orders since `run`: it was rebuilt, or a newer request found its input in place.
    pub async fn has_moved_on(&self, run: &Run, server: &ServerKey) -> Result<bool, Error> {
        let (_, record) = self.servers.current(server).await?;
        let asked_at = self.input_order.asked_at(run).await?;
        let has_newer_input = record.newest_input.as_ref().is_some_and(|newest| newest.asked_at > asked_at);
        Ok(record.present().is_some_and(|present| has_newer_input || present.at > run.since()))
    }
}
