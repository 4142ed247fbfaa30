//! How many members may start, as a function of where all of them stand.

use std::fmt;

use rekindle_actions::Rollout;

use crate::api::{Member, State};
use crate::plain::count;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub total: usize,
    pub succeeded: usize,
    pub skipped: usize,
    pub failed: usize,
    /// Waiting to be asked again, or left alone in the end.
    pub busy: usize,
    pub at_work: usize,
    pub untouched: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Start { count: usize, after_canary: bool },
    Wait,
    Halt,
}

/// A member in doubt counts as failed: the rollout cannot know that it is well.
pub fn has_failed(member: &Member) -> bool {
    !member.busy && member.state.is_some_and(|state| state.is_settled() && !state.is_good())
}

impl Tally {
    pub fn of(members: &[Member]) -> Self {
        let mut tally = Self { total: members.len(), ..Self::default() };
        for member in members {
            *match member.state {
                None => &mut tally.untouched,
                _ if member.busy => &mut tally.busy,
                Some(State::Succeeded) => &mut tally.succeeded,
                Some(State::Skipped) => &mut tally.skipped,
                _ if has_failed(member) => &mut tally.failed,
                _ => &mut tally.at_work,
            } += 1;
        }
        tally
    }

    /// Only a success counts as a canary: a member that was skipped, or whose failure was tolerated, proved nothing.
    /// `ready` counts the members that could start: untouched ones, and busy ones that are due.
    pub fn next(&self, rollout: &Rollout, batch: usize, ready: usize, cancelled: bool) -> Next {
        if cancelled || self.failed > rollout.max_failures {
            return Next::Halt;
        }
        let canaries_left = rollout.canary.saturating_sub(self.succeeded);
        let width = if canaries_left > 0 { canaries_left.min(batch) } else { batch };
        match width.saturating_sub(self.at_work).min(ready) {
            0 => Next::Wait,
            count => Next::Start { count, after_canary: rollout.canary > 0 && canaries_left == 0 },
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} done", self.succeeded + self.skipped, count(self.total, "server"))?;
        let parts = [
            (self.skipped, "unchanged"),
            (self.at_work, "under way"),
            (self.busy, "busy"),
            (self.failed, "failed"),
            (self.untouched, "untouched"),
        ];
        parts.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_pace_holds_in_whatever_order_members_end(
            (canary, batch, max_failures) in (0usize..4, 1usize..6, 0usize..3),
            endings in prop::collection::vec((0usize..100, 0u8..10), 1..30),
        ) {
            let input = json!({"action": "server_rebuild", "pool": "p", "canary": canary, "batch": batch, "max_failures": max_failures});
            let request = rekindle_actions::find("server_rollout").unwrap().parse(input).unwrap();
            let mut members = vec![Member::default(); endings.len()];
            for (pick, luck) in endings {
                let before = Tally::of(&members);
                if let Next::Start { count, .. } = before.next(request.rollout().unwrap(), batch, before.untouched, false) {
                    prop_assert!(before.failed <= max_failures && before.at_work + count <= batch);
                    prop_assert!(before.succeeded >= canary || before.succeeded + before.at_work + count <= canary);
                    members.iter_mut().filter(|member| member.state.is_none()).take(count).for_each(|member| member.state = Some(State::Running));
                }
                let mut running: Vec<_> = members.iter_mut().filter(|member| member.state == Some(State::Running)).collect();
                let Some(index) = pick.checked_rem(running.len()) else { break };
                running[index].state = Some([State::Failed, State::Skipped].get(usize::from(luck)).copied().unwrap_or(State::Succeeded));
            }
            let end = Tally::of(&members);
            prop_assert!(end.at_work == 0 && (end.untouched == 0 || end.failed > max_failures));
        }
    }
}
