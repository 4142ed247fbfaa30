//! A rollback is a rollout that takes the servers which one run or rollout wiped back to their last good builds. Its id
//! derives from that run's, so asking twice starts one.

use std::sync::Arc;

use rekindle_actions::{ServerInput, rollback_input};
use serde_json::{Map, Value};

use super::{Intake, Preparer};
use crate::api::{Error, NamedServer, State, Submission, Trigger, TriggerKind};
use crate::config::Schedule;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::change::{Change, Earlier, Undo};
use crate::engine::model::run::Rollback;
use crate::engine::model::{Run, RunId};
use crate::engine::node::Ownership;
use crate::engine::tables::{Kept, Runs, Secrets, Servers};

const ANOTHER_WIPE: &str = "a rollback is another wipe: it erases the disks again and installs the earlier build. No data \
                            comes back";
const TERRAFORM_IS_BEHIND: &str = "Terraform's configuration still asks for the build that is undone. With \
                                   rekindle_rollout, the next plan names these servers for another wipe until you change \
                                   it back; a Terraform action does not run again by itself";

pub struct Rollbacks {
    pub runs: Runs,
    pub secrets: Secrets,
    pub servers: Servers,
    pub kept: Kept,
    pub ownership: Arc<Ownership>,
    pub preparer: Preparer,
    pub intake: Arc<Intake>,
    pub config: LiveConfig,
}

pub struct RollbackPlan {
    /// Broken ones first.
    pub servers: Vec<Planned>,
    pub warnings: Vec<String>,
}

pub struct Planned {
    pub server: NamedServer,
    /// From what it runs to what it ran.
    pub change: Change,
    is_broken: bool,
    undone: Run,
    earlier: Earlier,
    input: ServerInput,
}

enum Found {
    Rollback(Box<Run>),
    FreeId(RunId),
}

impl Rollbacks {
    pub async fn start(&self, source: &Run, trigger: Trigger, reason: Option<String>) -> Result<Run, Error> {
        let id = match self.find(source).await? {
            Found::Rollback(run) => return self.ownership.want(&run).await.map(|()| *run),
            Found::FreeId(id) => id,
        };
        let RollbackPlan { servers, warnings } = self.plan_anew(source).await?;
        self.ownership.require_settings(source)?;
        let action = servers.first().map(|first| first.undone.request.action.clone()).unwrap_or_default();
        let undoes = servers.iter().map(|it| (it.server.server_id.clone(), it.undone.id.clone())).collect();
        let mut input =
            rollback_input(&action, &source.request.input, servers.into_iter().map(|it| it.input).collect());
        input.insert("account".into(), source.request.account.as_str().into());
        input.insert("reason".into(), reason.into());
        let pool = source.pool.as_ref().and_then(|terms| terms.find_in(&self.config.get()));
        let pool = pool.filter(|_| source.request.required_pool.is_some()).map(|pool| pool.name.clone());
        let submission = Submission { pool, ..Submission::new("server_rollout", input.into(), trigger) };
        let mut new = self.preparer.submitted(submission)?.with_id(id);
        new.run.request.rollback = Some(Rollback { of: source.id.clone(), undoes, warnings });
        new.run.request.keep_apart_if_rollback();
        Ok(self.intake.enter(new, false).await?.run)
    }

    /// What [`Self::start`] would do.
    pub async fn plan(&self, source: &Run) -> Result<RollbackPlan, Error> {
        let Found::Rollback(run) = self.find(source).await? else { return self.plan_anew(source).await };
        let (id, state) = (&run.id, run.state());
        let rest = match run.has_ended() && run.has_work_left() {
            true => format!("; `rekindle runs retry {id}` takes up the rest"),
            false => String::new(),
        };
        Err(Error::Conflict(format!("run {} has a rollback already: run {id} is {state}{rest}", source.id)))
    }

    /// One that ended with nothing changed, as under a freeze, does not stand in the way of another.
    async fn find(&self, source: &Run) -> Result<Found, Error> {
        let mut id = source.id.rollback();
        while let Some(run) = self.runs.find(&id).await? {
            if !run.has_ended() || run.changed() {
                return Ok(Found::Rollback(run.into()));
            }
            id = id.retry();
        }
        Ok(Found::FreeId(id))
    }

    async fn plan_anew(&self, source: &Run) -> Result<RollbackPlan, Error> {
        let id = &source.id;
        let wiped = self.wipes_of(source).await?;
        let mut servers = Vec::new();
        for undone in wiped {
            servers.extend(self.plan_for(undone).await?);
        }
        if servers.is_empty() {
            return Err(Error::Conflict(format!("every server that run {id} wiped already runs what it ran before")));
        }
        servers.sort_by_key(|server| !server.is_broken);
        let mut warnings = vec![ANOTHER_WIPE.to_owned()];
        warnings.extend(self.schedule_warnings(&servers));
        warnings.extend((source.request.trigger.kind == TriggerKind::Terraform).then(|| TERRAFORM_IS_BEHIND.into()));
        Ok(RollbackPlan { servers, warnings })
    }

