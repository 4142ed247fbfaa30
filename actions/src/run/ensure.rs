//! The step for a write that is harmless to repeat.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Permit, Write};
use crate::model::journal::{Json, Kind};
use crate::model::{CloudError, Effect, StepName, Stop};
use crate::ports::Reply;

impl Permit<'_> {
    /// Brings about a state with a write that is harmless to repeat.
    ///
    /// `look` reads the cloud and returns the result once the state holds. It runs first, so nothing is written when
    /// nothing is needed, and again after each write, so the result is observed rather than assumed.
    pub(crate) async fn ensure<T, F>(
        &self,
        name: StepName,
        effect: Effect,
        write: Write,
        look: impl Fn() -> F + Send + Sync,
    ) -> Result<T, Stop>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Future<Output = Result<Option<T>, CloudError>> + Send,
    {
        /// Readings to allow an accepted write to show.
        const READ_BACKS: u32 = 8;

        let name = &name;
        if let Some(result) = self.replay(name, Kind::Ensure) {
            return result;
        }
        self.progress(&name.label, None);
        let mut retry = self.retry(name, Kind::Ensure);
        let mut read_backs = None;
        loop {
            let error = match (look().await, read_backs) {
                (Ok(Some(value)), _) => {
                    self.finish(name, Kind::Ensure, &value);
                    self.save().await?;
                    return Ok(value);
                }
                (Ok(None), None) => match self.repeatable_write(name, effect, &write).await? {
                    Ok(_) => {
                        read_backs = Some(0);
                        continue;
                    }
                    Err(error) => error,
                },
                (Ok(None), Some(READ_BACKS)) => {
                    CloudError::Refused(format!("the cloud accepted the call to {name}, but does not show its effect"))
                }
                (Ok(None), Some(count)) => {
                    read_backs = Some(count + 1);
                    CloudError::busy("the change does not show yet")
                }
                (Err(error), _) => error,
            };
            if error.is_final() {
                let stop = self.refuse(name, Kind::Ensure, error.to_string());
                self.save().await?;
                return Err(stop);
            }
            self.try_again(name, Kind::Ensure, &mut retry, &error).await?;
        }
    }

    async fn repeatable_write(
        &self,
        name: &StepName,
        effect: Effect,
        write: &Write,
    ) -> Result<Result<Reply, CloudError>, Stop> {
        self.check_replay(Some(name))?;
        if let Err(error) = self.connection.reserve_write().await {
            return Ok(Err(error));
        }
        let earlier = self.with_step(name, Kind::Ensure, |step| step.intent.is_some());
        if let Err(stop) = self.intend(name, Kind::Ensure, effect, Json::default()).await {
            if !earlier {
                self.withdraw(name, Kind::Ensure);
            }
            return Err(stop);
        }
        let result = self.send(write).await;
        if !earlier && result.as_ref().is_err_and(|error| !matches!(error, CloudError::Unclear(_))) {
            self.withdraw(name, Kind::Ensure);
        }
        Ok(result)
    }
}
