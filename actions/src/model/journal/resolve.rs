//! What a person's answer to a run in doubt does to its journal.

use super::{Journal, Json, Kind, Status, Step};
use crate::model::Effect;

impl Step {
    /// The most that its write may have done. `Resend` is a person's word that the call had no effect.
    pub(crate) fn possible_effect(&self) -> Option<Effect> {
        self.intent.as_ref().filter(|_| self.status != Status::Resend).map(|intent| intent.effect)
    }

    /// Whether the cloud is known to have taken this call. Vouching keeps what the cloud had answered.
    pub(crate) fn was_accepted(&self) -> bool {
        self.status == Status::Done || (self.status == Status::Vouched && !self.value.is_null())
    }
}

impl Journal {
    /// Whether the run stopped because its wait for a call that the cloud has accepted ran out of time.
    pub fn can_keep_waiting(&self) -> bool {
        self.unfinished_wait().is_some_and(|wait| wait.overdue)
    }

    /// A person gives that wait its whole time again. Nothing is sent for it.
    pub fn keep_waiting(&mut self) {
        if self.can_keep_waiting() {
            self.begin_wait_anew();
        }
    }

    /// A wait's time counts from when its step began, in every release that may replay the run.
    pub(crate) fn begin_wait_anew(&mut self) {
        if self.unfinished_wait().is_some() {
            self.steps.pop();
        }
    }

    fn unfinished_wait(&self) -> Option<&Step> {
        self.steps.last().filter(|step| step.kind == Kind::Wait && step.status == Status::Running)
    }

    /// A person says that the latest call took effect. False if the run made none.
    pub fn vouch(&mut self) -> bool {
        self.reopen_latest_call(Status::Vouched)
    }

    /// A person asks for the latest call to be sent once more. False if the run made none.
    pub fn ask_to_resend(&mut self) -> bool {
        let Some(call) = self.latest_call() else { return false };
        let (status, is_accepted) = (self.steps[call].status, self.steps[call].was_accepted());
        // A run whose server is deleted has no disk to lose, and must be free to take another way to a new one.
        let is_past = matches!(status, Status::Done | Status::Vouched) && self.absence().is_none();
        let unfinished = |step: &&mut Step| matches!(step.status, Status::Running | Status::Intended);
        match self.steps[call + 1..].last_mut().filter(unfinished) {
            // Its job may be at work, or done by now. An earlier release does not know the flag, and only looks again.
            Some(wait) if wait.kind == Kind::Wait && is_accepted => wait.resend_asked = true,
            // What the person read about is this later step, such as a power-on. The call itself went well.
            Some(step) if step.kind != Kind::Wait && is_past => step.trying_since = None,
            _ => return self.reopen_to_resend(),
        }
        true
    }

    /// Whether a person has asked for the wipe once more, and that call has not gone out yet.
    pub fn is_to_wipe_again(&self) -> bool {
        let may_have_wiped = self.steps.iter().any(|step| step.possible_effect() == Some(Effect::Wipe));
        let is_vouched = self.latest_call().is_some_and(|call| self.steps[call].status == Status::Vouched);
        self.wiped() && !is_vouched && !may_have_wiped
    }

    /// The id of an accepted call that a person has asked for again, until the cloud has told what became of it.
    pub(crate) fn call_to_look_up(&self) -> Option<&str> {
        self.unfinished_wait().filter(|wait| wait.resend_asked)?;
        Some(self.steps[self.latest_call()?].id())
    }

    pub(crate) fn reopen_to_resend(&mut self) -> bool {
        self.reopen_latest_call(Status::Resend)
    }

    fn latest_call(&self) -> Option<usize> {
        self.steps.iter().rposition(|step| step.kind == Kind::Once && (step.intent.is_some() || step.reopened))
    }

    fn reopen_latest_call(&mut self, status: Status) -> bool {
        let Some(call) = self.latest_call() else { return false };
        self.earlier_effects = self.effects().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        self.steps.truncate(call + 1);
        self.boot = None;
        let step = &mut self.steps[call];
        if status == Status::Resend && step.status == Status::Done {
            // The call is known to have been accepted, so finding it again would prove nothing.
            (step.status, step.intent) = (Status::Running, None);
        } else {
            step.status = status;
        }
        if status == Status::Resend {
            step.value = Json::default();
        }
        step.finished_at = None;
        step.reopened = true;
        step.trying_since = None;
        true
    }
}
