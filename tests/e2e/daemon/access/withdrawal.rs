use super::{As, WORKERS, config, id_of, wiped};
use crate::support::{Daemon, Run, World, eventually};

#[test]
fn an_empty_or_deleted_file_withdraws_its_token_whether_or_not_the_config_loads() {
    let world = World::new();
    let good = config(&world, "", "approval = true");
    let broken = format!("{good}[unknown]");
    let mut daemon = Daemon::start(&world, &good);
    let waiting = id_of(As(&daemon, "bob").rebuild("42"), 201);
    let empty: fn(&World) = |world| drop(world.write("ann.token", "\n"));
    let delete: fn(&World) = |world| std::fs::remove_file(world.path("ann.token")).unwrap();

    for (withdraw, config) in [(empty, &good), (delete, &good), (empty, &broken), (delete, &broken)] {
        let stream = daemon.anonymous("GET", &format!("/v1/runs/{waiting}/events")).token("ann").open().unwrap();
        withdraw(&world);
        assert_eq!(daemon.reload(&world, config), *config == good);
        stream.read().expect("the withdrawn token's stream to end").is(200);
        As(&daemon, "ann").rebuild("47").is(401);
        As(&daemon, "").rebuild("47").is(401);
        As(&daemon, "bob").get("/v1/me").is(200);
        As(&daemon, "of-web").rebuild("47").is(403);

        world.write("ann.token", "ann");
        assert_eq!(daemon.reload(&world, config), *config == good);
        assert_eq!(As(&daemon, "ann").get("/v1/me").is(200).json()["role"], "operator");
    }
    assert!(daemon.logs().contains("is withdrawn") && wiped(&world).is_empty());
}

#[test]
fn a_value_in_two_files_stays_with_its_token_and_stops_no_withdrawal() {
    let world = World::new();
    let config = config(&world, "", "");
    let mut daemon = Daemon::start(&world, &config);
    world.write("bob.token", "of-web");
    world.write("ann.token", "");
    assert!(!daemon.reload(&world, &config));
    As(&daemon, "ann").get("/v1/me").is(401);
    As(&daemon, "bob").get("/v1/me").is(401);
    assert_eq!(As(&daemon, "of-web").get("/v1/me").is(200).json()["name"], "of-web");
}

#[test]
fn an_emptied_token_stops_neither_a_start_nor_a_check() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, &config(&world, "", ""));
    world.write("ann.token", "");
    daemon.restart(&world);
    As(&daemon, "ann").get("/v1/me").is(401);
    As(&daemon, "bob").get("/v1/me").is(200);
    let mut check = world.command("check");
    check.env("REKINDLE_TOKEN", "one").env("VIEWER_TOKEN", "two").finish().exits(0).says("is withdrawn");
}

#[test]
fn the_last_token_can_be_withdrawn_and_restored() {
    let world = World::new();
    world.write("only.token", "only");
    world.config(&format!("[server]\nlisten = '127.0.0.1:0'\ntoken_file = 'only.token'\n{WORKERS}"));
    let mut daemon = world.start("serve");
    let url = daemon.wait_for_output("listening on ").split_whitespace().next().unwrap().to_owned();
    let status = || crate::support::http::Request::new("GET", &format!("{url}/v1/me")).token("only").send().status;
    assert_eq!(status(), 200);
    for (value, wanted) in [("", 401), ("only", 200)] {
        world.write("only.token", value);
        daemon.signal("HUP");
        eventually("the token's file to count", || status() == wanted);
    }
}
