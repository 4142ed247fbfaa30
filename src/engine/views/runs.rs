//! A run together with what has become of it since: its members' present states, and the runs that came after it.

use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use rekindle_actions::Request;

use super::halted::may_be_open;
use super::{HaltedRollouts, RunList};
use crate::api::{self, Error, Member, RunPage, RunQuery, State};
use crate::engine::fleet::{LaterRuns, Rebuild};
use crate::engine::live_config::LiveConfig;
use crate::engine::model::member::{mirror, run_and_server};
use crate::engine::model::run::Work;
use crate::engine::model::self_approval::forbidding_pool;
use crate::engine::model::{Run, RunId, ServerKey};
use crate::engine::node::Ownership;
use crate::engine::tables::{Pools, Runs, Secrets, unless_unreadable};

const READS_AT_ONCE: usize = 32;

pub struct RunViews {
    pub runs: Runs,
    pub pools: Pools,
    pub secrets: Secrets,
    pub later_runs: LaterRuns,
    pub ownership: Arc<Ownership>,
    pub config: LiveConfig,
    pub list: RunList,
    pub halted: HaltedRollouts,
}

/// What later runs have done on one server.
struct Later {
    successful_retry: Option<RunId>,
    rebuild: Option<Rebuild>,
}

impl RunViews {
    pub async fn whole(&self, id: &RunId) -> Result<api::Run, Error> {
        let run = self.with_present_members(self.runs.get(id).await?, |_| true).await?;
        let view = self.present(&run).await?;
        if !run.has_ended() || run.request.dry_run {
            return Ok(view);
        }
        let with_later_runs = async { self.with_later_runs(&run, view.clone()).await.map(Some) };
        // What cannot be read is not known to have dealt with a rollout.
        Ok(unless_unreadable(with_later_runs.await)?.unwrap_or(api::Run { halted: may_be_open(&run), ..view }))
    }

    pub async fn page(&self, query: RunQuery) -> Result<RunPage, Error> {
        let page = self.list.page(query).await?;
        Ok(RunPage { runs: try_join_all(page.runs.into_iter().map(|run| self.listed(run))).await?, ..page })
    }

    /// The rollouts that halted and that nobody has dealt with, newest first.
    pub async fn halted(&self) -> Result<Vec<api::Run>, Error> {
        let failed =
            RunQuery { action: Some("server_rollout".into()), state: Some(State::Failed), ..RunQuery::default() };
        let mut halted = Vec::new();
        for id in self.halted.candidates(self.list.all_ended(&failed).await?) {
            match self.whole(&id).await {
                Err(Error::NotFound(_) | Error::Unreadable(_)) => {}
                view => halted.extend(Some(view?).filter(|view| view.halted)),
            }
        }
        Ok(halted)
    }

    /// A list reads more only for the few runs that wait for a person.
    async fn listed(&self, listed: api::Run) -> Result<api::Run, Error> {
        if listed.state != State::AwaitingApproval && !listed.members.iter().any(is_in_doubt) {
            return Ok(listed);
        }
        let Some(run) = unless_unreadable(self.runs.find(&listed.id.as_str().into()).await)? else { return Ok(listed) };
        // The Terraform provider learns from lists how a rollout ended. It wipes a failed member again, and leaves alone
        // one in doubt, so here a doubt must not turn into a failure.
        let is_under_way = !run.state().is_settled();
        self.present(&self.with_present_members(run, |member| is_under_way || member.is_done()).await?).await
    }

    async fn present(&self, run: &Run) -> Result<api::Run, Error> {
        let mut view = self.ownership.view(run).await;
        if run.state() == State::AwaitingApproval {
            let (config, registry) = (self.config.get(), unless_unreadable(self.pools.registry().await)?);
            let barred = run.askers().into_iter().filter(|by| forbidding_pool(run, by, &config, &registry).is_some());
            view.may_not_approve = barred.map(str::to_owned).collect();
        }
        Ok(view)
    }

    /// A rollout stops following a member that is in doubt, and a person may have resolved it since.
    async fn with_present_members(&self, mut run: Run, may_show: impl Fn(&Run) -> bool) -> Result<Run, Error> {
        let Work::Rollout(progress) = &mut run.work else { return Ok(run) };
        for member in progress.members.iter_mut().filter(|member| is_in_doubt(member)) {
            let Some(id) = member.run_id.as_deref().map(RunId::from) else { continue };
            if let Some(own) = unless_unreadable(self.runs.find(&id).await)?.filter(&may_show) {
                mirror(member, &own, &run.id);
            }
        }
        Ok(run)
    }

    async fn with_later_runs(&self, run: &Run, mut view: api::Run) -> Result<api::Run, Error> {
        if run.changed() {
            view.rolled_back_by = self.later_runs.rollback(&run.id).await?.0.map(|rollback| rollback.id.to_string());
        }
        if !run.has_work_left() {
            return Ok(view);
        }
        view.retried_by = self.runs.find(&run.id.retry()).await?.map(|retry| retry.id.to_string());
        view.halted = self.halted.is_open(run).await?;
        let own = run.server().map(|server| (Some(run.id.clone()), server));
        let left = run.members().iter().filter(|member| !member.is_done()).map(|member| run_and_server(member, run));
        let mut repairs = self.repairs(run, own.into_iter().chain(left).collect()).await?.into_iter();
        if run.server().is_some() {
            view.repaired_by = repairs.next().flatten();
        }
        for (member, repair) in view.members.iter_mut().filter(|member| !member.is_done()).zip(repairs) {
            member.repaired_by = repair;
        }
        Ok(view)
    }

    /// For each server, with its own run if it has one: the later run that has done what `run` was to do there.
    async fn repairs(&self, run: &Run, parts: Vec<(Option<RunId>, ServerKey)>) -> Result<Vec<Option<String>>, Error> {
        let reads: Vec<_> = parts.iter().map(|(own, server)| self.later(run, own.as_ref(), server)).collect();
        let found: Vec<Later> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        // The input may be large, so it is read only when there is something to compare it with.
        let has_rebuild = found.iter().any(|later| later.rebuild.is_some());
        let request = if has_rebuild { self.request_of(run).await } else { None };
        let repair = |(later, (_, server)): (Later, &(_, ServerKey))| {
            let rebuild =
                later.rebuild.zip(request.as_ref()).and_then(|(it, request)| it.into_repair_for(request, server));
            later.successful_retry.or(rebuild).map(|by| by.to_string())
        };
        Ok(found.into_iter().zip(&parts).map(repair).collect())
    }

    async fn later(&self, run: &Run, own: Option<&RunId>, server: &ServerKey) -> Result<Later, Error> {
        let successful_retry = self.later_runs.successful_retry(own).await?;
        Ok(Later { successful_retry, rebuild: self.later_runs.rebuild_since(run, server).await? })
    }

    /// None once its user data is erased. Then there can be no retry either.
    async fn request_of(&self, run: &Run) -> Option<Request> {
        let input = self.secrets.whole_input(run).await.ok()?;
        rekindle_actions::find(&run.request.action).ok()?.parse(input.into()).ok()
    }
}

fn is_in_doubt(member: &Member) -> bool {
    member.state == Some(State::NeedsAttention)
}
