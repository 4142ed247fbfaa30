//! `rekindle demo`.

use std::collections::BTreeSet;

use crate::support::{World, eventually};

/// Every setting of the user's is a trap: it is broken, or it leads to this world's simulator, which keeps count.
fn booby_trapped() -> World {
    let mut world = World::new();
    world.write("rekindle.toml", "not a config");
    std::fs::create_dir(world.path("tmp")).expect("a folder");
    world.set_env("TMPDIR", world.path("tmp").display());
    for name in ["REKINDLE_URL", "HTTP_PROXY", "ALL_PROXY"] {
        world.set_env(name, world.url.clone());
    }
    world
}

fn assert_untouched(world: &World) {
    assert_eq!(world.sim.ledger().requests.len(), 0);
    assert!(!world.path("state").exists());
    assert_eq!(std::fs::read_dir(world.path("tmp")).expect("the folder").count(), 0);
}

#[test]
fn the_demo_shows_one_wipe_a_good_rollout_and_a_halted_one_and_leaves_no_trace() {
    let world = booby_trapped();

    let finished = world.run("demo").exits(0);

    let ledger: Vec<_> =
        finished.stdout.lines().filter_map(|line| line.strip_prefix("The simulator's ledger: ")).collect();
    assert_eq!(
        ledger,
        [
            "1 rebuild request, 1 wipe of web-1.",
            "6 wipes on 6 servers, 0 untouched.",
            "1 wipe on 1 server, 5 untouched."
        ]
    );
    assert_untouched(&world);
}

#[test]
fn the_served_demo_is_busy_on_every_cloud_and_has_work_for_its_visitor() {
    let world = booby_trapped();
    let mut demo = world.start("demo --serve");
    let mut visitor = World::new();
    visitor.set_env("REKINDLE_URL", demo.wait_for_output("Dashboard: "));
    visitor.set_env("REKINDLE_TOKEN", demo.wait_for_output("Token:     "));

    visitor.wait_for_run("--state awaiting_approval");
    visitor.wait_for_run("--state needs_attention");
    eventually("a success on each cloud", || {
        assert_eq!(
            [visitor.runs("--state refused"), visitor.runs("--state failed")].concat(),
            Vec::<serde_json::Value>::new()
        );
        let succeeded = visitor.runs("--state succeeded");
        succeeded.iter().filter_map(|run| run["cloud"].as_str()).collect::<BTreeSet<_>>().len() == 4
    });

    demo.signal("INT");
    demo.wait().exits(0);
    assert_untouched(&world);
}
