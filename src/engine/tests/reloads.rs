//! A reload or a restart that renames, changes or removes a pool takes no limit and no hook away from its servers.

use std::time::Duration;

use rekindle_sim::Cloud;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fake_hooks::ALL_HOOKS;
use super::limits::{REBUILD, ROLLOUT, failing, wipes, workers};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Resolution, Service, State, TriggerKind};
use crate::config::HookName::{self, After, Before, Ready};

/// Servers 47 to 49.
const WORKERS: &str = "selector = 'role=worker'";
/// The same pool, as it might be defined anew.
const REDEFINED: [&str; 3] = [WORKERS, "selector = 'role in (worker,spare)'", "server_ids = [47, 48, 49]"];
const OTHER_SERVERS: &str = "selector = 'role=web'";

fn config(name: &str, members: &str, settings: &str) -> String {
    format!("[pools.{name}]\n{members}\n{settings}\n")
}

fn rig(settings: &str) -> Rig {
    Rig::new(Cloud::Hetzner).with_fake_hooks().configured(&config("workers", WORKERS, settings))
}

fn reload(rig: &mut Rig, daemon: &Process, config: String) {
    rig.config = config;
    daemon.reload(rig.parse_config()).unwrap();
}

fn server(id: &str) -> Value {
    json!({"server_id": id})
}

fn passed_hooks(rig: &Rig) -> Vec<HookName> {
    rig.hook_executions().iter().filter(|hook| hook.passed).map(|hook| hook.name).collect()
}

