//! Signing in with a service account's key.

use super::*;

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
