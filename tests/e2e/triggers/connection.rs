//! Reaching NATS: outages, credentials and TLS.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use serde_json::json;

use super::*;
use crate::support::{eventually, pem};

fn unready_because(daemon: &Daemon, why: &str) {
    eventually(why, || {
        let reply = daemon.anonymous("GET", "/readyz").send();
        reply.status == 503 && reply.text.contains(why)
    });
}

/// A NATS JWT, as `nsc` would issue it.
fn jwt(issuer: &KeyPair, subject: &KeyPair, nats: Value) -> String {
    let claims = json!({"jti": "1", "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

on_both_servers! {
    fn the_daemon_starts_while_nats_is_down_and_recovers_each_time_it_returns(version) {
        let (world, mut nats) = (World::new(), NatsServer::single(version));
        nats.kill(0);
        let rule = "[[rules]]\nname = 'r'\nsubject = 'sick'\nserver_id = 'event.id'\npool = 'workers'\naction = 'server_rebuild'";
        let daemon = Daemon::start_unready(&world, &format!("{}{WORKERS}{rule}", nats.config_section()));
        for round in 1..=2 {
            unready_because(&daemon, "NATS");
            check(&world).exits(0).says("cannot connect");
            daemon.submit("server_rebuild", rebuild("47"));
            nats.start(0);
            daemon.wait_until_ready();
            let bus = Bus::to(&nats);
            bus.store(REBUILD, None, rebuild("48"));
            bus.wait_until_consumed(REQUESTS);
            bus.publish("sick", json!({"id": 49}));
            assert_all(&finished(&daemon, 3 * round), "succeeded");
            nats.kill(0);
        }
        assert_wiped(&world, &[("47", 2), ("48", 2), ("49", 2)]);
    }

    fn a_token_is_sent_over_mutual_tls_and_only_to_the_trusted_server(version) {
        let mut world = World::new();
        for name in ["server", "daemon"] {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
            world.write(&format!("{name}.crt"), pem("CERTIFICATE", made.cert.der()));
            world.write(&format!("{name}.key"), pem("PRIVATE KEY", &made.signing_key.serialize_der()));
        }
        let [cert, key, clients] = ["server.crt", "server.key", "daemon.crt"].map(|name| world.path(name));
        let tls = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {clients:?}, verify: true, timeout: 30 }}");
        let nats = NatsServer::single_with(version, &format!("{tls}\nauthorization {{ token: right-nats-token, timeout: 30 }}"));
        let config = |trusted| {
            let own = "cert_file = 'daemon.crt'\nkey_file = 'daemon.key'\ntoken_env = 'NATS_TOKEN'";
            format!("{}{own}\nca_file = '{trusted}'{WORKERS}", nats.config_section())
        };
        for (token, trusted, complaint) in [("wrong-nats-token", "server.crt", "authorization"), ("right-nats-token", "daemon.crt", "certificate")] {
            world.set_env("NATS_TOKEN", token);
            let daemon = Daemon::start_unready(&world, &config(trusted));
            unready_because(&daemon, complaint);
            check(&world).exits(2).says(complaint);
            assert!(!daemon.logs().contains("nats-token"));
        }
        Daemon::start(&world, &config("server.crt"));
    }

    fn a_credentials_file_signs_in_even_when_it_was_saved_on_windows(version) {
        let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
        let (account, system) = (KeyPair::new_account(), KeyPair::new_account());
        let unlimited = |names: &str| Value::from_iter(names.split(' ').map(|name| (name, -1)));
        let account_jwt = |key, limits| jwt(&operator, key, json!({"type": "account", "version": 2, "limits": unlimited(limits)}));
        let nats = NatsServer::single_with(version, &format!(
            "operator: {}\nsystem_account: {system_id}\nresolver: MEMORY\nresolver_preload {{ {system_id}: {}, {}: {} }}",
            jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
            account_jwt(&system, "subs data payload conn"),
            account.public_key(),
            account_jwt(&account, "subs data payload conn disk_storage streams consumer"),
            system_id = system.public_key(),
        ));
        let user_jwt = jwt(&account, &user, json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}));
        let block = |label, text| format!("-----BEGIN {label}-----\n{text}\n------END {label}------\n\n");
        let creds = block("NATS USER JWT", user_jwt) + &block("USER NKEY SEED", user.seed().unwrap());

        let world = World::new();
        world.write("daemon.creds", format!("\u{feff}{}", creds.replace('\n', "\r\n")));
        let daemon = Daemon::start(&world, &format!("{}creds_file = 'daemon.creds'{WORKERS}", nats.config_section()));
        let options = async_nats::ConnectOptions::with_credentials(&creds).unwrap();
        Bus::with(async { options.connect(nats.url()).await.unwrap() }).store(REBUILD, None, rebuild("47"));
        assert_all(&finished(&daemon, 1), "succeeded");
    }
}

#[test]
fn without_jetstream_the_daemon_says_so_and_still_answers_requests() {
    let accounts = "accounts { PLAIN { users: [{ user: plain, password: plain }] } }\nno_auth_user: plain";
    let (world, nats) = (World::new(), NatsServer::single_with(NEW, accounts));
    let daemon = Daemon::start_unready(&world, &(nats.config_section() + WORKERS));
    unready_because(&daemon, "not enabled");
    let bus = Bus::with(async { async_nats::connect(nats.url()).await.unwrap() });
    let body = json!({"action": "server_rebuild", "input": rebuild("47")}).to_string();
    eventually("an answer", || bus.wait(bus.client.request("rekindle.api.submit", body.clone().into())).is_ok());
    assert_all(&finished(&daemon, 1), "succeeded");
}
