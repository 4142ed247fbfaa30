//! A run that fails between its handler's steps gets a step that says where, so that its steps never read as all done.

use crate::config::HookName;
use crate::engine::model::admission::overdue;
use crate::engine::model::run::Phase;
use crate::engine::model::{Run, Time};

/// For a run that is about to end as failed or refused.
pub fn show_where_it_failed(run: &mut Run, now: Time) {
    let has_failed_step = run.reset_journal().into_iter().chain([&run.journal]).any(|journal| !journal.is_all_done());
    if has_failed_step || run.target().is_none() || run.abandoned_by().is_some() {
        return;
    }
    let step = match (run.phase(), run.hooks.iter().find(|hook| !hook.passed)) {
        (Phase::Waiting(_), _) if overdue(run, None, now).is_some() => "wait for its turn".to_owned(),
        (_, Some(hook)) => hook_step(hook.name),
        _ => "see whether it may start".to_owned(),
    };
    run.journal.log_failure(&step, now);
}

pub(super) fn hook_step(name: HookName) -> String {
    format!("run the {name} hook")
}
