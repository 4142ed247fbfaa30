//! Locks and slots, in whatever order runs come and go.

use proptest::prelude::*;
use rekindle_actions::Effect;

use super::{at, intending, new_run, pool, seeded};
use crate::api::TriggerKind;
use crate::engine::model::RunId;
use crate::engine::model::lock::ServerLock;
use crate::engine::model::run::{End, Event, Verdict};
use crate::engine::model::slot::{Condition, PoolState, SlotRequest};

fn id(number: usize) -> RunId {
    number.to_string().as_str().into()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_lock_goes_in_order_of_arrival_and_each_run_watches_one_that_is_ahead(
        moves in prop::collection::vec((0..30usize, prop::bool::weighted(0.2)), 1..150),
    ) {
        let mut lock = ServerLock::default();
        let mut queue = Vec::new();
        for (number, leaves) in moves {
            let run = id(number);
            if leaves {
                lock.leave(&run);
                queue.retain(|other| *other != run);
                continue;
            }
            if !queue.contains(&run) {
                queue.push(run.clone());
            }
            let ahead: Vec<_> = queue.iter().take_while(|other| **other != run).collect();
            match lock.take(&run, &[]) {
                None => prop_assert!(ahead.is_empty() && lock.holder() == Some(&run)),
                Some(blocker) => prop_assert!(ahead.contains(&&blocker)),
            }
        }
        prop_assert_eq!(lock.is_unused(), queue.is_empty());
    }

    /// The pool goes by two names, as during a rename, and each run sees the other name's slots as "elsewhere".
    #[test]
    fn the_limit_holds_under_two_names_and_a_broken_server_counts_until_it_is_repaired(
        runs in prop::collection::vec((0..5usize, 0..2usize, any::<bool>(), any::<bool>()), 1..40),
    ) {
        let pool = pool("max_unavailable = 2\nbreaker = { failures = 1000 }");
        let mut names = [PoolState::default(), PoolState::default()];
        let mut broken = std::collections::BTreeSet::new();
        let mut failures = 0;
        for (number, (server, name, wipes, succeeds)) in runs.into_iter().enumerate() {
            let server = server.to_string();
            let mut run = new_run(&id(number), TriggerKind::Cli);
            let elsewhere = names[1 - name].clone();
            let former = names[0].with(&names[1]).slots.get(&server).map(|slot| slot.run.clone());
            let now = at(2 * number as u64);
            let request = SlotRequest { run: &run.id, epoch: 0, server_id: &server, pool: &pool, replaces: former.as_ref(), now };
            let is_taken = names[name].take(&request, &elsewhere);
            prop_assert_eq!(is_taken, broken.len() < 2 || broken.contains(&server));
            if !is_taken {
                continue;
            }
            names[1 - name].slots.remove(&server);

            if wipes {
                run.journal = intending(Effect::Wipe);
                if succeeds { broken.remove(&server) } else { broken.insert(server.clone()) };
                failures += usize::from(!succeeds);
            }
            let verdict = if succeeds { Verdict::Succeeded } else { Verdict::Failed };
            run.apply(Event::End(End::new(verdict, "")), at(2 * number as u64 + 1)).unwrap();
            for _repeat in 0..2 {
                names[name].end(&run, Some(pool.breaker), &elsewhere, now);
                let whole = names[0].with(&names[1]);
                prop_assert!(whole.slots.keys().eq(&broken));
                prop_assert!(whole.slots.values().all(|slot| slot.condition == Condition::Broken));
                prop_assert_eq!(whole.failures.len(), failures);
            }
        }
    }
}

#[test]
fn a_driver_that_has_lost_its_run_cannot_give_up_the_slot_that_its_successor_took() {
    let (pool, run) = (pool(""), new_run("r", TriggerKind::Cli));
    let mut state = PoolState::default();
    for epoch in [0, 1, 0] {
        let request = SlotRequest { run: &run.id, epoch, server_id: "1", pool: &pool, replaces: None, now: at(0) };
        assert!(state.take(&request, &PoolState::default()));
    }
    state.give_up(&run);
    assert_eq!(state.slots.len(), 1);
    state.give_up(&run.seen_at_epoch(1));
    assert_eq!(state.slots.len(), 0);
}
