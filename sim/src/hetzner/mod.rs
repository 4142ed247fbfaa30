//! Hetzner Cloud, under `/v1`.

mod actions;
mod catalog;
mod list;
mod networks;
mod operations;
mod selector;
mod servers;

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::json;

use crate::cloud::Api;
use crate::job::Job;
use crate::time::LONG_AGO;
use crate::wire::{Answer, Call, Reply};
use crate::world::World;
use crate::{Addresses, Architecture, Cloud, EffectKind, Options, PrivateNetwork, Server};

const CLOUD: Cloud = Cloud::Hetzner;

pub(crate) struct Hetzner;

pub(crate) struct State {
    history: actions::History,
    images: Vec<catalog::Image>,
    /// When the allowance will be full again.
    refilled_at: Duration,
}

impl State {
    pub fn new() -> Self {
        Self { history: actions::History::default(), images: catalog::images(), refilled_at: Duration::ZERO }
    }
}

impl Api for Hetzner {
    fn answer(&self, world: &mut World, call: &Call) -> Answer {
        if call.bearer.as_ref() != Some(&world.options.credentials.hetzner) {
            return Err(error(401, "unauthorized", "unable to authenticate"));
        }
        if world.options.rate_limits {
            if remaining(world) == 0 {
                return Err(self.rate_limited(world));
            }
            spend(world, 1);
        }
        let reply = route(world, call).unwrap_or_else(|refusal| refusal);
        Ok(with_headers(world, reply, remaining(world)))
    }

    fn rate_limited(&self, world: &World) -> Reply {
        with_headers(world, error(429, "rate_limit_exceeded", "limit of requests per hour reached"), 0)
    }

    fn locked(&self, _: &World) -> Reply {
        error(423, "locked", "cannot perform operation because server is locked")
    }

    fn env(&self, options: &Options, base_url: &str) -> Vec<(&'static str, String)> {
        vec![("HCLOUD_TOKEN", options.credentials.hetzner.clone()), ("HCLOUD_ENDPOINT", format!("{base_url}/v1"))]
    }

    fn default_fleet(&self) -> Vec<Server> {
        let server = |name: &str, role| Server::on(CLOUD).named(name).label("role", role).label("env", "prod");
        let private =
            |host| vec![PrivateNetwork { network: 4711, ip: Ipv4Addr::new(10, 0, 0, host), alias_ips: vec![] }];
        vec![
            Server { private_networks: private(2), volumes: vec!["7001".into()], ..server("web-1", "web") },
            Server { private_networks: private(3), ..server("web-2", "web") },
            server("web-3", "web"),
            Server { architecture: Architecture::Arm, ..server("arm-1", "arm") },
            Server {
                protected: true,
                private_networks: private(4),
                volumes: vec!["7002".into()],
                ..server("db-1", "db")
            },
            server("worker-1", "worker"),
            server("worker-2", "worker"),
            server("worker-3", "worker"),
        ]
    }

    fn server_id(&self, n: u64) -> String {
        (42 + n).to_string()
    }

    fn adopt(&self, world: &mut World, server: &mut Server) {
        if server.image.is_empty() {
            server.image = "ubuntu-24.04".into();
        }
        actions::record_creation(world, &server.id);
        if server.addresses == Addresses::PrivateOnly {
            server.private_networks = networks::attachments(server);
        }
    }

    fn wipe(&self, world: &mut World, id: &str) {
        let job = Job::wipe("rebuild_server", world.machines[id].image.clone(), false);
        actions::start(world, id, job, |_, _| ());
    }

    fn occupy(&self, world: &mut World, id: &str, duration: Duration) {
        actions::start(world, id, Job::new(EffectKind::Other, "create_image").lasting(duration), |_, _| ());
    }
}

fn route(world: &mut World, call: &Call) -> Answer {
    if call.method != "GET" && world.options.hetzner.read_only {
        return Err(error(401, "token_readonly", "the token is only allowed to perform GET requests"));
    }
    match (call.method.as_str(), &call.segments()[1..]) {
        ("GET", ["actions"]) => actions::batch(world, call),
        ("GET", ["actions", id] | ["servers", "actions", id]) => actions::get(world, id),
        ("GET", ["servers", "actions"]) => actions::history(world, call, None),
        ("GET", ["servers", id, "actions"]) => actions::history(world, call, Some(servers::find(world, id)?)),
        ("GET", ["servers"]) => servers::list(world, call),
        ("GET", ["servers", id]) => servers::get(world, id),
        ("PUT", ["servers", id]) => servers::update(world, call, id),
        ("POST", ["servers", id, "actions", operation]) => operations::perform(world, call, id, operation),
        ("GET", ["images"]) => catalog::list_images(world, call),
        ("GET", ["images", id]) => catalog::get_image(world, id),
        ("DELETE", ["images", id]) => catalog::delete_image(world, id),
        ("GET", ["isos"]) => catalog::list_isos(call),
        ("GET", ["isos", id]) => catalog::get_iso(id),
        ("GET", ["networks", id]) => networks::get(world, id),
        _ => Err(not_found("route")),
    }
}

/// The time in which the allowance regains one request.
fn refill_interval(world: &World) -> Duration {
    Duration::from_secs(3600) / world.options.hetzner.requests_per_hour.max(1)
}

fn remaining(world: &World) -> u32 {
    let used = world.hetzner.refilled_at.saturating_sub(world.now).div_duration_f64(refill_interval(world));
    world.options.hetzner.requests_per_hour.saturating_sub(used.ceil() as u32)
}

pub(crate) fn spend(world: &mut World, requests: u32) {
    let cost = refill_interval(world) * requests.min(remaining(world));
    world.hetzner.refilled_at = world.hetzner.refilled_at.max(world.now) + cost;
}

fn with_headers(world: &World, reply: Reply, remaining: u32) -> Reply {
    reply
        .header("ratelimit-limit", world.options.hetzner.requests_per_hour)
        .header("ratelimit-remaining", remaining)
        .header("ratelimit-reset", world.clock.date(world.hetzner.refilled_at.max(world.now)).timestamp())
        .header("x-correlation-id", format!("{:016x}", world.ledger.requests.len()))
}

fn body<T: DeserializeOwned>(call: &Call) -> Answer<T> {
    call.json().map_err(|cause| {
        if cause.is_data() { invalid("body", &cause.to_string()) } else { error(400, "json_error", "invalid JSON") }
    })
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(status, json!({"error": {"code": code, "message": message, "details": null}}))
}

fn not_found(what: &str) -> Reply {
    error(404, "not_found", &format!("{what} not found"))
}

fn invalid(field: &str, reason: &str) -> Reply {
    let details = json!({"fields": [{"name": field, "messages": [reason]}]});
    let message = format!("invalid input in field '{field}'");
    Reply::json(422, json!({"error": {"code": "invalid_input", "message": message, "details": details}}))
}

/// Ids are strings in the simulator and numbers on Hetzner's wire.
fn number(id: &str) -> u64 {
    id.parse().unwrap_or_default()
}
