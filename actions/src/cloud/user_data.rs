//! User data, as each cloud takes it.

use tokio::runtime::{Handle, RuntimeFlavor};

use super::rules;
use crate::input::InputError;
use crate::model::CloudKind;
use crate::run::Context;
use crate::user_data::{self, Delivery, Format, Problems};

/// With no cloud, that of the most lenient one.
fn delivery(cloud: Option<CloudKind>) -> Delivery {
    cloud.map_or(Delivery { max_bytes: None, unwraps_base64: false }, |cloud| rules(cloud).delivery)
}

/// Everything that a run on this cloud would find in a file of user data, as the file was saved.
pub fn lint(file: &[u8], cloud: Option<CloudKind>) -> Problems {
    user_data::lint(file, delivery(cloud))
}

/// Checks `user_data` for this cloud. Returns warnings, unless `strict` makes them a refusal.
pub(crate) fn check_user_data(
    text: Option<&str>,
    format: Option<Format>,
    strict: bool,
    cloud: Option<CloudKind>,
) -> Result<Vec<String>, InputError> {
    let Some(text) = text else { return Ok(Vec::new()) };
    let warnings = off_the_runtime(|| user_data::check(text, format.unwrap_or_default(), delivery(cloud)))?;
    if strict && !warnings.is_empty() {
        let warnings = warnings.join(". Also, ");
        return Err(InputError::new(format!("{warnings}. With `user_data_strict`, a warning refuses the run")));
    }
    Ok(warnings)
}

/// A megabyte of YAML keeps a thread busy for a while, so the runtime first moves its other tasks elsewhere.
fn off_the_runtime<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// `user_data` in the form that this cloud is sent. The request has been checked before it runs.
pub(crate) fn user_data_to_send(
    text: Option<&str>,
    format: Option<Format>,
    ctx: &Context,
) -> Result<Option<String>, InputError> {
    let to_send = |text| user_data::to_send(text, format.unwrap_or_default(), delivery(Some(ctx.kind())));
    Ok(text.map(to_send).transpose()?)
}

/// The `user_data` field of a build.
pub(crate) fn user_data_revision(text: Option<&str>, format: Option<Format>) -> Option<String> {
    text.map(|text| user_data::revision(text, format.unwrap_or_default()))
}
