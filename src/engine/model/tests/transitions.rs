//! Whatever events come, in whatever order.

use proptest::prelude::*;
use rekindle_actions::Effect;
use serde_json::Value;

use super::{at, intending, new_run, seeded};
use crate::api::{self, Resolution, State, TriggerKind};
use crate::engine::model::Run;
use crate::engine::model::run::decisions::question;
use crate::engine::model::run::{Blocker, Busy, End, Event, Owner, Phase, Reason, Verdict};

fn event() -> impl Strategy<Value = Event> {
    let by = || "someone".to_owned();
    let reason = prop::sample::select(vec![
        Reason::Approval,
        Reason::Approval,
        Reason::Busy,
        Reason::Freeze { by: by() },
        Reason::Slot { pool: "p".into() },
        Reason::Window { pool: "p".into(), opens: Some(at(60)) },
        Reason::Lock { run: "other".into(), blocker: Blocker::InDoubt },
    ]);
    let verdict = prop::sample::select(vec![Verdict::Succeeded, Verdict::Refused, Verdict::Failed, Verdict::Cancelled]);
    let resolution =
        prop::sample::select(vec![Resolution::Applied, Resolution::Resend, Resolution::Wait, Resolution::Abandon]);
    let node = || prop::sample::select(vec!["a", "b"]);
    prop_oneof![
        3 => (node(), prop::option::of(node()), 0..3u64, 0..2u64).prop_map(|(node, from, epoch, hooks_begun)| {
            Event::Claim { node: node.into(), from: Owner { node: from.map(Into::into), epoch, hooks_begun } }
        }),
        1 => Just(Event::BeginHook),
        1 => Just(Event::Disown),
        1 => (0..9000u64).prop_map(|until| Event::Join { until: at(until) }),
        1 => (0..9000u64).prop_map(|asked_at| Event::AskAgain { asked_at: at(asked_at) }),
        4 => reason.prop_map(Event::Wait),
        2 => (0..2u64).prop_map(|due| Event::NotNow(Busy { ask_again_at: Some(at(due)), give_up_at: at(3600), keeps_slot: false })),
        2 => (0..2u64).prop_map(|due| Event::EndBusyWait { due: at(due) }),
        1 => Just(Event::Work { doing: "working".into() }),
        3 => any::<bool>().prop_map(|stoppable| Event::Intend { journal: Box::new(intending(Effect::Wipe)), stoppable }),
        2 => Just(Event::Doubt { cause: "unclear".into() }),
        1 => verdict.prop_map(|verdict| Event::End(End::new(verdict, "over"))),
        1 => Just(Event::AddAskers([by()].into())),
        3 => Just(Event::Approve { by: by() }),
        1 => any::<bool>().prop_map(move |only_if_waiting| Event::Cancel { by: by(), only_if_waiting }),
        3 => (resolution, any::<bool>())
            .prop_map(move |(resolution, stranded)| Event::Resolve { by: by(), resolution, stranded }),
    ]
}

struct Transition {
    before: Run,
    event: Event,
    seconds: u64,
    is_accepted: bool,
    after: Run,
}

impl std::fmt::Debug for Transition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at {} s", self.event, self.seconds)
    }
}

/// Histories are long enough to pass the run's deadline.
fn history() -> impl Strategy<Value = Vec<Transition>> {
    prop::collection::vec((event(), 1..400u64), 1..30).prop_map(|events| {
        let mut run = new_run("r", TriggerKind::Cli);
        let mut seconds = 0;
        let step = |(event, gap): (Event, u64)| {
            seconds += gap;
            let before = run.clone();
            let is_accepted = run.apply(event.clone(), at(seconds)).is_ok();
            Transition { before, event, seconds, is_accepted, after: run.clone() }
        };
        events.into_iter().map(step).collect()
    })
}

fn stored(run: &Run) -> Value {
    serde_json::to_value(run).unwrap()
}

