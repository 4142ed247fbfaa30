//! Stops a replay that has lost track of its journal.
//!
//! A handler passes its earlier writes again before it makes a new one. If it has not, the journal comes from code
//! with other steps, and the new write may be an old one under another id.

use super::Context;
use crate::model::{StepName, Stop};

impl Context {
    /// Asks for a person if the journal holds an intent that the handler has not come to.
    ///
    /// A handler may give up on an `ensure` and go on, and then tries it again on replay. So such a step names itself
    /// as `before`, and later intents do not count.
    pub(crate) fn check_replay(&self, before: Option<&StepName>) -> Result<(), Stop> {
        let journal = self.journal();
        let passed = self.passed.lock();
        let mut earlier = journal.steps.iter().take_while(|step| before.is_none_or(|name| step.id() != name.id));
        match earlier.find(|step| step.possible_effect().is_some() && !passed.contains(step.id())) {
            None => Ok(()),
            Some(step) => Err(Stop::Attention(format!(
                "this run has made the call to {}, which this release does not come to when it replays the run, so \
                 nothing more was sent. Resolve it with the release that began it, or look at the server and abandon it",
                step.name
            ))),
        }
    }

    /// For a replay that turns back before it has come to the writes that it will undo.
    pub(crate) fn pass_all_steps(&self) {
        self.pass_steps_before(usize::MAX);
    }

    /// For a replay that rightly skips the journal's steps up to `index`.
    pub(super) fn pass_steps_before(&self, index: usize) {
        let journal = self.journal();
        self.passed.lock().extend(journal.steps.iter().take(index).map(|step| step.id().to_owned()));
    }
}
