use std::time::Duration;

use chrono::Timelike;
use tokio::time::sleep;

use super::*;
use crate::engine::tests::fake_hooks::ALL_HOOKS;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn age_counts_from_the_last_wipe_or_else_from_creation_on_every_cloud() {
    for kind in KINDS {
        let rig = kind.rig("");
        let if_older = async |age: &str| {
            let mut input = kind.input(0, "a");
            input["older_than"] = age.into();
            kind.run(&rig, input).await
        };
        if_older("3650d").await.is(State::Skipped, "within `older_than`");
        assert!(rig.sim.ledger().writes().is_empty() && rig.keys("server.").await.is_empty());
        sleep(2 * HOUR).await;
        if_older("1h").await.is(State::Succeeded, "fresh install");
        if_older("1h").await.is(State::Skipped, "within `older_than`");
        sleep(HOUR).await;
        if_older("1h").await.is(State::Succeeded, "fresh install");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wipe_that_only_the_cloud_knows_of_counts() {
    let (rig, ids) = nodes("", 1);
    let input = json!({"server_id": ids[0], "older_than": "2h"});
    rig.sim.wipe_elsewhere(&ids[0]);
    sleep(HOUR).await;
    rig.run(REBUILD, input.clone()).await.is(State::Skipped, "within `older_than`");
    sleep(2 * HOUR).await;
    rig.run(REBUILD, input).await.is(State::Succeeded, "fresh install");
}

#[tokio::test(start_paused = true)]
async fn beside_if_changed_either_is_reason_enough_and_a_broken_server_is_never_young() {
    let (rig, ids) = nodes(NODES, 1);
    let ask = async |word: &str, if_changed: bool| {
        let input =
            json!({"server_id": ids[0], "user_data": script(word), "older_than": "1h", "if_changed": if_changed});
        rig.run(REBUILD, input).await.state
    };
    assert_eq!([ask("a", true).await, ask("a", true).await], [State::Succeeded, State::Skipped]);
    assert_eq!([ask("b", false).await, ask("b", true).await], [State::Skipped, State::Succeeded]);
    sleep(2 * HOUR).await;
    assert_eq!([ask("b", true).await, ask("poison", true).await], [State::Succeeded, State::Failed]);
    assert_eq!((ask("b", false).await, rig.wiped().len()), (State::Succeeded, 5));
}

#[tokio::test(start_paused = true)]
async fn a_tick_whose_window_closes_is_no_failure_and_the_next_begins_with_the_rest() {
    let (mut rig, _) = nodes("", 3);
    let opens = (rig.clock.now() + Duration::from_secs(180)).minute();
    rig.config = format!("{NODES}window = {{ cron = '{opens} * * * *', duration = '1m' }}");
    rig.sim.configure(|options| options.durations.wipe = Duration::from_secs(40));
    let tick = async |takes_up: Option<String>| {
        let input = json!({"action": REBUILD, "pool": "nodes"});
        let tick = Submission { takes_up, ..Submission::new(ROLLOUT, input, Trigger::new(TriggerKind::Schedule)) };
        let command = rig.command();
        command.settled(&command.submit(tick).await.unwrap().run.id).await
    };

    let first = tick(None).await;
    first.is(State::Succeeded, "2 of 3 servers done, 1 untouched. The window closed, and the next tick takes up");
    assert!(first.window_closed && !first.is_done() && rig.wiped() == ["node-1", "node-2"]);

    let second = tick(Some(first.id)).await;
    assert!(second.window_closed && rig.wiped()[2..] == ["node-3", "node-1"], "{:?}", rig.wiped());
}

#[tokio::test(start_paused = true)]
async fn what_waits_until_the_window_closes_blames_no_start_within() {
    let cases = [
        ("approval = true", TriggerKind::Schedule, State::Skipped),
        ("approval = true", TriggerKind::Http, State::Refused),
        // The one slot is kept by a broken server, which no later tick would change.
        ("", TriggerKind::Schedule, State::Failed),
    ];
    for (config, trigger, state) in cases {
        let (mut rig, ids) = nodes(NODES, 2);
        rig.run(REBUILD, json!({"server_id": ids[1], "user_data": script("poison")})).await;
        let opens = (rig.clock.now() + Duration::from_secs(120)).minute();
        rig.config += &format!("window = {{ cron = '{opens} * * * *', duration = '1m' }}\n{config}");
        let command = rig.command();
        let id = command.begin_by(trigger, ROLLOUT, json!({"action": REBUILD, "server_ids": [ids[0]]})).await.id;

        let run = command.settled(&id).await;

        assert!(run.is(state, "window").window_closed == (state == State::Skipped) && !run.is_done());
        assert!(!run.message.contains("start_within") && rig.wiped().len() == 1, "{}", run.message);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_drained_as_the_window_closes_is_put_back_and_left_to_the_next_tick() {
    let (mut rig, _) = nodes("", 1);
    let opens = (rig.clock.now() + Duration::from_secs(120)).minute();
    let window = format!("window = {{ cron = '{opens} * * * *', duration = '1m' }}");
    rig.config = format!("[pools.nodes]\nselector = 'role=node'\n{window}\napproval = true\n{ALL_HOOKS}");
    let command = rig.command();
    let id = command.begin_by(TriggerKind::Schedule, ROLLOUT, json!({"action": REBUILD, "pool": "nodes"})).await.id;
    let waiting = command.until(&id, |run| run.state == State::AwaitingApproval).await;
    // The drain takes longer than is then left.
    sleep(rig.clock.until(waiting.start_by) - Duration::from_secs(2)).await;
    command.control(&id, crate::api::Control::Approve, "tester").await.unwrap();

    assert!(command.settled(&id).await.is(State::Skipped, "the rest: node-1").window_closed);
    let hooks: Vec<_> = rig.hook_executions().iter().map(|hook| hook.name.to_string()).collect();
    assert_eq!((hooks, rig.wiped()), (vec!["before".into(), "after".into()], vec![]));
}
