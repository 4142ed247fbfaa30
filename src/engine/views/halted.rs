//! Whether anybody has dealt with a rollout that halted.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::api::{Error, State};
use crate::engine::fleet::LaterRuns;
use crate::engine::model::member::run_and_server;
use crate::engine::model::{Run, RunId};

pub struct HaltedRollouts {
    pub later_runs: LaterRuns,
    /// The failed rollouts that are dealt with for good, so that a dashboard's polling does not read them again.
    pub closed: Mutex<BTreeSet<RunId>>,
}

#[derive(PartialEq)]
enum Case {
    Open,
    /// A retry or a rollback is under way, and may yet come to nothing.
    InHand,
    Closed,
}

impl HaltedRollouts {
    /// Of all the `failed` rollouts, those that are worth a look.
    pub fn candidates(&self, failed: Vec<RunId>) -> Vec<RunId> {
        let mut closed = self.closed.lock();
        let (known, candidates): (Vec<_>, _) = failed.into_iter().partition(|id| closed.contains(id));
        *closed = known.into_iter().collect();
        candidates
    }

    pub async fn is_open(&self, run: &Run) -> Result<bool, Error> {
        if run.rollout().is_none() || run.state() != State::Failed || self.closed.lock().contains(&run.id) {
            return Ok(false);
        }
        let case = self.case(run).await?;
        if case == Case::Closed {
            self.closed.lock().insert(run.id.clone());
        }
        Ok(case == Case::Open)
    }

    async fn case(&self, run: &Run) -> Result<Case, Error> {
        if !may_be_open(run) {
            return Ok(Case::Closed);
        }
        let retry = self.later_runs.retries(&run.id).await?.into_iter().find(took_over);
        if let Some(later) = retry.or(self.later_runs.rollback(&run.id).await?.0) {
            return Ok(if later.has_ended() { Case::Closed } else { Case::InHand });
        }
        for member in run.members().iter().filter(|member| !member.is_done()) {
            let (own, server) = run_and_server(member, run);
            if !self.later_runs.has_moved_on(run, &server).await?
                && self.later_runs.successful_retry(own.as_ref()).await?.is_none()
            {
                return Ok(Case::Open);
            }
        }
        Ok(Case::Closed)
    }
}

/// As far as the rollout's own record tells.
pub(super) fn may_be_open(rollout: &Run) -> bool {
    rollout.has_halted() && !rollout.decisions().is_dismissed()
}

/// A retry that was stopped before it touched a server, by its checks, a freeze or a person, has taken nothing over.
fn took_over(retry: &Run) -> bool {
    retry.has_halted() || retry.changed() || !matches!(retry.state(), State::Refused | State::Failed | State::Cancelled)
}
