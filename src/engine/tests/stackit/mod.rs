//! STACKIT: the server that its tests start from, and what they assert of it.

mod key;
mod power;
mod recreate;

use std::time::Duration;

use rekindle_actions::Proof;
use rekindle_sim::{Cloud, Durations, EffectKind, Fault, FaultKind, Loss, Options, Server, Sim};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Resolution, Run, Service, State};

const OLD_SCRIPT: &str = "#cloud-config\nruncmd: [old-marker-secret]\n";
const SCRIPT: &str = "#cloud-config\nruncmd: [new-marker-secret]\n";
const RESEND: Control = Control::Resolve(Resolution::Resend);

/// Everything that can be lost: its volumes and its NIC all go with it, unless something is done.
fn add_fragile(sim: &Sim) -> Server {
    let id = sim.add_server(Server {
        volumes: vec!["a".into(), "b".into()],
        user_data: Some(OLD_SCRIPT.into()),
        ssh_keys: vec!["deploy".into()],
        delete_on_termination: true,
        implicit_nic: true,
        ..Server::on(Cloud::Stackit).named("fragile").label("role", "db")
    });
    sim.server(&id).unwrap()
}

fn fragile(configure: impl FnOnce(&mut Options)) -> (Rig, Server) {
    let mut options = Options::default();
    configure(&mut options);
    let rig = Rig::with(Cloud::Stackit, options);
    let old = add_fragile(&rig.sim);
    (rig, old)
}

fn input(mut more: Value) -> Value {
    let usual = json!({"server_name": "fragile", "image": "Debian 12", "user_data": SCRIPT, "config_drive": true});
    for (name, value) in usual.as_object().unwrap() {
        more.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    more
}

async fn recreate(rig: &Rig, more: Value) -> Run {
    rig.run("server_recreate", input(more)).await
}

#[track_caller]
fn only(sim: &Sim, name: &str) -> Server {
    let mut named: Vec<_> = sim.servers(Cloud::Stackit).into_iter().filter(|server| server.name == name).collect();
    assert_eq!(named.len(), 1, "servers named {name}");
    named.remove(0)
}

fn count(sim: &Sim, kind: EffectKind) -> usize {
    sim.with_ledger(|ledger| ledger.effects_of(kind).len())
}

fn creates(sim: &Sim) -> Vec<Value> {
    let ledger = sim.ledger();
    let posts = ledger.requests_to("POST", "/servers").into_iter().filter(|post| post.path.ends_with("/servers"));
    posts.map(|post| post.body.clone()).collect()
}

/// The create is the write to `/servers` that follows the stop.
fn on_create(kind: FaultKind) -> Fault {
    Fault::new(kind).on("POST", "/servers").nth(2)
}

fn forbidden() -> FaultKind {
    FaultKind::Reply { status: 403, body: r#"{"code": 403, "msg": "not allowed"}"#.into() }
}

async fn get(sim: &Sim, rest: &str) -> Value {
    let options = sim.options().stackit;
    let request = http::Request::get(format!("/v2/projects/{}/regions/{}{rest}", options.project_id, options.region))
        .header("authorization", format!("Bearer {}", sim.token(Cloud::Stackit)));
    serde_json::from_slice(sim.handle(request.body(Default::default()).unwrap()).await.unwrap().body()).unwrap()
}

async fn flags(sim: &Sim, id: &str) -> Vec<bool> {
    let attachments = get(sim, &format!("/servers/{id}/volume-attachments")).await;
    attachments["items"].as_array().unwrap().iter().map(|item| item["deleteOnTermination"] == true).collect()
}

async fn until_step(process: &Process, id: &str, name: &str) {
    process.until(id, |run| run.steps.iter().any(|step| step.name == name && step.state == "done")).await;
}

#[track_caller]
fn assert_kept(sim: &Sim, old: &Server) -> Server {
    let now = only(sim, &old.name);
    let kept = |it: &Server| (it.ip, it.addresses, it.volumes.clone(), it.labels.clone(), it.ssh_keys.clone());
    assert_eq!((kept(&now), now.running, now.broken), (kept(old), true, false));
    let ledger = sim.ledger();
    let mut deleted = ledger.effects.iter().filter(|effect| effect.kind == EffectKind::VolumeDeleted);
    assert!(!deleted.any(|effect| old.volumes.contains(&effect.detail)), "a data volume was deleted");
    now
}

#[track_caller]
fn assert_recreated(sim: &Sim, old: &Server) -> Server {
    let now = assert_kept(sim, old);
    assert_eq!((now.image.as_str(), now.user_data.as_deref(), now.config_drive), ("Debian 12", Some(SCRIPT), true));
    assert_eq!((sim.wipes_of(&old.id), count(sim, EffectKind::Create)), (1, 1));
    now
}

#[track_caller]
fn assert_as_it_was(sim: &Sim, old: &Server) -> Server {
    let now = assert_kept(sim, old);
    assert_eq!((&now.image, &now.user_data, now.config_drive), (&old.image, &old.user_data, old.config_drive));
    now
}

async fn assert_put_back(sim: &Sim, old: &Server) {
    assert_eq!(assert_as_it_was(sim, old).id, old.id);
    assert_eq!(flags(sim, &old.id).await, [true; 3]);
    assert_eq!(count(sim, EffectKind::VolumeCreated), count(sim, EffectKind::VolumeDeleted));
}

pub fn sweep_input(sim: &Sim) -> Value {
    add_fragile(sim);
    input(json!({"if_changed": true, "delete_old_boot_volume": true}))
}

/// Each open question gets its other answer.
pub fn contrary_sweep_input(sim: &Sim) -> Value {
    sim.configure(contrary);
    sweep_input(sim)
}

fn contrary(options: &mut Options) {
    let it = &mut options.stackit;
    (it.config_drive_echoed, it.boot_volume_listed, it.boot_attachment_patchable) = (false, false, false);
    (it.implicit_nics_deleted, it.public_ip_stays_bound, it.nics_in_order) = (false, false, false);
    (it.requests_track_power, it.deleted_is_forbidden) = (false, true);
}

pub fn failing_sweep_input(sim: &Sim) -> Value {
    sim.add_fault(on_create(FaultKind::JobFails));
    sweep_input(sim)
}

/// Ids and addresses are seeded, so a second simulator shows how the server began.
pub fn assert_swept(sim: &Sim) {
    assert_recreated(sim, &add_fragile(&Sim::default()));
    let copies = usize::from(!sim.options().stackit.boot_attachment_patchable);
    let deletes = sim.ledger().effects.iter().filter(|effect| effect.kind == EffectKind::VolumeDeleted).count();
    assert_eq!((count(sim, EffectKind::VolumeCreated), deletes), (1 + copies, 1 + copies));
}

pub fn assert_brought_back(sim: &Sim) {
    assert_as_it_was(sim, &add_fragile(&Sim::default()));
    assert_eq!((count(sim, EffectKind::VolumeCreated), count(sim, EffectKind::VolumeDeleted)), (1, 1));
}
