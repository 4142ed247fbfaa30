//! Waiting is free: what a daemon reads while runs wait, and for a scrape, does not grow with their number.

use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::Timelike;
use rekindle_sim::{Cloud, Server};
use serde_json::json;
use tokio::time::sleep;

use super::limits::{REBUILD, failing, pool};
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Service, State, TriggerKind};

#[derive(Clone, Copy, Debug, PartialEq)]
enum WaitFor {
    Freeze,
    Approval,
    Window,
    Slot,
    OneServer,
}

async fn reads_during(process: &Process, work: impl Future) -> usize {
    let before = process.fuse.reads.load(Ordering::Relaxed);
    work.await;
    process.fuse.reads.load(Ordering::Relaxed) - before
}

async fn queue(rig: &Rig, daemon: &Process, count: usize, one_server: bool) {
    for number in 0..count {
        let id = if one_server {
            "48".into()
        } else {
            rig.sim.add_server(Server::on(Cloud::Hetzner).label("role", "worker"))
        };
        let input = json!({"server_id": id, "user_data": format!("#cloud-config\nruncmd: [n{number}]\n")});
        daemon.begin_by(TriggerKind::Http, REBUILD, input).await;
    }
}

/// What the runs' daemon and a second one read in an idle minute, and for one scrape.
async fn costs(cause: WaitFor, count: usize) -> [usize; 4] {
    let mut rig = pool(if cause == WaitFor::Approval { "approval = true\n" } else { "" });
    if cause == WaitFor::Window {
        let opens = rig.clock.now() + Duration::from_secs(1800);
        rig.config += &format!("window = {{ cron = '{} {} * * *', duration = '1m' }}", opens.minute(), opens.hour());
    }
    let (owner, other) = (rig.daemon(), rig.daemon());
    match cause {
        WaitFor::Freeze | WaitFor::OneServer => drop(owner.set_freeze(true, "tester").await.unwrap()),
        WaitFor::Slot => {
            rig.sim.add_fault(failing("47"));
            owner.perform(REBUILD, json!({"server_id": "47"})).await.is(State::Failed, "");
        }
        WaitFor::Approval | WaitFor::Window => {}
    }
    queue(&rig, &owner, count, cause == WaitFor::OneServer).await;
    sleep(Duration::from_secs(20)).await;

    let minute = || sleep(Duration::from_secs(60));
    let (owner_idle, other_idle) = tokio::join!(reads_during(&owner, minute()), reads_during(&other, minute()));
    let state = if cause == WaitFor::Approval { State::AwaitingApproval } else { State::Queued };
    let scrape = async |daemon: &Process| {
        let gauge = format!("rekindle_runs{{state=\"{state}\"}} {count}\n");
        reads_during(daemon, async { assert!(daemon.render_metrics().await.contains(&gauge), "{gauge}") }).await
    };
    [owner_idle, other_idle, scrape(&owner).await, scrape(&other).await]
}

#[tokio::test(start_paused = true)]
async fn fifty_more_waiting_runs_add_no_reads() {
    for cause in [WaitFor::Freeze, WaitFor::Approval, WaitFor::Window, WaitFor::Slot, WaitFor::OneServer] {
        let (few, many) = (costs(cause, 2).await, costs(cause, 52).await);
        // A timer may fall just inside one minute and just outside the other.
        assert!(few.iter().zip(many).all(|(few, many)| many < few + 25), "{cause:?}: {few:?} and {many:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_for_one_server_moves_in_order_and_without_gaps_across_daemons() {
    let rig = pool("");
    let daemons = [rig.daemon(), rig.daemon()];
    let mut ids = Vec::new();
    let script = |number: usize| format!("#cloud-config\nruncmd: [n{number}]\n");
    for number in 0..30 {
        let input = json!({"server_id": "48", "user_data": script(number)});
        ids.push(daemons[number % 2].begin(REBUILD, input).await.id);
        sleep(Duration::from_millis(50)).await;
    }
    for id in &ids[10..20] {
        daemons[0].control(id, Control::Cancel, "tester").await.unwrap().is(State::Cancelled, "");
    }
    daemons[0].settled(&ids[29]).await.is(State::Succeeded, "");
    let ledger = rig.sim.ledger();
    let wipes = ledger.wipes();
    let sent: Vec<_> = wipes.iter().map(|wipe| wipe.user_data.clone().unwrap()).collect();
    assert_eq!(sent, (0..10).chain(20..30).map(script).collect::<Vec<_>>());
    let gap = |pair: &[&rekindle_sim::Effect]| pair[1].started.elapsed - pair[0].ended.unwrap().elapsed;
    assert!(wipes.windows(2).all(|pair| gap(pair) < Duration::from_secs(30)), "a run slept through its turn");
}