fn read(stored: &Value) -> Run {
    serde_json::from_str(&stored.to_string()).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_rejected_event_changes_nothing(history in history()) {
        for step in history.iter().filter(|step| !step.is_accepted) {
            prop_assert_eq!(stored(&step.before), stored(&step.after));
        }
    }

    #[test]
    fn an_end_is_for_good(history in history()) {
        for step in history.iter().filter(|step| step.before.has_ended()) {
            prop_assert_eq!(step.before.view(None, false), step.after.view(None, false));
        }
    }

    #[test]
    fn no_question_is_asked_twice_after_doubt_and_none_changes_while_it_is_open(history in history()) {
        let mut asked = std::collections::BTreeSet::new();
        for step in history.iter().filter(|step| step.after.state() == State::NeedsAttention) {
            let question = question(&read(&stored(&step.after)));
            prop_assert_eq!(asked.insert(question.unwrap()), step.before.state() != State::NeedsAttention);
        }
    }

    #[test]
    fn only_a_person_ends_doubt(history in history()) {
        for step in history.iter().filter(|step| step.before.state() == State::NeedsAttention) {
            // No job of these histories outlasts its time, so there is none to wait for.
            let is_resolution = matches!(step.event, Event::Resolve { resolution, .. } if resolution != Resolution::Wait);
            prop_assert_eq!(step.after.state() != State::NeedsAttention, is_resolution);
        }
    }

    #[test]
    fn each_new_owner_and_each_resolution_fences_the_former_owner(history in history()) {
        for Transition { before, event, is_accepted, after, .. } in history {
            let fences = is_accepted && matches!(event, Event::Claim { .. } | Event::Resolve { .. });
            prop_assert_eq!(after.owner().epoch, before.owner().epoch + u64::from(fences));
            if let Event::Claim { from, .. } = event {
                prop_assert_eq!(is_accepted, from == *before.owner());
            }
        }
    }

    #[test]
    fn no_call_that_can_be_stopped_follows_a_cancellation(history in history()) {
        for step in history.iter().filter(|step| matches!(step.event, Event::Intend { stoppable: true, .. })) {
            prop_assert_eq!(step.is_accepted, !step.before.cancel_requested() && !step.before.state().is_settled());
        }
    }

    #[test]
    fn a_call_that_may_have_gone_out_is_never_forgotten(history in history()) {
        prop_assert!(history.iter().all(|step| step.after.journal.wiped() || !step.before.journal.wiped()));
    }

    #[test]
    fn an_approval_is_given_when_asked_for_and_in_time_and_is_not_asked_for_again(history in history()) {
        for Transition { before, seconds, after, .. } in history {
            if after.is_approved() && !before.is_approved() {
                prop_assert!(before.state() == State::AwaitingApproval && at(seconds) <= before.start_by());
            }
            if before.is_approved() {
                prop_assert!(after.is_approved() && after.state() != State::AwaitingApproval);
                prop_assert_eq!(after.start_by(), before.start_by());
            }
        }
    }

    #[test]
    fn each_change_of_state_before_the_end_leaves_a_notice(history in history()) {
        for Transition { before, after, .. } in history {
            prop_assert!(after.notices.len() <= 4);
            prop_assert!(before.notices.iter().all(|old| after.notices.iter().any(|new| new.state == old.state)));
            if before.state() != after.state() && !after.has_ended() {
                prop_assert_eq!(after.notices.last(), Some(&after.notice()));
            }
        }
    }

    #[test]
    fn a_run_says_that_it_waits_for_a_busy_server_only_while_something_can_end_that_wait(history in history()) {
        for Transition { before, event, is_accepted, after, .. } in history {
            prop_assert!(*after.phase() != Phase::Waiting(Reason::Busy) || after.ask_again_at().is_some());
            if let (Event::EndBusyWait { due }, true) = (event, is_accepted) {
                prop_assert_eq!((before.ask_again_at(), after.ask_again_at()), (Some(due), None));
            }
        }
    }

    #[test]
    fn a_run_reads_back_as_it_was_stored(history in history()) {
        for Transition { after, .. } in history {
            let again = read(&stored(&after));
            prop_assert_eq!((again.phase(), stored(&again)), (after.phase(), stored(&after)));
        }
    }

    #[test]
    fn a_run_looks_the_same_after_an_earlier_release_has_dropped_the_newer_fields(history in history()) {
        for Transition { after, .. } in history {
            let mut older = stored(&after);
            older.as_object_mut().unwrap().retain(|name, _| !["waits_for", "doubt", "notices"].contains(&name.as_str()));
            // Only these say what the dropped fields held. The earlier release never showed them.
            let shown = |run: &Run| api::Run { waits_for: None, held_until: None, ..run.view(None, false) };
            prop_assert_eq!(shown(&read(&older)), shown(&after));
        }
    }
}
