//! Durable steps. A handler is replayed from the top after a crash, and finished steps return their journaled value.
//!
//! | Step | For | After doubt or a crash |
//! |---|---|---|
//! | `read` | GET | Retried |
//! | `ensure` | A write that is harmless to repeat | Retried |
//! | `once` | Wipe, reboot, create, delete | Never resent: evidence is looked for, or a person asked |
//! | `wait` | Polling | Resumes from what it had seen |

mod context;
mod journal;
mod once;
mod retry;
mod steps;
mod target;
mod wait;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use context::Context;
pub use journal::{Effect, Journal, Step};
pub(crate) use once::{Once, Sent};
pub(crate) use retry::Retry;
pub(crate) use wait::{Due, Pace, Seen};

use crate::action::Action;
use crate::{Account, Host, Proof, Request};

/// Why a handler went no further.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// A check or the cloud said no. The engine reports it as failed if something had been changed before.
    Refused(String),
    Failed(String),
    /// The outcome of a call is unknown.
    Attention(String),
    Cancelled,
    /// The run had to wait, so what it checked is stale: start again from the top.
    Recheck,
    /// This task no longer owns the run, or the process is stopping.
    Lost,
}

impl Stop {
    pub(crate) fn reason(&self) -> &str {
        match self {
            Self::Refused(reason) | Self::Failed(reason) | Self::Attention(reason) => reason,
            Self::Cancelled => "cancelled",
            Self::Recheck | Self::Lost => "interrupted",
        }
    }
}

impl From<crate::InputError> for Stop {
    fn from(error: crate::InputError) -> Self {
        Self::Refused(error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub message: String,
    /// None when there was nothing to do.
    pub proof: Option<Proof>,
    pub revision: Option<String>,
}

impl Outcome {
    pub(crate) fn done(message: impl Into<String>, proof: Proof) -> Self {
        Self { message: message.into(), proof: Some(proof), revision: None }
    }

    pub(crate) fn skipped(message: impl Into<String>) -> Self {
        Self { message: message.into(), proof: None, revision: None }
    }
}

pub(crate) async fn execute(
    request: &Request,
    action: &dyn Action,
    host: Arc<dyn Host>,
    account: Account,
    journal: &mut Journal,
) -> Result<Outcome, Stop> {
    let warnings = request.check(Some(account.kind))?;
    loop {
        journal.forget_stale_checks();
        let ctx = Context::new(request, host.clone(), account.clone(), std::mem::take(journal));
        warnings.iter().for_each(|warning| ctx.warn(warning));
        let result = match ctx.acquire().await {
            Ok(None) => action.run(&ctx).await,
            Ok(Some(outcome)) => Ok(outcome),
            Err(stop) => Err(stop),
        };
        *journal = ctx.into_journal();
        match result {
            Err(Stop::Recheck) => {}
            Ok(outcome) if request.is_dry_run() => {
                journal.output.entry("would_change").or_insert(false.into());
                return Ok(outcome);
            }
            result => return result,
        }
    }
}