#[tokio::test(start_paused = true)]
async fn a_run_at_work_keeps_its_gate_and_its_hooks() {
    let changes = [config("new", WORKERS, ""), config("web", OTHER_SERVERS, ""), config("workers", WORKERS, "")];
    for change in changes {
        let mut rig = rig(ALL_HOOKS);
        let daemon = rig.daemon();
        let id = daemon.begin(REBUILD, server("47")).await.id;
        daemon.until(&id, |run| run.changed).await;
        reload(&mut rig, &daemon, change);
        daemon.settled(&id).await.is(State::Succeeded, "");
        assert_eq!(passed_hooks(&rig), [Before, Ready, After]);
        assert!(daemon.pools().await.unwrap()[0].unavailable.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_resumed_run_follows_a_rename_and_does_not_go_on_without_its_gate() {
    let mut rig = rig(ALL_HOOKS);
    let killed = rig.daemon();
    let id = killed.begin(REBUILD, server("47")).await.id;
    killed.until(&id, |run| run.steps.iter().any(|step| step.kind == "once" && step.state == "done")).await;
    drop(killed);

    rig.config = config("workers", WORKERS, "after = ['fake-after']");
    let lacking = rig.daemon();
    sleep(Duration::from_secs(600)).await;
    assert!(lacking.run(&id).await.unwrap().is(State::Running, "").orphaned);
    let refusal = rig.command().resume(Some(&id)).await.unwrap_err().to_string();
    assert!(refusal.contains("`ready` hook") && refusal.contains("--abandon"), "{refusal}");

    reload(&mut rig, &lacking, config("new", WORKERS, ALL_HOOKS));
    lacking.settled(&id).await.is(State::Succeeded, "");
    assert_eq!((passed_hooks(&rig), wipes(&rig)), (vec![Before, Ready, After], [1, 0, 0]));
    assert!(lacking.pools().await.unwrap()[0].unavailable.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_abandoned_without_its_after_hook_says_so_and_leaves_the_server_counted() {
    let mut rig = rig(ALL_HOOKS);
    let killed = rig.daemon();
    let id = killed.begin(REBUILD, server("47")).await.id;
    killed.until(&id, |run| run.message.contains("before hook")).await;
    drop(killed);
    sleep(Duration::from_secs(5)).await;
    rig.config = config("workers", WORKERS, "");
    let run = rig.control(&id, Control::Resolve(Resolution::Abandon)).await;
    assert!(run.is(State::Failed, "abandoned").warnings.iter().any(|warning| warning.contains("after hook")));
    assert!(rig.command().pools().await.unwrap()[0].unavailable[0].broken);
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_a_new_run_and_needs_no_hook_that_has_left_the_config() {
    let mut rig = rig(ALL_HOOKS);
    rig.sim.add_fault(failing("47"));
    let failed = rig.run(REBUILD, server("47")).await.is(State::Failed, "").id.clone();
    rig.config = config("workers", WORKERS, "");
    rig.control(&failed, Control::Retry).await.is(State::Succeeded, "");
}

#[tokio::test(start_paused = true)]
async fn a_slot_counts_for_the_pool_that_its_server_is_in_now() {
    for members in REDEFINED {
        let mut rig = rig("");
        let daemon = rig.daemon();
        let first = daemon.begin(REBUILD, server("47")).await.id;
        daemon.until(&first, |run| run.changed).await;
        reload(&mut rig, &daemon, config("new", members, "") + &config("web", OTHER_SERVERS, ""));
        let in_use: Vec<_> = daemon.pools().await.unwrap().iter().map(|pool| pool.unavailable.len()).collect();
        assert_eq!(in_use, [1, 0], "{members}");
        daemon.perform(REBUILD, server("48")).await.is(State::Succeeded, "");
        assert_eq!(rig.sim.ledger().most_out_at_once(), 1, "{members}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_daemons_that_know_a_pool_by_two_names_share_its_limit() {
    let mut rig = rig("");
    let old = rig.daemon();
    rig.config = config("new", WORKERS, "");
    let new = rig.daemon();
    let (first, second) = tokio::join!(old.perform(REBUILD, server("47")), new.perform(REBUILD, server("48")));
    assert_eq!((first.state, second.state), (State::Succeeded, State::Succeeded));
    assert_eq!(rig.sim.ledger().most_out_at_once(), 1);
}

#[tokio::test(start_paused = true)]
async fn broken_servers_and_the_breaker_outlast_a_rename_until_the_new_name_is_reset() {
    let limits = "max_unavailable = 3\nbreaker = { failures = 2 }";
    for members in REDEFINED {
        let mut rig = rig(limits);
        let daemon = rig.daemon();
        for (id, next_name) in [("47", "second"), ("48", "third")] {
            rig.sim.add_fault(failing(id));
            daemon.perform(REBUILD, server(id)).await.is(State::Failed, "");
            reload(&mut rig, &daemon, config(next_name, members, limits));
        }
        let status = daemon.pools().await.unwrap().remove(0);
        assert_eq!((status.unavailable.len(), status.recent_failures, status.breaker_tripped), (2, 2, true));
        let held = daemon.begin_by(TriggerKind::Rule, REBUILD, server("49")).await.id;
        daemon.until(&held, |run| run.message.contains("pools reset third")).await;

        let reset_at = rig.elapsed();
        assert!(!daemon.reset_pool("third", "tester").await.unwrap().breaker_tripped);
        daemon.settled(&held).await.is(State::Succeeded, "");
        assert!(rig.sim.ledger().wipes()[2].started.elapsed < reset_at + Duration::from_secs(5));
        assert!(daemon.pools().await.unwrap()[0].unavailable.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_under_the_new_name_frees_the_slot_of_the_old() {
    let mut rig = rig("");
    let daemon = rig.daemon();
    rig.sim.add_fault(failing("47"));
    daemon.perform(REBUILD, server("47")).await.is(State::Failed, "");
    reload(&mut rig, &daemon, config("new", WORKERS, ""));
    daemon.perform(REBUILD, server("47")).await.is(State::Succeeded, "");
    assert!(daemon.pools().await.unwrap()[0].unavailable.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_run_still_needs_its_approval_and_is_refused_once_its_server_has_no_pool() {
    for members in REDEFINED {
        let mut rig = rig("approval = true");
        let daemon = rig.daemon();
        let approved = daemon.begin(REBUILD, server("47")).await.id;
        let dropped = daemon.begin(REBUILD, server("48")).await.id;
        daemon.until(&dropped, |run| run.state == State::AwaitingApproval).await;
        reload(&mut rig, &daemon, config("new", members, "approval = true"));
        sleep(Duration::from_secs(60)).await;
        assert_eq!(wipes(&rig), [0, 0, 0]);
        daemon.control(&approved, Control::Approve, "tester").await.unwrap();
        assert_eq!(daemon.settled(&approved).await.is(State::Succeeded, "").pool.as_deref(), Some("new"));

        reload(&mut rig, &daemon, config("web", OTHER_SERVERS, ""));
        daemon.settled(&dropped).await.is(State::Refused, "in no pool");
        assert_eq!(wipes(&rig), [1, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollout_goes_on_through_a_rename_and_halts_when_its_pool_is_removed() {
    for (change, ends, wiped) in [(WORKERS, State::Succeeded, [1, 1, 1]), (OTHER_SERVERS, State::Failed, [1, 0, 0])] {
        let mut rig = rig("");
        let daemon = rig.daemon();
        let id = daemon.begin(ROLLOUT, workers(json!({"pause": "1m"}))).await.id;
        daemon.until(&id, |run| run.message.contains("pausing")).await;
        reload(&mut rig, &daemon, config("new", change, ""));
        daemon.settled(&id).await.is(ends, "");
        assert_eq!(wipes(&rig), wiped);
    }
}
