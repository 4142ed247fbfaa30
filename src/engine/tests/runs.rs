//! Keys, joins, queues, revisions and doubt, for one server at a time.

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind, Loss};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fuse::Mishap;
use super::rig::{Expect, Rig};
use crate::api::{Control, Error, Resolution, RunQuery, Service, State, Submission, Trigger, TriggerKind};
use crate::engine::Role;
use crate::store::Store;

const REBUILD: &str = "server_rebuild";

fn script(name: &str) -> String {
    format!("#cloud-config\nruncmd: [{name}]\n")
}

fn to(name: &str) -> Value {
    json!({"server_id": "42", "user_data": script(name)})
}

fn with(mut input: Value, field: &str, value: impl Into<Value>) -> Value {
    input[field] = value.into();
    input
}

fn if_changed(name: &str) -> Value {
    with(to(name), "if_changed", true)
}

fn at_the_post(kind: FaultKind) -> Fault {
    Fault::new(kind).on("POST", "/rebuild")
}

fn wiped_with(rig: &Rig) -> Vec<String> {
    rig.sim.ledger().wipes().iter().map(|wipe| wipe.user_data.clone().unwrap_or_default()).collect()
}

#[tokio::test(start_paused = true)]
async fn equal_requests_join_and_each_keeps_its_key() {
    let rig = Rig::new(Cloud::Hetzner);
    let (one, other) = (rig.command(), rig.command());
    let keyed = |key: &str| with(to("a"), "idempotency_key", key);
    let (first, second, third) =
        tokio::join!(one.begin(REBUILD, keyed("1")), other.begin(REBUILD, keyed("2")), other.begin(REBUILD, to("a")));
    assert_eq!((&first.id, &first.id), (&second.id, &third.id));
    other.settled(&first.id).await.is(State::Succeeded, "web-1 (42)");
    for key in ["1", "2"] {
        assert_eq!(rig.run(REBUILD, keyed(key)).await.id, first.id);
        let clash = Submission::new(REBUILD, with(to("b"), "idempotency_key", key), Trigger::new(TriggerKind::Cli));
        assert!(matches!(one.submit(clash).await, Err(Error::Conflict(_))));
    }
    assert_eq!(rig.sim.wipes_of("42"), 1);
    assert_ne!(rig.run(REBUILD, to("a")).await.id, first.id, "without a key, only an unfinished run is joined");
}

