//! The fault sweep for a rollback, and for what it keeps and erases.

use std::time::Duration;

use super::*;
use crate::api::{Control, StatusQuery};
use crate::engine::Role;
use crate::engine::tests::fuse::Mishap;
use crate::engine::tests::rig::Process;
use crate::engine::tests::sweep::{self, Case, Counts, LONG_FREEZE, MISHAPS};

#[test]
fn a_rollback_wipes_once_and_keeps_exactly_what_it_should() {
    let case = Case::new(Cloud::Hetzner, "rollback", |_| Value::Null, |_| {});
    // The other sweeps show what becomes of a read.
    let mishaps = |_, event: &str| if event.starts_with("GET") { Vec::new() } else { MISHAPS.to_vec() };
    sweep::repeat(&case, mishaps, |plan| sweep::on_paused_time(trial(plan)));
}

async fn trial(plan: Option<(usize, Mishap)>) -> (Vec<String>, Counts) {
    let mut rig = Rig::new(Cloud::Hetzner).configured(KEEP_TWO);
    let good = build(&rig, "42", "debian-12", "hush-good").await;
    let bad = build(&rig, "42", "debian-13", "hush-bad").await;
    // The rollback then has to let go of the bad build as well as hold the good one.
    rig.config = "[store]\nkeep_revisions = 1".into();

    let (first, second) = (rig.start(Role::OneShot, plan), rig.command());
    let first_try = first.fuse.crashed.run_until_cancelled(drive(&first, &bad.id));
    let run = match plan {
        Some((_, Mishap::FrozenBefore(_) | Mishap::FrozenAfter(_))) => {
            let repeat = async {
                tokio::time::sleep(Duration::from_secs(1)).await;
                drive(&second, &bad.id).await
            };
            tokio::join!(first_try, repeat).1
        }
        _ => match first_try.await {
            Some(run) => run,
            None => drive(&second, &bad.id).await,
        },
    };
    match sweep::member_in_doubt(&run) {
        Some(id) => {
            let resolution = sweep::true_resolution(&rig, &id).await;
            rig.control(&id, Control::Resolve(resolution)).await.is(State::Succeeded, "");
        }
        None => _ = run.is(State::Succeeded, "1 of 1"),
    }

    let events = first.fuse.events();
    tokio::time::sleep(LONG_FREEZE).await;
    second.resume(None).await.unwrap();
    assert_eq!(installs(&rig, 2), [install("42", "debian-12", "hush-good")]);
    assert_eq!(second.status(StatusQuery::default()).await.unwrap().servers[0].reached, good.revision);
    let kept = rig.dump("data.kept.").await;
    assert!(kept.contains("hush-good") && !rig.dump("").await.contains("hush-bad"), "{kept}");
    (events, sweep::counts(&rig.sim))
}

async fn drive(process: &Process, id: &str) -> Run {
    loop {
        match process.rollback(id, by_hand(), None).await {
            Ok(run) => return process.settled(&run.id).await,
            Err(error) => assert!(matches!(error, Error::Unavailable(_)), "{error}"),
        }
    }
}
