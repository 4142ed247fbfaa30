//! `if_changed`, `created_with` and idempotency keys.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use rekindle_sim::{Fault, FaultKind};

use super::{REBUILD, cloud_config};
use crate::support::{Finished, Run, World};

fn converge(world: &World, user_data: impl AsRef<[u8]>, more: &[&str]) -> Finished {
    world.write("init.yaml", user_data);
    world.command(&format!("{REBUILD} --if-changed --user-data-file init.yaml")).args(more).finish()
}

#[test]
fn if_changed_wipes_for_new_content_and_not_for_another_way_of_saving_it() {
    let world = World::new();
    let built = converge(&world, cloud_config("a"), &[]).exits(0).json();
    assert_eq!(built["state"], "succeeded");

    let windows = format!("\u{feff}{}", cloud_config("a").replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [cloud_config("a").into_bytes(), windows.into_bytes(), utf16] {
        let run = converge(&world, saved, &[]).exits(0).json();
        assert_eq!((&run["state"], &run["revision"]), (&"skipped".into(), &built["revision"]));
    }
    assert_eq!(world.sim.wipes_of("42"), 1);

    assert_ne!(converge(&world, cloud_config("b"), &[]).exits(0).json()["revision"], built["revision"]);
    assert_eq!(world.sim.wipes_of("42"), 2);
}

#[test]
fn going_back_to_a_after_b_failed_rebuilds() {
    let world = World::new();
    converge(&world, cloud_config("a"), &[]).exits(0);
    world.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/rebuild"));
    converge(&world, cloud_config("b"), &[]).exits(1);

    assert_eq!(converge(&world, cloud_config("a"), &[]).exits(0).json()["state"], "succeeded");

    assert_eq!((world.sim.wipes_of("42"), world.sim.server("42").unwrap().user_data), (3, Some(cloud_config("a"))));
}

#[test]
fn created_with_adopts_a_server_only_while_it_matches_and_was_never_rebuilt() {
    let original = cloud_config("original");
    let in_terraform_state = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, original.as_bytes()));
    let cases = [
        (&original, &original, false, "skipped"),
        (&original, &in_terraform_state, false, "skipped"),
        (&cloud_config("newer"), &in_terraform_state, false, "succeeded"),
        (&original, &in_terraform_state, true, "succeeded"),
    ];
    for (wanted, created_with, rebuilt, state) in cases {
        let world = World::new();
        world.wipes_last(0);
        if rebuilt {
            world.sim.wipe_elsewhere("42");
        }
        let run = converge(&world, wanted, &["--created-with", created_with]).exits(0).json();
        assert_eq!(
            (&run["state"], world.sim.wipes_of("42")),
            (&state.into(), usize::from(state == "succeeded")),
            "{run}"
        );
    }
}

#[test]
fn a_key_gives_its_first_run_again_and_refuses_another_input() {
    let world = World::new();
    let keyed = format!("{REBUILD} --idempotency-key deploy-7");
    assert_eq!(world.run(&format!("{keyed} --dry-run")).exits(0).json()["state"], "skipped");

    let first = world.run(&keyed).exits(0).json();

    assert_eq!(first["state"], "succeeded");
    assert_eq!(world.run(&keyed).exits(0).json(), first);
    assert_eq!(world.run(&format!("{keyed} --image debian-12")).exits(2).json()["state"], "refused");
    assert_eq!(world.sim.wipes_of("42"), 1);
    world.run(REBUILD).exits(0);
    assert_eq!(world.sim.wipes_of("42"), 2);
}
