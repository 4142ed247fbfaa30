//! Seeing a change, going back after it, and keeping a pool converged.

mod age;
mod cached_status;
mod diff;
mod kept;
mod rollback;
mod standing;
mod sweep;

use rekindle_sim::{Cloud, Server};
use serde_json::{Value, json};

use super::rig::{Expect, Rig};
use crate::api::{Error, Run, Service, State, Submission, Trigger, TriggerKind};

const KEEP_TWO: &str = "[store]\nkeep_revisions = 2\n";
/// Its `ready` hook fails on a server whose user data says `poison`.
const NODES: &str = "[pools.nodes]\nselector = 'role=node'\nready = ['fake-ready']\n";
const REBUILD: &str = "server_rebuild";
const ROLLOUT: &str = "server_rollout";

/// A server of each kind, its wiping action, and two images that it can have.
struct Kind {
    cloud: Cloud,
    name: &'static str,
    action: &'static str,
    field: &'static str,
    images: [&'static str; 2],
}

const KINDS: [Kind; 4] = [
    Kind { cloud: Cloud::Hetzner, name: "web-1", action: REBUILD, field: "image", images: ["debian-12", "debian-13"] },
    Kind {
        cloud: Cloud::Vultr,
        name: "vm-1",
        action: REBUILD,
        field: "image",
        images: ["Debian 12 x64 (bookworm)", "Debian 13 x64 (trixie)"],
    },
    Kind {
        cloud: Cloud::Latitude,
        name: "one",
        action: "server_reinstall",
        field: "operating_system",
        images: ["debian_12", "debian_13"],
    },
    Kind {
        cloud: Cloud::Stackit,
        name: "one",
        action: "server_recreate",
        field: "image",
        images: ["Debian 12", "Debian 13"],
    },
];

impl Kind {
    fn rig(&self, config: &str) -> Rig {
        let rig = Rig::new(self.cloud).configured(config).with_fake_hooks();
        if rig.sim.server_named(self.cloud, self.name).is_none() {
            rig.sim.add_server(Server::on(self.cloud).named(self.name));
        }
        rig
    }

    fn server(&self, rig: &Rig) -> Server {
        rig.sim.server_named(self.cloud, self.name).unwrap()
    }

    fn input(&self, image: usize, word: &str) -> Value {
        let mut input = json!({"server_name": self.name, self.field: self.images[image], "user_data": script(word)});
        if self.cloud == Cloud::Stackit {
            input["config_drive"] = true.into();
        }
        input
    }

    async fn run(&self, rig: &Rig, input: Value) -> Run {
        self.wait_out_rate_limit().await;
        rig.run(self.action, input).await
    }

    /// Each process counts its requests anew.
    async fn wait_out_rate_limit(&self) {
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    }
}

fn script(word: &str) -> String {
    format!("#!/bin/sh\necho {word}\n")
}

fn nodes(config: &str, count: usize) -> (Rig, Vec<String>) {
    let rig = Rig::new(Cloud::Hetzner).configured(config).with_fake_hooks();
    rig.sim.configure(|options| options.unhealthy_user_data = Some("poison".into()));
    let ids = rig.add_nodes(count);
    (rig, ids)
}

async fn build(rig: &Rig, id: &str, image: &str, word: &str) -> Run {
    let run = rig.run(REBUILD, json!({"server_id": id, "image": image, "user_data": script(word)})).await;
    run.is(State::Succeeded, image);
    run
}

fn by_hand() -> Trigger {
    Trigger { by: Some("tester".into()), ..Trigger::new(TriggerKind::Cli) }
}

fn submission(action: &str, input: Value) -> Submission {
    Submission::new(action, input, by_hand())
}

/// As `rekindle runs rollback --yes` does it.
async fn roll_back(rig: &Rig, id: &str) -> Result<Run, Error> {
    let command = rig.command();
    let run = command.settled(&command.rollback(id, by_hand(), None).await?.id).await;
    command.close().await;
    Ok(run)
}

async fn refusal(rig: &Rig, id: &str) -> String {
    let wipes = rig.sim.ledger().wipes().len();
    let refusal = roll_back(rig, id).await.unwrap_err();
    assert!(matches!(refusal, Error::Conflict(_)) && rig.sim.ledger().wipes().len() == wipes, "{refusal:?}");
    refusal.to_string()
}

/// The server, the image and the user data of each wipe that the cloud received, from the `from`th on.
fn installs(rig: &Rig, from: usize) -> Vec<(String, String, String)> {
    let install = |wipe: &&rekindle_sim::Effect| {
        (wipe.server_id.clone(), wipe.image.clone().unwrap(), wipe.user_data.clone().unwrap_or_default())
    };
    rig.sim.ledger().wipes()[from..].iter().map(install).collect()
}

fn install(id: &str, image: &str, word: &str) -> (String, String, String) {
    (id.to_owned(), image.to_owned(), script(word))
}
