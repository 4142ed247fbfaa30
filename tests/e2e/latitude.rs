//! The real executable on the simulated Latitude.sh.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rekindle_sim::{Cloud, Fault, FaultKind};

use crate::spec::assert_requests_fit;
use crate::support::{World, eventually};
use crate::terraform::Terraform;

const SCRIPT: &str = "#cloud-config\npassword: MARKER-SECRET\n";

fn world() -> World {
    let world = World::new().on(Cloud::Latitude);
    // An install must be seen to start, also on a loaded machine.
    world.sim.configure(|options| options.durations.wipe = Duration::from_secs(6));
    world
}

#[test]
fn every_request_fits_the_sdk_and_no_secret_is_printed() {
    let mut world = world();
    world.set_env("REKINDLE_LOG", "trace");
    world.write("metal.yaml", SCRIPT);
    let layout =
        r#"[{"count":2,"role":"os","raid_level":"raid-1"},{"count":1,"role":"storage","mount_point":"/data"}]"#;
    let running = [
        format!(
            "run server_reinstall --server-name metal-1 --operating-system debian_12 --user-data-file metal.yaml \
             --ssh-keys ssh_backup --ssh-keys ssh_deploy --disk-layout {layout} --ready-tcp-port {} --yes --json",
            world.guest_port
        ),
        "run server_reinstall --server-id sv_2 --operating-system ipxe --raid none \
         --ipxe-url http://127.0.0.1/boot?key=MARKER-SECRET --yes --json"
            .to_owned(),
        "run server_power --server-id sv_3 --operation off --json".to_owned(),
    ];
    let finished = running.map(|line| world.start(&line)).map(|process| process.wait().exits(0));
    assert_eq!(finished.each_ref().map(|run| run.json()["proof"].clone()), ["probe", "api", "api"]);

    let server = world.sim.server("sv_1").unwrap();
    assert_eq!(
        (server.image.as_str(), server.user_data.as_deref(), server.ssh_keys.len()),
        ("debian_12", Some(SCRIPT), 2)
    );
    assert_eq!((world.sim.wipes_of("sv_1"), world.sim.wipes_of("sv_2")), (1, 1));
    assert_requests_fit(&world.sim.ledger());
    let printed: String = finished.iter().chain([&world.run("runs list --json")]).map(ToString::to_string).collect();
    for secret in ["MARKER-SECRET".to_owned(), BASE64_STANDARD.encode(SCRIPT), world.sim.token(Cloud::Latitude)] {
        assert!(!printed.contains(&secret), "{secret} in {printed}");
    }
}

#[test]
fn a_sigkill_before_the_reply_and_the_same_command_again_reinstall_once() {
    let world = world();
    // The status is all the evidence there is, so it stays until the second process has read it.
    world.sim.change_during_wipe("sv_1", |server| server.status = Some("deploying".into()));
    world.sim.add_fault(Fault::new(FaultKind::Delay(Duration::from_secs(600))).on("POST", "/reinstall"));
    let command = "run server_reinstall --server-id sv_1 --operating-system debian_12 --yes --json";
    let first = world.start(command);
    eventually("the reinstall to begin", || world.sim.wipes_of("sv_1") == 1);
    first.kill();

    let mut second = world.start(command);
    second.wait_for_output("the server reads");
    eventually("the reinstall to end", || !world.sim.is_busy("sv_1"));
    world.sim.change_server("sv_1", |server| server.status = None);

    assert_eq!(second.wait().exits(0).json()["state"], "succeeded");
    assert_eq!(world.sim.ledger().writes().len(), 1);
}

#[test]
fn the_terraform_example_reinstalls_on_a_change_and_never_on_creation() {
    let mut terraform = Terraform::example(world(), "latitude");
    terraform.apply().exits(0);
    assert!(terraform.world.sim.ledger().writes().is_empty());

    terraform.var("operating_system", "debian_13").var("ssh_keys", ["ssh_deploy", "ssh_backup"]);
    terraform.apply().exits(0).says("will be erased");
    let server = terraform.world.sim.server("sv_1").unwrap();
    assert_eq!(
        (server.image.as_str(), server.raid.as_deref(), server.ssh_keys.len()),
        ("debian_13", Some("raid-1"), 2)
    );

    terraform.forget_store().invoke("rekindle_server_reinstall.metal").exits(0).says("skipped");
    assert_eq!(terraform.world.sim.wipes_of("sv_1"), 1);
}
