//! What each token may do.

mod dashboard;
mod pools;
mod routes;
mod self_approval;
mod triggers;
mod withdrawal;

use serde_json::{Value, json};

use super::{SICK, WORKERS, text};
use crate::support::http::Reply;
use crate::support::{Daemon, World};

/// Servers 42 to 44. More of the pool's keys may follow.
const WEB: &str = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\n";

/// A rule on the pool web, at `/hooks/slow`.
const SLOW: &str = "
[[rules]]
name = 'slow'
webhook = 'json'
server_name = 'event.host'
pool = 'web'
action = 'server_rebuild'
input = { image = 'debian-12' }
";

/// Each token's value is its name, and is in the file `NAME.token`.
const TOKENS: [(&str, &str); 6] = [
    ("alerts", "role = 'trigger'\nrules = ['sick']"),
    ("of-workers", "role = 'operator'\npools = ['workers']"),
    ("of-web", "role = 'operator'\npools = ['web']"),
    ("of-both", "role = 'operator'\npools = ['web', 'workers']"),
    ("ann", "role = 'operator'"),
    ("bob", "role = 'operator'"),
];

/// A config with both pools, each with these further keys, and with both rules and all [`TOKENS`].
fn config(world: &World, workers: &str, web: &str) -> String {
    let section = |(name, rights): (&str, &str)| {
        world.write(&format!("{name}.token"), name);
        format!("[tokens.{name}]\ntoken_file = '{name}.token'\n{rights}\n")
    };
    format!("{WORKERS}{workers}\n{WEB}{web}\n{SICK}{SLOW}{}", TOKENS.map(section).concat())
}

/// The holder of a token.
#[derive(Clone, Copy)]
struct As<'a>(&'a Daemon, &'a str);

impl As<'_> {
    #[track_caller]
    fn get(self, path: &str) -> Reply {
        self.0.anonymous("GET", path).token(self.1).send()
    }

    #[track_caller]
    fn post(self, path: &str, body: Value) -> Reply {
        self.0.anonymous("POST", path).token(self.1).json(&body).send()
    }

    #[track_caller]
    fn submit(self, action: &str, input: Value) -> Reply {
        self.post("/v1/runs", json!({"action": action, "input": input}))
    }

    #[track_caller]
    fn rebuild(self, server_id: &str) -> Reply {
        self.submit("server_rebuild", json!({"server_id": server_id, "image": "debian-12"}))
    }

    /// `fleet` has the field that names the servers.
    #[track_caller]
    fn roll_out(self, mut fleet: Value) -> Reply {
        fleet["action"] = "server_rebuild".into();
        fleet["image"] = "debian-12".into();
        self.submit("server_rollout", fleet)
    }

    #[track_caller]
    fn decide(self, id: &str, verb: &str) -> Reply {
        self.post(&format!("/v1/runs/{id}/{verb}"), if verb == "resolve" { json!({"as": "resend"}) } else { json!({}) })
    }
}

#[track_caller]
fn id_of(reply: Reply, status: u16) -> String {
    let reply = reply.is(status).json();
    text(&reply.get("runs").map_or(&reply, |runs| &runs[0])["id"]).to_owned()
}

#[track_caller]
fn denied(reply: Reply, cause: &str) {
    let reply = reply.is(403);
    assert!(reply.text.contains(cause), "{}", reply.text);
}

/// The id of each wipe's server, in order of ids.
fn wiped(world: &World) -> Vec<String> {
    world.sim.ledger().wipes_per_server().into_iter().flat_map(|(id, wipes)| vec![id; wipes]).collect()
}
