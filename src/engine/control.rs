//! What a person can do to a run.

use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;

use super::record::{Marker, Record};
use super::{Engine, key};
use crate::api::{Control, Decision, Error, Resolution, Run, State, Submission, Trigger};

impl Engine {
    pub(super) async fn apply_control(&self, id: &str, control: Control, by: &str) -> Result<Run, Error> {
        let run = self.record(id).await?;
        let run = match control {
            Control::Retry => self.retry(run, by).await?,
            Control::Approve => self.approve(&run.id, by).await?,
            Control::Cancel => self.cancel(&run.id, by, false).await?,
            Control::Resolve(resolution) => self.resolve(run, resolution, by).await?,
        };
        // These end within moments, and the reply should say so.
        if run.abandoned || (control == Control::Cancel && !run.changed()) {
            tokio::time::timeout(Duration::from_secs(3), self.readings(&run.id).count()).await.ok();
            return Ok(self.view(&self.record(&run.id).await?).await);
        }
        Ok(self.view(&run).await)
    }

    async fn decide(
        &self,
        id: &str,
        what: &str,
        by: &str,
        change: impl Fn(&mut Record) -> Result<(), String>,
    ) -> Result<Record, Error> {
        let decision = Decision { what: what.to_owned(), by: by.to_owned(), at: self.now() };
        let decide = |run: &mut Record| change(run).map(|()| run.decisions.push(decision.clone()));
        let run = self.update_record(id, decide).await?.map_err(|why| Error::Conflict(format!("run {id} {why}")))?;
        tracing::info!(run_id = id, by, decision = what, "decision recorded");
        self.nudge(id).await.and(Ok(run))
    }

    /// Tells whichever process drives the run to read its record again.
    pub(super) async fn nudge(&self, id: &str) -> Result<(), Error> {
        if let Some(worker) = self.worker(id) {
            worker.refresh().await;
        }
        let nudge = |marker: &mut Option<Marker>| marker.iter_mut().for_each(|marker| marker.nudges += 1);
        self.documents().update(&key::open(id), nudge).await
    }

    async fn approve(&self, id: &str, by: &str) -> Result<Record, Error> {
        let approve = |run: &mut Record| match run.state {
            State::AwaitingApproval if self.now() > run.start_by => {
                Err("waited too long for its approval; submit it again".into())
            }
            State::AwaitingApproval => {
                run.approved = true;
                run.enter(State::Queued, format!("approved by {by}"), self.now());
                Ok(())
            }
            state => Err(format!("is {state}, so there is nothing to approve")),
        };
        self.decide(id, "approved", by, approve).await
    }

    pub(super) async fn cancel(&self, id: &str, by: &str, unless_begun: bool) -> Result<Record, Error> {
        let cancel = |run: &mut Record| match run.state {
            State::NeedsAttention => {
                Err(format!("needs attention; end it with `rekindle runs resolve {id} --abandon`"))
            }
            state if state.is_final() => Err(format!("has already ended as {state}")),
            State::Running if unless_begun => Err("has begun".into()),
            _ => {
                run.cancel_requested = true;
                Ok(())
            }
        };
        let run = self.decide(id, "cancelled", by, cancel).await?;
        if run.changed() {
            return Ok(run);
        }
        // Without its account this process cannot end a rollout, but the request stands.
        Ok(self.want(run.clone()).await.unwrap_or(run))
    }

    async fn resolve(&self, run: Record, resolution: Resolution, by: &str) -> Result<Record, Error> {
        if resolution != Resolution::Abandon && run.state == State::NeedsAttention {
            self.is_equipped_for(&run)?;
        }
        // Nothing else can end a run whose account or pool is gone.
        let stranded = self.view(&run).await.orphaned && self.is_equipped_for(&run).is_err();
        let what = match resolution {
            Resolution::Applied => "applied",
            Resolution::Resend => "resend",
            Resolution::Abandon => "abandon",
        };
        let resolve = |run: &mut Record| {
            match (run.state, resolution) {
                (State::NeedsAttention, Resolution::Applied) => drop(run.journal.vouch()),
                (State::NeedsAttention, Resolution::Resend) => drop(run.journal.ask_to_resend()),
                (State::NeedsAttention, Resolution::Abandon) => run.abandoned = true,
                (state, Resolution::Abandon) if stranded && !state.is_final() => run.abandoned = true,
                (state, _) => return Err(format!("is {state}; only a run that needs attention can be resolved")),
            }
            (run.owner, run.epoch, run.cancel_requested) = (None, run.epoch + 1, false);
            run.enter(State::Running, format!("resolved by {by}: {what}"), self.now());
            Ok(())
        };
        self.want(self.decide(&run.id, what, by, resolve).await?).await
    }

