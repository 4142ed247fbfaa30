//! Properties of the model. They need no store, no runtime and no cloud.

mod admission;
mod alerts;
mod queues;
mod recovery;
mod transitions;

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;
use rekindle_actions::{Effect, Journal};
use serde_json::json;

use super::{Run, Time};
use crate::api::TriggerKind;
use crate::config::{Config, Pool};

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() }
}

/// Seconds after midnight of the day on which every run here is made.
fn at(seconds: u64) -> Time {
    "2030-01-01T00:00:00Z".parse::<Time>().unwrap() + Duration::from_secs(seconds)
}

fn pool(limits: &str) -> Arc<Pool> {
    let env = |name: &str| match name {
        "HCLOUD_TOKEN" | "REKINDLE_STATE_DIR" => Some("unused".to_owned()),
        "HCLOUD_ENDPOINT" => Some("http://127.0.0.1:9".to_owned()),
        _ => None,
    };
    Config::parse(&format!("[pools.p]\nselector = 'role=p'\n{limits}"), None, &env).unwrap().pools["p"].clone()
}

/// A rebuild that was asked for at midnight, and may start for an hour.
fn new_run(id: &str, trigger: TriggerKind) -> Run {
    let request = json!({
        "action": "server_rebuild", "step_version": 1, "account": "a", "cloud": "hetzner", "endpoint": "",
        "input": {}, "secret_fields": [], "fingerprint": "f", "dry_run": false, "keyed": false,
        "trigger": {"kind": trigger}, "members_only": false, "created_at": at(0), "published_at": at(0),
    });
    Run::new(id.into(), serde_json::from_value(request).unwrap(), None)
}

/// A journal that ends in the intent of a call with this effect.
fn intending(effect: Effect) -> Journal {
    let intent = json!({"effect": effect, "at": at(0), "baseline": null});
    let step = json!({"name": "call", "kind": "once", "status": "intended", "attempts": 1, "started_at": at(0), "intent": intent});
    serde_json::from_str(&json!({"steps": [step]}).to_string()).unwrap()
}
