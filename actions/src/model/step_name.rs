//! How a handler names a step.

use std::fmt;

/// It is displayed as its label.
#[derive(Clone, Debug)]
pub(crate) struct StepName {
    /// What a replay finds the step by, so it is unique within a run and never changes. Variable parts follow a colon.
    pub id: String,
    /// What people read. It completes "could not …".
    pub label: String,
}

impl fmt::Display for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// `step!("detach-network:{id}", "detach from network {id}")`: an id and a label, both format strings.
macro_rules! step {
    ($id:literal, $label:literal) => {
        $crate::model::StepName { id: format!($id), label: format!($label) }
    };
}
pub(crate) use step;
