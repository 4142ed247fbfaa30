//! A pool with `self_approval = false` takes no approval from anyone who asked for the run.

use super::registry::Registry;
use super::{PoolName, Run};
use crate::api::State;
use crate::config::Config;

/// The pool that keeps `by` from approving `run`, if one does.
///
/// The registry speaks for the pools of other configs, so that a command gains nothing by leaving its own out.
pub fn forbidding_pool(run: &Run, by: &str, config: &Config, registry: &Registry) -> Option<PoolName> {
    if run.state() != State::AwaitingApproval || !run.askers().contains(&by) {
        return None;
    }
    let own = config.pools.values().map(|pool| (PoolName::from(pool.name.as_str()), pool.self_approval));
    let foreign = registry.foreign(config, run.request.cloud).map(|(name, it)| (name.clone(), it.self_approval()));
    let known: Vec<_> = own.chain(foreign).collect();

    let mut names = run.rollout().map(|progress| progress.pools.clone()).unwrap_or_default();
    let has_lost_track = names.is_empty() || names.iter().any(|name| known.iter().all(|(known, _)| known != name));
    names.extend(run.pool.iter().map(|terms| terms.name.clone()));
    names.extend(run.pool_in(config).map(|renamed| renamed.name.as_str().into()));
    // A rollout over several pools knows them only by name, so after a rename any pool may be one of them.
    let may_be_any = run.pool.is_none() && has_lost_track;
    known.into_iter().find(|(name, allows)| !allows && (may_be_any || names.contains(name))).map(|(name, _)| name)
}
