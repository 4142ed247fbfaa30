//! Vultr, ISOs and snapshots, through the real binary.

use std::time::Duration;

use rekindle_sim::{Cloud, EffectKind};

use crate::spec::assert_requests_fit;
use crate::support::World;
use crate::terraform::Terraform;

const MARKER: &str = "markerSecretInUserData";

/// Vultr keeps no history, so a wipe must last long enough for a loaded machine to see it.
fn world() -> World {
    let world = World::new().on(Cloud::Vultr);
    world.sim.configure(|options| options.durations.wipe = Duration::from_secs(5));
    world
}

fn id_of(world: &World, label: &str) -> String {
    world.sim.server_named(Cloud::Vultr, label).unwrap().id
}

fn script(word: &str) -> String {
    format!("#!/bin/sh\necho {word} > /etc/motd\n")
}

#[test]
fn every_action_fits_the_spec_and_shows_no_secret() {
    let mut world = world();
    world.set_env("REKINDLE_LOG", "trace");
    world.write("user-data", script(MARKER));
    let lines = [
        "server_update_user_data --server-name vm-1 --user-data-file user-data",
        "server_rebuild --server-name vm-2 --user-data-file user-data --snapshot-first --iso SystemRescue",
        "server_rebuild --server-name vm-3 --image 2136",
        "server_reinstall --server-name bare-1 --user-data-file user-data --hostname db",
        "server_reinstall --server-name bare-2 --operating-system 2136",
        "server_iso --server-name vm-2 --eject --reboot",
        "server_power --server-name vm-1 --operation off",
    ];
    let stored = world.sim.options().credentials;
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, script(MARKER));
    for line in lines {
        let finished = world.run(&format!("run {line} --yes --json")).exits(0);
        assert_eq!(finished.json()["state"], "succeeded", "{finished}");
        for secret in [MARKER, &encoded, &stored.vultr, &stored.root_password] {
            assert!(!finished.to_string().contains(secret), "{finished}");
        }
    }
    let wipes = ["vm-1", "vm-2", "vm-3", "bare-1", "bare-2"].map(|label| world.sim.wipes_of(&id_of(&world, label)));
    assert_eq!(wipes, [0, 1, 1, 1, 1]);
    assert_requests_fit(&world.sim.ledger());
}

#[test]
fn a_hetzner_snapshot_can_be_rebuilt_from_and_its_calls_fit_the_spec() {
    let world = World::new();
    let line = "run server_rebuild --server-id 42 --snapshot-first --iso debian-13-amd64-netinst.iso --yes --json";
    let run = world.run(line).exits(0).json();
    let snapshot = run["output"]["snapshot_id"].as_str().unwrap();
    world.run("run server_iso --server-id 42 --eject").exits(0);
    world.run(&format!("run server_rebuild --server-id 42 --image {snapshot} --yes")).exits(0);

    let ledger = world.sim.ledger();
    assert_eq!(ledger.wipes()[1].image.as_deref(), Some(snapshot));
    assert_eq!(world.sim.server("42").unwrap().iso, None);
    assert_requests_fit(&ledger);
}

#[test]
fn the_terraform_example_changes_servers_in_place() {
    let mut terraform = Terraform::example(world(), "vultr");
    let sim = terraform.world.sim.clone();
    let [instance, metal] = ["vm-1", "bare-1"].map(|label| id_of(&terraform.world, label));
    terraform.apply().exits(0);
    assert!(sim.ledger().writes().is_empty());

    terraform.var("script", script("two")).apply().exits(0);
    assert_eq!(sim.server(&instance).unwrap().user_data, Some(script("two")));
    assert_eq!(sim.ledger().writes().len(), 1);

    terraform.var("os_id", 2136).var("metal_script", script("three")).apply().exits(0).says("snapshot_id");
    let ledger = sim.ledger();
    let installed = |id: &str| {
        let wipes = ledger.wipes().into_iter().filter(|wipe| wipe.server_id == id);
        wipes.map(|wipe| wipe.user_data.clone().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!((installed(&instance), installed(&metal)), (vec![script("two")], vec![script("three")]));
    assert_eq!(ledger.effects_of(EffectKind::Snapshot).len(), 1);
    terraform.run("plan -detailed-exitcode").exits(0);
}
