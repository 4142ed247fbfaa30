//! `server_iso`, and the `iso` and `snapshot_first` of a rebuild, on both clouds that have them.

use std::time::Duration;

use rekindle_sim::{Cloud, EffectKind, Fault, FaultKind, Loss, Server};
use serde_json::{Value, json};

use super::rig::{Expect, Rig};
use crate::api::{Run, State};

pub const HETZNER_ISO: &str = "debian-13-amd64-netinst.iso";

struct Scene {
    rig: Rig,
    id: String,
    iso: &'static str,
    /// A part of the path that takes a snapshot, and of the one that wipes.
    snapshot_call: &'static str,
    wipe_call: &'static str,
}

fn scenes() -> [Scene; 2] {
    let clouds = [
        (Cloud::Hetzner, "web-1", HETZNER_ISO, "/create_image", "/rebuild"),
        (Cloud::Vultr, "vm-1", "installer.iso", "/snapshots", "/reinstall"),
    ];
    clouds.map(|(cloud, name, iso, snapshot_call, wipe_call)| {
        let rig = Rig::new(cloud);
        Scene { id: rig.sim.server_named(cloud, name).unwrap().id, rig, iso, snapshot_call, wipe_call }
    })
}

impl Scene {
    async fn run(&self, action: &str, mut input: Value) -> Run {
        input["server_id"] = self.id.as_str().into();
        self.rig.run(action, input).await
    }

    fn server(&self) -> Server {
        self.rig.sim.server(&self.id).unwrap()
    }

    fn effects(&self) -> Vec<EffectKind> {
        self.rig.sim.ledger().effects.iter().map(|effect| effect.kind).collect()
    }

    fn count(&self, kind: EffectKind) -> usize {
        self.rig.sim.ledger().effects_of(kind).len()
    }
}

