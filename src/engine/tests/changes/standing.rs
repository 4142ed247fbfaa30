use std::time::Duration;

use rekindle_sim::{Fault, FaultKind};

use super::*;
use crate::api::{Act, AdoptOutcome, AdoptRequest, Standing, StatusQuery};

fn pool_of(image: &str, word: &str) -> String {
    format!("{KEEP_TWO}{NODES}input = {{ image = '{image}', user_data = {:?} }}\n", script(word))
}

async fn standings(rig: &Rig, live: bool) -> Vec<Standing> {
    let status = rig.command().status(StatusQuery { live, ..Default::default() }).await.unwrap();
    assert_eq!(status.errors, []);
    status.servers.iter().map(|server| server.standing).collect()
}

async fn adopt(rig: &Rig, request: AdoptRequest) -> Vec<AdoptOutcome> {
    let adoption = rig.command().adopt("nodes", request, "tester").await.unwrap();
    adoption.servers.iter().map(|server| server.outcome).collect()
}

async fn converge(rig: &Rig) -> Run {
    rig.run(ROLLOUT, json!({"action": REBUILD, "pool": "nodes", "from_pool": true, "if_changed": true})).await
}

#[tokio::test(start_paused = true)]
async fn adopted_servers_are_not_wiped_can_go_back_and_one_with_another_image_is_refused() {
    use AdoptOutcome::{Adopted, Current, Refused};
    let (mut rig, ids) = nodes(&pool_of("debian-12", "a"), 3);
    for (id, image) in ids.iter().zip(["debian-12", "debian-12", "debian-13"]) {
        rig.sim.change_server(id, |server| server.image = image.into());
    }
    // What was done to it before does not count against the person's word.
    rig.sim.wipe_elsewhere(&ids[0]);
    tokio::time::sleep(Duration::from_secs(60)).await;

    assert_eq!(adopt(&rig, AdoptRequest { dry_run: true, ..Default::default() }).await, [Adopted, Adopted, Refused]);
    assert_eq!((standings(&rig, false).await, rig.keys("audit.").await), (vec![Standing::Unknown; 3], vec![]));
    let first = AdoptRequest { server_ids: Some(vec![ids[0].clone()]), reason: Some("checked".into()), dry_run: false };
    assert_eq!(adopt(&rig, first).await, [Adopted]);
    assert_eq!(adopt(&rig, Default::default()).await, [Current, Adopted, Refused]);
    assert!(rig.sim.ledger().writes().is_empty());

    converge(&rig).await.is(State::Succeeded, "2 unchanged");
    assert_eq!((rig.wiped(), standings(&rig, true).await), (vec!["node-3".into()], vec![Standing::Current; 3]));
    let status = rig.command().status(Default::default()).await.unwrap().servers.remove(0);
    assert_eq!((status.adopted_by.as_deref(), status.run_id), (Some("tester"), None));
    let audit = rig.command().audit(Default::default()).await.unwrap().entries;
    let logged: Vec<_> = audit.iter().map(|it| (it.what, &it.server_ids[..], it.reason.as_deref())).collect();
    assert_eq!(logged, [(Act::Adopt, &ids[1..2], None), (Act::Adopt, &ids[..1], Some("checked"))]);

    rig.config = pool_of("debian-13", "b");
    roll_back(&rig, &converge(&rig).await.id).await.unwrap().is(State::Succeeded, "3 of 3");
    assert_eq!(installs(&rig, 4), Vec::from_iter(ids.iter().map(|id| install(id, "debian-12", "a"))));
}

#[tokio::test(start_paused = true)]
async fn adoption_needs_an_input_a_member_and_a_server_at_rest() {
    let (mut rig, ids) = nodes(NODES, 1);
    let error = async |rig: &Rig, id: &str| {
        let request = AdoptRequest { server_ids: Some(vec![id.into()]), ..Default::default() };
        rig.command().adopt("nodes", request, "tester").await.unwrap_err().to_string()
    };
    assert!(error(&rig, &ids[0]).await.contains("has no `input`"));
    rig.config = pool_of("debian-12", "a");
    assert!(error(&rig, "42").await.contains("not a member of pool nodes"));

    let command = rig.command();
    let id = command.begin(REBUILD, json!({"server_id": ids[0], "image": "debian-12"})).await.id;
    command.until(&id, |run| run.changed).await;
    assert_eq!(adopt(&rig, Default::default()).await, [AdoptOutcome::Refused]);
}

