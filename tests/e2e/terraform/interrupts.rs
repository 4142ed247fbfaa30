//! Ctrl-C, and a Terraform that is killed.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use super::driver::unwrapped;
use super::{Terraform, hand_over_to_daemon, set_healthy, wipes};
use crate::support::{Finished, Process, Run, World, eventually};

const INVOKE: &str = "apply -auto-approve -invoke=action.rekindle_server_rebuild.it";

fn gated_rebuild() -> Terraform {
    let world = World::new();
    let config = format!("server_id = 42\nready_tcp_port = {}", world.guest_port);
    Terraform::with(world, &format!("action \"rekindle_server_rebuild\" \"it\" {{\nconfig {{\n{config}\n}}\n}}"))
}

/// Signals the whole group, as a terminal does.
pub fn press_ctrl_c(terraform: &Terraform, process: &Process) {
    let group = format!("-{}", process.id());
    terraform.world.program("sh").args(["-c", "kill -s INT -- \"$0\"", &group]).finish().exits(0);
}

fn interrupt(terraform: &Terraform, process: Process) -> Finished {
    press_ctrl_c(terraform, &process);
    unwrapped(process.wait()).exits(1)
}

/// Kills Terraform alone, and waits for its providers to go by themselves.
pub fn kill(process: Process) {
    let group = process.id().to_string();
    process.kill();
    let is_live_member = |stat: String| {
        let fields: Vec<_> = stat.rsplit_once(") ").map_or("", |(_, rest)| rest).split(' ').collect();
        stat.contains("(terraform-prov") && fields[0] != "Z" && fields.get(2) == Some(&group.as_str())
    };
    eventually("the provider to exit", || {
        let processes = fs::read_dir("/proc").expect("the process table").flatten();
        !processes.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok()).any(is_live_member)
    });
}

fn only_run(terraform: &Terraform) -> Value {
    let runs = terraform.world.run("runs list --json").exits(0).json();
    assert_eq!(runs.as_array().expect("a list").len(), 1, "{runs}");
    runs[0].clone()
}

/// An apply that is past its wipe and cannot end. It has fallen silent: a line in flight at Ctrl-C crashes Terraform.
fn start_and_hold(terraform: &Terraform) -> Process {
    set_healthy(terraform, "42", false);
    let mut process = terraform.start(INVOKE);
    process.wait_for_output("waiting for the health gates");
    process
}

fn assert_next_apply_rejoins(terraform: &Terraform) {
    let mut again = terraform.start(INVOKE);
    again.wait_for_output("(triggered by CLI): ");
    set_healthy(terraform, "42", true);
    unwrapped(again.wait()).exits(0).says("is unfinished");
    assert_eq!(wipes(terraform), [1, 0, 0]);
    assert_eq!(only_run(terraform)["state"], "succeeded");
}

#[test]
fn ctrl_c_before_the_wipe_cancels_a_local_run() {
    let terraform = gated_rebuild();
    terraform.world.config("[pools.web]\naccount = 'prod'\nselector = 'role=web'\napproval = true");
    let mut process = terraform.start(INVOKE);
    process.wait_for_output("(triggered by CLI): waiting for approval");
    interrupt(&terraform, process).says("cancelled");
    assert_eq!(only_run(&terraform)["state"], "cancelled");
    assert_eq!(wipes(&terraform), [0, 0, 0]);
}

#[test]
fn ctrl_c_after_the_wipe_began_leaves_the_run_for_the_next_apply() {
    let terraform = gated_rebuild();
    interrupt(&terraform, start_and_hold(&terraform)).says("applying again rejoins it");
    assert_next_apply_rejoins(&terraform);
}

#[test]
fn ctrl_c_leaves_a_daemons_run_going_and_the_next_apply_rejoins_it() {
    let mut terraform = gated_rebuild();
    let _daemon = hand_over_to_daemon(&mut terraform.world, "prod");
    interrupt(&terraform, start_and_hold(&terraform)).says("It goes on at the daemon");
    assert_eq!(only_run(&terraform)["cancel_requested"], false);
    assert_next_apply_rejoins(&terraform);
}

#[test]
fn when_terraform_is_killed_the_provider_exits_and_the_next_apply_rejoins() {
    let terraform = gated_rebuild();
    kill(start_and_hold(&terraform));
    assert_next_apply_rejoins(&terraform);
}

#[test]
fn a_plan_passes_while_its_own_rebuild_is_under_way_and_fails_on_a_strangers() {
    let terraform = gated_rebuild();
    terraform.world.sim.configure(|options| options.durations.wipe = Duration::from_secs(3600));
    let process = terraform.start(INVOKE);
    eventually("the wipe", || terraform.world.sim.wipes_of("42") == 1);
    kill(process);
    let plan = "plan -invoke=action.rekindle_server_rebuild.it";
    terraform.run(plan).exits(0).says("is unfinished");
    terraform.forget_store().run(plan).exits(1).says("Refused: server");
}
