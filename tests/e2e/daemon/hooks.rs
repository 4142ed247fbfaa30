//! A hook and its children end when their process dies or can no longer be sure of its run.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use super::{WORKERS, rebuild};
use crate::support::{BINARY, Daemon, OPERATOR, PATIENCE, Run, World, wait_for};

/// The first drain leaves a child that holds a connection to the test until either ends. Later drains pass at once.
const DRAIN: &str = r#"
if mkdir first; then
    cat < /dev/tcp/127.0.0.1/$1 &
    wait
fi
echo drained >> hooks.log
"#;

struct SlowDrain {
    listener: TcpListener,
    config: String,
}

impl SlowDrain {
    fn new(world: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        world.write("drain", DRAIN);
        // `timeout` moves to a process group of its own, unless it already leads one.
        let before = format!("before = ['timeout', '1h', 'bash', 'drain', '{port}']");
        Self { listener, config: format!("{WORKERS}{before}\nafter = ['sh', '-c', 'echo restored >> hooks.log']") }
    }

    fn wait_for_child(&self) -> TcpStream {
        wait_for("the hook's child", || self.listener.accept().ok()).0
    }
}

#[track_caller]
fn assert_ends(mut child: TcpStream) {
    child.set_nonblocking(false).unwrap();
    child.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(child.read(&mut [0]).ok(), Some(0), "the hook's child lives on");
}

#[track_caller]
fn assert_finished_once(world: &World, daemon: &Daemon, id: &str) {
    daemon.wait_for_state(id, "succeeded");
    assert_eq!(std::fs::read_to_string(world.path("hooks.log")).unwrap(), "drained\nrestored\n");
    assert_eq!(world.sim.wipes_of("47"), 1);
}

#[test]
fn a_hook_dies_with_its_daemon() {
    let world = World::new();
    let drain = SlowDrain::new(&world);
    let mut daemon = Daemon::start(&world, &drain.config);
    let id = rebuild(&daemon, "47");
    let child = drain.wait_for_child();
    daemon.kill();
    assert_ends(child);
    daemon.restart(&world);
    assert_finished_once(&world, &daemon, &id);
}

#[test]
fn a_hook_ends_while_its_daemon_is_stopped_and_runs_again_without_counting_as_failed() {
    let world = World::new();
    let drain = SlowDrain::new(&world);
    let daemon = Daemon::start(&world, &drain.config);
    let id = rebuild(&daemon, "47");
    let child = drain.wait_for_child();
    daemon.signal("STOP");
    assert_ends(child);
    daemon.signal("CONT");
    assert_finished_once(&world, &daemon, &id);
}

#[test]
fn a_hook_ends_while_its_daemon_cannot_write_to_the_store() {
    let world = World::new();
    let drain = SlowDrain::new(&world);
    let daemon = Daemon::start(&world, &drain.config);
    let id = rebuild(&daemon, "47");
    let child = drain.wait_for_child();
    let other = rusqlite::Connection::open(world.path("state/rekindle.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_ends(child);
    assert_eq!(world.sim.wipes_of("47"), 0);
    drop(other);
    assert_finished_once(&world, &daemon, &id);
}

#[cfg(target_os = "linux")]
#[test]
fn hooks_run_after_an_upgrade_has_removed_the_program() {
    let mut world = World::new();
    // Beside the binary, since a link cannot cross file systems.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("rekindle");
    std::fs::hard_link(BINARY, &program).unwrap();
    world.set_env("REKINDLE_TOKEN", OPERATOR);
    world.config(&format!("[server]\nlisten = '127.0.0.1:0'\n{WORKERS}before = ['touch', 'drained']"));
    let mut daemon = world.program(&program).arg("serve").start();
    let url = daemon.wait_for_output("listening on ");
    drop(folder);

    world.set_env("REKINDLE_URL", url.split(' ').next().unwrap());
    world.run("run server_rebuild --server-id 47 --image debian-12 --yes").exits(0);
    assert!(world.path("drained").exists());
}
