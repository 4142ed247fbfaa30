//! The same commands with `REKINDLE_URL`.

use super::{REBUILD, id};
use crate::support::{Daemon, Run, World};

#[test]
fn ctrl_c_and_detach_leave_the_run_to_the_daemon() {
    let world = World::new();
    let daemon = Daemon::start(&world, "[pools.web]\naccount = 'prod'\nselector = 'role=web'\napproval = true");
    let client = |line: &str| daemon.client(world.command(line));
    let mut process = client(REBUILD).start();
    process.wait_for_output("rekindle runs approve");

    process.signal("INT");

    let run = process.wait().exits(130).says("The daemon carries on").says("rekindle runs follow").json();
    assert_eq!(client(&format!("{REBUILD} --detach")).finish().exits(0).json()["id"], run["id"]);
    client(&format!("runs approve {}", id(&run))).finish().exits(0);
    client(&format!("runs follow {}", id(&run))).finish().exits(0).says("succeeded");
    assert_eq!(world.sim.wipes_of("42"), 1);
    client("store export backup").finish().exits(2).says("REKINDLE_URL");
}

#[test]
fn serve_refuses_a_bad_config_with_exit_2() {
    let world = World::new();
    world.config("[server]\nlisten_on = '127.0.0.1:0'");
    world.run("serve").exits(2).says("listen_on");
}
