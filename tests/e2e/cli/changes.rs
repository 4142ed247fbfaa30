//! Seeing a change and going back after it, on a real store and through a daemon.

use serde_json::{Value, json};

use super::{cloud_config, id};
use crate::support::{Daemon, Run, VIEWER, World};

const KEEP_TWO: &str = "[store]\nkeep_revisions = 2\n";
const WORKERS: &str = "[pools.workers]\nserver_ids = ['47', '48', '49']\n";

impl World {
    fn build(&self, server: &str, image: &str, word: &str) -> Value {
        self.write("user-data.yaml", cloud_config(word));
        let flags = format!("--server-id {server} --image {image} --user-data-file user-data.yaml");
        self.run(&format!("run server_rebuild {flags} --yes --json")).exits(0).json()
    }

    /// In any file of the state folder, the write-ahead log included.
    fn store_holds(&self, text: &str) -> bool {
        let grep = self.program("sh").args(["-c", r#"grep -rqaF "$0" "$REKINDLE_STATE_DIR""#, text]).finish();
        assert!(grep.stderr.is_empty(), "{}", grep.stderr);
        grep.code == Some(0)
    }
}

#[test]
fn a_halted_rollout_is_seen_first_and_then_rolled_back() {
    let world = World::new();
    world.config(&format!("{KEEP_TWO}{WORKERS}ready = ['sh', '-c', 'test ! -e broken-$REKINDLE_SERVER_ID']"));
    for (server, image, word) in
        [("47", "debian-12", "one"), ("48", "ubuntu-24.04", "two"), ("49", "debian-12", "three")]
    {
        world.build(server, image, word);
    }
    world.write("bad.yaml", cloud_config("mkfs"));
    let rollout =
        "rollout server_rebuild --pool workers --image debian-13 --user-data-file bad.yaml --ready-timeout 2s";
    let shown = world.run(&format!("{rollout} --dry-run")).exits(0);
    shown
        .says("Would wipe: worker-1, worker-2, worker-3")
        .says("Wipe worker-2 (48)")
        .says("-  - echo two")
        .says("+  - echo mkfs");

    let broken = world.write("broken-48", "");
    let bad =
        world.run(&format!("{rollout} --yes --json --reason upgrade")).exits(1).says("rekindle runs rollback").json();
    std::fs::remove_file(broken).unwrap();
    let rollback = format!("runs rollback {}", id(&bad));
    world.run(&rollback).exits(2).says("pass --yes");
    world.run(&format!("{rollback} --dry-run")).exits(0).says("-  - echo mkfs").says("No data comes back");
    assert_eq!(world.sim.ledger().wipes().len(), 5);

    for _ in 0..2 {
        world.run(&format!("{rollback} --yes")).exits(0).says("another wipe").says("2 of 2");
    }

    let ledger = world.sim.ledger();
    let wipes = ledger.wipes();
    let sent =
        wipes[5..].iter().map(|it| (&*it.server_id, it.image.as_deref().unwrap(), it.user_data.clone().unwrap()));
    assert_eq!(
        Vec::from_iter(sent),
        [("48", "ubuntu-24.04", cloud_config("two")), ("47", "debian-12", cloud_config("one"))]
    );
    world.run("runs list").says("server_rollout (rollback)").says("upgrade");
}

#[test]
fn user_data_is_in_the_stores_files_only_while_it_is_to_be_kept() {
    let world = World::new();
    world.build("42", "debian-12", "marker-unkept");
    assert!(!world.store_holds("marker-unkept"));

    world.config(KEEP_TWO);
    for word in ["marker-1", "marker-2", "marker-3"] {
        world.build("42", "debian-12", word);
    }
    assert_eq!(["marker-1", "marker-2", "marker-3"].map(|word| world.store_holds(word)), [false, true, true]);

    world.config("[store]\nkeep_revisions = 0");
    world.run("status").exits(0);
    assert!(!world.store_holds("marker-"));
}

#[test]
fn no_reply_to_a_viewer_holds_user_data() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{KEEP_TWO}{WORKERS}"));
    let mut ids = Vec::new();
    for word in ["marker-old", "marker-new"] {
        let input = json!({"action": "server_rebuild", "server_ids": ["47"], "user_data": cloud_config(word)});
        let run = daemon.wait_for_state(&daemon.submit("server_rollout", input), "succeeded");
        ids.extend([&run["id"], &run["members"][0]["run_id"]].map(|id| id.as_str().unwrap().to_owned()));
    }
    let description = daemon.get("/openapi.json");
    let routes = description["paths"].as_object().unwrap().iter().filter(|(_, route)| route["get"].is_object());
    let paths = routes.flat_map(|(path, _)| ids.iter().map(|id| path.replace("{id}", id)));

    let mut shown_to_operators = 0;
    for path in paths.chain(["/v1/status?live=true".to_owned()]) {
        let reply = daemon.anonymous("GET", &path).token(VIEWER).send();
        assert!(reply.status == 200 && !reply.text.contains("marker-"), "{path}: {}", reply.text);
        shown_to_operators += usize::from(daemon.request("GET", &path).send().text.contains("marker-"));
    }

    assert_eq!(shown_to_operators, ids.len(), "each run's diff");
    assert!(!daemon.logs().contains("marker-"));
    let rollback = format!("/v1/runs/{}/rollback", ids[2]);
    daemon.anonymous("POST", &format!("{rollback}/preview")).token(VIEWER).send().is(403);
    daemon.wait_for_state(id(&daemon.request("POST", &rollback).send().is(200).json()), "succeeded");
    assert_eq!(world.sim.server("47").unwrap().user_data, Some(cloud_config("marker-old")));
}

#[test]
fn adopt_status_and_audit_work_through_a_daemon() {
    let world = World::new();
    let image = world.sim.server("47").unwrap().image;
    world.sim.change_server("49", |server| server.image = "debian-13".into());
    let input = format!("input = {{ image = '{image}', user_data = {:?} }}", cloud_config("one"));
    let daemon = Daemon::start(&world, &format!("{WORKERS}{input}"));
    let run = |line: &str| daemon.client(world.command(line)).finish();

    run("adopt --pool workers").exits(2).says("pass --yes");
    run("adopt --pool workers --yes --reason checked").exits(2).says("adopted").says("input in image");
    world.assert_no_write();
    run("status").exits(0).says("adopted by default");
    run("status --exit-code").exits(1);
    run("rollout server_rebuild --pool workers --from-pool --if-changed --yes").exits(0).says("2 unchanged");
    run("status --live --exit-code").exits(0);

    world.sim.wipe_elsewhere("47");
    world.sim.delete_server("48");
    let status = run("status --live --exit-code --json").exits(1).json();
    let standings = status.as_array().unwrap().iter().map(|it| [&it["server_name"], &it["standing"]]);
    let expected = json!([["worker-1", "drifted"], ["worker-3", "current"], ["worker-2", "gone"]]);
    assert_eq!(json!(Vec::from_iter(standings)), expected);

    run("freeze").exits(0);
    let audit = run("audit --json").exits(0).json();
    assert_eq!([&audit[0]["what"], &audit[1]["by"], &audit[1]["reason"]], ["freeze", "default", "checked"]);
    assert_eq!(audit[1]["server_ids"], json!(["47", "48"]));
}
