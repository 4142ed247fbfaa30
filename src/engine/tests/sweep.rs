//! The fault sweep: repeats a clean run once for each thing that can go wrong at each store write and each request.

use std::time::Duration;

use rekindle_sim::{Cloud, EffectKind, Options, Sim};
use serde_json::Value;

use super::fuse::Mishap;
use super::rig::{Process, Rig};
use crate::api::{Control, Resolution, Run, Service, State, Submission, Trigger, TriggerKind};
use crate::engine::Role;

/// Longer than a lease and than an intent's lifetime, so that another process takes the run over meanwhile.
const LONG_FREEZE: Duration = Duration::from_secs(7);
const MISHAPS: [Mishap; 6] = [
    Mishap::CrashBefore,
    Mishap::CrashAfter,
    Mishap::Lost,
    Mishap::ReplyLost,
    Mishap::FrozenBefore(LONG_FREEZE),
    Mishap::FrozenAfter(LONG_FREEZE),
];
/// What must never happen more often than in the clean run.
const UNREPEATABLE: [EffectKind; 6] = [
    EffectKind::Wipe,
    EffectKind::Delete,
    EffectKind::Create,
    EffectKind::Reboot,
    EffectKind::PowerOff,
    EffectKind::Snapshot,
];

pub struct Case {
    pub cloud: Cloud,
    pub action: &'static str,
    /// Sets up the simulator, options included, and returns the input.
    pub input: fn(&Sim) -> Value,
    /// Asserts that the cloud is as the run was to leave it.
    pub check: fn(&Sim),
    /// How the clean run ends.
    pub ends: State,
}

impl Case {
    pub fn new(cloud: Cloud, action: &'static str, input: fn(&Sim) -> Value, check: fn(&Sim)) -> Self {
        Self { cloud, action, input, check, ends: State::Succeeded }
    }
}

pub fn sweep(case: &Case) {
    let (events, clean) = on_paused_time(trial(case, None));
    assert!(
        events.iter().any(|event| !event.starts_with("GET") && event.contains(" /")),
        "the clean run wrote nothing"
    );
    for (at, event) in events.iter().enumerate() {
        // A freeze at a read is no different from one at the write that follows.
        for mishap in MISHAPS.into_iter().take(if event.starts_with("GET") { 4 } else { 6 }) {
            let trial = std::panic::catch_unwind(|| {
                let (_, effects) = on_paused_time(trial(case, Some((at, mishap))));
                assert_eq!(effects, clean, "counts of {UNREPEATABLE:?}");
            });
            assert!(trial.is_ok(), "{} on {:?}, with {mishap:?} at event {at}, {event}", case.action, case.cloud);
        }
    }
}

fn on_paused_time<T>(trial: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(trial)
}

/// Returns the first process's events, and the count of each unrepeatable effect.
async fn trial(case: &Case, plan: Option<(usize, Mishap)>) -> (Vec<String>, [usize; 6]) {
    let rig = Rig::with(case.cloud, Options::default());
    let mut input = (case.input)(&rig.sim);
    input["idempotency_key"] = "sweep".into();
    let submission = Submission::new(case.action, input, Trigger::new(TriggerKind::Cli));

    let first = rig.start(Role::OneShot, plan);
    let first_try = first.fuse.crashed.run_until_cancelled(drive(&first, &submission));
    let second = rig.command();
    let mut run = match plan {
        // The user repeats the command elsewhere while the first process stands still, and then that one wakes.
        Some((_, Mishap::FrozenBefore(_) | Mishap::FrozenAfter(_))) => {
            let repeat = async {
                tokio::time::sleep(Duration::from_secs(1)).await;
                drive(&second, &submission).await
            };
            tokio::join!(first_try, repeat).1
        }
        _ => match first_try.await {
            Some(run) => run,
            None => drive(&second, &submission).await,
        },
    };
    let was_unsuccessful = run.state == State::Failed || !case.ends.is_good();
    // A rollout halts on a member in doubt, and is retried once that is resolved.
    let doubtful = run.members.iter().find(|member| member.state == Some(State::NeedsAttention));
    if let Some(id) = doubtful.and_then(|member| member.run_id.clone()) {
        assert_eq!(resolve_truthfully(&rig, &id).await.state, State::Succeeded);
        match second.control(&run.id, Control::Retry, "tester").await {
            Ok(retry) => run = second.settled(&retry.id).await,
            Err(_) => run.state = State::Succeeded,
        }
    } else if run.state == State::NeedsAttention {
        assert!(plan.is_some(), "{run:#?}");
        run = resolve_truthfully(&rig, &run.id).await;
    }
    assert_eq!(run.state, case.ends, "{run:#?}");
    let unfinished = rig.sim.with_ledger(|ledger| ledger.wipes().iter().any(|wipe| wipe.ended.is_none()));
    assert!(!unfinished, "the run ended before its wipe did");
    (case.check)(&rig.sim);

    let events = first.fuse.events();
    tokio::time::sleep(LONG_FREEZE).await;
    second.resume(None).await.unwrap();
    assert!(!run.members.is_empty() || rig.keys("run.").await.len() == 1, "a repeat made a second run");
    for prefix in ["lock.", "open.", "data."].into_iter().filter(|prefix| *prefix != "data." || !was_unsuccessful) {
        assert_eq!(rig.keys(prefix).await, [""; 0], "left in the store");
    }
    (events, rig.sim.with_ledger(|ledger| UNREPEATABLE.map(|kind| ledger.effects_of(kind).len())))
}

/// Submits until the store takes it, as a redelivery would, and follows the run.
async fn drive(process: &Process, submission: &Submission) -> Run {
    loop {
        if let Ok(submitted) = process.submit(submission.clone()).await {
            return process.settled(&submitted.run.id).await;
        }
    }
}

/// Resolves by what a person would find at the cloud: whether a write arrived after the run's latest intent.
async fn resolve_truthfully(rig: &Rig, id: &str) -> Run {
    tokio::time::sleep(LONG_FREEZE).await;
    assert!(rig.dump("lock.").await.contains(&format!(r#""holder":"{id}""#)), "a run in doubt keeps its lock");
    let record = serde_json::to_value(rig.command().record(id).await.unwrap()).unwrap();
    let mut steps = record["journal"]["steps"].as_array().unwrap().iter();
    let intent = &steps.rfind(|step| step["kind"] == "once" && step["intent"].is_object()).unwrap()["intent"];
    let intended: chrono::DateTime<chrono::Utc> = serde_json::from_value(intent["at"].clone()).unwrap();
    let arrived = rig.sim.with_ledger(|ledger| ledger.writes().last().map(|write| rig.started_at + write.at.elapsed));
    let resolution = if arrived.is_some_and(|at| at > intended) { Resolution::Applied } else { Resolution::Resend };
    rig.control(id, Control::Resolve(resolution)).await
}
