//! The provider, driven by real Terraform and real OpenTofu.

mod actions;
mod driver;
mod examples;
mod interrupts;
mod packaging;
mod resource;

pub use driver::Terraform;

use crate::support::{Daemon, OPERATOR, World};

/// The simulator's `web-1` to `web-3`.
const WEB: [&str; 3] = ["42", "43", "44"];

/// With every cloud's credential, as `rekindle sim` exports them.
fn beside_the_simulator() -> World {
    let mut world = World::new();
    world.env.extend(world.sim.env(&world.url));
    world
}

fn script(word: &str) -> String {
    format!("#!/bin/sh\necho {word} > /etc/motd\n")
}

fn wipes(terraform: &Terraform) -> [usize; 3] {
    WEB.map(|server| terraform.world.sim.wipes_of(server))
}

/// Whether the server's latest wipe installed this script.
fn was_built_with(terraform: &Terraform, server: &str, word: &str) -> bool {
    let ledger = terraform.world.sim.ledger();
    let latest = ledger.wipes().into_iter().rfind(|wipe| wipe.server_id == server);
    latest.and_then(|wipe| wipe.user_data.as_ref()).is_some_and(|user_data| user_data.contains(&script(word)))
}

/// Holds a run at its health gate, or lets it pass.
fn set_healthy(terraform: &Terraform, server: &str, healthy: bool) {
    terraform.world.sim.change_server(server, |server| server.never_healthy = !healthy);
}

/// Starts a daemon for the web servers. Later commands reach it by `REKINDLE_URL`, and have no cloud credential.
fn hand_over_to_daemon(world: &mut World, account: &str) -> Daemon {
    let mut config = format!("[pools.web]\naccount = '{account}'\nselector = 'role=web'\nmax_unavailable = 3\n");
    // Every daemon has the account `prod`.
    if account != "prod" {
        let endpoint = &world.env["HCLOUD_ENDPOINT"];
        config +=
            &format!("[accounts.{account}]\ncloud = 'hetzner'\ntoken_env = 'HCLOUD_TOKEN'\nendpoint = '{endpoint}'");
    }
    world.set_env("REKINDLE_STATE_DIR", world.path("daemon-state").display());
    let daemon = Daemon::start(world, &config);
    world.set_env("REKINDLE_STATE_DIR", world.path("state").display());
    world.set_env("REKINDLE_URL", &daemon.url);
    world.set_env("REKINDLE_TOKEN", OPERATOR);
    world.env.remove("HCLOUD_TOKEN");
    daemon
}