#[tokio::test(start_paused = true)]
async fn drifted_gone_and_no_pool_are_not_current() {
    use Standing::{Current, Drifted, Gone, NoPool};
    let (rig, ids) = nodes(&pool_of("debian-12", "a"), 4);
    converge(&rig).await.is(State::Succeeded, "4 of 4");
    rig.sim.wipe_elsewhere(&ids[1]);
    rig.sim.delete_server(&ids[2]);
    rig.sim.change_server(&ids[3], |server| server.labels.clear());
    tokio::time::sleep(Duration::from_secs(60)).await;
    let stored = rig.dump("server.").await;

    assert_eq!(standings(&rig, false).await, [Current, Current, Gone, NoPool]);
    assert_eq!(standings(&rig, true).await, [Current, Drifted, Gone, NoPool]);
    let by_daemon = rig.daemon().status(StatusQuery { live: true, ..Default::default() }).await.unwrap();
    assert_eq!((by_daemon.servers.len(), rig.dump("server.").await), (4, stored));

    converge(&rig).await.is(State::Succeeded, "1 unchanged");
    assert_eq!(standings(&rig, true).await, [Current, Current, Gone, NoPool]);
}

#[tokio::test(start_paused = true)]
async fn another_image_is_drift_and_if_changed_puts_it_right() {
    // On STACKIT, a server cannot get another image under the same id.
    for kind in KINDS.iter().filter(|kind| kind.cloud != Cloud::Stackit) {
        let rig = kind.rig("");
        kind.run(&rig, kind.input(1, "a")).await;
        let other = kind.server(&rig).image;
        kind.run(&rig, kind.input(0, "a")).await;
        kind.wait_out_rate_limit().await;
        assert_eq!(standings(&rig, true).await, [Standing::Current], "{:?}", kind.cloud);

        rig.sim.change_server(&kind.server(&rig).id, |server| server.image = other);

        assert_eq!(standings(&rig, true).await, [Standing::Drifted], "{:?}", kind.cloud);
        let mut input = kind.input(0, "a");
        input["if_changed"] = true.into();
        kind.run(&rig, input).await.is(State::Succeeded, "fresh install");
    }
}

