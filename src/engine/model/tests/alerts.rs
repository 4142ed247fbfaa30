//! Whichever way the notifications about an alert are repeated, reordered or given other starts.

use std::collections::BTreeSet;

use proptest::prelude::*;
use rekindle_actions::Effect;

use super::{at, intending, new_run, seeded};
use crate::api::TriggerKind;
use crate::engine::model::Time;
use crate::engine::model::alert::{AlertId, AlertRecord, Firing};
use crate::engine::model::run::{Event, Rejection, Withdrawal};

/// Firing `n` lasts from `1000 n` to `1000 n + 500`, and each sender sees it start within its first 400 seconds.
#[derive(Clone, Copy, Debug)]
struct Notification {
    firing: u64,
    lag: u64,
    is_resolved: bool,
}

fn notifications() -> impl Strategy<Value = Vec<Notification>> {
    let one = (0..4u64, 0..400u64, any::<bool>());
    prop::collection::vec(one.prop_map(|(firing, lag, is_resolved)| Notification { firing, lag, is_resolved }), 1..30)
}

fn firing(number: usize) -> Firing {
    Firing {
        alert: AlertId { rule: "r".into(), fingerprint: number.to_string() },
        started_at: at(0),
        returned_after: None,
    }
}

fn record_of(started_at: Time, now: Time) -> AlertRecord {
    AlertRecord::new(firing(0).alert, started_at, now)
}

fn name(firing: Option<Firing>) -> Option<Time> {
    firing.as_ref().map(Firing::counts_from)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_firing_gets_at_most_one_name_and_none_once_it_has_resolved(notifications in notifications()) {
        let (now, mut record) = (at(9000), None);
        let (mut names, mut named, mut resolved) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for Notification { firing, lag, is_resolved } in notifications {
            let starts_at = at(1000 * firing + lag);
            let record = record.get_or_insert_with(|| record_of(starts_at, now));
            if is_resolved {
                record.resolve(starts_at, Some(at(1000 * firing + 500)), now);
                resolved.insert(firing);
            } else if let Some(name) = name(record.fire(starts_at, now)) && names.insert(name) {
                prop_assert!(named.insert(firing), "firing {} has two names", firing);
                prop_assert!(!resolved.contains(&firing), "firing {} had resolved", firing);
            }
        }
    }

    /// None is a request that is no alert.
    #[test]
    fn a_wipe_goes_out_exactly_if_someone_still_asks_for_it(
        events in prop::collection::vec((prop::option::weighted(0.9, 0..3usize), any::<bool>()), 0..12),
    ) {
        let mut run = new_run("r", TriggerKind::Webhook).for_alert(firing(0), None);
        let mut askers = BTreeSet::from([Some(0)]);
        for (asker, joins) in events {
            match (asker, joins) {
                (Some(number), false) => {
                    run.apply(Event::Withdraw { firing: firing(number), why: Withdrawal::Resolved }, at(1)).unwrap();
                    askers.remove(&asker);
                }
                _ => {
                    let has_joined = run.apply(Event::AlsoWanted { by: asker.map(firing), reset_first: None }, at(1)).is_ok();
                    prop_assert_eq!(has_joined, !askers.is_empty());
                    askers.extend(has_joined.then_some(asker));
                }
            }
            run = serde_json::from_str(&serde_json::to_string(&run).unwrap()).unwrap();
        }
        let intent = run.apply(Event::Intend { journal: Box::new(intending(Effect::Wipe)), stoppable: true }, at(2));
        prop_assert_eq!(intent, if askers.is_empty() { Err(Rejection::Cancelled) } else { Ok(()) });
    }
}

#[test]
fn an_alert_whose_resolution_was_never_sent_fires_anew_after_six_hours_of_silence() {
    let mut record = record_of(at(0), at(0));
    assert_eq!(name(record.fire(at(6 * 3600), at(6 * 3600))), Some(at(0)));
    assert_eq!(name(record.fire(at(12 * 3600 + 1), at(13 * 3600))), Some(at(12 * 3600 + 1)));
}

#[test]
fn a_resolution_from_a_clock_that_is_a_little_behind_still_counts() {
    for (ends_at, counts) in [(99, true), (30, false)] {
        let mut record = record_of(at(100), at(100));
        record.resolve(at(0), Some(at(ends_at)), at(101));
        assert_eq!(record.has_resolved(&record.latest), counts);
    }
}

#[test]
fn a_start_in_the_future_neither_hides_later_firings_nor_keeps_them_from_resolving() {
    let mut record = record_of(at(999_999), at(0));
    record.resolve(at(999_999), None, at(0));
    let firing = record.fire(at(600), at(600)).unwrap();
    assert!(!record.has_resolved(&firing));
    record.resolve(at(600), Some(at(700)), at(700));
    assert!(record.has_resolved(&firing));
}

#[test]
fn the_key_of_a_firing_is_the_one_that_stores_hold() {
    assert_eq!(firing(7).key(), "r:7@1893456000000");
}
