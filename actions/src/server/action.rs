//! What every action implements.

use async_trait::async_trait;

use crate::cloud::Cloud;
use crate::input::InputError;
use crate::model::{CloudKind, Outcome, Stop, Wanted};
use crate::run::Context;

pub(crate) struct About {
    pub name: &'static str,
    pub summary: &'static str,
    pub clouds: &'static [CloudKind],
    pub wipes: bool,
    pub changes_id: bool,
    /// Raise it when a journal written by the previous code would no longer replay.
    pub step_version: u32,
}

/// Implemented by an action's own input, whose doc comments are its reference.
#[async_trait]
pub(crate) trait Action: Send + Sync + 'static {
    fn about() -> About
    where
        Self: Sized;

    /// The build fields and the user data that were given. `run` reads them from `ctx`, as they are for its server.
    fn wanted(&self) -> Wanted {
        Wanted::default()
    }

    /// Every check that needs no call to the cloud, except that of the user data. Returns warnings.
    fn check(&self, _cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        Ok(Vec::new())
    }

    /// Replayed from the top after a crash, so everything that it learns or does goes through a step of `ctx`.
    async fn run(&self, ctx: &Context, cloud: &Cloud) -> Result<Outcome, Stop>;
}
