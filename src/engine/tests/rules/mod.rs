//! How a rule's run finds its server, and what it may spend of the cloud's allowance.

mod addresses;
mod allowance;
mod order;
mod storms;

use rekindle_sim::{Cloud, Options, Server};
use serde_json::{Value, json};

use super::limits::REBUILD;
use super::rig::{Process, Rig};
use crate::api::{Run, Service, Submission, Trigger, TriggerKind};

fn empty_cloud(cloud: Cloud) -> Rig {
    Rig::with(cloud, Options { empty: true, rate_limits: true, ..Options::default() })
}

fn node(cloud: Cloud, name: &str) -> Server {
    match cloud {
        Cloud::Hetzner | Cloud::Stackit => Server::on(cloud).named(name).label("role", "node"),
        Cloud::Latitude | Cloud::Vultr => Server::on(cloud).named(name).tag("role=node"),
    }
}

/// The pool `nodes` by selector, with `node-0` and so on. Gives their ids.
fn nodes(cloud: Cloud, count: usize, limits: &str) -> (Rig, Vec<String>) {
    let rig = empty_cloud(cloud).configured(&format!("[pools.nodes]\nselector = 'role=node'\n{limits}"));
    let ids = (0..count).map(|number| rig.sim.add_server(node(cloud, &format!("node-{number}")))).collect();
    (rig, ids)
}

/// What a rule over the pool `nodes` makes of an event whose `field` gives `server`.
fn event(cloud: Cloud, field: &str, server: &str) -> Submission {
    let (action, mut input) = match cloud {
        Cloud::Hetzner | Cloud::Vultr => (REBUILD, json!({})),
        Cloud::Latitude => ("server_reinstall", json!({})),
        Cloud::Stackit => ("server_recreate", json!({})),
    };
    let server_ip = (field == "server_ip").then(|| server.parse().unwrap());
    input[if server_ip.is_some() { "server_name" } else { field }] = Value::from(server);
    let submission = Submission::new(action, input, Trigger::new(TriggerKind::Webhook));
    Submission { pool: Some("nodes".into()), server_ip, ..submission }
}

async fn send(daemon: &Process, event: Submission) -> String {
    daemon.submit(event).await.unwrap().run.id
}

async fn outcome(daemon: &Process, event: Submission) -> Run {
    daemon.settled(&send(daemon, event).await).await
}

fn requests(rig: &Rig) -> usize {
    rig.sim.with_ledger(|ledger| ledger.requests.len())
}
