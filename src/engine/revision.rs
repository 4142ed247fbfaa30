//! What the store knows of each server: its revision, its recent wipes, and where it went when its id changed.

use std::time::Duration;

use chrono::{DateTime, Utc};
use rekindle_actions::{Build, CloudKind, Effect, Known};
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{Engine, key};
use crate::api::{Error, TriggerKind};

pub const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerRecord {
    pub account: String,
    pub id: String,
    pub name: String,
    pub reached: Option<Reached>,
    /// The first and the latest run that began to change the server since. While there is one, `reached` is history.
    pub unsettled: Vec<Event>,
    /// Those of the last day, and always the last one.
    pub wipes: Vec<Event>,
    pub moved_to: Option<Move>,
    pub former_ids: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reached {
    pub build: Build,
    pub mark: Option<String>,
    pub run: String,
    pub at: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub run: String,
    /// Of the worker that noted it. One that has lost the run may not take back what its successor noted.
    pub epoch: u64,
    pub at: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    pub id: String,
    pub at: DateTime<Utc>,
}

impl ServerRecord {
    pub fn known(self) -> Known {
        match self.reached {
            _ if !self.unsettled.is_empty() => Known::Unsettled,
            Some(Reached { build, mark, .. }) => Known::Reached { build, mark },
            None => Known::Never,
        }
    }
}

impl Engine {
    pub(super) async fn server_record(&self, cloud: CloudKind, id: &str) -> Result<ServerRecord, Error> {
        Ok(self.documents().get(&key::server(cloud, id)).await?.unwrap_or_default())
    }

    /// The id that a server has now, however often it was recreated.
    pub(super) async fn current_id(&self, cloud: CloudKind, id: &str) -> Result<String, Error> {
        let mut id = id.to_owned();
        while let Some(moved) = self.server_record(cloud, &id).await?.moved_to {
            id = moved.id;
        }
        Ok(id)
    }

    /// A refusal, if a direct request made after `run` has built the server differently: taking `run` up again would
    /// undo that. Rules and schedules only repeat their pool's input, which a rollout may be about to replace.
    pub(super) async fn overtaken_by(
        &self,
        run: &Record,
        server_id: &str,
        wanted: &Build,
    ) -> Result<Option<String>, Error> {
        let server_id = self.current_id(run.order.cloud, server_id).await?;
        let reached = self.server_record(run.order.cloud, &server_id).await?.reached;
        let Some(reached) = reached.filter(|reached| !reached.build.covers(wanted)) else { return Ok(None) };
        let mut other = self.find_record(&reached.run).await?;
        if let Some(rollout) = other.as_ref().and_then(|member| member.order.parent.clone()) {
            other = self.find_record(&rollout).await?;
        }
        let asked_at = self.first_asked_at(run).await?;
        let wins = |other: &Record| {
            let is_direct =
                !matches!(other.order.trigger.kind, TriggerKind::Rule | TriggerKind::Webhook | TriggerKind::Schedule);
            is_direct && other.order.created_at > asked_at
        };
        Ok(other.filter(wins).map(|other| {
            format!(
                "run {} has built server {server_id} from newer input; to go back, submit this request anew",
                other.id
            )
        }))
    }

    /// A retry's input is as old as the run that it repeats, and a member's as old as its rollout.
    async fn first_asked_at(&self, run: &Record) -> Result<DateTime<Utc>, Error> {
        let source = |run: &Record| run.order.retry_of.clone().or(run.order.parent.clone());
        let (mut asked_at, mut next) = (run.order.created_at, source(run));
        while let Some(id) = next
            && let Some(earlier) = self.find_record(&id).await?
            && earlier.order.created_at < asked_at
        {
            (asked_at, next) = (earlier.order.created_at, source(&earlier));
        }
        Ok(asked_at)
    }

    async fn update_server(
        &self,
        run: &Record,
        id: &str,
        mut change: impl FnMut(&mut ServerRecord),
    ) -> Result<(), Error> {
        let change = |doc: &mut Option<ServerRecord>| {
            let server = doc.get_or_insert_default();
            change(server);
            (server.account, server.id) = (run.order.account.clone(), id.to_owned());
            server.name = run.server_name.clone().unwrap_or_default();
            doc.take_if(|server| server.reached.is_none() && server.unsettled.is_empty() && server.wipes.is_empty());
        };
        self.documents().update(&key::server(run.order.cloud, id), change).await
    }

    /// Comes before the intent, so that no crash can leave a wiped server with its old revision.
    pub(super) async fn unsettle(&self, run: &Record, effect: Effect) -> Result<(), Error> {
        let event = Event { run: run.id.clone(), epoch: run.epoch, at: self.now() };
        let is_new = |events: &[Event]| events.iter().all(|event| event.run != run.id);
        let change = |server: &mut ServerRecord| {
            let own = server.unsettled.iter_mut().chain(&mut server.wipes).filter(|event| event.run == run.id);
            own.for_each(|event| event.epoch = event.epoch.max(run.epoch));
            // A worker that lost the run may get here after the run has succeeded.
            if is_new(&server.unsettled) && server.reached.as_ref().is_none_or(|reached| reached.run != run.id) {
                server.unsettled.truncate(1);
                server.unsettled.push(event.clone());
            }
            if effect == Effect::Wipe && is_new(&server.wipes) {
                let last = server.wipes.pop();
                server.wipes.retain(|wipe| self.0.clock.since(wipe.at) < DAY);
                server.wipes.extend(last.into_iter().chain([event.clone()]));
            }
        };
        self.update_server(run, present_id(run), change).await
    }

    /// Takes back what [`Self::unsettle`] noted, as far as the run's calls certainly had no effect.
    pub(super) async fn resettle(&self, run: &Record) -> Result<(), Error> {
        let is_own = |event: &Event| event.run == run.id && event.epoch <= run.epoch;
        let noted = |server: &ServerRecord| server.unsettled.iter().chain(&server.wipes).any(is_own);
        if run.journal.wiped() || !noted(&self.server_record(run.order.cloud, present_id(run)).await?) {
            return Ok(());
        }
        let change = |server: &mut ServerRecord| {
            server.wipes.retain(|event| !is_own(event));
            server.unsettled.retain(|event| !is_own(event) || run.journal.altered_build());
        };
        self.update_server(run, present_id(run), change).await
    }

    pub(super) async fn record_revision(&self, run: &Record, build: &Build, mark: Option<&str>) -> Result<(), Error> {
        let reached =
            Reached { build: build.clone(), mark: mark.map(str::to_owned), run: run.id.clone(), at: self.now() };
        let change =
            |server: &mut ServerRecord| (server.reached, server.unsettled) = (Some(reached.clone()), Vec::new());
        self.update_server(run, present_id(run), change).await
    }

    pub(super) async fn move_server_record(&self, run: &Record, from: &str, to: &str) -> Result<(), Error> {
        let mut old = self.server_record(run.order.cloud, from).await?;
        if old.moved_to.is_some() {
            return Ok(());
        }
        old.former_ids.push(from.to_owned());
        self.update_server(run, to, |server| *server = old.clone()).await?;
        let moved = Move { id: to.to_owned(), at: self.now() };
        self.update_server(run, from, |server| server.moved_to = Some(moved.clone())).await
    }
}

/// The id that the run's server has now.
pub fn present_id(run: &Record) -> &str {
    run.new_server_id.as_deref().or(run.server_id.as_deref()).unwrap_or_default()
}