#[tokio::test(start_paused = true)]
async fn the_reason_for_an_adoption_is_held_to_the_rules_for_that_of_a_run() {
    let (rig, _) = nodes(&pool_of("debian-12", "a"), 1);
    for (reason, cause) in [(" ", "is empty"), ("a\nb", "line break"), (&"a".repeat(4097), "limit of 4096 bytes")] {
        let request = AdoptRequest { reason: Some(reason.into()), ..Default::default() };
        let error = rig.command().adopt("nodes", request, "tester").await.unwrap_err().to_string();
        assert!(error.starts_with("`reason`") && error.contains(cause), "{error}");
    }
    assert!(rig.keys("audit.").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_adoption_names_both_images() {
    let (rig, ids) = nodes(&pool_of("debian-12", "a"), 1);
    rig.sim.change_server(&ids[0], |server| server.image = "debian-13".into());
    let refused = rig.command().adopt("nodes", Default::default(), "tester").await.unwrap().servers.remove(0);
    let message = refused.message.unwrap();
    assert!(message.contains("in image: debian-13 (") && message.contains("), not debian-12;"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn user_data_that_was_edited_at_the_cloud_is_drift_and_is_not_adopted() {
    let kind = &KINDS[1];
    let mut rig = kind.rig("");
    let id = kind.server(&rig).id;
    rig.config = format!("[pools.nodes]\nserver_ids = ['{id}']\ninput = {{ user_data = {:?} }}", script("a"));
    kind.run(&rig, kind.input(0, "a")).await;
    rig.sim.change_server(&id, |server| server.user_data = Some(script("edited")));
    assert_eq!(standings(&rig, true).await, [Standing::Drifted]);
    assert_eq!(adopt(&rig, Default::default()).await, [AdoptOutcome::Refused]);
}

#[tokio::test(start_paused = true)]
async fn a_new_label_behind_a_placeholder_is_behind() {
    let (rig, ids) = nodes(&pool_of("debian-12", "{{ rekindle.label.zone }}"), 1);
    let set_zone = |zone: &str| rig.sim.change_server(&ids[0], |it| _ = it.labels.insert("zone".into(), zone.into()));
    set_zone("a");
    converge(&rig).await.is(State::Succeeded, "1 of 1");
    assert_eq!(standings(&rig, true).await, [Standing::Current]);
    set_zone("b");
    assert_eq!(standings(&rig, true).await, [Standing::Behind]);
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_fails_or_hangs_hides_only_its_own_pool() {
    for failure in [FaultKind::Reply { status: 500, body: "{}".into() }, FaultKind::Delay(Duration::from_secs(600))] {
        let (mut rig, _) = nodes("", 2);
        rig.env.extend(rig.sim.env_for(Cloud::Vultr, "http://127.0.0.1:9"));
        let vm = KINDS[1].server(&rig).id;
        rig.run(REBUILD, json!({"account": "vultr", "server_id": vm})).await.is(State::Succeeded, "");
        rig.config = format!("{NODES}account = 'hetzner'\n[pools.a]\naccount = 'vultr'\nserver_ids = ['{vm}']");
        rig.sim.add_fault(Fault::new(failure).cloud(Cloud::Vultr).always());

        let status = rig.command().status(Default::default()).await.unwrap();

        assert_eq!(Vec::from_iter(status.servers.iter().map(|it| &it.server_name)), ["node-1", "node-2"]);
        assert_eq!(Vec::from_iter(status.errors.iter().map(|error| error.pool.as_deref())), [Some("a")]);
        assert!(rig.command().status(StatusQuery::of("a")).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn freezes_and_resets_are_logged_with_who_and_when() {
    let (rig, ids) = nodes(NODES, 1);
    rig.run(REBUILD, json!({"server_id": ids[0], "user_data": script("poison")})).await.is(State::Failed, "");
    let command = rig.command();
    for number in 0..101 {
        command.set_freeze(number % 2 == 0, &format!("token-{number}")).await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let now = rig.clock.now();
    command.reset_pool("nodes", "last").await.unwrap();

    let first = command.audit(Default::default()).await.unwrap();
    let reset = &first.entries[0];
    assert_eq!((reset.what, &*reset.by, &reset.server_ids), (Act::Reset, "last", &ids));
    assert!((reset.at - now).num_seconds() == 0 && first.entries.len() == 100);
    let rest = command.audit(crate::api::AuditQuery { cursor: first.next }).await.unwrap();
    let logged: Vec<_> = rest.entries.iter().map(|entry| (entry.what, &*entry.by)).collect();
    assert_eq!((logged, rest.next), (vec![(Act::Unfreeze, "token-1"), (Act::Freeze, "token-0")], None));
}

#[tokio::test(start_paused = true)]
async fn a_reason_is_shown_also_by_members_and_makes_no_second_wipe() {
    let (rig, _) = nodes(NODES, 1);
    let command = rig.command();
    let rollout = |reason: &str| json!({"action": REBUILD, "pool": "nodes", "reason": reason});
    let id = command.begin(ROLLOUT, rollout("a new kernel")).await.id;
    assert_eq!(command.begin(ROLLOUT, rollout("something else")).await.id, id);
    let member = command.settled(&id).await.members.remove(0).run_id.unwrap();
    assert_eq!((command.run(&member).await.unwrap().reason.as_deref(), rig.wiped().len()), (Some("a new kernel"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_server_whose_install_has_failed_or_is_under_way_is_neither_current_nor_adopted() {
    for (kind, status) in KINDS.iter().zip([None, None, Some("failed_deployment"), Some("ERROR")]) {
        let mut rig = kind.rig("");
        kind.run(&rig, kind.input(0, "a")).await;
        let id = kind.server(&rig).id;
        rig.config = format!("[pools.nodes]\nserver_ids = ['{id}']\ninput = {{ user_data = {:?} }}", script("a"));
        kind.wait_out_rate_limit().await;
        rig.sim.configure(|options| options.durations.wipe = Duration::from_secs(600));
        match status {
            Some(status) => rig.sim.change_server(&id, |server| server.status = Some(status.into())),
            None => rig.sim.wipe_elsewhere(&id),
        };
        tokio::time::sleep(Duration::from_secs(30)).await;
        assert_eq!(standings(&rig, true).await, [Standing::Drifted], "{:?}", kind.cloud);
        assert_eq!(adopt(&rig, Default::default()).await, [AdoptOutcome::Refused], "{:?}", kind.cloud);
    }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_keeps_the_last_requests_from_a_live_status() {
    let (rig, _) = nodes(&pool_of("debian-12", "a"), 2);
    converge(&rig).await;
    rig.sim.spend_hetzner_allowance(3000);
    let requests = rig.sim.ledger().requests.len();
    let status = rig.daemon().status(StatusQuery { live: true, ..Default::default() }).await.unwrap();
    assert!(status.servers.is_empty() && status.errors[0].message.contains("kept for runs"), "{status:?}");
    assert_eq!(rig.sim.ledger().requests.len(), requests + 1);
}
