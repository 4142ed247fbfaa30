//! How many members may start, as a function of where all of them stand.

use std::fmt;

use rekindle_actions::Rollout;

use super::member::Stage;
use crate::api::Member;
use crate::plain::count;

/// The members by their [`Stage`].
pub struct Tally(Vec<Stage>);

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Start { count: usize, after_canary: bool },
    Wait,
    Halt,
}

impl Tally {
    pub fn of(members: &[Member]) -> Self {
        Self(members.iter().map(Stage::of).collect())
    }

    pub fn total(&self) -> usize {
        self.0.len()
    }

    pub fn count(&self, stages: &[Stage]) -> usize {
        self.0.iter().filter(|stage| stages.contains(stage)).count()
    }

    pub fn done(&self) -> usize {
        self.count(&[Stage::Succeeded, Stage::Unchanged])
    }

    /// Those that have a place in the batch.
    pub fn started(&self) -> usize {
        self.count(&[Stage::AtWork, Stage::Held])
    }

    pub fn failures(&self) -> usize {
        self.0.iter().filter(|stage| stage.counts_against_max_failures()).count()
    }

    /// A rollout that has given up one member does not go on to others.
    pub fn must_halt(&self, rollout: &Rollout) -> bool {
        self.failures() > rollout.max_failures || self.0.contains(&Stage::GivenUp)
    }

    /// Only a success counts as a canary: a member that was skipped, or whose failure was tolerated, proved nothing.
    /// `ready` counts the members that could start: untouched ones, and busy ones that are due.
    pub fn next(&self, rollout: &Rollout, batch: usize, ready: usize, cancelled: bool) -> Next {
        if cancelled || self.must_halt(rollout) {
            return Next::Halt;
        }
        let canaries_left = rollout.canary.saturating_sub(self.count(&[Stage::Succeeded]));
        let width = if canaries_left > 0 { canaries_left.min(batch) } else { batch };
        match width.saturating_sub(self.started()).min(ready) {
            0 => Next::Wait,
            count => Next::Start { count, after_canary: rollout.canary > 0 && canaries_left == 0 },
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} done", self.done(), count(self.total(), "server"))?;
        let parts: [(&[Stage], &str); 8] = [
            (&[Stage::Unchanged], "unchanged"),
            (&[Stage::AtWork], "under way"),
            (&[Stage::Busy], "busy"),
            (&[Stage::Failed], "failed"),
            (&[Stage::Refused], "refused"),
            (&[Stage::Cancelled], "cancelled"),
            (&[Stage::Skipped], "skipped"),
            (&[Stage::Untouched, Stage::Held, Stage::GivenUp], "untouched"),
        ];
        let counts = parts.into_iter().map(|(stages, what)| (self.count(stages), what));
        counts.filter(|(count, _)| *count > 0).try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::api::State;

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
                if let Next::Start { count, .. } = before.next(request.rollout().unwrap(), batch, before.count(&[Stage::Untouched]), false) {
                    prop_assert!(before.failures() <= max_failures && before.started() + count <= batch);
                    let succeeded = before.count(&[Stage::Succeeded]);
                    prop_assert!(succeeded >= canary || succeeded + before.started() + count <= canary);
                    members.iter_mut().filter(|member| member.state.is_none()).take(count).for_each(|member| member.state = Some(State::Running));
                }
                let mut running: Vec<_> = members.iter_mut().filter(|member| member.state == Some(State::Running)).collect();
                let Some(index) = pick.checked_rem(running.len()) else { break };
                running[index].state = Some([State::Failed, State::Skipped].get(usize::from(luck)).copied().unwrap_or(State::Succeeded));
            }
            let end = Tally::of(&members);
            prop_assert!(end.started() == 0 && (end.count(&[Stage::Untouched]) == 0 || end.failures() > max_failures));
        }
    }
}
