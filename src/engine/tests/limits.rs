//! Pool limits and rollouts.

use std::time::Duration;

use chrono::Timelike;
use rekindle_sim::{Cloud, Fault, FaultKind, Loss, Server};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::rig::{Expect, Rig};
use crate::api::{Control, Error, Service, Standing, State, Submission, Trigger, TriggerKind};

pub const REBUILD: &str = "server_rebuild";
pub const ROLLOUT: &str = "server_rollout";

/// Servers 47 to 49 are the pool's members.
pub fn pool(limits: &str) -> Rig {
    Rig::new(Cloud::Hetzner)
        .configured(&format!("[pools.workers]\naccount = 'hetzner'\nselector = 'role=worker'\n{limits}"))
}

fn server(id: &str) -> Value {
    json!({"server_id": id})
}

pub fn workers(more: Value) -> Value {
    let mut input = json!({"action": REBUILD, "pool": "workers", "user_data": "#cloud-config\nruncmd: [new]\n"});
    input.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    input
}

pub fn failing(id: &str) -> Fault {
    Fault::new(FaultKind::JobFails).on("POST", "/rebuild").server(id)
}

pub fn wipes(rig: &Rig) -> [usize; 3] {
    ["47", "48", "49"].map(|id| rig.sim.wipes_of(id))
}

#[tokio::test(start_paused = true)]
async fn max_unavailable_holds_across_processes() {
    let rig = pool("max_unavailable = 3");
    let processes = [rig.daemon(), rig.daemon(), rig.command()];
    let mut ids = Vec::new();
    for index in 0..20 {
        let id = rig.sim.add_server(Server::on(Cloud::Hetzner).label("role", "worker"));
        ids.push(processes[index % 3].begin(REBUILD, server(&id)).await.id);
    }
    for id in ids {
        processes[0].settled(&id).await.is(State::Succeeded, "");
    }
    assert_eq!((rig.sim.ledger().wipes().len(), rig.sim.ledger().most_out_at_once()), (20, 3));
}

