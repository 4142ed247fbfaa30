//! Asks the cloud how a server compares with an input, outside any run. It writes nothing.

use std::sync::Arc;

use rekindle_actions::{Account, Findings, Request, Server, Stop, wiping_action};
use serde_json::{Map, Value};

use super::Previewer;
use crate::api::{Error, Submission, Trigger, TriggerKind};
use crate::config::Pool;
use crate::engine::intake::{NewRun, Preparer};

#[derive(Clone)]
pub struct Inspector {
    pub preparer: Preparer,
    pub previewer: Arc<Previewer>,
}

pub struct Inspection {
    pub request: Request,
    pub findings: Findings,
}

impl Inspector {
    /// With `pool`, against that pool's input. None while a run is at work on the server.
    pub async fn inspect(
        &self,
        account: &Account,
        server: &Server,
        pool: Option<&Arc<Pool>>,
    ) -> Result<Option<Inspection>, Error> {
        let mut input: Map<String, Value> = pool.map(|pool| pool.input.clone()).unwrap_or_default();
        input.insert("account".into(), account.name.as_str().into());
        input.insert("server_id".into(), server.id.as_str().into());
        input.insert("dry_run".into(), true.into());
        let action = wiping_action(account.kind, server).name;
        let submission = Submission::new(action, input.into(), Trigger::new(TriggerKind::Cli));
        let NewRun { run, request, .. } = self.preparer.submitted(submission)?;
        let request = request.only_comparing();
        match self.previewer.inspect(run, &request, account.clone(), pool.cloned()).await {
            Ok(findings) => Ok(findings.map(|findings| Inspection { request, findings })),
            Err(Stop::Refused(reason)) => Err(Error::Conflict(reason)),
            Err(stop) => Err(Error::Unavailable(stop.reason().to_owned())),
        }
    }
}
