//! From a request to exactly one run. The write of the run, under an id derived from its key, is what decides.

mod alerts;
mod confine;
mod from_pool;
mod join;
mod prepare;
mod retry;
mod rollback;

use std::sync::Arc;

use rekindle_actions::Build;
use serde_json::{Map, Value};

pub use self::alerts::AlertNews;
pub use self::confine::Confiner;
pub use self::from_pool::PoolInputs;
pub use self::join::Joiner;
pub use self::prepare::{NewRun, Preparer};
pub use self::retry::Retries;
pub use self::rollback::Rollbacks;
use super::cleanup::Cleanup;
use super::keyed::KeyedMutex;
use super::live_config::LiveConfig;
use super::model::{Run, Time};
use super::node::{Active, Lifecycle, Node, Ownership, Reservation, Role, Unfinished};
use super::tables::{OpenRuns, Runs, Secrets, Sequence};
use crate::api::{Error, Scope};

pub struct Intake {
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub secrets: Secrets,
    pub sequence: Sequence,
    pub joiner: Joiner,
    pub cleanup: Arc<Cleanup>,
    pub node: Arc<Node>,
    pub active: Arc<Active>,
    pub ownership: Arc<Ownership>,
    pub unfinished: Arc<Unfinished>,
    pub config: LiveConfig,
    pub lifecycle: Lifecycle,
    /// By fingerprint, so that equal requests within this process do not race.
    pub turns: KeyedMutex,
}

pub struct Entered {
    pub run: Run,
    /// False when the request repeated or joined an earlier run.
    pub created: bool,
}

impl Intake {
    /// Stores the run, unless it repeats or joins another. With `detach`, a one-shot process does not drive it.
    pub async fn enter(&self, new: NewRun, detach: bool) -> Result<Entered, Error> {
        let NewRun { mut run, request, secret_input, scope } = new;
        let can_join = !run.has_ended() && !run.request.dry_run;
        let _turn = self.turns.lock(&run.request.fingerprint).await;
        loop {
            if run.request.keyed
                && let Some(first) = self.runs.find_repeated(&run.id).await?
            {
                first.require_joinable(&scope, &self.config.get())?;
                return self.attach(first, &run, detach).await;
            }
            if can_join && let Some(equal) = self.joiner.find_equal(&mut run).await? {
                equal.require_joinable(&scope, &self.config.get())?;
                match self.joiner.join(equal, &run, request.build()).await? {
                    Some(joined) => return self.attach(joined, &run, detach).await,
                    None => continue,
                }
            }
            let _reservation = match self.reserve(&run) {
                Ok(reservation) => reservation,
                Err(refusal) => {
                    self.joiner.withdraw(&run).await?;
                    return Err(refusal);
                }
            };
            let drives = !detach || run.has_ended() || self.node.role == Role::Daemon;
            if drives {
                run = run.owned_by(self.node.live_id().await?);
            }
            if self.create(&mut run, request.build(), &secret_input).await? {
                if drives {
                    self.active.start(run.clone(), Some(request));
                }
                return Ok(Entered { run, created: true });
            }
        }
    }

    /// For a retry or a rollback that exists already, and that `by` has asked for again.
    async fn ask_again(&self, run: Run, by: Option<&str>, scope: &Scope) -> Result<Run, Error> {
        run.require_joinable(scope, &self.config.get())?;
        self.joiner.add_askers(&run, by.as_slice()).await?;
        self.ownership.want(&run).await?;
        Ok(run)
    }

    async fn attach(&self, run: Run, asked: &Run, detach: bool) -> Result<Entered, Error> {
        if run.request.fingerprint != asked.request.fingerprint {
            return Err(Error::Conflict(format!(
                "this idempotency key belongs to run {}, which had another input; use a new key for a new request",
                run.id
            )));
        }
        self.joiner.add_askers(&run, &asked.askers()).await?;
        if !detach {
            self.ownership.want(&run).await?;
        }
        Ok(Entered { run, created: false })
    }

    fn reserve(&self, run: &Run) -> Result<Reservation, Error> {
        if self.lifecycle.closing.is_cancelled() {
            return Err(Error::shutting_down());
        }
        let limit = self.config.get().server.max_queued_runs;
        // A rollout that was let in may finish.
        let is_exempt = run.request.parent.is_some() || run.has_ended();
        let room = if is_exempt { usize::MAX } else { limit.saturating_sub(self.unfinished.not_driven_here()) };
        self.active.reserve(&run.id, room).ok_or_else(|| {
            Error::Full(format!(
                "{limit} runs are unfinished, which is the limit; wait, cancel some, or raise `max_queued_runs`"
            ))
        })
    }

    /// False if the id is taken. What the run refers to is written first, so a crash in between leaves only leftovers,
    /// which a daemon removes.
    async fn create(&self, run: &mut Run, wanted: &Build, secret_input: &Map<String, Value>) -> Result<bool, Error> {
        let store_secrets = async {
            if secret_input.is_empty() || run.has_ended() {
                return Ok(());
            }
            self.secrets.store_input(run, secret_input).await
        };
        let (_, _, asked_at) =
            futures::try_join!(self.open_runs.add(run), store_secrets, self.place_in_sequence(run, wanted))?;
        run.request.asked_at = asked_at;
        if self.write(run).await? {
            return Ok(true);
        }
        let winner = self.runs.find_own(&run.id).await?;
        match winner.filter(|winner| winner.request.fingerprint == run.request.fingerprint) {
            Some(twin) if twin.has_ended() => self.cleanup.after(&twin).await?,
            Some(_) => {}
            None => self.secrets.delete(&run.id, &run.request.fingerprint).await?,
        }
        Ok(false)
    }

    async fn place_in_sequence(&self, run: &Run, wanted: &Build) -> Result<Option<Time>, Error> {
        let request = &run.request;
        if request.parent.is_some() || request.retry_of.is_some() {
            return Ok(request.asked_at);
        }
        // A run that installs nothing of its own can neither overtake nor be overtaken, which saves a write.
        if *wanted == Build::default() || request.dry_run || run.has_ended() {
            return Ok(Some(request.created_at));
        }
        self.sequence.next(request.created_at).await.map(Some)
    }

    /// A write that errors may have landed, and the run would then go ahead although its caller saw a failure.
    async fn write(&self, run: &Run) -> Result<bool, Error> {
        let error = match self.runs.create(run).await {
            Ok(created) => return Ok(created),
            Err(error) => error,
        };
        match self.runs.find(&run.id).await {
            Ok(Some(stored))
                if stored.request.created_at == run.request.created_at && stored.owner() == run.owner() =>
            {
                Ok(true)
            }
            _ => Err(Error::Unavailable(format!(
                "{error}. Run {} may have been stored and may still start; look for it before you ask again without a key",
                run.id
            ))),
        }
    }
}