#[tokio::test(start_paused = true)]
async fn other_requests_for_a_server_queue_in_order() {
    let rig = Rig::new(Cloud::Hetzner);
    let (command, mut ids) = (rig.command(), Vec::new());
    for name in ["a", "b", "c", "d"] {
        ids.push(command.begin(REBUILD, json!({"server_name": "web-1", "user_data": script(name)})).await.id);
    }
    command.until(&ids[3], |run| run.message == format!("waiting for run {} on this server", ids[0])).await;
    command.settled(&ids[3]).await.is(State::Succeeded, "");
    assert_eq!(wiped_with(&rig), ["a", "b", "c", "d"].map(script));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_uses_up_no_key_and_no_revision() {
    let rig = Rig::new(Cloud::Hetzner);
    let input = with(if_changed("a"), "idempotency_key", "k");
    rig.run(REBUILD, with(input.clone(), "dry_run", true)).await.is(State::Skipped, "would erase the disk of web-1");
    let adoptable = json!({"server_id": "42", "image": "ubuntu-24.04", "if_changed": true, "dry_run": true});
    rig.run(REBUILD, adoptable).await.is(State::Skipped, "already at revision");
    assert!(rig.sim.ledger().writes().is_empty() && rig.keys("server.").await.is_empty());
    rig.run(REBUILD, input).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_refused_wipe_keeps_the_revision_and_a_failed_one_loses_it() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.run(REBUILD, to("a")).await.is(State::Succeeded, "");
    let protected = json!({"error": {"code": "protected", "message": "server is protected"}}).to_string();
    rig.sim.add_fault(at_the_post(FaultKind::Reply { status: 423, body: protected }));
    assert!(!rig.run(REBUILD, to("b")).await.is(State::Refused, "never lifts protection").changed);
    rig.run(REBUILD, if_changed("a")).await.is(State::Skipped, "already");

    rig.sim.add_fault(at_the_post(FaultKind::JobFails));
    rig.run(REBUILD, if_changed("b")).await.is(State::Failed, "failed");
    rig.run(REBUILD, if_changed("a")).await.is(State::Succeeded, "");
    assert_eq!(wiped_with(&rig), ["a", "b", "a"].map(script));
}

#[tokio::test(start_paused = true)]
async fn someone_elses_rebuild_is_not_carried_over_by_a_clean_one() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.run(REBUILD, to("a")).await;
    rig.run(REBUILD, json!({"server_id": "42"})).await.is(State::Succeeded, "");
    rig.run(REBUILD, if_changed("a")).await.is(State::Skipped, "");
    rig.sim.wipe_elsewhere("42");
    rig.run(REBUILD, to("a")).await.is(State::Refused, "already being rebuilt");
    sleep(Duration::from_secs(10)).await;
    rig.run(REBUILD, json!({"server_id": "42"})).await.is(State::Succeeded, "");
    rig.run(REBUILD, if_changed("a")).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_and_a_rate_limit_are_waited_out() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.occupy("42", Duration::from_secs(40));
    rig.sim.add_fault(at_the_post(FaultKind::Locked).times(2));
    rig.sim.add_fault(Fault::new(FaultKind::RateLimited).on("GET", "/actions").nth(3).times(20));
    rig.run(REBUILD, to("a")).await.is(State::Succeeded, "");
    assert_eq!(rig.sim.wipes_of("42"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_comes_back_different_is_a_failure() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.change_during_wipe("42", |server| server.volumes.clear());
    rig.run(REBUILD, to("a")).await.is(State::Failed, "volumes were [");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_lands_after_the_search_is_adopted_rather_than_resent() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.add_fault(at_the_post(FaultKind::LandsLate { after: Duration::from_secs(90), loss: Loss::Reset }));
    let run = rig.run(REBUILD, to("a")).await;
    run.is(State::NeedsAttention, "runs resolve");
    let command = rig.command();
    let behind = command.begin(REBUILD, to("b")).await;
    command.until(&behind.id, |run| run.message.contains("which needs attention")).await;
    command.control(&behind.id, Control::Cancel, "tester").await.unwrap().is(State::Cancelled, "before anything");
    sleep(Duration::from_secs(60)).await;
    let resolved = rig.control(&run.id, Control::Resolve(Resolution::Resend)).await;
    assert!(resolved.is(State::Succeeded, "").warnings[0].contains("not sent again"));
    assert_eq!(wiped_with(&rig), [script("a")]);
}

#[tokio::test(start_paused = true)]
async fn a_wipe_that_outlasts_the_timeout_needs_attention() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.configure(|options| options.durations.wipe = Duration::from_secs(100));
    let run = rig.run(REBUILD, with(to("a"), "timeout", "30s")).await;
    run.is(State::NeedsAttention, "timed out after 30s");
    sleep(Duration::from_secs(100)).await;
    rig.control(&run.id, Control::Resolve(Resolution::Applied)).await.is(State::Succeeded, "");
    rig.run(REBUILD, if_changed("a")).await.is(State::Skipped, "");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_resumed_too_late_or_at_another_endpoint_sends_nothing() {
    let mut rig = Rig::new(Cloud::Hetzner);
    let detached = Submission { detach: true, ..Submission::new(REBUILD, to("a"), Trigger::new(TriggerKind::Cli)) };
    let run = rig.command().submit(detached).await.unwrap().run;
    assert!(run.orphaned);

    let home = rig.env.insert("HCLOUD_ENDPOINT".into(), "http://127.0.0.1:10/v1".into()).unwrap();
    assert!(matches!(rig.command().resume(Some(&run.id)).await, Err(Error::Conflict(_))));
    rig.env.insert("HCLOUD_ENDPOINT".into(), home);

    sleep(Duration::from_secs(3601)).await;
    let command = rig.command();
    command.resume(None).await.unwrap();
    command.settled(&run.id).await.is(State::Refused, "start_within");
    assert!(rig.sim.ledger().writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_retry_sends_the_same_content_once_until_that_is_erased() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.add_fault(at_the_post(FaultKind::JobFails).times(2));
    let (failed, forgotten) =
        (rig.run(REBUILD, to("a")).await, rig.run(REBUILD, with(to("b"), "server_id", "43")).await);
    let retry = rig.control(&failed.id, Control::Retry).await;
    assert_eq!(retry.is(State::Succeeded, "").retry_of, Some(failed.id.clone()));
    assert_eq!(rig.control(&failed.id, Control::Retry).await.id, retry.id);
    assert_eq!(wiped_with(&rig), ["a", "b", "a"].map(script));

    sleep(rig.parse_config().store.retry_window + Duration::from_secs(2)).await;
    rig.run(REBUILD, json!({"server_id": "44"})).await;
    assert!(!rig.dump("").await.contains("runcmd"));
    let refusal = rig.command().control(&forgotten.id, Control::Retry, "tester").await.unwrap_err();
    assert!(refusal.to_string().contains("no longer stored"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_key_outlives_its_runs_details_and_then_goes_too() {
    let rig = Rig::new(Cloud::Hetzner);
    let input = with(to("a"), "idempotency_key", "k");
    let first = rig.run(REBUILD, input.clone()).await;
    sleep(Duration::from_secs(91 * 24 * 3600)).await;
    rig.command().engine.0.retention.expire(10).await.unwrap();
    let repeat = rig.run(REBUILD, input).await;
    assert_eq!(
        (&repeat.id, repeat.state, repeat.steps.len(), rig.sim.wipes_of("42")),
        (&first.id, State::Succeeded, 0, 1)
    );
    sleep(Duration::from_secs(401 * 24 * 3600)).await;
    rig.command().engine.0.retention.expire(10).await.unwrap();
    assert_eq!(rig.keys("").await, ["sequence", "server.hetzner.42"]);
}

#[tokio::test(start_paused = true)]
async fn with_a_key_stored_user_data_is_encrypted_and_needs_that_key() {
    let mut rig = Rig::new(Cloud::Hetzner).configured("[store]\nencryption_key_env = 'KEY'");
    rig.env.insert("KEY".into(), "a".repeat(44));
    rig.sim.add_fault(at_the_post(FaultKind::JobFails));
    let failed = rig.run(REBUILD, to("a")).await;
    assert!(rig.keys("data.").await.len() == 1 && !rig.dump("").await.contains("runcmd"));
    rig.env.insert("KEY".into(), "b".repeat(44));
    assert!(matches!(rig.command().control(&failed.id, Control::Retry, "tester").await, Err(Error::Denied(_))));
    rig.env.insert("KEY".into(), "a".repeat(44));
    rig.control(&failed.id, Control::Retry).await.is(State::Succeeded, "");
    assert_eq!(wiped_with(&rig), ["a", "a"].map(script));
}

#[tokio::test(start_paused = true)]
async fn a_clouds_error_does_not_repeat_user_data_or_the_token() {
    let rig = Rig::new(Cloud::Hetzner);
    let message = format!("bad {} from {}", script("SECRET"), rig.sim.token(Cloud::Hetzner));
    let body = json!({"error": {"code": "invalid_input", "message": message}}).to_string();
    rig.sim.add_fault(at_the_post(FaultKind::Reply { status: 422, body }));
    let run = rig.run(REBUILD, to("SECRET")).await;
    run.is(State::Refused, "[user data]\n from [token]");
    assert!(!json!(run).to_string().contains("SECRET"));
}

#[tokio::test(start_paused = true)]
async fn history_pages_newest_first_and_filters() {
    let rig = Rig::new(Cloud::Hetzner);
    let (command, mut ids) = (rig.command(), Vec::new());
    for server in ["42", "46", "43", "46", "44"] {
        ids.insert(0, command.perform(REBUILD, json!({"server_id": server})).await.id);
    }
    ids.insert(0, command.begin(REBUILD, json!({"server_id": "42"})).await.id);
    let listed = async |query: RunQuery| {
        let (mut found, mut cursor) = (Vec::new(), None);
        loop {
            let page = command.runs(RunQuery { limit: Some(2), cursor, ..query.clone() }).await.unwrap();
            found.extend(page.runs.iter().map(|run| ids.iter().position(|id| *id == run.id).unwrap()));
            let Some(next) = page.next else { return found };
            cursor = Some(next);
        }
    };
    assert_eq!(listed(RunQuery::default()).await, [0, 1, 2, 3, 4, 5]);
    assert_eq!(listed(RunQuery { state: Some(State::Refused), ..RunQuery::default() }).await, [2, 4]);
    assert_eq!(listed(RunQuery { server: Some("42".into()), ..RunQuery::default() }).await, [0, 5]);
    assert_eq!(listed(RunQuery { unfinished: Some(true), ..RunQuery::default() }).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn someone_elses_much_later_rebuild_is_not_taken_for_ours() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.sim.add_fault(at_the_post(FaultKind::RequestLost(Loss::Reset)));
    let run = rig.run(REBUILD, to("a")).await;
    sleep(Duration::from_secs(2 * 3600)).await;
    rig.sim.wipe_elsewhere("42");
    sleep(Duration::from_secs(60)).await;
    rig.control(&run.id, Control::Resolve(Resolution::Resend)).await.is(State::Succeeded, "");
    assert_eq!(rig.sim.server("42").unwrap().user_data, Some(script("a")));
}

#[tokio::test(start_paused = true)]
async fn a_fresh_request_is_not_lost_with_an_equal_one_that_is_overdue() {
    let rig = Rig::new(Cloud::Hetzner);
    let detached = Submission { detach: true, ..Submission::new(REBUILD, to("a"), Trigger::new(TriggerKind::Cli)) };
    let old = rig.command().submit(detached).await.unwrap().run;
    sleep(Duration::from_secs(2 * 3600)).await;
    rig.run(REBUILD, to("a")).await.is(State::Succeeded, "");
    rig.command().run(&old.id).await.unwrap().is(State::Cancelled, "");
    assert_eq!(rig.sim.wipes_of("42"), 1);
}

#[tokio::test(start_paused = true)]
async fn created_with_counts_until_the_first_rebuild_and_no_longer() {
    let rig = Rig::new(Cloud::Hetzner);
    rig.run("server_power", json!({"server_id": "42", "operation": "reset"})).await;
    let adopt = json!({"server_id": "42", "image": "ubuntu-24.04", "if_changed": true});
    rig.run(REBUILD, adopt).await.is(State::Skipped, "");
    let as_created = with(if_changed("a"), "created_with", script("a"));
    rig.run(REBUILD, as_created.clone()).await.is(State::Skipped, "");
    rig.run(REBUILD, json!({"server_id": "43"})).await;
    rig.run(REBUILD, with(as_created, "server_id", "43")).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_killed_anywhere_before_its_intent_and_cancelled_keeps_the_revision() {
    for at in 0.. {
        let rig = Rig::new(Cloud::Hetzner);
        rig.run(REBUILD, to("a")).await;
        let killed = rig.start(Role::OneShot, Some((at, Mishap::CrashAfter)));
        killed.fuse.crashed.run_until_cancelled(killed.perform(REBUILD, to("b"))).await;
        sleep(Duration::from_secs(5)).await;
        for run in rig.command().runs(RunQuery { unfinished: Some(true), ..RunQuery::default() }).await.unwrap().runs {
            if run.changed {
                return assert!(at > 5);
            }
            rig.control(&run.id, Control::Cancel).await.is(State::Cancelled, "");
        }
        rig.run(REBUILD, if_changed("a")).await.is(State::Skipped, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_with_another_key_leaves_a_run_to_one_that_can_read_it() {
    let config = "[store]\nencryption_key_env = 'KEY'\n[pools.web]\naccount = 'hetzner'\nserver_ids = [42]";
    let mut rig = Rig::new(Cloud::Hetzner).configured(config);
    rig.env.insert("KEY".into(), "a".repeat(44));
    let detached = Submission { detach: true, ..Submission::new(REBUILD, to("a"), Trigger::new(TriggerKind::Cli)) };
    let id = rig.command().submit(detached).await.unwrap().run.id;
    let right_key = rig.env.insert("KEY".into(), "b".repeat(44)).unwrap();
    let wrong = rig.daemon();
    sleep(Duration::from_secs(60)).await;
    assert!(wrong.run(&id).await.unwrap().is(State::Queued, "").orphaned);
    rig.env.insert("KEY".into(), right_key);
    rig.daemon().settled(&id).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_has_not_heard_of_its_replacement_is_stopped_by_its_intent_alone() {
    let rig = Rig::new(Cloud::Hetzner).configured("[pools.web]\naccount = 'hetzner'\nselector = 'role=web'");
    let former = rig.daemon();
    former.set_freeze(true, "tester").await.unwrap();
    let id = former.begin_by(TriggerKind::Nats, REBUILD, to("a")).await.id;
    sleep(Duration::from_millis(2100)).await;

    // Without its heartbeat it is taken for dead. Both now drive the run, and the freeze lets them go together.
    let heartbeat = rig.store.scan("node.", None, 1).await.unwrap().remove(0);
    rig.store.delete(&heartbeat.key, heartbeat.revision).await.unwrap();
    let successor = rig.daemon();
    sleep(Duration::from_secs(2)).await;
    assert!([&former, &successor].iter().all(|daemon| daemon.engine.0.base.active.has(&id.as_str().into())));
    former.set_freeze(false, "tester").await.unwrap();

    let run = successor.settled(&id).await;
    assert_eq!(rig.sim.ledger().requests_to("POST", "/rebuild").len(), 1);
    run.is(State::Succeeded, "");
}
