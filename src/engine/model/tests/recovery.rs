//! Who is taken for dead, and which runs are taken over.

use std::time::Duration;

use proptest::prelude::*;

use super::seeded;
use crate::api::State;
use crate::engine::model::RunId;
use crate::engine::model::recovery::{Found, Liveness, Pulse, Recovery, plan};

const LONGEST_SILENCE: Duration = Duration::from_secs(20);

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn on_another_machine_only_silence_decides_whatever_its_clock_says(silent in 0..40u64, stated in 0..100_000u64) {
        let unchanged_for = Duration::from_secs(silent);
        let pulse = Pulse { unchanged_for, has_changed: true, stated_age: Duration::from_secs(stated) };
        prop_assert_eq!(pulse.liveness(LONGEST_SILENCE, false) == Liveness::Gone, unchanged_for >= LONGEST_SILENCE);
    }
}

#[test]
fn only_orphans_are_adopted_and_one_unreadable_run_changes_nothing_for_the_rest() {
    let run = |state, owner, can_drive| Found::Run { state, owner, can_drive };
    let cases = [
        (Found::Unreadable, None),
        (run(State::Running, Some(Liveness::Gone), true), Some(Recovery::Adopt)),
        (run(State::Running, Some(Liveness::Gone), false), Some(Recovery::ReportStranded)),
        (run(State::Running, Some(Liveness::Unsure), true), None),
        (run(State::Running, Some(Liveness::Alive), true), None),
        (run(State::Queued, None, true), Some(Recovery::Adopt)),
        (run(State::NeedsAttention, None, true), None),
        (run(State::NeedsAttention, Some(Liveness::Gone), true), Some(Recovery::Adopt)),
        (run(State::Succeeded, Some(Liveness::Gone), true), Some(Recovery::Adopt)),
        (Found::Missing { listed_for: Duration::from_secs(5) }, None),
        (Found::Missing { listed_for: Duration::from_secs(3600) }, Some(Recovery::RemoveLeftovers)),
    ];
    let ids: Vec<RunId> = (0..cases.len()).map(|index| index.to_string().as_str().into()).collect();
    let expected: Vec<_> =
        ids.iter().zip(cases).filter_map(|(id, (_, recovery))| Some((id.clone(), recovery?))).collect();
    assert_eq!(plan(ids.iter().zip(cases.map(|(found, _)| found))), expected);
}
