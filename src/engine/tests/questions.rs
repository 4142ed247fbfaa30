//! A decision names the question that it answers, and does nothing once that has passed.

use rekindle_sim::{Fault, FaultKind, Loss};
use serde_json::json;

use super::limits::{REBUILD, failing, pool};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Error, Resolution, Run, Service, State, Trigger, TriggerKind};

const RESEND: Control = Control::Resolve(Resolution::Resend);

/// As a dialog does it that was opened when the run was `seen`.
pub async fn answer(daemon: &Process, seen: &Run, control: Control) -> Result<Run, Error> {
    let from = Trigger { by: Some("on-call".into()), ..Trigger::new(TriggerKind::Http) };
    daemon.answer(&seen.id, control, Some(seen.question.as_deref().expect("the run asks something")), from).await
}

#[track_caller]
pub fn assert_conflict<T: std::fmt::Debug>(reply: Result<T, Error>, says: &str) {
    assert!(matches!(&reply, Err(Error::Conflict(why)) if why.contains(says)), "expected {says:?}: {reply:#?}");
}

fn lose_the_next_call(rig: &Rig) {
    rig.sim.add_fault(Fault::new(FaultKind::RequestLost(Loss::Reset)).on("POST", "/rebuild"));
}

#[tokio::test(start_paused = true)]
async fn a_resend_for_an_earlier_doubt_sends_nothing() {
    let rig = pool("");
    let daemon = rig.daemon();
    lose_the_next_call(&rig);
    let first = daemon.perform(REBUILD, json!({"server_id": "47"})).await;
    assert!(!first.brief.as_ref().unwrap().contains("rekindle runs"), "{first:#?}");
    assert_conflict(answer(&daemon, &first, Control::Resolve(Resolution::Wait)).await, "does not wait for a job");
    lose_the_next_call(&rig);
    daemon.control(&first.id, RESEND, "colleague").await.unwrap();
    let second = daemon.settled(&first.id).await;
    second.is(State::NeedsAttention, "");

    for resolution in [Resolution::Resend, Resolution::Applied, Resolution::Abandon] {
        assert_conflict(
            answer(&daemon, &first, Control::Resolve(resolution)).await,
            "colleague had its call sent again",
        );
    }
    assert_eq!((daemon.run(&first.id).await.unwrap().question, rig.sim.wipes_of("47")), (second.question.clone(), 0));
    answer(&daemon, &second, RESEND).await.unwrap();
    daemon.settled(&first.id).await.is(State::Succeeded, "");
    assert_eq!(rig.sim.wipes_of("47"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_another_has_made_meanwhile_is_named_and_not_retried_in_turn() {
    let rig = pool("");
    let daemon = rig.daemon();
    rig.sim.add_fault(failing("47"));
    let seen = daemon.perform(REBUILD, json!({"server_id": "47"})).await;
    rig.sim.add_fault(failing("47"));
    let retry = daemon.control(&seen.id, Control::Retry, "colleague").await.unwrap().id;
    daemon.settled(&retry).await.is(State::Failed, "");

    assert_conflict(answer(&daemon, &seen, Control::Retry).await, &format!("retried already, by run {retry}"));
    assert_eq!((daemon.run(&seen.id).await.unwrap().retried_by, rig.sim.wipes_of("47")), (Some(retry), 2));
}

#[tokio::test(start_paused = true)]
async fn an_unfreeze_does_not_lift_a_later_freeze() {
    let daemon = pool("").daemon();
    let seen = daemon.set_freeze(true, "on-call").await.unwrap().question;
    daemon.set_freeze(false, "colleague").await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let present = daemon.set_freeze(true, "colleague").await.unwrap().question;

    assert_conflict(daemon.unfreeze_as_seen(seen.as_deref(), "on-call").await, "lifted since");
    assert!(daemon.freeze().await.unwrap().frozen);
    assert!(!daemon.unfreeze_as_seen(present.as_deref(), "on-call").await.unwrap().frozen);
}

#[tokio::test(start_paused = true)]
async fn a_reset_does_not_release_a_server_that_broke_after_the_look() {
    let rig = pool("max_unavailable = 3");
    let daemon = rig.daemon();
    let mut seen = Vec::new();
    for id in ["47", "48"] {
        rig.sim.add_fault(failing(id));
        daemon.perform(REBUILD, json!({"server_id": id})).await.is(State::Failed, "");
        seen.push(daemon.pools().await.unwrap().remove(0).question);
    }
    assert_conflict(daemon.reset_pool_as_seen("workers", seen[0].as_deref(), "on-call").await, "have changed");
    assert_eq!(daemon.pools().await.unwrap()[0].unavailable.len(), 2);
    assert_eq!(daemon.reset_pool_as_seen("workers", seen[1].as_deref(), "on-call").await.unwrap().unavailable, []);
}

#[tokio::test(start_paused = true)]
async fn a_run_says_who_may_not_approve_it_also_in_a_list() {
    let rig = pool("approval = true\nself_approval = false");
    let daemon = rig.daemon();
    let asker = Trigger { by: Some("on-call".into()), ..Trigger::new(TriggerKind::Http) };
    let id =
        daemon.submit(crate::api::Submission::new(REBUILD, json!({"server_id": "47"}), asker)).await.unwrap().run.id;
    daemon.until(&id, |run| run.state == State::AwaitingApproval).await;
    let listed = daemon.runs(Default::default()).await.unwrap().runs.remove(0);
    assert_eq!(
        (&listed.may_not_approve, listed.brief.as_deref()),
        (&vec!["on-call".into()], Some("waiting for approval"))
    );
    assert!(matches!(answer(&daemon, &listed, Control::Approve).await, Err(Error::Denied(_))));
}