    /// The runs on single servers that erased a disk: `source` itself, or its members.
    async fn wipes_of(&self, source: &Run) -> Result<Vec<Run>, Error> {
        require_ended(source)?;
        let mut runs = vec![source.clone()];
        for id in source.members().iter().filter_map(|member| member.run_id.as_deref()) {
            let member = self.runs.find(&id.into()).await?;
            member.iter().try_for_each(require_ended)?;
            runs.extend(member);
        }
        runs.retain(|run| run.journal.wiped());
        if runs.is_empty() {
            let why = if source.request.input.is_empty() { "is no longer stored whole" } else { "wiped no server" };
            return Err(Error::Conflict(format!("run {} {why}, so there is nothing to roll back", source.id)));
        }
        Ok(runs)
    }

    /// None if the server is back already.
    async fn plan_for(&self, undone: Run) -> Result<Option<Planned>, Error> {
        let name = undone.shown_server_name().unwrap_or_default();
        let unknown = |server: &str| {
            Error::Conflict(format!(
                "no good build of {server} from before run {} is on record, so there is none to go back to; submit \
                 the earlier input",
                undone.id
            ))
        };
        let (server, record) = self.servers.current(&undone.server().ok_or_else(|| unknown(&name))?).await?;
        let title = format!("{name} ({})", server.id);
        let change = undone.change().ok_or_else(|| unknown(&title))?;
        match change.undo(&undone.id, &record) {
            Undo::Needless => return Ok(None),
            undo => undo.refusal(&title).map_or(Ok(()), |refusal| Err(Error::Conflict(refusal)))?,
        }
        let earlier = change.earlier.clone().ok_or_else(|| unknown(&title))?;
        let input = ServerInput {
            server_id: server.id.clone(),
            earlier: self.earlier_fields(&title, change, &earlier).await?,
            undone: self.input_with_gates(&title, &undone, change).await?,
        };
        let reversed = change.reversed(&earlier, &record);
        let server = NamedServer { server_id: server.id, server_name: name };
        Ok(Some(Planned { server, change: reversed, is_broken: record.is_unsettled(), undone, earlier, input }))
    }

    async fn earlier_fields(
        &self,
        title: &str,
        change: &Change,
        earlier: &Earlier,
    ) -> Result<Map<String, Value>, Error> {
        // User data that is kept is sent even where the cloud still holds it, so that it gets fresh secrets.
        let is_kept = match earlier.setup.secrets().get("user_data") {
            Some(digest) => self.kept.get(digest).await?.is_some(),
            None => false,
        };
        let way_back = earlier.setup.way_back(&change.after, is_kept || !earlier.cloud_has_user_data);
        let mut way_back = way_back.map_err(|field| {
            Error::Conflict(format!(
                "the earlier `{field}` of {title} is not known, and so is not kept: rekindle had neither built nor \
                 adopted the server with one. Submit the earlier input"
            ))
        })?;
        for (field, digest) in way_back.secrets {
            let value = self.kept.get(&digest).await?.ok_or_else(|| self.not_kept(title, &field))?;
            way_back.fields.insert(field, value.into());
        }
        Ok(way_back.fields)
    }

    /// A run that failed still has its secrets. After a success they are kept with its build, if at all.
    async fn input_with_gates(&self, title: &str, run: &Run, change: &Change) -> Result<Map<String, Value>, Error> {
        let mut input = run.request.input.clone();
        for (field, digest) in &change.gate_secrets {
            let value = match self.kept.get(digest).await? {
                Some(text) => Some(text.into()),
                None => self.secrets.input_if_stored(run).await?.and_then(|mut whole| whole.remove(field)),
            };
            input.insert(field.clone(), value.ok_or_else(|| self.not_kept(title, field))?);
        }
        Ok(input)
    }

    fn not_kept(&self, title: &str, field: &str) -> Error {
        let why = match self.config.get().store.kept_revisions() {
            keep @ (0 | 1) => format!("`keep_revisions` in [store] is {keep}, and going back after a success takes 2"),
            _ => "it has dropped out, or `keep_revisions` was not set when the server got it".to_owned(),
        };
        Error::Conflict(format!(
            "the `{field}` that {title} needs to go back is not kept: {why}. Submit the earlier input"
        ))
    }

    fn schedule_warnings(&self, servers: &[Planned]) -> Vec<String> {
        let config = self.config.get();
        let undoes_it = |schedule: &&Schedule| {
            let mut input = schedule.input.clone();
            input.insert("server_id".into(), "0".into());
            let Ok(tick) = rekindle_actions::find(&schedule.action).and_then(|it| it.parse(input.into())) else {
                return false;
            };
            servers.iter().any(|server| {
                let pool = server.undone.pool.as_ref().and_then(|terms| terms.find_in(&config));
                pool.is_some_and(|pool| pool.name == schedule.pool) && !server.earlier.build.covers(tick.build())
            })
        };
        let warning = |schedule: &Schedule| {
            format!(
                "schedule {} asks for another build, and will install it again; change the input of pool {} back \
                 before its next tick",
                schedule.name, schedule.pool
            )
        };
        config.schedules.iter().filter(undoes_it).map(warning).collect()
    }
}

fn require_ended(run: &Run) -> Result<(), Error> {
    let id = &run.id;
    Err(Error::Conflict(match run.state() {
        State::NeedsAttention => format!("run {id} needs attention; use `rekindle runs resolve {id}` first"),
        state if !state.is_final() => {
            format!("run {id} is still {state}; let it end, or use `rekindle runs cancel {id}`, before you roll back")
        }
        _ => return Ok(()),
    }))
}
