//! Crashes, lost replies and lost requests.

use std::time::Duration;

use rekindle_sim::{Fault, FaultKind, Loss};
use serde_json::Value;

use super::{REBUILD, id};
use crate::support::World;

fn on_rebuild(kind: FaultKind) -> Fault {
    Fault::new(kind).on("POST", "/rebuild")
}

#[test]
fn a_sigkill_after_the_post_and_the_same_command_again_wipe_once() {
    let world = World::new();
    // The reply is held back, so the kill always finds an intent without an outcome.
    world.sim.add_fault(on_rebuild(FaultKind::Delay(Duration::from_secs(600))));
    let first = world.start(REBUILD);
    world.wait_for_wipes(1);
    assert_eq!(first.kill().code, None);

    let run = world.run(REBUILD).exits(0).says("joining").json();

    assert_eq!(run["state"], "succeeded");
    assert_eq!((world.rebuild_requests(), world.sim.wipes_of("42"), world.runs("").len()), (1, 1, 1));
}

fn lose_reply(loss: Loss) {
    let world = World::new();
    world.sim.configure(|options| options.durations.hang = Duration::from_secs(2));
    world.sim.add_fault(on_rebuild(FaultKind::ReplyLost(loss)));
    assert_eq!(world.run(REBUILD).exits(0).json()["state"], "succeeded");
    assert_eq!((world.rebuild_requests(), world.sim.wipes_of("42")), (1, 1));
}

#[test]
fn a_reply_lost_to_a_502_gives_one_post_and_a_success() {
    lose_reply(Loss::BadGateway);
}

#[test]
fn a_reply_lost_to_a_504_gives_one_post_and_a_success() {
    lose_reply(Loss::GatewayTimeout);
}

#[test]
fn a_reply_lost_to_a_reset_gives_one_post_and_a_success() {
    lose_reply(Loss::Reset);
}

#[test]
fn a_reply_lost_to_a_hang_gives_one_post_and_a_success() {
    lose_reply(Loss::Hang);
}

const BRIEF_REBUILD: &str = "run server_rebuild --server-id 42 --timeout 4s --yes --json";

/// A run whose request never landed.
pub fn stuck() -> (World, Value) {
    let world = World::new();
    world.sim.add_fault(on_rebuild(FaultKind::RequestLost(Loss::GatewayTimeout)));
    let run = world.run(BRIEF_REBUILD).exits(3).says("--applied").says("--resend").says("--abandon").json();
    assert_eq!(run["state"], "needs_attention");
    assert_eq!((world.rebuild_requests(), world.sim.wipes_of("42")), (1, 0));
    (world, run)
}

#[test]
fn a_post_that_never_landed_is_not_sent_again_until_a_person_says_so() {
    let (world, run) = stuck();
    assert_eq!(world.run(BRIEF_REBUILD).exits(3).json()["id"], run["id"]);
    world.run("runs resume");
    world.run(&format!("runs follow {}", id(&run))).exits(3);
    world.run(&format!("runs resolve {}", id(&run))).exits(2);
    world.run(&format!("runs resolve {} --applied --resend", id(&run))).exits(2);
    assert_eq!(world.rebuild_requests(), 1);

    let resolved = world.run(&format!("runs resolve {} --resend --json", id(&run))).exits(0).json();

    assert_eq!((&resolved["id"], &resolved["decisions"][0]["by"]), (&run["id"], &"tester".into()));
    assert_eq!((world.rebuild_requests(), world.sim.wipes_of("42")), (2, 1));
    world.run(&format!("runs resolve {} --resend", id(&run))).exits(2);
    assert_eq!(world.rebuild_requests(), 2);
}

#[test]
fn resolving_as_applied_verifies_and_sends_nothing() {
    let (world, run) = stuck();
    world.sim.wipe_elsewhere("42");
    let resolved = world.run(&format!("runs resolve {} --applied --json", id(&run))).exits(0).json();
    assert_eq!((&resolved["state"], world.rebuild_requests()), (&"succeeded".into(), 1));
}

#[test]
fn resolving_with_wait_follows_the_slow_job_to_its_end_and_sends_nothing() {
    let world = World::new();
    world.sim.configure(|options| options.durations.wipe = Duration::from_secs(7));
    let run = world.run(BRIEF_REBUILD).exits(3).says("--wait").json();
    let resolved = world.run(&format!("runs resolve {} --wait --json", id(&run))).exits(0).json();
    assert_eq!((&resolved["state"], &resolved["decisions"][0]["what"]), (&"succeeded".into(), &"wait".into()));
    assert_eq!(world.rebuild_requests(), 1);
}

#[test]
fn abandoning_fails_the_run_and_only_then_frees_the_server() {
    let (world, run) = stuck();
    let next = world.start(&format!("{REBUILD} --image debian-12"));
    world.wait_for_run("--state queued");
    assert_eq!(world.rebuild_requests(), 1);

    assert_eq!(world.run(&format!("runs resolve {} --abandon --json", id(&run))).exits(1).json()["state"], "failed");

    next.wait().exits(0);
    assert_eq!((world.rebuild_requests(), world.sim.wipes_of("42")), (2, 1));
}