    /// A retry's id derives from the run that it retries, so asking twice starts one.
    async fn retry(&self, mut run: Record, by: &str) -> Result<Record, Error> {
        while let Some(later) = self.find_record(&key::derive_id(&["retry", &run.id])).await? {
            if !later.state.is_final() || !later.has_work_left() {
                return self.want(later).await;
            }
            run = later;
        }
        let id = &run.id;
        match run.state {
            State::NeedsAttention => {
                return Err(Error::Conflict(format!("run {id} needs attention; use `rekindle runs resolve`")));
            }
            state if !state.is_final() => {
                return Err(Error::Conflict(format!("run {id} is still {state}; follow it instead")));
            }
            state if !run.has_work_left() => {
                return Err(Error::Conflict(format!("run {id} ended as {state}, so nothing is left to retry")));
            }
            _ => self.is_equipped_for(&run)?,
        }
        let mut input = self.whole_input(&run).await?;
        input.remove("idempotency_key");
        input.insert("account".into(), run.order.account.as_str().into());
        let mut members = Vec::new();
        if !run.rollout.members.is_empty() {
            members = self.unfinished_members(&run).await?;
            input.retain(|name, _| name != "pool" && name != "selector");
            input.insert("server_ids".into(), members.clone().into());
        } else if let Some(server_id) = &run.server_id {
            // The name may have passed to another server since.
            input.remove("server_name");
            input.insert("server_id".into(), self.current_id(run.order.cloud, server_id).await?.into());
        }
        let request = rekindle_actions::find(&run.order.action)?.parse(input.into())?;
        let servers = if run.is_rollout() { members.as_slice() } else { run.server_id.as_slice() };
        for server in servers {
            if let Some(refusal) = self.overtaken_by(&run, server, request.build()).await? {
                return Err(Error::Conflict(refusal));
            }
        }
        let trigger = Trigger { by: Some(by.to_owned()), ..run.order.trigger.clone() };
        let circumstances =
            Submission { pool: run.order.required_pool.clone(), ..Submission::new("", Value::Null, trigger) };
        let mut draft = self.draft(request, &circumstances)?;
        draft.derive_id(&["retry", id]);
        draft.record.order.retry_of = Some(id.clone());
        Ok(self.enter_draft(draft, false).await?.0)
    }

    /// By the members' own records, since a person may have resolved or retried one after the rollout ended.
    async fn unfinished_members(&self, rollout: &Record) -> Result<Vec<String>, Error> {
        let mut unfinished = Vec::new();
        for member in &rollout.rollout.members {
            let (mut done, mut next) = (member.state.is_some_and(State::is_good), member.run_id.clone());
            while let Some(id) = next.take().filter(|_| !done) {
                let Some(run) = self.find_record(&id).await? else { break };
                // It could still succeed before the retry reaches it, and would then be wiped twice.
                if !run.state.is_final() {
                    let (id, state, name) = (run.id, run.state, &member.server_name);
                    return Err(Error::Conflict(format!(
                        "run {id} of {name} is {state}; let it end, or use `rekindle runs resolve {id}`, before you retry"
                    )));
                }
                (done, next) = (run.state.is_good(), Some(key::derive_id(&["retry", &run.id])));
            }
            if !done {
                unfinished.push(self.current_id(rollout.order.cloud, &member.server_id).await?);
            }
        }
        if unfinished.is_empty() {
            return Err(Error::Conflict(format!(
                "every member of rollout {} has finished since; nothing is left to retry",
                rollout.id
            )));
        }
        Ok(unfinished)
    }

    pub(super) async fn resume_runs(&self, id: Option<&str>) -> Result<Vec<Run>, Error> {
        if let Some(id) = id {
            return Ok(vec![self.view(&self.want(self.record(id).await?).await?).await]);
        }
        let mut open = self.open_markers().await?;
        open.sort_by_key(|(_, marker)| marker.created_at);
        let (mut runs, mut obstacle) = (Vec::new(), None);
        for (id, _) in open {
            match self.find_record(&id).await?.filter(|run| run.id == id) {
                Some(run) if run.state.is_final() => self.clean_up(&run).await?,
                Some(run) => match self.want(run).await {
                    Ok(run) => runs.push(self.view(&run).await),
                    Err(error) => {
                        tracing::warn!(run_id = id, %error, "cannot resume the run");
                        obstacle = Some(Error::Conflict(format!("run {id}: {error}")));
                    }
                },
                None => {}
            }
        }
        obstacle.filter(|_| runs.is_empty()).map_or(Ok(runs), Err)
    }
}
