//! The rows of the fault sweep. Each line of `rows!` is a test.

use rekindle_sim::{Cloud, EffectKind, Sim};
use serde_json::json;

use super::latitude;
use super::sweep::{Case, sweep};

const USER_DATA: &str = "#cloud-config\nruncmd: [sweep]\n";

macro_rules! rows {
    ($($name:ident: $case:expr,)*) => {
        fn all() -> Vec<Case> {
            vec![$($case),*]
        }

        $(#[test]
        fn $name() {
            sweep(&$case);
        })*
    };
}

rows! {
    hetzner_rebuild: Case::new(
        Cloud::Hetzner,
        "server_rebuild",
        |_| json!({"server_name": "web-1", "image": "debian-12", "user_data": USER_DATA, "if_changed": true}),
        rebuilt_42,
    ),
    hetzner_rebuild_of_a_server_that_stays_off: Case::new(
        Cloud::Hetzner,
        "server_rebuild",
        |sim| {
            sim.configure(|options| options.hetzner.rebuild_powers_on = false);
            sim.change_server("42", |server| server.running = false);
            json!({"server_id": "42", "image": "debian-12", "user_data": USER_DATA})
        },
        rebuilt_42,
    ),
    hetzner_shutdown: Case::new(
        Cloud::Hetzner,
        "server_power",
        |_| json!({"server_id": "42", "operation": "shutdown"}),
        |sim| assert!(!sim.server("42").unwrap().running),
    ),
    hetzner_reset: Case::new(
        Cloud::Hetzner,
        "server_power",
        |_| json!({"server_id": "42", "operation": "reset"}),
        |sim| assert_eq!(sim.ledger().effects_of(EffectKind::Reboot).len(), 1),
    ),
    hetzner_rollout: Case::new(
        Cloud::Hetzner,
        "server_rollout",
        |_| json!({"action": "server_rebuild", "server_ids": ["42", "43"], "image": "debian-12", "user_data": USER_DATA}),
        |sim| {
            rebuilt_42(sim);
            assert_eq!((sim.wipes_of("43"), sim.ledger().most_out_at_once()), (1, 1));
        },
    ),
    hetzner_networks: Case::new(
        Cloud::Hetzner,
        "server_networks",
        |_| {
            let networks = json!([{"network_id": 4711, "ip": "10.0.0.20"}, {"network_id": 4712, "alias_ips": ["10.1.0.9"]}]);
            json!({"server_id": "42", "networks": networks})
        },
        |sim| {
            let places = sim.server("42").unwrap().private_networks;
            assert_eq!((places[0].ip.octets(), places[1].alias_ips.len()), ([10, 0, 0, 20], 1));
            assert_eq!(sim.ledger().effects_of(EffectKind::Network).len(), 3);
        },
    ),
    latitude_reinstall: Case::new(Cloud::Latitude, "server_reinstall", latitude::sweep_input, latitude::assert_swept),
    latitude_off: Case::new(
        Cloud::Latitude,
        "server_power",
        |_| json!({"server_id": "sv_1", "operation": "off"}),
        |sim| assert_eq!(sim.ledger().effects_of(EffectKind::PowerOff).len(), 1),
    ),
    latitude_reboot: Case::new(
        Cloud::Latitude,
        "server_power",
        |_| json!({"server_id": "sv_1", "operation": "reboot"}),
        |sim| assert_eq!(sim.ledger().effects_of(EffectKind::Reboot).len(), 1),
    ),
}

fn rebuilt_42(sim: &Sim) {
    let server = sim.server("42").unwrap();
    assert_eq!((sim.wipes_of("42"), server.image.as_str(), server.running), (1, "debian-12", true));
    assert_eq!(server.user_data.as_deref(), Some(USER_DATA));
}

#[test]
fn every_action_has_a_row_on_every_cloud_that_supports_it() {
    let rows = all();
    let mut missing = Vec::new();
    for action in rekindle_actions::catalog() {
        // A rollout makes no call of its own, so one cloud shows all of it.
        for cloud in action.clouds.iter().take(if action.is_rollout() { 1 } else { usize::MAX }) {
            if !rows.iter().any(|row| row.action == action.name && json!(row.cloud) == json!(cloud)) {
                missing.push(format!("{} on {cloud}", action.name));
            }
        }
    }
    assert_eq!(missing, [""; 0]);
}
