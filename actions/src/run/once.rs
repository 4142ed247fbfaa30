//! The one way to make a call that must not happen twice.
//!
//! Promise: a request goes out only after this task's own intent was confirmed by the store, and only once per intent.
//! A new intent follows only a definite refusal, or a person's word. Seeing nothing at the cloud never justifies a
//! resend, since the request may still be on its way.
//!
//! Assumption: the process is not frozen between the last look at its intent's age and the send.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::context::decode;
use super::retry::Retry;
use super::{Context, Permit, Write};
use crate::model::journal::{Intent, Json, Kind, Status};
use crate::model::{CloudError, Effect, StepName, Stop};
use crate::ports::Reply;

/// An older intent is dropped: by now another process may be looking for its effect.
const INTENT_LIFETIME: Duration = Duration::from_secs(5);
/// How long a request may still turn up at the cloud after doubt.
const DOUBT_WINDOW: Duration = Duration::from_secs(60);
/// A reply this late may never come, so the search for evidence begins beside the wait for it.
const LATE_REPLY: Duration = Duration::from_secs(4);

#[async_trait]
pub(crate) trait Once: Send + Sync {
    /// What the cloud shows just before the call.
    type Baseline: Serialize + DeserializeOwned + Send + Sync;
    /// What the handler needs to follow the call, such as a job id. It is journaled, so it must hold no secret.
    type Accepted: Serialize + DeserializeOwned + Send + Sync;

    /// The last look before each attempt. [`CloudError::Busy`] waits; a final error ends the step with nothing sent.
    async fn baseline(&self, ctx: &Context) -> Result<Self::Baseline, CloudError>;

    fn write(&self) -> Write;

    /// Reads a 2xx reply. `None` is doubt.
    fn accepted(&self, reply: &Reply) -> Option<Self::Accepted>;

    /// Looks once for a sign that the call took effect after `baseline`.
    async fn evidence(&self, baseline: &Self::Baseline) -> Result<Option<Self::Accepted>, CloudError>;
}

pub(crate) enum Sent<T> {
    Accepted(T),
    /// A person says that the call took effect: do not wait for its transition, go on and verify.
    Vouched,
}

enum Attempt<T> {
    Accepted(T),
    /// Certainly without effect.
    Declined(CloudError),
    InDoubt(String),
}

impl Context {
    /// When the step's latest call was about to go out.
    pub(crate) fn intended_at(&self, name: &StepName) -> Option<chrono::DateTime<chrono::Utc>> {
        self.with_step(name, Kind::Once, |step| step.intent.as_ref().map(|intent| intent.at))
    }
}