#[tokio::test(start_paused = true)]
async fn an_iso_is_attached_and_ejected_with_one_restart_each_and_repeats_are_skipped() {
    for scene in scenes() {
        for (input, attached) in
            [(json!({"iso": scene.iso, "reboot": true}), true), (json!({"eject": true, "reboot": true}), false)]
        {
            scene.run("server_iso", input.clone()).await.is(State::Succeeded, "was restarted");
            assert_eq!((scene.server().iso.is_some(), scene.rig.sim.is_busy(&scene.id)), (attached, false));
            scene.run("server_iso", input).await.is(State::Skipped, "already");
        }
        assert_eq!((scene.count(EffectKind::Reboot), scene.count(EffectKind::Wipe)), (2, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn hetzner_restarts_only_a_running_server_and_only_when_asked() {
    let [hetzner, _] = scenes();
    hetzner.run("server_iso", json!({"iso": HETZNER_ISO})).await.is(State::Succeeded, "next boot");
    hetzner.rig.sim.change_server("42", |server| server.running = false);
    let run = hetzner.run("server_iso", json!({"eject": true, "reboot": true})).await;
    assert!(run.is(State::Succeeded, "next boot").warnings[0].contains("is off"));
    assert_eq!(hetzner.effects(), [EffectKind::Iso; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_iso_is_refused_before_any_write() {
    for scene in scenes() {
        for input in [json!({"reboot": true}), json!({"iso": scene.iso, "eject": true, "reboot": true})] {
            scene.run("server_iso", input).await.is(State::Refused, "exactly one of");
        }
        scene.run("server_iso", json!({"iso": "none.iso", "reboot": true})).await.is(State::Refused, "has no ISO");
        let input = json!({"iso": "none.iso", "snapshot_first": true});
        scene.run("server_rebuild", input).await.is(State::Refused, "has no ISO");
        assert!(scene.rig.sim.ledger().writes().is_empty());
    }
    let on_arm = json!({"server_name": "arm-1", "iso": HETZNER_ISO});
    Rig::new(Cloud::Hetzner).run("server_rebuild", on_arm).await.is(State::Refused, "for arm servers");
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_goes_snapshot_wipe_attach_restart_each_after_the_last_has_ended() {
    for scene in scenes() {
        scene.rig.sim.configure(|options| options.durations.snapshot = Duration::from_secs(300));
        let run = scene.run("server_rebuild", json!({"iso": scene.iso, "snapshot_first": true})).await;
        assert!(run.is(State::Succeeded, scene.iso).output["snapshot_id"].is_string());
        assert_eq!(scene.effects(), [EffectKind::Snapshot, EffectKind::Wipe, EffectKind::Iso, EffectKind::Reboot]);
        let effects = scene.rig.sim.ledger().effects;
        assert!(effects[..3].windows(2).all(|pair| pair[0].ended.as_ref().unwrap().elapsed <= pair[1].started.elapsed));
        assert!(scene.server().iso.is_some() && scene.server().running);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_warns_of_an_attached_iso_unless_it_asks_for_one() {
    for scene in scenes() {
        let warns = |run: Run| run.is(State::Succeeded, "").warnings.iter().any(|text| text.contains("boot instead"));
        assert!(!warns(scene.run("server_rebuild", json!({"iso": scene.iso})).await));
        assert!(!warns(scene.run("server_rebuild", json!({"iso": scene.iso})).await));
        assert!(warns(scene.run("server_rebuild", json!({})).await));
        assert_eq!(scene.count(EffectKind::Iso), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn ejecting_the_installer_is_no_change_but_a_rebuild_without_it_is() {
    for scene in scenes() {
        let input = json!({"iso": scene.iso, "if_changed": true, "snapshot_first": true});
        scene.run("server_rebuild", input.clone()).await.is(State::Succeeded, "");
        scene.run("server_iso", json!({"eject": true, "reboot": true})).await.is(State::Succeeded, "");
        scene.run("server_rebuild", input.clone()).await.is(State::Skipped, "already");
        assert_eq!(scene.count(EffectKind::Snapshot), 1);

        scene.run("server_rebuild", json!({})).await.is(State::Succeeded, "");
        scene.run("server_rebuild", input).await.is(State::Succeeded, scene.iso);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_whose_reply_was_lost_is_found_and_can_be_rebuilt_from() {
    for fault in Loss::ALL.map(FaultKind::ReplyLost).into_iter().chain([FaultKind::UnreadableReply]) {
        for scene in scenes() {
            let input = json!({"snapshot_first": true});
            let earlier = scene.run("server_rebuild", input.clone()).await.output["snapshot_id"].clone();
            scene.rig.sim.add_fault(Fault::new(fault.clone()).on("POST", scene.snapshot_call));
            let id = scene.run("server_rebuild", input).await.is(State::Succeeded, "").output["snapshot_id"].clone();
            assert_eq!((scene.count(EffectKind::Snapshot), id == earlier), (2, false));
            scene.run("server_rebuild", json!({"image": id})).await.is(State::Succeeded, id.as_str().unwrap());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_complete_snapshot_nothing_is_changed() {
    let refusal = FaultKind::Reply { status: 403, body: "over the quota".into() };
    let faults = [
        (FaultKind::JobFails, State::Failed),
        (FaultKind::RequestLost(Loss::Reset), State::NeedsAttention),
        (FaultKind::Delay(Duration::ZERO), State::Failed),
        (refusal, State::Refused),
    ];
    for (fault, state) in faults {
        for scene in scenes() {
            if matches!(fault, FaultKind::Delay(_)) {
                scene.rig.sim.configure(|options| options.durations.snapshot = Duration::from_secs(3600));
            }
            scene.rig.sim.add_fault(Fault::new(fault.clone()).on("POST", scene.snapshot_call));
            let run = scene.run("server_rebuild", json!({"snapshot_first": true, "user_data": "#!/bin/sh\n:\n"})).await;
            assert!(!run.is(state, "").changed);
            assert_eq!(scene.rig.sim.ledger().writes().len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_that_goes_wrong_still_names_its_snapshot() {
    for scene in scenes() {
        scene.rig.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", scene.wipe_call));
        let run = scene.run("server_rebuild", json!({"snapshot_first": true})).await;
        assert!(!run.state.is_good() && run.output["snapshot_id"].is_string(), "{run:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_vultr_instance_is_not_started_by_a_change_of_iso() {
    let [_, vultr] = scenes();
    vultr.rig.sim.change_server(&vultr.id, |server| server.running = false);
    vultr.run("server_iso", json!({"iso": vultr.iso, "reboot": true})).await.is(State::Refused, "start it first");
    assert_eq!(vultr.effects(), []);
}
