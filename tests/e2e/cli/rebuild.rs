//! One rebuild: what it sends, what it refuses and what it prints.

use rekindle_sim::{Fault, FaultKind, Loss};
use serde_json::json;

use super::{REBUILD, cloud_config, id};
use crate::support::{Run, World};

#[test]
fn a_rebuild_installs_the_image_and_user_data_once_and_keeps_the_rest() {
    let world = World::new();
    let before = world.sim.server("42").unwrap();
    world.write("init.yaml", cloud_config("hello"));

    let line = "run server_rebuild --server-name web-1 --image debian-12 --user-data-file init.yaml --yes --json";
    let run = world.run(line).exits(0).json();

    let shown = ["action", "state", "account", "server_id", "proof"].map(|field| run[field].as_str().unwrap());
    assert_eq!(shown, ["server_rebuild", "succeeded", "hetzner", "42", "api"]);
    assert_eq!(run["trigger"], json!({"kind": "cli", "by": "tester"}));
    assert!(run["revision"].is_string() && run["finished_at"].is_string(), "{run}");
    assert_eq!((world.sim.ledger().writes().len(), world.sim.wipes_of("42")), (1, 1));
    let expected = rekindle_sim::Server { image: "debian-12".into(), user_data: Some(cloud_config("hello")), ..before };
    assert_eq!(world.sim.server("42").unwrap(), expected);
    crate::spec::assert_requests_fit(&world.sim.ledger());
    assert_eq!(world.run(&format!("runs show {} --json", id(&run))).exits(0).json(), run);
    world.run(&format!("runs show {}", id(&run))).exits(0).says("web-1 (42)").says("Evidence").says("debian-12");
}

#[test]
fn a_clean_rebuild_keeps_the_image_and_warns_that_the_earlier_user_data_runs_again() {
    let world = World::new();
    let finished = world.run("run server_rebuild --server-id 42 --yes").exits(0);

    assert!(finished.stdout.starts_with("succeeded: "), "{finished}");
    assert_eq!(
        finished
            .stderr
            .lines()
            .filter(|line| line.starts_with("warning: ") && line.contains("earlier user data"))
            .count(),
        1
    );
    assert!(!finished.to_string().contains(['\x1b', '\r']), "only plain lines without a terminal: {finished}");
    let ledger = world.sim.ledger();
    assert_eq!(ledger.wipes()[0].image.as_deref(), Some("ubuntu-24.04"));
    assert_eq!(ledger.writes()[0].body.get("user_data"), None);
}

#[test]
fn a_deprecated_image_warns_and_is_installed() {
    let world = World::new();
    world.run(&format!("{REBUILD} --image debian-11")).exits(0).says("deprecated");
    assert_eq!(world.sim.server("42").unwrap().image, "debian-11");
}

#[test]
fn every_refusal_exits_2_names_its_cause_and_writes_nothing() {
    let world = World::new();
    world.write("tabs.yaml", "#cloud-config\nruncmd:\n\t- echo hi\n");
    world.write("empty.yaml", "");
    world.write("huge.yaml", "#".repeat(2 << 20));
    let cases: &[(&[&str], &str)] = &[
        (&[], "server_id"),
        (&["--server-id", ""], "server_id"),
        (&["--server-id", "  "], "server_id"),
        (&["--server-name", ""], "server_name"),
        (&["--server-id", "42", "--server-name", "web-1"], "server_name"),
        (&["--server-id", "42", "--server-id", "43"], "multiple times"),
        (&["--server-id", "999"], "999"),
        (&["--server-id", "42/../43"], "42/../43"),
        (&["--server-name", "web"], "web"),
        (&["--server-name", "db-1"], "protect"),
        (&["--server-id", "42", "--account", "vultr"], "vultr"),
        (&["--server-id", "42", "--image", "debian-99"], "debian-99"),
        (&["--server-id", "45", "--image", "rocky-9"], "arm"),
        (&["--server-id", "42", "--image", "2002"], "GB"),
        (&["--server-id", "42", "--user-data-file", "tabs.yaml"], "line 3"),
        (&["--server-id", "42", "--user-data-file", "empty.yaml"], "empty"),
        (&["--server-id", "42", "--user-data-file", "absent.yaml"], "absent.yaml"),
        (&["--server-id", "42", "--user-data-file", "#!/bin/sh\necho pasted"], "takes a path"),
        (&["--server-id", "42", "--user-data-file", "huge.yaml"], "1 MiB"),
        (&["--server-id", "42", "--user-data-file", "."], "directory"),
        (&["--server-id", "42", "--user-data", "./tabs.yaml"], "path"),
        (&["--server-id", "42", "--user-data", "#!/bin/sh", "--user-data-file", "tabs.yaml"], "cannot be used with"),
        (&["--server-id", "42", "--timeout", "soon"], "timeout"),
        (&["--server-id", "42", "--imgae", "debian-12"], "--image"),
    ];
    for (flags, cause) in cases {
        let refusal = world.command("run server_rebuild --yes --json").args(*flags).finish().exits(2).json();
        assert_eq!(refusal["state"], "refused", "{flags:?}");
        assert!(refusal["message"].as_str().unwrap().contains(cause), "{flags:?} should name {cause:?}: {refusal}");
    }
    world.assert_no_write();
}