impl Permit<'_> {
    pub(crate) async fn once<O: Once>(
        &self,
        name: StepName,
        effect: Effect,
        call: &O,
    ) -> Result<Sent<O::Accepted>, Stop> {
        let name = &name;
        if let Some(result) = self.replay(name, Kind::Once) {
            return result.map(Sent::Accepted);
        }
        match self.with_step(name, Kind::Once, |step| (step.status, step.intent.clone())) {
            (Status::Intended, Some(intent)) => {
                let left = self.time_left(self.doubt_window(), intent.at);
                return self.find_or_ask(name, call, &intent, left, "its process stopped before the reply").await;
            }
            (Status::Vouched, _) => {
                self.witness(format!("a person vouched that the call to {name} took effect"));
                return Ok(Sent::Vouched);
            }
            _ => {}
        }
        if let Some(accepted) = self.find_before_resend(name, call).await? {
            return Ok(accepted);
        }
        self.check_replay(None)?;
        let mut retry = self.retry(name, Kind::Once);
        loop {
            let error = match self.attempt(name, effect, call, &mut retry).await? {
                Attempt::Accepted(accepted) => return self.accept(name, accepted).await,
                Attempt::InDoubt(cause) => {
                    let intent = self.with_step(name, Kind::Once, |step| step.intent.clone()).ok_or(Stop::Lost)?;
                    return self.find_or_ask(name, call, &intent, self.doubt_window(), &cause).await;
                }
                Attempt::Declined(error) => error,
            };
            self.withdraw(name, Kind::Once);
            let refusal = error.is_final().then(|| self.refuse(name, Kind::Once, error.to_string()));
            self.save().await?;
            match refusal {
                Some(stop) => return Err(stop),
                None => self.try_again(name, Kind::Once, &mut retry, &error).await?,
            }
        }
    }

    /// If a person has asked for the call again, looks once more for the first one, and ends the step if that shows.
    ///
    /// [`Self::once`] does this itself. A handler does it sooner if it would write something else for the repeat.
    pub(crate) async fn find_before_resend<O: Once>(
        &self,
        name: &StepName,
        call: &O,
    ) -> Result<Option<Sent<O::Accepted>>, Stop> {
        if self.status_of(name) != Some(Status::Resend) {
            return Ok(None);
        }
        let Some(intent) = self.with_step(name, Kind::Once, |step| step.intent.clone()) else { return Ok(None) };
        let window = self.doubt_window().saturating_sub(self.since(intent.at));
        if let Some(accepted) = self.search(name, call, &decode(name, &intent.baseline)?, window).await {
            self.warn(format!("the first call to {name} had taken effect after all, so it was not sent again"));
            return self.accept(name, accepted).await.map(Some);
        }
        self.withdraw(name, Kind::Once);
        Ok(None)
    }

    async fn attempt<O: Once>(
        &self,
        name: &StepName,
        effect: Effect,
        call: &O,
        retry: &mut Retry,
    ) -> Result<Attempt<O::Accepted>, Stop> {
        self.progress(&name.label, None);
        let turn = self.connection.turn_to_write().await;
        let baseline = match self.prepare(effect, call).await? {
            Ok(baseline) => baseline,
            Err(error) => return Ok(Attempt::Declined(error)),
        };
        let is_half_done = self.journal().changed();
        // One clock goes on through a suspend, the other through a change of the system time.
        let (began, began_at) = (Instant::now(), self.host.now());
        if let Err(stop) = self.intend(name, Kind::Once, effect, Json::of(&baseline)).await {
            self.withdraw(name, Kind::Once);
            return Err(stop);
        }
        if began.elapsed().max(self.since(began_at)) > INTENT_LIFETIME {
            // A freeze or an outage of the store held the intent back. That must not make a run give up halfway.
            if is_half_done {
                let held = began.elapsed().saturating_sub(INTENT_LIFETIME);
                retry.extend(held);
                self.with_step(name, Kind::Once, |step| step.trying_since = step.trying_since.map(|at| at + held));
            }
            return Ok(Attempt::Declined(CloudError::busy("not sent, since storing the intent took too long")));
        }
        drop(turn);
        let write = call.write();
        let early_evidence = async {
            sleep(LATE_REPLY).await;
            self.search(name, call, &baseline, self.timeout()).await
        };
        let reply = tokio::select! {
            biased;
            reply = timeout(self.timeout(), self.send(&write)) => reply,
            Some(accepted) = early_evidence => {
                self.witness_adoption(name, "no reply came");
                return Ok(Attempt::Accepted(accepted));
            }
        };
        Ok(match reply {
            Ok(Ok(reply)) => {
                call.accepted(&reply).map_or(Attempt::InDoubt("its reply was unreadable".into()), Attempt::Accepted)
            }
            Ok(Err(CloudError::Unclear(cause))) => Attempt::InDoubt(cause),
            Ok(Err(error)) => Attempt::Declined(error),
            Err(_) => Attempt::InDoubt("no reply came".into()),
        })
    }

    /// Everything that can take a while comes before the intent: the budget, then the last look at the server.
    async fn prepare<O: Once>(&self, effect: Effect, call: &O) -> Result<Result<O::Baseline, CloudError>, Stop> {
        if let Err(error) = self.connection.reserve_write().await {
            return Ok(Err(error));
        }
        if effect >= Effect::Disrupt && !self.journal().disrupted() {
            let reread = if self.just_checked() { None } else { Some(self.read_server(&self.server().id).await) };
            match reread.transpose() {
                Ok(reread) => self.host.place(reread.as_ref().unwrap_or(self.server())).await?,
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(call.baseline(self).await)
    }

    async fn find_or_ask<O: Once>(
        &self,
        name: &StepName,
        call: &O,
        intent: &Intent,
        left: Duration,
        cause: &str,
    ) -> Result<Sent<O::Accepted>, Stop> {
        self.with_step(name, Kind::Once, |step| step.note = Some(cause.to_owned()));
        let Some(accepted) = self.search(name, call, &decode(name, &intent.baseline)?, left).await else {
            return Err(Stop::Attention(format!(
                "the call to {name} may or may not have reached the cloud ({cause}), and nothing showed there within \
                 {}. It was not sent again",
                humantime::format_duration(self.doubt_window())
            )));
        };
        self.witness_adoption(name, cause);
        self.accept(name, accepted).await
    }

    /// Looks at least once, and until `window` has passed. A failed look is no evidence either way.
    async fn search<O: Once>(
        &self,
        name: &StepName,
        call: &O,
        baseline: &O::Baseline,
        window: Duration,
    ) -> Option<O::Accepted> {
        self.progress(format!("the outcome of the call to {name} is unclear; looking for it at the cloud"), None);
        let deadline = Instant::now() + window;
        let mut pause = Duration::from_millis(250);
        loop {
            if let Ok(Some(accepted)) = call.evidence(baseline).await {
                return Some(accepted);
            }
            let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())?;
            sleep(pause.min(left)).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    fn doubt_window(&self) -> Duration {
        DOUBT_WINDOW.min(self.timeout())
    }

    fn witness_adoption(&self, name: &StepName, cause: &str) {
        self.witness(format!("the call to {name} got no clear reply ({cause}); it was found at the cloud, not resent"));
    }

    async fn accept<T: Serialize + Sync>(&self, name: &StepName, accepted: T) -> Result<Sent<T>, Stop> {
        self.finish(name, Kind::Once, &accepted);
        self.save().await?;
        Ok(Sent::Accepted(accepted))
    }
}
