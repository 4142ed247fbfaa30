//! `server_recreate` and `server_power` on STACKIT.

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

#[tokio::test(start_paused = true)]
async fn a_recreate_keeps_what_the_server_had_and_reports_its_new_id() {
    let (rig, old) = fragile(|_| {});
    let before = get(&rig.sim, &format!("/servers/{}?details=true", old.id)).await;
    let run = recreate(&rig, json!({})).await;
    run.is(State::Succeeded, "Debian 12");
    let new = assert_recreated(&rig.sim, &old);
    assert_eq!(flags(&rig.sim, &new.id).await, [true; 3]);
    let after = get(&rig.sim, &format!("/servers/{}?details=true", new.id)).await;
    for field in
        ["name", "machineType", "availabilityZone", "affinityGroup", "metadata", "serviceAccountMails", "agent"]
    {
        assert_eq!(before[field], after[field], "{field}");
    }
    for field in ["networkId", "ipv4", "ipv6", "publicIp", "securityGroups", "allowedAddresses", "nicSecurity"] {
        assert_eq!(before["nics"][0][field], after["nics"][0][field], "{field}");
    }
    let project = rig.sim.options().stackit.project_id;
    let block = format!("import {{\n  to = stackit_server.fragile\n  id = \"{project},eu01,{}\"\n}}", new.id);
    let boot = &before["bootVolume"]["id"];
    assert_eq!(json!(run.output), json!({"new_server_id": new.id, "import_block": block, "old_boot_volume_id": boot}));
    assert_eq!(get(&rig.sim, &format!("/volumes/{}", boot.as_str().unwrap())).await["status"], "AVAILABLE");
    assert_eq!(creates(&rig.sim)[0]["labels"]["rekindle-run"], format!("{}-new", run.id));
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_server_is_recreated_under_either_answer_to_the_open_questions() {
    for configure in [(|_| {}) as fn(&mut Options), contrary, |options: &mut Options| options.hide_transitions = true] {
        for name in ["app-1", "app-2", "app-3", "scratch-1", "fragile"] {
            let (rig, _) = fragile(configure);
            let mut old = only(&rig.sim, name);
            old.labels.retain(|key, _| !key.starts_with("stackit-"));
            recreate(&rig, json!({"server_name": name})).await.is(State::Succeeded, "");
            assert_recreated(&rig.sim, &old);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn omitted_fields_are_carried_over_even_by_a_process_that_never_saw_the_server() {
    let (rig, old) = fragile(|_| {});
    let bytes = vec![0x1f, 0x8b, 0xff, 0x00];
    rig.sim.change_server(&old.id, |it| (it.binary_user_data, it.config_drive) = (Some(bytes.clone()), true));
    let first = rig.command();
    let id = first.begin("server_recreate", json!({"server_id": old.id})).await.id;
    until_step(&first, &id, "delete the old server").await;
    drop(first);
    assert!(rig.dump("data.").await.contains("H4v/AA==") && !rig.dump("run.").await.contains("H4v/AA=="));
    let second = rig.command();
    sleep(Duration::from_secs(10)).await;
    second.resume(None).await.unwrap();
    second.settled(&id).await.is(State::Succeeded, "Ubuntu 24.04");
    let new = assert_kept(&rig.sim, &old);
    assert_eq!((new.binary_user_data, new.config_drive), (Some(bytes), true));
    second.close().await;
    assert!(!rig.dump("").await.contains("H4v/AA=="));
}

#[tokio::test(start_paused = true)]
async fn what_would_fail_later_is_refused_before_any_write() {
    type Setup = fn(&Sim, &str);
    let nothing: Setup = |_, _| {};
    let cases: [(Value, Setup, &str); 13] = [
        (json!({"image": "Debian"}), nothing, "no image"),
        (json!({"image": "golden"}), nothing, "2 images are named"),
        (json!({"image": "large"}), nothing, "needs a disk of"),
        (json!({"image": "hungry"}), nothing, "MB of memory"),
        (json!({"image": "importing"}), nothing, "not AVAILABLE"),
        (json!({"user_data": format!("#!/bin/sh\n#{}", "x".repeat(49_140))}), nothing, "limit of 49149 bytes"),
        (json!({"image": null}), |sim, _| sim.add_fault(not_found("/images/")), "give `image`"),
        (json!({}), |sim, _| sim.add_fault(not_found("/keypairs/")), "no keypair deploy"),
        (json!({}), |sim, _| sim.add_fault(not_found("/machine-types/")), "no longer offered"),
        (json!({}), |sim, _| sim.configure(|it| it.stackit.gigabyte_quota = 50), "quota of gigabytes"),
        (json!({"config_drive": null}), |sim, _| sim.configure(contrary), "give `config_drive`"),
        (
            json!({}),
            |sim, id| assert!(sim.change_server(id, |it| it.status = Some("DELETING".into()))),
            "did not start",
        ),
        (
            json!({}),
            |sim, id| assert!(sim.change_server(id, |it| *it = it.clone().label("rekindle-run", "x"))),
            "has not finished",
        ),
    ];
    fn not_found(path: &str) -> Fault {
        Fault::new(FaultKind::Reply { status: 404, body: String::new() }).on("GET", path).always()
    }
    for (more, setup, cause) in cases {
        let (rig, old) = fragile(|_| {});
        setup(&rig.sim, &old.id);
        recreate(&rig, more).await.is(State::Refused, cause);
        assert!(rig.sim.ledger().writes().is_empty(), "{cause}");
    }
    let (rig, old) = fragile(|_| {});
    rig.run("server_rebuild", json!({"server_id": old.id})).await.is(State::Refused, "use server_recreate");
    recreate(&rig, json!({"dry_run": true})).await.is(State::Skipped, "every check passed");
    assert!(rig.sim.ledger().writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_server_is_adopted_only_when_its_config_drive_is_seen_to_match() {
    for (has, echoed, ends) in
        [(true, true, State::Skipped), (false, true, State::Succeeded), (true, false, State::Succeeded)]
    {
        let (rig, old) = fragile(|options| options.stackit.config_drive_echoed = echoed);
        rig.sim.change_server(&old.id, |server| server.config_drive = has);
        let same = json!({"image": "Ubuntu 24.04", "user_data": OLD_SCRIPT.replace('\n', "\r\n"), "if_changed": true});
        recreate(&rig, same.clone()).await.is(ends, "");
        // The revision has followed the server, so even a config drive that cannot be read is now known.
        recreate(&rig, same).await.is(State::Skipped, "already at revision");
        assert_eq!(count(&rig.sim, EffectKind::Create), usize::from(ends == State::Succeeded));
        recreate(&rig, json!({"if_changed": true})).await.is(State::Succeeded, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_create_brings_the_server_back_from_its_old_boot_volume() {
    for configure in
        [(|_| {}) as fn(&mut Options), |options: &mut Options| options.stackit.boot_attachment_patchable = false]
    {
        for kind in [FaultKind::NoCapacity, FaultKind::JobFails] {
            let (rig, old) = fragile(configure);
            let boot = get(&rig.sim, &format!("/servers/{}", old.id)).await["bootVolume"]["id"].clone();
            rig.sim.add_fault(on_create(kind));
            let run = recreate(&rig, json!({"delete_old_boot_volume": true})).await;
            run.is(State::Failed, "brought back from its old boot volume");
            let back = assert_as_it_was(&rig.sim, &old);
            assert_eq!(run.output["new_server_id"], back.id);
            assert!(run.output["import_block"].as_str().unwrap().contains(&back.id));
            let source = creates(&rig.sim)[1]["bootVolume"]["source"]["id"].clone();
            let volume = get(&rig.sim, &format!("/volumes/{}", source.as_str().unwrap())).await;
            assert!(source == boot || volume["source"]["id"] == boot);
            assert_eq!(rig.keys("lock.").await, [""; 0]);
            rig.control(&run.id, Control::Retry).await.is(State::Succeeded, "Debian 12");
            assert_eq!(assert_kept(&rig.sim, &old).image, "Debian 12");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_be_brought_back_keeps_its_run_open_until_it_can() {
    let (rig, old) = fragile(|_| {});
    rig.sim.add_fault(on_create(FaultKind::NoCapacity).always());
    let run = recreate(&rig, json!({})).await;
    run.is(State::NeedsAttention, "could not be brought back");
    rig.control(&run.id, RESEND).await.is(State::NeedsAttention, "could not be brought back");
    assert_eq!(count(&rig.sim, EffectKind::VolumeDeleted), 0);
    rig.sim.clear_faults();
    rig.control(&run.id, RESEND).await.is(State::Succeeded, "");
    assert_recreated(&rig.sim, &old);
}

#[tokio::test(start_paused = true)]
async fn any_number_of_resolutions_leaves_a_way_to_bring_the_server_back() {
    let rig = Rig::new(Cloud::Stackit);
    let old = only(&rig.sim, "app-1");
    rig.sim.add_fault(on_create(FaultKind::NoCapacity).always());
    let run = recreate(&rig, json!({"server_name": old.name})).await;
    for control in [RESEND, RESEND, Control::Resolve(Resolution::Applied), RESEND, RESEND] {
        rig.control(&run.id, control).await.is(State::NeedsAttention, "could not be brought back");
    }
    rig.sim.clear_faults();
    rig.control(&run.id, RESEND).await.is(State::Succeeded, "");
    assert_recreated(&rig.sim, &old);
}

#[tokio::test(start_paused = true)]
async fn two_stores_that_recreate_one_server_lose_no_volume_and_delete_it_at_most_once() {
    for delay in (0..40).map(|step| Duration::from_millis(step * step * 5)) {
        let (rig, old) = fragile(|_| {});
        let other =
            Rig { store: Default::default(), sim: rig.sim.clone(), env: rig.env.clone(), config: String::new(), ..rig };
        let by_id = json!({"server_name": null, "server_id": old.id});
        let later = async {
            sleep(delay).await;
            recreate(&other, by_id.clone()).await
        };
        let runs: [Run; 2] = tokio::join!(recreate(&rig, by_id.clone()), later).into();
        assert!(runs.iter().all(|run| run.state.is_final()), "after {delay:?}: {runs:#?}");
        assert_kept(&rig.sim, &old);
        let succeeded = runs.iter().filter(|run| run.state == State::Succeeded).count();
        assert_eq!(rig.sim.ledger().requests_to("DELETE", "/servers/").len(), succeeded, "after {delay:?}: {runs:#?}");
        assert!(succeeded <= 1);
    }
}

#[tokio::test(start_paused = true)]
async fn turning_back_dooms_no_volume_of_a_server_that_someone_is_deleting() {
    let (rig, old) = fragile(|_| {});
    let command = rig.command();
    let id = command.begin("server_recreate", input(json!({}))).await.id;
    until_step(&command, &id, "create the boot volume").await;
    rig.sim.change_server(&old.id, |server| server.status = Some("DELETING".into()));
    command.settled(&id).await.is(State::Failed, "did not start");
    assert_eq!(flags(&rig.sim, &old.id).await, [false; 3]);
    let same = json!({"image": "Ubuntu 24.04", "user_data": null, "config_drive": null, "if_changed": true});
    recreate(&rig, same).await.is(State::Refused, "did not start");
}

#[tokio::test(start_paused = true)]
async fn a_freeze_while_the_server_stops_holds_the_delete_back() {
    for cancel in [false, true] {
        let (rig, old) = fragile(|_| {});
        let command = rig.command();
        let id = command.begin("server_recreate", input(json!({}))).await.id;
        until_step(&command, &id, "shut down").await;
        command.switch_freeze(true, "tester").await.unwrap();
        sleep(Duration::from_secs(60)).await;
        assert!(rig.sim.ledger().requests_to("DELETE", "/servers/").is_empty());
        if cancel {
            command.control(&id, Control::Cancel, "tester").await.unwrap();
            command.settled(&id).await.is(State::Cancelled, "");
            assert_put_back(&rig.sim, &old).await;
        } else {
            command.switch_freeze(false, "tester").await.unwrap();
            command.settled(&id).await.is(State::Succeeded, "");
            assert_recreated(&rig.sim, &old);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn not_even_a_wrong_resolution_makes_a_second_server() {
    let (rig, old) = fragile(|_| {});
    rig.sim.add_fault(on_create(FaultKind::LandsLate { after: Duration::from_secs(100), loss: Loss::BadGateway }));
    let run = recreate(&rig, json!({})).await;
    run.is(State::NeedsAttention, "not sent again");
    rig.control(&run.id, Control::Resolve(Resolution::Applied)).await.is(State::NeedsAttention, "had no effect");
    sleep(Duration::from_secs(100)).await;
    rig.control(&run.id, RESEND).await.is(State::Succeeded, "");
    assert_recreated(&rig.sim, &old);

    // The create was accepted, and only the wait for it ran out.
    let (rig, old) = fragile(|_| {});
    let command = rig.command();
    let id = command.begin("server_recreate", input(json!({"timeout": "1m"}))).await.id;
    until_step(&command, &id, "create the new server").await;
    rig.sim.add_fault(Fault::new(FaultKind::RequestLost(Loss::BadGateway)).always());
    command.settled(&id).await.is(State::NeedsAttention, "timed out");
    rig.sim.clear_faults();
    rig.control(&id, RESEND).await.is(State::Succeeded, "");
    assert_recreated(&rig.sim, &old);
    assert_eq!(creates(&rig.sim).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_before_the_delete_puts_everything_back() {
    for (method, path) in
        [("PATCH", "/volume-attachments"), ("POST", "/volumes"), ("POST", "/stop"), ("DELETE", "/servers")]
    {
        let (rig, old) = fragile(|_| {});
        // Of two PATCHes at least one is for a data volume.
        rig.sim.add_fault(Fault::new(forbidden()).on(method, path).times(if method == "PATCH" { 2 } else { 1 }));
        let run = recreate(&rig, json!({})).await;
        assert!(matches!(run.state, State::Failed | State::Refused) && run.message.contains("not allowed"), "{run:#?}");
        assert_put_back(&rig.sim, &old).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_changed_since_its_record_was_made_is_not_deleted() {
    let (rig, old) = fragile(|_| {});
    let command = rig.command();
    let id = command.begin("server_recreate", input(json!({}))).await.id;
    until_step(&command, &id, "shut down").await;
    rig.sim.change_server(&old.id, |server| *server = server.clone().label("owner", "someone"));
    command.settled(&id).await.is(State::Failed, "changed since it was checked");
    assert_put_back(&rig.sim, &old.label("owner", "someone")).await;
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_or_a_freeze_stops_a_recreate_only_while_the_server_can_be_put_back() {
    for (step, cancel, ends) in [
        ("create the boot volume", true, State::Cancelled),
        ("create the boot volume", false, State::Failed),
        ("shut down", true, State::Cancelled),
        ("delete the old server", true, State::Succeeded),
        ("delete the old server", false, State::Succeeded),
    ] {
        let (rig, old) = fragile(|_| {});
        let command = rig.command();
        let id = command.begin("server_recreate", input(json!({}))).await.id;
        until_step(&command, &id, step).await;
        if cancel {
            command.control(&id, Control::Cancel, "tester").await.unwrap();
        } else {
            command.switch_freeze(true, "tester").await.unwrap();
        }
        command.settled(&id).await.is(ends, "");
        if ends == State::Succeeded {
            assert_recreated(&rig.sim, &old);
        } else {
            assert_put_back(&rig.sim, &old).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_403_is_no_proof_that_the_old_server_is_gone_unless_the_list_agrees() {
    let (rig, _) = fragile(|_| {});
    let command = rig.command();
    let id = command.begin("server_recreate", input(json!({}))).await.id;
    until_step(&command, &id, "delete the old server").await;
    rig.sim.add_fault(Fault::new(forbidden()).on("GET", "/servers").always());
    command.settled(&id).await.is(State::NeedsAttention, "not allowed");
    assert!(creates(&rig.sim).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_error_that_quotes_user_data_does_not_show_it() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let ((rig, _), encoded) = (fragile(|_| {}), BASE64_STANDARD.encode(SCRIPT));
    let body = json!({"code": 400, "msg": format!("invalid userData '{encoded}'")}).to_string();
    rig.sim.add_fault(on_create(FaultKind::Reply { status: 400, body }));
    recreate(&rig, json!({})).await.is(State::Failed, "invalid userData '[hidden]'");
    let stored = rig.dump("run.").await;
    assert!(
        [encoded, BASE64_STANDARD.encode(OLD_SCRIPT), "marker-secret".into()].iter().all(|text| !stored.contains(text))
    );
}

#[tokio::test(start_paused = true)]
async fn the_pool_the_lock_and_the_revision_follow_the_server() {
    for fault in [None, Some(FaultKind::JobFails)] {
        let (rig, old) = fragile(|_| {});
        let other = only(&rig.sim, "app-1").id;
        let rig = rig.configured(&format!("[pools.db]\naccount = 'stackit'\nserver_ids = ['{}', '{other}']\n", old.id));
        fault.iter().for_each(|kind| rig.sim.add_fault(on_create(kind.clone())));
        let daemon = rig.daemon();
        let id = daemon.begin("server_recreate", input(json!({}))).await.id;
        until_step(&daemon, &id, "shut down").await;
        let queued = daemon.begin("server_power", json!({"server_id": old.id, "operation": "reset"})).await.id;
        let role = if fault.is_some() { "restored" } else { "new" };
        until_step(&daemon, &id, &format!("create the {role} server")).await;
        sleep(Duration::from_millis(100)).await;
        let new = only(&rig.sim, "fragile").id;
        assert!(rig.sim.is_busy(&new), "it is followed while it is still being created");
        let (locks, holder) = (rig.dump("lock.").await, format!(r#""holder":"{id}""#));
        assert!(locks.lines().any(|lock| lock.contains(&new) && lock.contains(&holder)), "{locks}");
        assert_eq!(Vec::from_iter(daemon.pool_record("db").await.unwrap().slots.into_keys()), [new.as_str()]);

        let (run, queued) = (daemon.settled(&id).await, daemon.settled(&queued).await);
        assert_eq!(
            (queued.state, queued.server_id.as_ref(), queued.pool.as_deref()),
            (State::Succeeded, Some(&new), Some("db"))
        );
        assert!(queued.finished_at > run.finished_at);
        let late = daemon.perform("server_power", json!({"server_id": old.id, "operation": "reset"})).await;
        late.is(State::Refused, &format!("is now {new}"));
        let again = daemon.perform("server_recreate", input(json!({"if_changed": true}))).await;
        again.is(if fault.is_some() { State::Succeeded } else { State::Skipped }, "");
        let status = daemon.status(Some("db")).await.unwrap();
        let member = status.iter().find(|member| member.server_id == only(&rig.sim, "fragile").id).unwrap();
        assert!(status.len() == 2 && again.revision.is_some() && member.reached == again.revision, "{status:#?}");
        daemon.close().await;
        assert_eq!(rig.keys("lock.").await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleet_shares_its_polls_and_keeps_to_the_budget() {
    const FLEET: usize = 40;
    let durations = Durations::all(Duration::from_secs(30));
    let rig = Rig::with(Cloud::Stackit, Options { durations, ..Options::default() });
    for number in 0..FLEET {
        rig.sim.add_server(Server::on(Cloud::Stackit).named(format!("node-{number}")).label("role", "node"));
    }
    let rollout = json!({
        "action": "server_recreate", "selector": "role=node,!spare", "canary": 0, "batch": FLEET, "config_drive": true,
    });
    rig.run("server_rollout", rollout).await.is(State::Succeeded, "");
    let ledger = rig.sim.ledger();
    assert_eq!((ledger.wipes().len(), ledger.wipes_per_server().len()), (FLEET, FLEET));
    assert_eq!(rig.sim.servers(Cloud::Stackit).iter().filter(|server| server.config_drive).count(), FLEET);
    assert!(ledger.requests.len() <= 15 * FLEET, "{} requests", ledger.requests.len());
    // Writes that waited for one merged read go out together, so the budget holds over a span and not in each second.
    let (span, most) = (Duration::from_secs(4), 4 * 25 + FLEET);
    assert!(ledger.requests.windows(most + 1).all(|run| run[most].at.elapsed - run[0].at.elapsed >= span));
}

#[tokio::test(start_paused = true)]
async fn power_is_proven_as_far_as_stackit_shows_it() {
    for hidden in [false, true] {
        let (rig, old) = fragile(|options| {
            (options.hide_transitions, options.durations.power) = (hidden, Duration::from_secs(4));
        });
        let restart = Some(if hidden { Proof::Accepted } else { Proof::Api });
        let steps = [("on", None), ("reboot", restart), ("reset", restart), ("shutdown", Some(Proof::Api))];
        for (operation, proof) in steps.into_iter().chain([("off", None), ("on", Some(Proof::Api))]) {
            let run = rig.run("server_power", json!({"server_id": old.id, "operation": operation})).await;
            assert!(run.state.is_good() && run.proof == proof && !rig.sim.is_busy(&old.id), "{run:#?}");
        }
        let ledger = rig.sim.ledger();
        let calls =
            ledger.writes().into_iter().map(|it| format!("{}{}", it.path.rsplit('/').next().unwrap(), it.query));
        assert_eq!(Vec::from_iter(calls), ["rebootaction=soft", "rebootaction=hard", "stop", "start"]);
    }
}

fn with_key(lifetime: Duration) -> (Rig, Server) {
    fragile(|options| (options.stackit.key_flow, options.stackit.token_lifetime) = (true, lifetime))
}

fn unauthorized() -> Fault {
    Fault::new(FaultKind::Reply { status: 401, body: r#"{"code": 401, "msg": "expired"}"#.into() })
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_before_it_ends() {
    let (rig, old) = with_key(Duration::from_secs(20));
    rig.sim.configure(|options| options.durations = Durations::all(Duration::from_secs(15)));
    rig.sim.add_fault(Fault::new(FaultKind::RequestLost(Loss::BadGateway)).on("POST", "/token").nth(2));
    recreate(&rig, json!({})).await.is(State::Succeeded, "");
    assert_recreated(&rig.sim, &old);
    let ledger = rig.sim.ledger();
    assert!((3..12).contains(&ledger.requests_to("POST", "/token").len()));
    assert!(ledger.requests.iter().all(|request| request.status != Some(401)));
}

#[tokio::test(start_paused = true)]
async fn a_401_gets_a_new_token_once() {
    let (rig, old) = with_key(Duration::from_secs(3600));
    rig.sim.add_fault(unauthorized().on("DELETE", "/servers"));
    rig.sim.add_fault(unauthorized().on("POST", "/nics"));
    recreate(&rig, json!({})).await.is(State::Succeeded, "");
    assert_recreated(&rig.sim, &old);
    assert_eq!(rig.sim.ledger().requests_to("POST", "/token").len(), 3);

    // Reads that pass in between must not make it a loop.
    for (method, path) in [("GET", "/servers"), ("POST", "/reboot")] {
        let (rig, old) = with_key(Duration::from_secs(3600));
        rig.sim.add_fault(unauthorized().on(method, path).always());
        rig.run("server_power", json!({"server_id": old.id, "operation": "reset"}))
            .await
            .is(State::Refused, "HTTP 401");
        assert_eq!(rig.sim.ledger().requests_to("POST", "/token").len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_read_in_each_form_and_a_bad_one_is_named_but_never_quoted() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (mut rig, _) = with_key(Duration::from_secs(3600));
    let file: Value = serde_json::from_str(&rig.sim.stackit_key()).unwrap();
    let pkcs8 = file["credentials"]["privateKey"].as_str().unwrap();
    let der = BASE64_STANDARD.decode(pkcs8.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap();
    // PKCS#8 is a header of 26 bytes around PKCS#1.
    let pkcs1 = BASE64_STANDARD.encode(&der[26..]);
    let pkcs1 = format!("-----BEGIN RSA PRIVATE KEY-----\r\n{pkcs1}\r\n-----END RSA PRIVATE KEY-----\r\n");
    let with = |field: &str, value: Value| {
        let mut file = file.clone();
        file["credentials"][field] = value;
        file.to_string()
    };
    let cases = [
        (with("privateKey", pkcs1.as_str().into()), None, None),
        (with("privateKey", Value::Null), Some(pkcs8), None),
        (with("privateKey", "MARKER".into()), Some(pkcs1.as_str()), None),
        (with("privateKey", Value::Null), None, Some("holds no private key")),
        (with("privateKey", "MARKER".into()), None, Some("RSA private key")),
        (json!({"credentials": "MARKER"}).to_string(), None, Some("as STACKIT issued it")),
        (with("kid", "unknown".into()), None, Some("was turned down")),
    ];
    for (key, separate, problem) in cases {
        rig.env.insert("STACKIT_SERVICE_ACCOUNT_KEY".into(), key);
        rig.env.insert("STACKIT_PRIVATE_KEY".into(), separate.unwrap_or_default().into());
        match (rig.command().check_account("stackit").await.map_err(|error| error.to_string()), problem) {
            (Ok(()), None) => {}
            (Err(error), Some(problem)) => assert!(error.contains(problem) && !error.contains("MARKER"), "{error}"),
            (result, _) => panic!("expected {problem:?}, got {result:?}"),
        }
    }
}