#[tokio::test(start_paused = true)]
async fn a_broken_server_keeps_its_slot_and_its_repair_reuses_it() {
    let rig = pool("");
    let daemon = rig.daemon();
    rig.sim.add_fault(failing("47"));
    daemon.perform(REBUILD, server("47")).await.is(State::Failed, "");
    let waiting = daemon.begin(REBUILD, server("48")).await;
    daemon.until(&waiting.id, |run| run.message.starts_with("waiting for a slot")).await;
    let status = daemon.pools().await.unwrap().remove(0);
    assert_eq!((status.waiting, status.unavailable[0].broken, status.recent_failures), (1, true, 1));
    rig.sim.change_server("47", |server| server.running = true);
    daemon.perform("server_power", json!({"server_id": "47", "operation": "reset"})).await.is(State::Succeeded, "");
    assert!(daemon.pools().await.unwrap()[0].unavailable[0].broken, "a restart is no repair");
    daemon.perform(REBUILD, server("47")).await.is(State::Succeeded, "");
    daemon.settled(&waiting.id).await.is(State::Succeeded, "");
    assert_eq!(daemon.pools().await.unwrap()[0].unavailable, []);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_leaves_its_pool_while_it_waits_is_left_alone() {
    let rig = pool("");
    let daemon = rig.daemon();
    daemon.begin(REBUILD, server("47")).await;
    let waiting = daemon.begin(REBUILD, server("48")).await;
    daemon.until(&waiting.id, |run| run.message.starts_with("waiting for a slot")).await;
    rig.sim.change_server("48", |server| server.labels.clear());
    daemon.settled(&waiting.id).await.is(State::Refused, "not a member of pool workers");
    daemon.perform(REBUILD, server("42")).await.is(State::Refused, "in no pool");
    daemon.perform(REBUILD, server("49")).await.is(State::Succeeded, "");
    assert_eq!((wipes(&rig), rig.sim.wipes_of("42")), ([1, 0, 1], 0));
}

#[tokio::test(start_paused = true)]
async fn the_cooldown_and_the_daily_cap_refuse_events_but_not_people() {
    let rig = pool("cooldown = '10m'\nmax_wipes_per_day = 2");
    let ask = async |trigger| {
        let command = rig.command();
        command.settled(&command.begin_by(trigger, REBUILD, server("47")).await.id).await
    };
    ask(TriggerKind::Rule).await.is(State::Succeeded, "");
    ask(TriggerKind::Nats).await.is(State::Refused, "cooldown");
    sleep(Duration::from_secs(600)).await;
    ask(TriggerKind::Webhook).await.is(State::Succeeded, "");
    sleep(Duration::from_secs(600)).await;
    ask(TriggerKind::Rule).await.is(State::Refused, "max_wipes_per_day");
    ask(TriggerKind::Cli).await.is(State::Succeeded, "");
    sleep(Duration::from_secs(24 * 3600)).await;
    ask(TriggerKind::Rule).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_tripped_breaker_and_a_freeze_refuse_people_and_hold_events() {
    let rig = pool("max_unavailable = 3\nbreaker = { failures = 2, within = '1h' }");
    let daemon = rig.daemon();
    for id in ["47", "48"] {
        rig.sim.add_fault(failing(id));
        daemon.perform(REBUILD, server(id)).await.is(State::Failed, "");
    }
    daemon.perform(REBUILD, server("49")).await.is(State::Refused, "pools reset workers");
    let held = daemon.begin_by(TriggerKind::Rule, REBUILD, server("49")).await;
    daemon.until(&held.id, |run| run.message.contains("breaker")).await;
    daemon.set_freeze(true, "tester").await.unwrap();
    assert_eq!(daemon.reset_pool("workers", "tester").await.unwrap().unavailable, []);
    daemon.until(&held.id, |run| run.message.contains("frozen")).await;
    rig.run(REBUILD, server("42")).await.is(State::Refused, "unfreeze");
    assert_eq!(wipes(&rig), [1, 1, 0]);
    daemon.set_freeze(false, "tester").await.unwrap();
    daemon.settled(&held.id).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_freeze_stops_a_run_that_is_waiting_out_a_lock() {
    let rig = pool("");
    rig.sim.occupy("47", Duration::from_secs(30));
    let command = rig.command();
    let run = command.begin(REBUILD, server("47")).await;
    sleep(Duration::from_secs(10)).await;
    rig.command().set_freeze(true, "tester").await.unwrap();
    command.settled(&run.id).await.is(State::Refused, "frozen");
    assert_eq!(wipes(&rig), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_approval_is_for_one_run_and_expires() {
    let rig = pool("approval = true");
    let daemon = rig.daemon();
    let approved = daemon.begin(REBUILD, server("47")).await;
    let ignored = daemon.begin(REBUILD, json!({"server_id": "48", "start_within": "1m"})).await;
    daemon.until(&approved.id, |run| run.state == State::AwaitingApproval).await;
    rig.control(&approved.id, Control::Approve).await.is(State::Succeeded, "");
    daemon.settled(&ignored.id).await.is(State::Refused, "waiting for approval");
    assert!(matches!(daemon.control(&ignored.id, Control::Approve, "tester").await, Err(Error::Conflict(_))));

    let rollout = daemon.begin(ROLLOUT, workers(json!({}))).await;
    daemon.until(&rollout.id, |run| run.state == State::AwaitingApproval).await;
    assert_eq!(wipes(&rig), [1, 0, 0]);
    rig.control(&rollout.id, Control::Approve).await.is(State::Succeeded, "3 of 3");
}

#[tokio::test(start_paused = true)]
async fn no_member_starts_outside_the_window() {
    let mut rig = pool("");
    let opens = rig.clock.now() + Duration::from_secs(180);
    rig.config += &format!("window = {{ cron = '{} {} * * *', duration = '1m' }}", opens.minute(), opens.hour());
    rig.sim.configure(|options| options.durations.wipe = Duration::from_secs(40));
    let command = rig.command();
    let rollout = command.begin(ROLLOUT, workers(json!({}))).await;
    command.until(&rollout.id, |run| run.message.contains("waiting for the window")).await;
    command.settled(&rollout.id).await.is(State::Failed, "not started by");
    assert_eq!(wipes(&rig), [1, 1, 0]);
    assert!(rig.sim.ledger().wipes()[0].started.elapsed >= Duration::from_secs(120));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_new_runs_but_not_repeats() {
    let rig = pool("[server]\nmax_queued_runs = 2");
    let daemon = rig.daemon();
    let submit = |id| daemon.submit(Submission::new(REBUILD, server(id), Trigger::new(TriggerKind::Http)));
    assert!(submit("47").await.unwrap().created && submit("48").await.unwrap().created);
    assert!(matches!(submit("49").await, Err(Error::Full(_))));
    assert!(!submit("48").await.unwrap().created);
    assert_eq!(rig.keys("join.").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_unfit_member_refuses_the_whole_rollout() {
    let rig = pool("");
    rig.sim.change_server("49", |server| server.protected = true);
    rig.run(ROLLOUT, workers(json!({}))).await.is(State::Refused, "1 of 3 servers did not pass");
    let nothing = json!({"action": REBUILD, "selector": "role=none"});
    rig.run(ROLLOUT, nothing).await.is(State::Refused, "matches no server");
    assert!(rig.sim.ledger().writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_retry_takes_only_the_unfinished_members_and_the_broken_one_first() {
    let rig = pool("input = { user_data = \"#cloud-config\\nruncmd: [new]\\n\" }");
    rig.sim.add_fault(failing("48"));
    let halted = rig.run(ROLLOUT, workers(json!({}))).await;
    halted.is(State::Failed, "1 of 3 servers done, 1 failed, 1 untouched");
    let standings = async || {
        rig.command()
            .status(Default::default())
            .await
            .unwrap()
            .servers
            .iter()
            .map(|server| server.standing)
            .collect::<Vec<_>>()
    };
    assert_eq!(standings().await, [Standing::Current, Standing::InDoubt, Standing::Unknown]);
    rig.control(&halted.id, Control::Retry).await.is(State::Succeeded, "2 of 2");
    assert_eq!((wipes(&rig), standings().await), ([1, 2, 1], vec![Standing::Current; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_member_in_doubt_halts_the_rollout_and_is_never_resent_by_a_retry() {
    let rig = pool("max_unavailable = 3");
    rig.sim.add_fault(Fault::new(FaultKind::RequestLost(Loss::BadGateway)).on("POST", "/rebuild"));
    let halted = rig.run(ROLLOUT, workers(json!({"timeout": "5s"}))).await;
    halted.is(State::Failed, &format!("runs resolve {}", halted.members[0].run_id.as_ref().unwrap()));
    let refusal = rig.command().control(&halted.id, Control::Retry, "tester").await.unwrap_err();
    assert!(refusal.to_string().contains("runs resolve"), "{refusal}");
    assert_eq!(rig.sim.ledger().writes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_skipped_member_is_no_canary_and_the_pause_follows_the_real_one() {
    let rig = pool("max_unavailable = 3");
    let id = rig.sim.add_server(Server::on(Cloud::Hetzner).named("worker-4").label("role", "worker"));
    rig.run(REBUILD, json!({"server_id": "47", "user_data": "#cloud-config\nruncmd: [new]\n"})).await;
    let rollout = rig.run(ROLLOUT, workers(json!({"if_changed": true, "batch": 3, "pause": "1m"}))).await;
    rollout.is(State::Succeeded, "4 of 4 servers done, 1 unchanged");
    let ledger = rig.sim.ledger();
    let start = |id: &str| ledger.wipes().iter().find(|wipe| wipe.server_id == id).unwrap().started.elapsed;
    assert!(
        start("49") >= start("48") + Duration::from_secs(60)
            && start(&id).abs_diff(start("49")) < Duration::from_secs(1)
    );
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_rollout_lets_started_members_finish() {
    let rig = pool("");
    let command = rig.command();
    let rollout = command.begin(ROLLOUT, workers(json!({}))).await;
    command
        .until(&rollout.id, |run| run.members.get(1).is_some_and(|member| member.state == Some(State::Running)))
        .await;
    let cancelled = rig.control(&rollout.id, Control::Cancel).await;
    let states: Vec<_> = cancelled.is(State::Cancelled, "").members.iter().map(|member| member.state).collect();
    assert_eq!((states, wipes(&rig)), (vec![Some(State::Succeeded), Some(State::Succeeded), None], [1, 1, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_process_that_lacks_the_pool_does_not_take_over_its_run() {
    let mut rig = pool("");
    let killed = rig.command();
    let run = killed.until(&killed.begin(REBUILD, server("47")).await.id, |run| run.changed).await;
    drop(killed);
    sleep(Duration::from_secs(5)).await;
    rig.config.clear();
    let refusal = rig.command().resume(Some(&run.id)).await.unwrap_err();
    assert!(refusal.to_string().contains("pool workers"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_member_says_which_orphan_it_waits_for() {
    let rig = pool("");
    let killed = rig.command();
    let orphan = killed.begin(REBUILD, server("47")).await.id;
    killed.until(&orphan, |run| run.steps.iter().any(|step| step.kind == "once" && step.state == "done")).await;
    drop(killed);
    let (command, hint) = (rig.command(), format!("runs resume {orphan}"));
    let id = command.begin(ROLLOUT, workers(json!({}))).await.id;
    let names_it = |member: &crate::api::Member| member.message.as_ref().is_some_and(|text| text.contains(&hint));
    let run = command.until(&id, |run| run.members.iter().any(names_it)).await;
    assert_eq!(run.members[0].state, Some(State::Queued));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_joins_a_run_keeps_its_own_deadline() {
    let rig = pool("");
    let daemon = rig.daemon();
    daemon.set_freeze(true, "tester").await.unwrap();
    let within = |limit| json!({"server_id": "47", "start_within": limit});
    let first = daemon.begin_by(TriggerKind::Nats, REBUILD, within("1m")).await;
    assert_eq!(daemon.begin_by(TriggerKind::Nats, REBUILD, within("1h")).await.id, first.id);
    sleep(Duration::from_secs(600)).await;
    daemon.set_freeze(false, "tester").await.unwrap();
    daemon.settled(&first.id).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_replayed_event_does_not_wipe_a_server_that_was_wiped_since() {
    let rig = pool("cooldown = '0s'");
    let daemon = rig.daemon();
    let published_at = Some(rig.clock.now());
    let event = Submission { published_at, ..Submission::new(REBUILD, server("47"), Trigger::new(TriggerKind::Rule)) };
    for (ends, says) in [(State::Succeeded, ""), (State::Refused, "since this event was published")] {
        daemon.settled(&daemon.submit(event.clone()).await.unwrap().run.id).await.is(ends, says);
    }
    assert_eq!(wipes(&rig), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn requests_that_come_together_do_not_overfill_the_queue() {
    let rig = pool("[server]\nmax_queued_runs = 2");
    let daemon = rig.daemon();
    let submit =
        |id: u32| daemon.submit(Submission::new(REBUILD, server(&id.to_string()), Trigger::new(TriggerKind::Http)));
    let answers = futures::future::join_all((47..60).map(submit)).await;
    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 2);
}
