//! Sets a request against what the store knows of its server. It only reads.

use rekindle_actions::{Build, Findings, Request};

use crate::api::Error;
use crate::engine::model::change::{Change, Undo};
use crate::engine::model::{Run, ServerKey};
use crate::engine::tables::{Runs, Servers, unless_unreadable};

#[derive(Clone)]
pub struct Changes {
    pub runs: Runs,
    pub servers: Servers,
}

impl Changes {
    /// Without `findings`, it goes by the store alone.
    pub async fn of(
        &self,
        request: &Request,
        server: &ServerKey,
        findings: Option<&Findings>,
    ) -> Result<Change, Error> {
        let record = self.servers.get(server).await?;
        let failed = match record.failed_run() {
            Some(id) => unless_unreadable(self.runs.find(id).await)?.filter(|run| run.journal.wiped()),
            None => None,
        };
        let attempted = failed.as_ref().and_then(Run::change).map(|change| change.after.clone());
        Ok(Change::of(&record, attempted, request, findings))
    }

    /// For a rollback: the build that `server` goes back to. An error refuses the run.
    pub async fn earlier_build(&self, run: &Run, server: &ServerKey) -> Result<Option<Build>, Error> {
        let Some(id) = run.request.undoes() else { return Ok(None) };
        let undone = self.runs.find(id).await?;
        let change = undone.as_ref().and_then(Run::change);
        if !run.changed() {
            let change = change.ok_or_else(|| Error::Conflict(format!("run {id} is no longer stored whole")))?;
            let undo = change.undo(id, &self.servers.get(server).await?);
            let refusal = undo.refusal(&format!("server {}", server.id));
            if let Some(refusal) = refusal
                && !self.is_failed_try(&undo, run).await?
            {
                return Err(Error::Conflict(refusal));
            }
        }
        Ok(change.and_then(|change| Some(change.earlier.as_ref()?.build.clone())))
    }

    /// Whether what has come since is only the try that `run` repeats.
    async fn is_failed_try(&self, undo: &Undo, run: &Run) -> Result<bool, Error> {
        let (Undo::Overtaken(Some(newer)), Some(_)) = (undo, &run.request.retry_of) else { return Ok(false) };
        let newer = self.runs.find(newer).await?;
        Ok(newer.is_some_and(|newer| !newer.is_done() && newer.request.undoes() == run.request.undoes()))
    }
}
