//! The type that carries user data through a run.

use std::sync::Arc;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::{Delivery, Format, Problem, Redactor, revision};

/// User data with the fields that say how to read it. It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub(crate) struct UserData {
    text: Arc<str>,
    format: Format,
    /// Whether a warning refuses it.
    strict: bool,
}

impl UserData {
    pub(crate) fn new(text: &str, format: Option<Format>, strict: bool) -> Self {
        Self { text: text.into(), format: format.unwrap_or_default(), strict }
    }

    /// As it was given.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Returns the warnings, or else the reason to refuse it.
    pub(crate) fn check(&self, delivery: Delivery) -> Result<Vec<String>, String> {
        let checked = off_the_runtime(|| super::check(&self.text, self.format, delivery));
        let warnings = checked.map_err(|problem| problem.to_string())?;
        if self.strict && !warnings.is_empty() {
            return Err(format!("{}. With `user_data_strict`, a warning refuses the run", warnings.join(". Also, ")));
        }
        Ok(warnings)
    }

    /// The form to send, once it has passed [`Self::check`].
    pub(crate) fn to_send(&self, delivery: Delivery) -> Result<String, Problem> {
        super::to_send(&self.text, self.format, delivery)
    }

    pub(crate) fn hide_with(&self, redactor: &mut Redactor) {
        redactor.add(self.text.clone());
    }

    pub(crate) fn revision(&self) -> String {
        revision(&self.text, self.format)
    }

    /// Whether `text` has the same content, however either was saved.
    pub(crate) fn is_same_as(&self, text: &str) -> bool {
        revision(text, self.format) == self.revision()
    }

    /// Like [`Self::is_same_as`], but `created_with` may also be the hcloud provider's digest.
    pub(crate) fn matches_created_with(&self, created_with: &str) -> bool {
        revision::matches_created_with(created_with, &self.text, self.format)
    }
}

/// A megabyte of YAML keeps a thread busy for a while, so the runtime first moves its other tasks elsewhere.
fn off_the_runtime<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
