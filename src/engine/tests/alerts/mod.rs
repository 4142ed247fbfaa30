//! Repairs that alerts ask for, from the webhook's body to the simulator's ledger.

mod firings;
mod notified;
mod reset;
mod resolved;
mod sweep;

use std::time::Duration;

use chrono::{DateTime, Utc};
use rekindle_sim::{Cloud, EffectKind, Server};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::fake_hooks::ALL_HOOKS;
use super::rig::{Expect, Process, Rig};
use crate::api::{Control, Error, Run, RunQuery, Service, State, TriggerKind};
use crate::config::HookName;
use crate::engine::Engine;
use crate::trigger::webhook;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const NONE: [&str; 0] = [];

/// `node-1` to `node-3` in a pool with one slot, and the rule `repair`. Gives their ids too.
fn nodes_on(cloud: Cloud, pool: &str, rule: &str) -> (Rig, Vec<String>) {
    let rig = Rig::new(cloud).with_fake_hooks();
    let ids: Vec<_> = (1..=3).map(|n| rig.sim.add_server(Server::on(cloud).named(format!("node-{n}")))).collect();
    let action = match cloud {
        Cloud::Hetzner | Cloud::Vultr => "server_rebuild",
        Cloud::Latitude => "server_reinstall",
        Cloud::Stackit => "server_recreate",
    };
    let config = format!(
        "[pools.nodes]\nserver_ids = {}\nmax_unavailable = 1\n{pool}\n\
         [[rules]]\nname = 'repair'\nwebhook = 'alertmanager'\nserver_name = 'event.labels.host'\n\
         pool = 'nodes'\naction = '{action}'\n{rule}\n",
        json!(ids)
    );
    (rig.configured(&config), ids)
}

fn nodes(pool: &str, rule: &str) -> Rig {
    nodes_on(Cloud::Hetzner, pool, rule).0
}

fn firing(name: &str, host: &str, starts_at: DateTime<Utc>) -> Value {
    json!({
        "status": "firing",
        "labels": {"alertname": name, "host": host},
        "annotations": {},
        "startsAt": starts_at,
        "endsAt": "0001-01-01T00:00:00Z",
        "fingerprint": hex::encode(format!("{name} {host}")),
    })
}

/// An alert that begins now.
fn sick(rig: &Rig, host: &str) -> Value {
    firing("Sick", host, rig.clock.now())
}

/// The same alert, as it ends now.
fn resolved(rig: &Rig, alert: &Value) -> Value {
    let mut alert = alert.clone();
    alert["status"] = "resolved".into();
    alert["endsAt"] = json!(rig.clock.now());
    alert
}

async fn try_post(daemon: &Engine, alerts: &[Value]) -> Result<Vec<Run>, Error> {
    let body = json!({"version": "4", "alerts": alerts}).to_string();
    let submitted =
        webhook::receive(daemon, "repair", body.as_bytes(), None, &http::HeaderMap::new(), "alertmanager").await?;
    Ok(submitted.into_iter().map(|one| one.run).collect())
}

async fn post(daemon: &Process, alerts: &[Value]) -> Vec<Run> {
    try_post(daemon, alerts).await.unwrap()
}

/// Gives the id of the alert's run.
async fn fire(daemon: &Process, alert: &Value) -> String {
    post(daemon, std::slice::from_ref(alert)).await.remove(0).id
}

async fn repair(daemon: &Process, alert: &Value) -> Run {
    daemon.settled(&fire(daemon, alert).await).await
}

async fn resolve(rig: &Rig, daemon: &Process, alert: &Value) {
    assert_eq!(post(daemon, &[resolved(rig, alert)]).await, []);
}

async fn history(daemon: &Process) -> Vec<Run> {
    daemon.runs(RunQuery::default()).await.unwrap().runs
}

fn resets(rig: &Rig) -> usize {
    rig.sim.ledger().effects_of(EffectKind::Reboot).len()
}

/// Each execution of a hook, with whether it passed.
fn hooks(rig: &Rig) -> Vec<(HookName, bool)> {
    rig.hook_executions().iter().map(|hook| (hook.name, hook.passed)).collect()
}

async fn slots_in_use(daemon: &Process) -> usize {
    daemon.pools().await.unwrap()[0].unavailable.len()
}
