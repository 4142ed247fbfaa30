//! Several processes on one store, and processes that are stopped.

use std::time::Duration;

use rekindle_sim::{Fault, FaultKind};

use super::{REBUILD, id};
use crate::support::{World, eventually};

/// A world whose one pool holds every run before its wipe, until the test writes the file `go`.
fn held() -> World {
    let world = World::new();
    world.config(
        "[pools.web]\naccount = 'prod'\nselector = 'role=web'\n\
         before = ['sh', '-c', 'touch held; while [ ! -e go ] && [ -e held ]; do sleep 0.05; done']",
    );
    world
}

#[test]
fn equal_requests_from_several_processes_join_one_run() {
    let world = held();
    let mut processes = [(); 4].map(|()| world.start(REBUILD));
    for process in &mut processes {
        process.wait_for_output("server_rebuild on");
    }
    world.write("go", "");

    let runs = processes.map(|process| process.wait().exits(0).json());

    assert!(runs.iter().all(|run| run["id"] == runs[0]["id"]), "{runs:?}");
    assert_eq!(world.sim.wipes_of("42"), 1);
}

#[test]
fn other_requests_for_the_server_queue_in_order() {
    let world = held();
    let images = ["debian-12", "debian-13", "ubuntu-22.04"];
    let processes = images.map(|image| {
        let mut process = world.start(&format!("{REBUILD} --image {image}"));
        process.wait_for_output("server_rebuild on");
        eventually("the first run to be held", || world.path("held").exists());
        process
    });
    eventually("two runs to queue", || world.runs("--state queued").len() == 2);
    world.write("go", "");

    for process in processes {
        process.wait().exits(0);
    }

    let ledger = world.sim.ledger();
    assert_eq!(ledger.wipes().iter().map(|wipe| wipe.image.as_deref().unwrap()).collect::<Vec<_>>(), images);
    assert_eq!(world.rebuild_requests(), 3);
}

#[test]
fn ctrl_c_before_anything_was_sent_cancels_the_run() {
    let world = World::new();
    world.config("[pools.web]\naccount = 'prod'\nselector = 'role=web'\napproval = true");
    let mut process = world.start(REBUILD);
    process.wait_for_output("rekindle runs approve");

    process.signal("INT");

    assert_eq!(process.wait().exits(1).json()["state"], "cancelled");
    assert_eq!(world.run("runs resume --json").exits(0).json(), serde_json::json!([]));
    world.assert_no_write();
}

#[test]
fn ctrl_c_in_a_process_that_only_joined_leaves_the_run_alone() {
    let world = held();
    let first = world.start(REBUILD);
    eventually("the run to be held", || world.path("held").exists());
    let mut second = world.start(REBUILD);
    second.wait_for_output("joining");

    second.signal("INT");

    second.wait().exits(130);
    world.write("go", "");
    assert_eq!(first.wait().exits(0).json()["state"], "succeeded");
}

#[test]
fn a_signal_after_the_post_says_how_to_rejoin_and_resuming_wipes_no_more() {
    for signal in ["INT", "TERM"] {
        let world = World::new();
        world.sim.add_fault(Fault::new(FaultKind::Delay(Duration::from_secs(600))).on("POST", "/rebuild"));
        let process = world.start(REBUILD);
        world.wait_for_wipes(1);

        process.signal(signal);

        let stopped = process.wait().exits(130);
        let run = stopped.json();
        let resume = format!("runs resume {}", id(&run));
        stopped.says("is running").says(&format!("rekindle {resume}"));
        let mut watcher = world.start(&format!("runs follow {}", id(&run)));
        watcher.wait_for_output(&format!("rekindle {resume}"));
        assert_eq!(world.run(&format!("{resume} --json")).exits(0).json()["state"], "succeeded");
        watcher.wait().exits(0);
        assert_eq!(world.rebuild_requests(), 1);
    }
}

#[test]
fn resume_drives_every_run_whose_process_died() {
    let world = World::new();
    world.sim.add_fault(Fault::new(FaultKind::Delay(Duration::from_secs(600))).on("POST", "/rebuild").always());
    let processes = ["42", "43"].map(|server| world.start(&format!("run server_rebuild --server-id {server} --yes")));
    world.wait_for_wipes(2);
    drop(processes);

    let resumed = world.run("runs resume --json").exits(0).json();

    assert_eq!(resumed.as_array().unwrap().iter().filter(|run| run["state"] == "succeeded").count(), 2, "{resumed}");
    assert_eq!(world.rebuild_requests(), 2);
}

#[test]
fn a_detached_run_goes_on_in_the_background_with_the_same_config() {
    let world = held();
    std::fs::rename(world.path("rekindle.toml"), world.path("other.toml")).unwrap();

    let run = world.run(&format!("{REBUILD} --detach --config other.toml")).exits(0).json();

    assert!(run["finished_at"].is_null() && run["orphaned"] == false, "{run}");
    eventually("the run to be held", || world.path("held").exists());
    world.write("go", "");
    assert_eq!(world.run(&format!("runs follow {} --json", id(&run))).exits(0).json()["state"], "succeeded");
    assert_eq!(world.sim.wipes_of("42"), 1);
}

#[test]
fn approval_from_another_process_lets_the_run_start() {
    let world = World::new();
    world.config("[pools.web]\naccount = 'prod'\nselector = 'role=web'\napproval = true");
    let mut process = world.start(REBUILD);
    let run_id = process.wait_for_output("rekindle runs approve ").replace('`', "");
    world.assert_no_write();

    world.run(&format!("runs approve {run_id}")).exits(0).says("approved");

    assert_eq!(process.wait().exits(0).json()["decisions"][0]["what"], "approved");
    assert_eq!(world.sim.wipes_of("42"), 1);
}

#[test]
fn a_freeze_stops_wipes_until_it_is_lifted() {
    let world = World::new();
    assert_eq!(world.run("freeze --json").exits(0).json()["by"], "tester");
    world.run(&format!("{REBUILD} --start-within 1s")).exits(2).says("freeze");
    world.assert_no_write();

    assert_eq!(world.run("unfreeze --json").exits(0).json()["frozen"], false);

    world.run(REBUILD).exits(0);
    assert_eq!(world.sim.wipes_of("42"), 1);
}
