//! What a person at a terminal sees, through tmux.

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind, Loss, Server};

use crate::support::{BINARY, Run, World, eventually};

/// `rekindle` in the only pane of a tmux server of its own.
struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    fn open(world: &'a World, line: &str) -> Self {
        let terminal = Self(world);
        // The trap keeps the shell alive through Ctrl-C, to report the exit code.
        let script = format!("trap : INT; \"$0\" {line}; echo \"exit code $?\"; sleep 600");
        terminal.tmux(&["-f", "/dev/null", "new-session", "-d", "-x", "110", "-y", "40", "sh", "-c", &script, BINARY]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        self.0.program("tmux").args(["-u", "-S", "tmux.socket"]).args(arguments).finish().exits(0).stdout
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        eventually(text, || {
            let screen = self.screen();
            assert!(screen.contains(text) || !screen.contains("exit code"), "{text:?} is not on the screen:\n{screen}");
            screen.contains(text)
        });
        self
    }

    fn answer(&self, text: &str) -> &Self {
        self.shows("[y/N]").tmux(&["send-keys", text, "Enter"]);
        self
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.0.program("tmux").args(["-S", "tmux.socket", "kill-server"]).output();
    }
}

#[test]
fn the_question_names_the_server_and_yes_wipes_it() {
    let world = World::new();
    let terminal = Terminal::open(&world, "run server_rebuild --server-id 42 --image debian-12");
    terminal.shows("[y/N]").shows("ERASE the disk").shows("web-1 (42)").shows("Hetzner");
    world.assert_no_write();

    terminal.answer("y").shows("succeeded: ").shows("exit code 0");

    assert_eq!(world.sim.wipes_of("42"), 1);
}

#[test]
fn any_other_answer_and_ctrl_c_change_nothing() {
    for key in ["", "n", "yess", "C-c", "C-d"] {
        let world = World::new();
        Terminal::open(&world, "run server_rebuild --server-id 42").answer(key).shows("not confirmed");
        world.assert_no_write();
        assert_eq!(world.runs("").len(), 0);
    }
}

#[test]
fn a_request_that_would_be_refused_is_not_asked_about() {
    let world = World::new();
    let terminal = Terminal::open(&world, "run server_rebuild --server-name db-1");
    terminal.shows("exit code 2").shows("protect");
    assert!(!terminal.screen().contains("[y/N]"));
}

#[test]
fn a_server_that_joins_the_selector_while_the_question_stands_is_not_wiped_unseen() {
    let world = World::new();
    let terminal = Terminal::open(&world, "rollout server_rebuild --selector role=web");
    terminal.shows("these 3 servers").shows("web-3 (44)");
    world.sim.add_server(Server::on(Cloud::Hetzner).label("role", "web"));

    terminal.answer("y").shows("the servers changed").shows("exit code 2");

    world.assert_no_write();
}

#[test]
fn the_question_points_to_from_pool_and_names_only_the_servers_that_would_change() {
    let world = World::new();
    world.config("[pools.web]\naccount = 'prod'\nselector = 'role=web'\ninput.user_data = '#!/bin/true'");
    Terminal::open(&world, "rollout server_rebuild --pool web")
        .shows("[y/N]")
        .shows("--from-pool")
        .shows("`from_pool`");
    world.run("run server_rebuild --server-id 43 --from-pool --yes").exits(0);

    let terminal = Terminal::open(&world, "rollout server_rebuild --pool web --from-pool --if-changed");

    let screen = terminal.shows("these 2 servers").shows("skipped unless that changes meanwhile: 1 server").screen();
    assert!(!screen.contains("web-2") && !screen.contains("--from-pool"), "{screen}");
}

#[test]
fn a_progress_bar_shows_until_ctrl_c_which_says_how_to_rejoin() {
    let world = World::new();
    world.wipes_last(600);
    let terminal = Terminal::open(&world, "run server_rebuild --server-id 42 --yes");
    terminal.shows("░").shows("%");

    terminal.tmux(&["send-keys", "C-c"]);

    terminal.shows("exit code 130").shows("is running").shows("rekindle runs resume ");
}

#[test]
fn repeating_a_killed_command_offers_to_join_its_run() {
    let world = World::new();
    world.wipes_last(5);
    world.sim.add_fault(Fault::new(FaultKind::Delay(Duration::from_secs(600))).on("POST", "/rebuild"));
    let first = world.start("run server_rebuild --server-id 42 --yes");
    world.wait_for_wipes(1);
    drop(first);

    Terminal::open(&world, "run server_rebuild --server-id 42").shows("joins it").answer("y").shows("exit code 0");

    assert_eq!(world.rebuild_requests(), 1);
}

