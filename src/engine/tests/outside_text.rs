//! Text that comes from a cloud: its errors show no user data, and its names stay names.

use base64::prelude::{BASE64_STANDARD, Engine};
use rekindle_sim::{Cloud, Fault, FaultKind, Server};
use serde_json::{Value, json};

use super::rig::{Expect, Rig};
use crate::api::State;

const SECRET: &str = "hunter2pw";
const PLAIN: &str = "#cloud-config\npassword: \"hunter2pw\"\n";
/// [`PLAIN`], as gzip in base64.
const GZIP: &str = "H4sIAAAAAAACA1NOzskvTdFNzs9Ly0znKkgsLi7PL0qxUlDKKM0rSS0yKihX4gIAMzY10iQAAAA=";

fn error_of(cloud: Cloud, said: &str) -> FaultKind {
    let body = match cloud {
        Cloud::Hetzner => json!({"error": {"code": "invalid_input", "message": said}}),
        Cloud::Latitude => json!({"errors": [{"detail": said}]}),
        Cloud::Vultr => json!({"error": said, "status": 400}),
        Cloud::Stackit => json!({"code": 400, "msg": said}),
    };
    FaultKind::Reply { status: 400, body: body.to_string() }
}

/// Runs a wipe whose every write is refused with these words. Returns all that is shown and stored of the run.
async fn refused_with(rig: &Rig, cloud: Cloud, said: &str, mut input: Value) -> String {
    let (action, name) = match cloud {
        Cloud::Hetzner => ("server_rebuild", "web-1"),
        Cloud::Latitude => ("server_reinstall", "metal-1"),
        Cloud::Vultr => ("server_rebuild", "vm-1"),
        Cloud::Stackit => ("server_recreate", "app-1"),
    };
    input["server_name"] = name.into();
    if cloud == Cloud::Stackit {
        input["config_drive"] = true.into();
    }
    rig.sim.add_fault(Fault { writes_only: true, count: None, ..Fault::new(error_of(cloud, &format!("bad {said}"))) });
    let run = rig.run(action, input).await;
    assert!(run.message.contains("said: bad "), "{run:#?}");
    assert!(!rig.sim.ledger().writes().is_empty());
    format!("{}{}", json!(run), rig.dump("run.").await)
}

#[tokio::test(start_paused = true)]
async fn no_clouds_error_shows_user_data_however_it_was_given_or_quoted() {
    let base64 = BASE64_STANDARD.encode(PLAIN);
    let said = format!("{PLAIN} or {} or {base64} or {GZIP} or {SECRET}", json!(PLAIN));
    for cloud in Cloud::ALL {
        for given in [PLAIN, &base64, GZIP] {
            let shown = refused_with(&Rig::new(cloud), cloud, &said, json!({"user_data": given})).await;
            for secret in [SECRET, &base64[20..40], &GZIP[20..40]] {
                assert!(!shown.contains(secret), "{cloud:?}: {shown}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_does_not_show_the_user_data_that_was_kept_from_the_old_server() {
    let rig = Rig::new(Cloud::Stackit);
    let id = rig.sim.server_named(Cloud::Stackit, "app-1").unwrap().id;
    rig.sim.change_server(&id, |server| server.user_data = Some(PLAIN.into()));
    let shown = refused_with(&rig, Cloud::Stackit, PLAIN, json!({})).await;
    assert!(!shown.contains(SECRET), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_would_lead_ready_url_elsewhere_is_refused_before_the_wipe() {
    for name in ["..", "."] {
        let rig = Rig::new(Cloud::Vultr);
        let id = rig.sim.add_server(Server::on(Cloud::Vultr).named(name));
        let input = json!({"server_id": id, "ready_url": "http://127.0.0.1:9/nodes/{name}/ready"});
        rig.run("server_rebuild", input).await.is(State::Refused, "another address");
        assert!(rig.sim.ledger().writes().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_the_cloud_reports_cannot_change_the_path_that_it_is_put_into() {
    for (keypair, asked) in [("../projects?a", Some("/v2/keypairs/..%2Fprojects%3Fa")), ("..", None)] {
        let rig = Rig::new(Cloud::Stackit);
        let id = rig.sim.add_server(Server { ssh_keys: vec![keypair.into()], ..Server::on(Cloud::Stackit) });
        rig.run("server_recreate", json!({"server_id": id, "config_drive": true, "dry_run": true})).await;
        let ledger = rig.sim.ledger();
        let paths: Vec<_> = ledger.requests_to("GET", "/keypairs").iter().map(|request| request.path.clone()).collect();
        assert_eq!(paths, Vec::from_iter(asked));
    }
}
