//! The steps that write nothing, and how any step tries again.

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::decode;
use super::{Context, Retry};
use crate::model::journal::Kind;
use crate::model::{CloudError, StepName, Stop};

impl Context {
    /// Reads from the cloud, with retries. The value is journaled, so it must hold no secret.
    pub(crate) async fn read<T, F>(&self, name: StepName, read: impl Fn() -> F + Send + Sync) -> Result<T, Stop>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Future<Output = Result<T, CloudError>> + Send,
    {
        let name = &name;
        if let Some(result) = self.replay(name, Kind::Read) {
            return result;
        }
        let mut retry = self.retry(name, Kind::Read);
        loop {
            self.with_step(name, Kind::Read, |step| step.attempts += 1);
            let error = match read().await {
                Ok(value) => {
                    self.finish(name, Kind::Read, &value);
                    return Ok(value);
                }
                Err(error) => error,
            };
            // After a wipe, not being allowed to look says nothing about the server.
            if error.is_final() && !self.journal().wiped() {
                return Err(self.refuse(name, Kind::Read, error.to_string()));
            }
            self.try_again(name, Kind::Read, &mut retry, &error).await?;
        }
    }

    /// Like [`Self::read`], for a secret: it is kept under `key` beside the run's user data, and the journal only
    /// says so.
    pub(crate) async fn read_secret<F>(
        &self,
        name: StepName,
        key: &str,
        read: impl Fn() -> F + Send + Sync,
    ) -> Result<String, Stop>
    where
        F: Future<Output = Result<String, CloudError>> + Send,
    {
        let name = &name;
        if let Some(result) = self.replay::<()>(name, Kind::Read) {
            result?;
            return match self.host.kept(key).await {
                Ok(Some(secret)) => {
                    self.redactor.lock().add(secret.as_str());
                    Ok(secret)
                }
                Ok(None) => Err(self.gave_up(format!("the result of the step to {name} is no longer stored"))),
                Err(Stop::Refused(reason)) => Err(self.gave_up(reason)),
                Err(stop) => Err(stop),
            };
        }
        let mut retry = self.retry(name, Kind::Read);
        loop {
            self.with_step(name, Kind::Read, |step| step.attempts += 1);
            match read().await {
                Ok(secret) => {
                    self.redactor.lock().add(secret.as_str());
                    self.host.keep(key, &secret).await?;
                    self.finish(name, Kind::Read, &());
                    return Ok(secret);
                }
                Err(error) if error.is_final() => return Err(self.refuse(name, Kind::Read, error.to_string())),
                Err(error) => self.try_again(name, Kind::Read, &mut retry, &error).await?,
            }
        }
    }

    /// Like [`Self::read`], for a secret that must not be stored at all. So every pass reads it again.
    pub(crate) async fn read_unstored<F>(
        &self,
        name: StepName,
        read: impl Fn() -> F + Send + Sync,
    ) -> Result<Option<String>, Stop>
    where
        F: Future<Output = Result<Option<String>, CloudError>> + Send,
    {
        let found = Mutex::new(None);
        self.repeat(&name, Kind::Read);
        self.read(name, || async { read().await.map(|secret| *found.lock() = secret) }).await?;
        Ok(found.into_inner().inspect(|secret| self.redactor.lock().add(secret.as_str())))
    }

    /// Runs `work`, whose refusal, failure or cancellation the handler answers by undoing it. That is the inner error.
    ///
    /// It is journaled as the step `name`. Otherwise a replay could get further, on top of what has been undone.
    pub(crate) async fn or_turn_back<T>(
        &self,
        name: StepName,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<Result<T, Stop>, Stop> {
        let name = &name;
        let decided = self.journal().steps.iter().position(|step| step.id() == name.id);
        if let Some(index) = decided {
            self.pass_steps_before(index);
            return decode(name, &self.with_step(name, Kind::Read, |step| step.value.clone())).map(Err);
        }
        match work.await {
            Err(stop @ (Stop::Refused(_) | Stop::Failed(_) | Stop::Cancelled)) => {
                self.with_step(name, Kind::Read, |step| (step.attempts, step.note) = (1, Some(stop.reason().into())));
                self.finish(name, Kind::Read, &stop);
                self.save().await?;
                Ok(Err(stop))
            }
            result => result.map(Ok),
        }
    }

    /// Journals something that the handler worked out or got from the engine, so that a replay sees the same.
    pub(crate) async fn remember<T>(
        &self,
        name: StepName,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop>
    where
        T: Serialize + DeserializeOwned,
    {
        self.journaled(&name, Kind::Read, work).await
    }

    /// Journals a wait that polls no cloud.
    pub(crate) async fn wait_on<T>(
        &self,
        name: StepName,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop>
    where
        T: Serialize + DeserializeOwned,
    {
        let name = &name;
        self.with_step(name, Kind::Wait, |_| ());
        self.save().await?;
        self.journaled(name, Kind::Wait, work).await
    }

    async fn journaled<T>(
        &self,
        name: &StepName,
        kind: Kind,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop>
    where
        T: Serialize + DeserializeOwned,
    {
        if let Some(result) = self.replay(name, kind) {
            return result;
        }
        self.with_step(name, kind, |step| step.attempts += 1);
        let value = match work.await {
            Err(Stop::Failed(reason)) => return Err(self.fail(name, reason)),
            result => result?,
        };
        self.finish(name, kind, &value);
        Ok(value)
    }

    /// Pauses before another attempt, or gives up.
    pub(super) async fn try_again(
        &self,
        name: &StepName,
        kind: Kind,
        retry: &mut Retry,
        error: &CloudError,
    ) -> Result<(), Stop> {
        // It is no refusal of this request, so the handler must not answer it by asking for less.
        if retry.has_lasted(error) && matches!(error, CloudError::NoRoom(_)) {
            return Err(Stop::Failed(format!("could not {name}, also after several tries: {error}")));
        }
        // A server that has been wiped is of no use until the run ends, so then any chance is worth the wait.
        if retry.has_lasted(error) && !self.journal().wiped() {
            let stop = self.refuse(name, kind, format!("could not {name}, also after several tries: {error}"));
            self.save().await?;
            return Err(stop);
        }
        self.with_step(name, kind, |step| step.note = Some(error.to_string()));
        self.progress(format!("{name}: {error}; trying again"), None);
        self.save_beginning(name, kind).await?;
        let go_on = retry.pause_after(error).await;
        if self.is_cancelled_at(name, kind) {
            return Err(Stop::Cancelled);
        }
        match error {
            _ if go_on => Ok(()),
            CloudError::Busy { .. } if !self.journal().changed() => Err(Stop::Refused(format!(
                "could not {name} within the timeout: {error}. Try again later, or with a longer `timeout`"
            ))),
            _ => Err(self.gave_up(format!("could not {name}: {error}"))),
        }
    }
}