#[test]
fn a_rollout_shows_its_fleet_live() {
    let world = World::new();
    world.config("[pools.web]\naccount = 'prod'\nselector = 'role=web'\nready = ['test', '-e', 'go']");
    let terminal = Terminal::open(&world, "rollout server_rebuild --pool web --yes");
    terminal.shows("● web-1  · web-2  · web-3").shows("2 untouched").shows("0/3");

    world.write("go", "");

    terminal.shows("exit code 0").shows("✓ web-1  ✓ web-2  ✓ web-3").shows("3 succeeded");
    assert!(!terminal.screen().contains("untouched"), "{}", terminal.screen());
}

#[test]
fn a_retry_asks_about_the_unfinished_servers_only() {
    let world = World::new();
    world.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/rebuild").nth(2));
    let halted = world.run("rollout server_rebuild --selector role=web --yes --json").exits(1).json();

    let terminal = Terminal::open(&world, &format!("runs retry {}", super::id(&halted)));

    terminal.shows("[y/N]").shows("server_rebuild will ERASE the disks of these 2 servers").shows("web-3 (44)");
    assert!(!terminal.screen().contains("web-1"), "{}", terminal.screen());
    terminal.answer("n").shows("exit code 2");
    assert_eq!(world.rebuild_requests(), 2);
}

#[test]
fn the_question_shows_the_change_and_a_rollback_asks_too() {
    let world = World::new();
    world.config("[store]\nkeep_revisions = 2");
    let rebuild = "run server_rebuild --server-id 42 --user-data-file user-data.yaml";
    world.write("user-data.yaml", super::cloud_config("good"));
    world.run(&format!("{rebuild} --yes")).exits(0);
    world.write("user-data.yaml", super::cloud_config("mkfs"));
    let terminal = Terminal::open(&world, rebuild);
    terminal.shows("[y/N]").shows("-  - echo good").shows("+  - echo mkfs").answer("y").shows("exit code 0");
    drop(terminal);

    let terminal = Terminal::open(&world, &format!("runs rollback {}", super::id(&world.runs("")[0])));
    terminal.shows("[y/N]").shows("+  - echo good").shows("another wipe").shows("ERASE 1 server");
    assert_eq!(world.sim.wipes_of("42"), 2);
    terminal.answer("y").shows("exit code 0");

    assert_eq!(world.sim.server("42").unwrap().user_data, Some(super::cloud_config("good")));
}

#[test]
fn the_selftest_names_the_server_and_its_wipes_before_it_asks() {
    let world = World::new();
    let terminal = Terminal::open(&world, "selftest --server-name web-1");
    terminal.shows("[y/N]").shows("ERASE the disk of web-1 (42)").shows("2 wipes");
    terminal.answer("n").shows("not confirmed").shows("exit code 2");
    world.assert_no_write();
}

#[test]
fn abandoning_the_run_of_a_deleted_server_asks_first() {
    let world = World::new().on(Cloud::Stackit);
    let refusal = FaultKind::Reply { status: 403, body: String::new() };
    world.sim.add_fault(Fault::new(refusal).on("POST", "/servers").nth(2).always());
    let run = world.run("run server_recreate --server-name app-1 --yes --json").exits(3).json();
    let terminal = Terminal::open(&world, &format!("runs resolve {} --abandon", super::id(&run)));
    terminal.shows("cannot bring the server back").answer("n").shows("not confirmed");
    assert_eq!(world.runs("")[0]["state"], "needs_attention");
}

#[test]
fn a_resend_that_is_confirmed_after_a_colleagues_sends_nothing() {
    let (world, run) = super::doubt::stuck();
    let resend = format!("runs resolve {} --resend", super::id(&run));
    let terminal = Terminal::open(&world, &resend);
    terminal.shows("[y/N]");
    world.sim.add_fault(Fault::new(FaultKind::RequestLost(Loss::GatewayTimeout)).on("POST", "/rebuild"));
    world.run(&resend).exits(3);

    terminal.answer("y").shows("has moved on since you looked").shows("exit code 2");

    assert_eq!((world.rebuild_requests(), world.sim.wipes_of("42")), (2, 0));
}