#[test]
fn without_a_terminal_a_wipe_needs_yes_and_a_dry_run_does_not() {
    let world = World::new();
    for line in ["run server_rebuild --server-id 42", "rollout server_rebuild --server-id 42 43"] {
        for flag in ["", "--dry-run=false"] {
            assert_eq!(world.run(&format!("{line} {flag} --json")).exits(2).says("--yes").json()["state"], "refused");
        }
        assert_eq!(world.run(&format!("{line} --dry-run --json")).exits(0).json()["state"], "skipped");
    }
    world.run("run server_rebuild --server-name db-1 --dry-run").exits(2).says("protect");
    world.assert_no_write();
}

#[test]
fn a_rebuild_that_someone_else_started_is_a_refusal_and_other_work_is_waited_out() {
    let world = World::new();
    world.wipes_last(600);
    world.sim.wipe_elsewhere("42");
    assert_eq!(world.run(REBUILD).exits(2).json()["state"], "refused");
    assert_eq!(world.sim.wipes_of("42"), 0);

    world.wipes_last(0);
    world.sim.add_fault(Fault::new(FaultKind::Locked).on("POST", "/rebuild"));
    world.sim.add_fault(Fault::new(FaultKind::RateLimited).on("POST", "/rebuild"));
    world.run("run server_rebuild --server-id 43 --yes").exits(0);
    assert_eq!((world.rebuild_requests(), world.sim.wipes_of("43")), (3, 1));
}

#[test]
fn a_rebuild_that_fails_or_loses_a_network_exits_1() {
    let world = World::new();
    world.sim.change_during_wipe("42", |server| server.private_networks.clear());
    assert_eq!(world.run(REBUILD).exits(1).says("network").json()["state"], "failed");

    world.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/rebuild"));
    let failed = world.run("run server_rebuild --server-id 43 --yes --json").exits(1).json();
    assert_eq!((&failed["state"], world.sim.wipes_of("43")), (&json!("failed"), 1));

    let retried = world.run(&format!("runs retry {} --json", id(&failed))).exits(0).json();
    assert_eq!((&retried["retry_of"], world.sim.wipes_of("43")), (&failed["id"], 2));
    let again = world.run(&format!("runs retry {}", id(&failed))).exits(0);
    again.says(&format!("has been retried already, by run {}", id(&retried)));
    assert_eq!(world.sim.wipes_of("43"), 2);
}

#[test]
fn no_secret_is_printed_at_trace_level_or_left_in_the_store() {
    let mut world = World::new();
    let token = format!("{:x<64}", "MARKERtoken");
    world.sim.configure(|options| {
        options.credentials.hetzner = token.clone();
        options.credentials.root_password = "MARKERpassword".into();
    });
    world.sim.change_server("42", |server| server.ssh_keys.clear());
    world.set_env("HCLOUD_TOKEN", &token);
    world.set_env("REKINDLE_LOG", "trace,hyper=trace,hyper_util=trace,reqwest=trace");
    world.write("good.yaml", cloud_config("MARKERdata"));
    world.write("bad.yaml", "#cloud-config\npassword: \"MARKERdata\nruncmd: [\n");

    let mut printed = vec![
        world.run(&format!("{REBUILD} --user-data-file bad.yaml")).exits(2),
        world.run(&format!("{REBUILD} --user-data #cloud-config MARKERdata")).exits(2),
        world.command(REBUILD).args(["--user-data", "---\npassword: MARKERdata"]).finish().exits(2),
        world
            .command(REBUILD)
            .args(["--if-changed", "--created-with", &cloud_config("MARKERdata"), "--dry-run"])
            .finish(),
        world.run(&format!("{REBUILD} --user-data-file good.yaml")).exits(0),
    ];
    world.sim.add_fault(Fault::new(FaultKind::ReplyLost(Loss::Reset)).on("POST", "/rebuild"));
    printed.push(world.run("rollout server_rebuild --server-id 42 --user-data-file good.yaml --yes").exits(0));
    printed.extend(["runs list --json", "status --json", "check"].map(|line| world.run(line).exits(0)));
    printed.extend(world.runs("").iter().map(|run| world.run(&format!("runs show {}", id(run))).exits(0)));

    assert!(printed.iter().any(|finished| finished.stderr.contains(" rekindle")), "nothing was logged");
    for finished in printed {
        assert!(!finished.to_string().contains("MARKER"), "{finished}");
    }
    for file in
        std::fs::read_dir(world.path("state")).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
    {
        let stored = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert!(!stored.contains("MARKERtoken") && !stored.contains("MARKERpassword"), "{}", file.display());
    }
}

#[test]
fn control_characters_from_the_cloud_are_shown_and_never_obeyed() {
    let mut world = World::new();
    world.set_env("REKINDLE_LOG", "trace");
    let name = "web\x1b]0;title\x07\u{9b}2J\r\nsucceeded: forged";
    world.sim.change_server("42", |server| server.name = name.into());
    let body = json!({"error": {"code": "invalid_input", "message": "no\x1b[2J\x08"}}).to_string();
    world.sim.add_fault(Fault::new(FaultKind::Reply { status: 422, body }).on("POST", "/rebuild"));

    let refused = world.run("run server_rebuild --server-id 42 --yes").exits(2);
    let listed = world.run("runs list --json");
    assert_eq!(listed.json()[0]["server_name"], name);
    let shown = world.run(&format!("runs show {}", id(&listed.json()[0]))).says("web\\u{1b}]0;title");
    for finished in [refused, listed, shown, world.run("runs list")] {
        let printed = finished.to_string();
        assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{printed:?}");
        assert!(!printed.contains("\nsucceeded"), "{printed}");
    }
}
