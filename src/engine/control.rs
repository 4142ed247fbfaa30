//! A person's decision about a run becomes an [`Event`], and the run's driver is told.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use super::cleanup::Cleanup;
use super::follow::Follower;
use super::live_config::LiveConfig;
use super::model::run::{Event, Rejection, decisions};
use super::model::self_approval::forbidding_pool;
use super::model::{Run, RunId, Time};
use super::node::{Active, Ownership};
use super::tables::{OpenRuns, Pools, Runs, unless_unreadable};
use crate::api::{self, Error, Resolution, State};
use crate::clock::Clock;

const END_PATIENCE: Duration = Duration::from_secs(3);

pub struct Controls {
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub pools: Pools,
    pub active: Arc<Active>,
    pub ownership: Arc<Ownership>,
    pub follower: Follower,
    pub cleanup: Arc<Cleanup>,
    pub config: LiveConfig,
    pub clock: Clock,
}

impl Controls {
    pub async fn approve(&self, run: &Run, question: Option<&str>, by: &str) -> Result<Run, Error> {
        let (id, config) = (&run.id, self.config.get());
        let registry = self.pools.registry().await;
        // Only a process that has the run's pool can do without the registry.
        let registry = if run.pool_in(&config).is_some() { unless_unreadable(registry)? } else { registry? };
        // Within the write, since the run may come to await its approval at any moment.
        let approve = |run: &mut Run| match forbidding_pool(run, by, &config, &registry) {
            Some(pool) => Err(Error::Denied(format!(
                "{by} asked for run {id}, and pool {pool} has `self_approval = false`: let someone who did not ask for \
                 it run `rekindle runs approve {id}`"
            ))),
            None => run.apply(Event::Approve { by: by.to_owned() }, self.clock.now()).map_err(|why| conflict(id, &why)),
        };
        self.record(id, "approved", question, by, approve).await
    }

    /// With `only_if_waiting`, a run that is at work is left to finish, and that is a [`Error::Conflict`].
    pub async fn cancel(&self, id: &RunId, by: &str, only_if_waiting: bool) -> Result<Run, Error> {
        self.stop(id, "cancelled", by, Event::Cancel { by: by.to_owned(), only_if_waiting }).await
    }

    pub async fn skip(&self, id: &RunId, by: &str) -> Result<Run, Error> {
        self.stop(id, "skipped", by, Event::Skip { by: by.to_owned() }).await
    }

    pub async fn dismiss(&self, id: &RunId, by: &str) -> Result<Run, Error> {
        self.decide(id, "dismissed", None, by, Event::Dismiss { by: by.to_owned() }).await
    }

    async fn stop(&self, id: &RunId, decision: &str, by: &str, event: Event) -> Result<Run, Error> {
        let run = self.decide(id, decision, None, by, event).await?;
        if !run.changed() {
            // Without its account this process cannot end a rollout, but the request stands.
            self.ownership.want(&run).await.ok();
        }
        Ok(run)
    }

    pub async fn resolve(
        &self,
        run: &Run,
        resolution: Resolution,
        question: Option<&str>,
        by: &str,
    ) -> Result<Run, Error> {
        let settings = self.ownership.require_settings(run);
        if resolution != Resolution::Abandon && run.state() == State::NeedsAttention {
            settings.clone()?;
        }
        let stranded = settings.is_err() && self.ownership.is_left_alone(run).await;
        let resolve = Event::Resolve { by: by.to_owned(), resolution, stranded };
        let run = self.decide(&run.id, "resolved", question, by, resolve).await?;
        self.ownership.want(&run).await?;
        Ok(run)
    }

    /// For a rollout, which decides when its busy members ask again. Does nothing to a run that has moved on.
    pub async fn end_busy_wait(&self, id: &RunId, due: Time) -> Result<(), Error> {
        self.runs.update(id, |run| run.apply(Event::EndBusyWait { due }, self.clock.now())).await?.ok();
        self.nudge(id).await
    }

    /// A run that was abandoned, or cancelled in time, ends within moments, and the reply should say so.
    pub async fn reply(&self, mut run: Run) -> Result<api::Run, Error> {
        if run.abandoned_by().is_some() || (run.cancel_requested() && !run.changed()) {
            tokio::time::timeout(END_PATIENCE, self.follower.changes(&run.id).count()).await.ok();
            run = self.runs.get(&run.id).await?;
        }
        Ok(self.ownership.view(&run).await)
    }

    pub async fn resume(&self, run: &Run) -> Result<api::Run, Error> {
        self.ownership.want(run).await?;
        Ok(self.ownership.view(run).await)
    }

    /// Fails only if there are unfinished runs and none can be resumed.
    pub async fn resume_all(&self) -> Result<Vec<api::Run>, Error> {
        let (mut resumed, mut obstacle) = (Vec::new(), None);
        for id in self.open_runs.list().await? {
            let Some(run) = unless_unreadable(self.runs.find_own(&id).await)? else { continue };
            if run.has_ended() {
                self.cleanup.after(&run).await?;
            } else if let Err(error) = self.ownership.want(&run).await {
                tracing::warn!(run_id = &*id, %error, "cannot resume the run");
                obstacle = Some(Error::Conflict(format!("run {id}: {error}")));
            } else {
                resumed.push(self.ownership.view(&run).await);
            }
        }
        obstacle.filter(|_| resumed.is_empty()).map_or(Ok(resumed), Err)
    }

    /// Tells whichever process drives the run to read it again.
    pub async fn nudge(&self, id: &RunId) -> Result<(), Error> {
        if let Some(driven) = self.active.get(id) {
            self.active.refresh(&driven).await;
        }
        self.open_runs.nudge(id).await
    }

    async fn decide(
        &self,
        id: &RunId,
        decision: &str,
        question: Option<&str>,
        by: &str,
        event: Event,
    ) -> Result<Run, Error> {
        let apply = |run: &mut Run| run.apply(event.clone(), self.clock.now()).map_err(|why| conflict(id, &why));
        self.record(id, decision, question, by, apply).await
    }

    async fn record(
        &self,
        id: &RunId,
        decision: &str,
        question: Option<&str>,
        by: &str,
        mut apply: impl FnMut(&mut Run) -> Result<(), Error>,
    ) -> Result<Run, Error> {
        // Within the write, so that no other decision comes between the check and this one.
        let run =
            self.runs.update(id, |run| decisions::refuse_stale(run, question).and_then(|()| apply(run))).await??;
        tracing::info!(run_id = &**id, by, decision, "decision recorded");
        self.nudge(id).await?;
        Ok(run)
    }
}

fn conflict(id: &RunId, rejection: &Rejection) -> Error {
    Error::Conflict(match rejection {
        Rejection::ServerDeleted(message) => message.clone(),
        _ => format!("run {id} {rejection}"),
    })
}
