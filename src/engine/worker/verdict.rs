//! From how a handler ended to the run's state.

use rekindle_actions::{Journal, Outcome, Stop};

use super::Worker;
use crate::api::State;
use crate::engine::record::Record;

/// Parts the cause of a doubt from the advice.
pub const LOOK_AT_THE_SERVER: &str = ". Look at the server, then";

impl Worker {
    pub(super) async fn settle(&self, result: Result<Outcome, Stop>, mut journal: Journal) -> Result<(), Stop> {
        let changed =
            journal.changed() || self.peek(|record| record.rollout.members.iter().any(|member| member.changed));
        let (id, mut proof, mut revision) = (&self.id, None, None);
        let (mut state, mut message) = match result {
            Ok(outcome) => {
                (proof, revision) = (outcome.proof, outcome.revision);
                (if proof.is_some() { State::Succeeded } else { State::Skipped }, outcome.message)
            }
            Err(Stop::Refused(reason)) => (if changed { State::Failed } else { State::Refused }, reason),
            Err(Stop::Failed(reason)) => (State::Failed, reason),
            Err(Stop::Attention(reason)) => (
                State::NeedsAttention,
                format!(
                    "{reason}{LOOK_AT_THE_SERVER} run `rekindle runs resolve {id}` with --applied, --resend or --abandon"
                ),
            ),
            Err(Stop::Cancelled) if changed => {
                (State::Cancelled, "cancelled; what had been sent cannot be recalled".into())
            }
            Err(Stop::Cancelled) => (State::Cancelled, "cancelled before anything was changed".into()),
            Err(Stop::Lost | Stop::Recheck) => return Err(Stop::Lost),
        };
        self.set_progress(None);
        if state == State::Skipped {
            self.inherit_drain().await?;
        }
        // A server that was wiped and did not come back well stays drained.
        if (state == State::Succeeded || (state.is_final() && !journal.wiped()))
            && let Err(reason) = self.restore(&journal).await?
        {
            if state.is_good() {
                (state, message) = (State::Failed, format!("{message}, but {reason}"));
            } else {
                journal.warnings.push(reason);
            }
        }
        let now = self.engine.now();
        let end = |record: &mut Record| {
            (record.journal, record.proof, record.revision) = (journal.clone(), proof, revision.clone());
            record.enter(state, &message, now);
        };
        self.write(end).await?;
        if state.is_final() && !self.rehearsal {
            let (metrics, action) = (&self.engine.0.metrics, self.peek(|record| record.order.action.clone()));
            metrics.run_finished(&action, state);
            for step in &journal.steps {
                if let Some(duration) = step.finished_at.and_then(|at| (at - step.started_at).to_std().ok()) {
                    metrics.step_finished(&action, &step.name, duration);
                }
            }
        }
        Ok(())
    }
}
