//! What must hold for a pool, judged by the cloud's ledger and by the hooks that ran.
//!
//! Each function returns the breaches that it found, so that one caller can assert on them and another can count them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rekindle_sim::{Effect, EffectKind};

use super::fake_hooks::{Execution, MARKER};
use crate::api::{Run, State};
use crate::config::HookName;

/// Something that a request did to a server. The server goes by its name, which outlasts a recreate.
pub struct Change<'a> {
    pub server_name: &'a str,
    pub effect: &'a Effect,
}

/// `names` has each server's name under the id that it had at first.
pub fn changes<'a>(effects: &'a [Effect], names: &'a BTreeMap<String, String>) -> Vec<Change<'a>> {
    let change = |effect: &'a Effect| {
        let server_name = names.get(effect.first_id.as_ref().unwrap_or(&effect.server_id))?;
        Some(Change { server_name, effect })
    };
    effects.iter().filter(|effect| effect.request.is_some()).filter_map(change).collect()
}

/// A server is out while the cloud has it down, and from the first hook of a run to its last, or to a "not now".
pub fn most_out_at_once(changes: &[Change], hooks: &[Execution]) -> usize {
    use EffectKind::{Create, Delete, PowerOff, Reboot, Wipe};
    let mut spans = Vec::new();
    for Change { server_name, effect } in changes {
        if matches!(effect.kind, Wipe | Delete | Create | Reboot | PowerOff) {
            spans.push((*server_name, effect.started.elapsed..effect.ended.map_or(Duration::MAX, |end| end.elapsed)));
        }
    }
    let mut runs = BTreeMap::new();
    let mut was_busy = BTreeSet::new();
    for hook in hooks {
        if hook.name == HookName::Before && was_busy.remove(&hook.run_id) {
            spans.extend(runs.remove(&hook.run_id));
        }
        let (_, span) = runs.entry(&hook.run_id).or_insert((hook.server_name.as_str(), hook.started..hook.started));
        span.end = span.end.max(hook.ended.unwrap_or(Duration::MAX));
        was_busy.extend(hook.said_not_now.then_some(&hook.run_id));
    }
    spans.extend(runs.into_values());
    let out_at = |moment: &Duration| {
        let out = spans.iter().filter(|(_, span)| span.contains(moment));
        out.map(|(name, _)| name).collect::<BTreeSet<_>>().len()
    };
    spans.iter().map(|(_, span)| out_at(&span.start)).max().unwrap_or(0)
}

/// The wipes before which the server's latest `before` or `after` was anything but a `before` that had passed.
pub fn wipes_without_drain(changes: &[Change], hooks: &[Execution]) -> Vec<String> {
    let mut breaches = Vec::new();
    for Change { server_name, effect } in changes.iter().filter(|change| change.effect.kind.wipes()) {
        let at = effect.started.elapsed;
        let moves_load = |hook: &&Execution| matches!(hook.name, HookName::Before | HookName::After);
        let latest =
            hooks.iter().filter(moves_load).rfind(|hook| hook.server_name == *server_name && hook.started <= at);
        let is_drain = |hook: &Execution| hook.name == HookName::Before && hook.passed && hook.ended <= Some(at);
        if !latest.is_some_and(is_drain) {
            breaches.push(format!("{server_name} was wiped at {at:?}, after {latest:?}"));
        }
    }
    breaches
}

/// The installs whose token is not from a `secrets` hook that passed for their server after its latest `before`.
pub fn installs_without_fresh_token(changes: &[Change], hooks: &[Execution]) -> Vec<String> {
    let mut breaches = Vec::new();
    for Change { server_name, effect } in changes {
        if !matches!(effect.kind, EffectKind::Wipe | EffectKind::Create) {
            continue;
        }
        let earlier = hooks
            .iter()
            .enumerate()
            .filter(|(_, hook)| hook.server_name == *server_name && hook.started <= effect.started.elapsed);
        let mut since_drain = earlier.rev().take_while(|(_, hook)| hook.name != HookName::Before);
        let holds =
            |number: usize| effect.user_data.as_ref().is_some_and(|text| text.contains(&format!("{MARKER}-{number} ")));
        if !since_drain.any(|(number, hook)| hook.name == HookName::Secrets && hook.passed && holds(number)) {
            breaches.push(format!("{server_name} got {:?}", effect.user_data));
        }
    }
    breaches
}

/// The runs that report a good wipe although no `ready` passed, or their last hook was not an `after` that passed.
pub fn good_runs_not_restored(runs: &[Run], hooks: &[Execution]) -> Vec<String> {
    let wiped_one = |run: &&Run| run.state == State::Succeeded && run.members.is_empty() && run.revision.is_some();
    let mut breaches = Vec::new();
    for run in runs.iter().filter(wiped_one) {
        let own: Vec<_> = hooks.iter().filter(|hook| hook.run_id == run.id).collect();
        let was_ready = own.iter().any(|hook| hook.name == HookName::Ready && hook.passed);
        let was_restored = own.last().is_some_and(|hook| hook.name == HookName::After && hook.passed);
        if !was_ready || !was_restored {
            breaches.push(format!("run {} succeeded after {own:?}", run.id));
        }
    }
    breaches
}

/// The hooks that began while another was at work on their server.
pub fn overlapping_hooks(hooks: &[Execution]) -> Vec<String> {
    let mut latest = BTreeMap::new();
    let mut breaches = Vec::new();
    for hook in hooks {
        let earlier = latest.insert(&hook.server_name, hook);
        if let Some(earlier) = earlier.filter(|earlier| earlier.ended.is_none_or(|end| end > hook.started)) {
            breaches.push(format!("{hook:?} began during {earlier:?}"));
        }
    }
    breaches
}
