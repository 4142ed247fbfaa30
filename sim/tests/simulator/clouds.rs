use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rekindle_sim::{Cloud, EffectKind, Fault, FaultKind, SameOs, Sim};
use serde_json::{Value, json};

use crate::{Client, pass, start};

fn id_of(sim: &Sim, cloud: Cloud, name: &str) -> String {
    sim.server_named(cloud, name).expect("a server of the default fleet").id
}

fn reinstall(attributes: Value) -> Value {
    json!({"data": {"type": "reinstalls", "attributes": attributes}})
}

#[tokio::test(start_paused = true)]
async fn every_cloud_refuses_a_wrong_token() {
    for (cloud, path) in Cloud::ALL.into_iter().zip(["/servers", "/servers", "/instances", "/servers"]) {
        let (_, client) = start(cloud);
        assert_eq!(client.get(path).await.status, 200);
        assert_eq!(Client { token: "wrong".into(), ..client }.get(path).await.status, 401);
    }
}

#[tokio::test(start_paused = true)]
async fn latitude_and_vultr_limit_requests_over_a_window() {
    let limits = [
        (Cloud::Latitude, "GET", "/tags", 60, 60.0),
        (Cloud::Latitude, "POST", "/servers/sv_1/lock", 20, 60.0),
        (Cloud::Vultr, "GET", "/os", 30, 1.0),
    ];
    for (cloud, method, path, limit, window) in limits {
        let (_, client) = start(cloud);
        for _ in 0..limit {
            assert_eq!(client.send(method, path, Value::Null).await.status, 200);
        }
        pass(window - 0.5).await;
        assert_eq!(client.send(method, path, Value::Null).await.status, 429);
        pass(0.5).await;
        assert_eq!(client.send(method, path, Value::Null).await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_latitude_reinstall_first_shows_the_previous_result() {
    let (sim, client) = start(Cloud::Latitude);
    sim.add_fault(Fault::new(FaultKind::JobFails));
    for (first, last) in [("on", "failed_deployment"), ("failed_deployment", "on")] {
        assert_eq!(client.send("POST", "/servers/sv_1/reinstall", reinstall(json!({}))).await.status, 201);
        let again = client.send("POST", "/servers/sv_1/reinstall", reinstall(json!({}))).await;
        assert_eq!(again.body["errors"][0]["code"], "SERVER_BEING_PROVISIONED");
        assert_eq!(
            client.course("/servers/sv_1", "/data/attributes/status").await,
            [first, "disk_erasing", "deploying", last]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_omitted_raid_level_is_dropped_unless_the_option_keeps_it() {
    for kept in [false, true] {
        let (sim, client) = start(Cloud::Latitude);
        sim.configure(|options| options.latitude.omitted_raid_kept = kept);
        client.send("POST", "/servers/sv_1/reinstall", reinstall(json!({}))).await;
        let server = sim.server("sv_1").unwrap();
        assert_eq!((server.raid.is_some(), server.user_data.is_some()), (kept, true));
    }
}

#[tokio::test(start_paused = true)]
async fn latitude_refuses_a_reinstall_that_cannot_work() {
    let (sim, client) = start(Cloud::Latitude);
    let bodies = [
        json!({"operating_system": "ipxe"}),
        json!({"operating_system": "ubuntu24_ml_in_a_box"}),
        json!({"operating_system": "rhel8", "user_data": "ud_1"}),
        json!({"user_data": "#cloud-config"}),
        json!({"ssh_keys": ["deploy"]}),
        json!({"raid": "raid-1", "disk_layout": [{"count": 2, "role": "os"}]}),
    ];
    for body in bodies {
        assert_eq!(client.send("POST", "/servers/sv_1/reinstall", reinstall(body)).await.status, 422);
    }
    assert_eq!(client.send("POST", "/servers/sv_4/reinstall", reinstall(json!({}))).await.status, 423);
    assert_eq!(sim.ledger().effects, []);
}

#[tokio::test(start_paused = true)]
async fn a_vultr_patch_wipes_only_when_it_changes_the_os() {
    let cases = [
        (json!({"user_data": "aGk="}), SameOs::Reinstalls, 0),
        (json!({"os_id": 2136}), SameOs::Ignored, 1),
        (json!({"os_id": 2284}), SameOs::Ignored, 0),
        (json!({"os_id": 2284}), SameOs::Refused, 0),
        (json!({"os_id": 2284}), SameOs::Reinstalls, 1),
    ];
    for (body, same_os, wipes) in cases {
        let (sim, client) = start(Cloud::Vultr);
        sim.configure(|options| options.vultr.same_os_patch = same_os);
        let id = id_of(&sim, Cloud::Vultr, "vm-1");
        client.send("PATCH", &format!("/instances/{id}"), body).await;
        assert_eq!(sim.wipes_of(&id), wipes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_vultr_server_is_locked_while_it_still_reads_ok() {
    for (hidden, course) in [(false, &["ok", "locked", "installingbooting", "ok"][..]), (true, &["ok"])] {
        let (sim, client) = start(Cloud::Vultr);
        sim.configure(|options| options.hide_transitions = hidden);
        let path = format!("/instances/{}", id_of(&sim, Cloud::Vultr, "vm-1"));
        assert_eq!(client.send("POST", &format!("{path}/reinstall"), Value::Null).await.status, 202);
        let again = client.send("POST", &format!("{path}/reinstall"), Value::Null).await;
        assert!(again.status == 500 && again.body["error"].as_str().unwrap().contains("Server is currently locked"));
        assert_eq!(client.course(&path, "/instance/server_status").await, course);
    }
}

#[tokio::test(start_paused = true)]
async fn a_vultr_reinstall_that_does_not_wait_for_new_user_data_takes_the_old() {
    let (sim, client) = start(Cloud::Vultr);
    sim.configure(|options| options.vultr.user_data_lag = Duration::from_secs(1));
    let server = sim.server_named(Cloud::Vultr, "vm-1").unwrap();
    client.send("PATCH", &format!("/instances/{}", server.id), json!({"user_data": "aGk="})).await;
    client.send("POST", &format!("/instances/{}/reinstall", server.id), Value::Null).await;
    assert_eq!(sim.ledger().wipes()[0].user_data, server.user_data);
}

#[tokio::test(start_paused = true)]
async fn vultr_cursors_walk_the_whole_list() {
    let (_, client) = start(Cloud::Vultr);
    let (mut labels, mut cursor) = (Vec::new(), String::new());
    while labels.is_empty() || !cursor.is_empty() {
        let body = client.get(&format!("/instances?per_page=2&cursor={cursor}")).await.body;
        labels.extend(body["instances"].as_array().unwrap().iter().map(|instance| instance["label"].clone()));
        cursor = form_urlencoded::byte_serialize(body["meta"]["links"]["next"].as_str().unwrap().as_bytes()).collect();
    }
    assert_eq!(labels, ["vm-1", "vm-2", "vm-3", "twin", "twin"]);
}

#[tokio::test(start_paused = true)]
async fn deleting_a_stackit_server_takes_unprotected_volumes_and_implicit_nics_along() {
    for (name, volumes_lost, nic_status) in [("app-1", 0, 200), ("app-2", 2, 200), ("app-3", 0, 404)] {
        let (sim, client) = start(Cloud::Stackit);
        let id = id_of(&sim, Cloud::Stackit, name);
        let nic = client.get(&format!("/servers/{id}/nics")).await.body["items"][0]["id"].clone();
        client.send("DELETE", &format!("/servers/{id}"), Value::Null).await;
        assert_eq!(client.course(&format!("/servers/{id}"), "/status").await, ["ACTIVE", "DELETING", "absent"]);
        assert_eq!((sim.wipes_of(&id), sim.ledger().effects_of(EffectKind::VolumeDeleted).len()), (1, volumes_lost));
        assert_eq!(client.get(&format!("/nics/{}", nic.as_str().unwrap())).await.status, nic_status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stackit_server_comes_back_from_its_boot_volume_after_a_failed_create() {
    let (sim, client) = start(Cloud::Stackit);
    let old = sim.server_named(Cloud::Stackit, "app-1").unwrap();
    let before = client.get(&format!("/servers/{}?details=true", old.id)).await.body;
    let create = json!({
        "name": "app-1", "machineType": "g2i.1", "networking": {"nicIds": [before["nics"][0]["nicId"]]},
        "bootVolume": {"source": {"type": "volume", "id": before["bootVolume"]["id"]}}, "volumes": old.volumes,
    });
    assert_eq!(client.send("POST", "/servers", create.clone()).await.status, 400, "the NIC is still in use");
    sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/servers"));
    let mut id = old.id;
    for end in ["ERROR", "ACTIVE"] {
        client.send("DELETE", &format!("/servers/{id}"), Value::Null).await;
        pass(5.0).await;
        id = client.send("POST", "/servers", create.clone()).await.body["id"].as_str().unwrap().into();
        assert_eq!(client.course(&format!("/servers/{id}"), "/status").await, ["CREATING", end]);
    }
    let new = sim.server(&id).unwrap();
    assert_eq!((new.ip, new.image, new.volumes), (old.ip, old.image, old.volumes));
    assert!(sim.ledger().wipes().iter().all(|delete| delete.guest_back.is_some()));
    assert_eq!(sim.ledger().most_down_at_once(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_stackit_token_endpoint_refuses_an_assertion_that_the_key_did_not_sign() {
    let sim = Sim::default();
    let mut claims = sim.stackit_key().parse::<Value>().unwrap()["credentials"].take();
    (claims["jti"], claims["iat"], claims["exp"]) = (json!("1"), json!(1), json!(u32::MAX));
    let parts = [json!({"alg": "RS512", "kid": claims["kid"]}), claims, json!("unsigned")];
    let assertion = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let form = format!("grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion={assertion}");
    let request = http::Request::post("/token").header("content-type", "application/x-www-form-urlencoded");
    let reply = sim.handle(request.body(form.into()).unwrap()).await.unwrap();
    assert!(reply.status() == 400 && String::from_utf8_lossy(reply.body()).contains("not signed"));
}
