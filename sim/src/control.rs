//! The controls of [`Sim`] over HTTP, under `/_sim/`. These requests need no token and stay out of the ledger.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::time::seconds;
use crate::wire::{Answer, Call, Reply, merge};
use crate::{Cloud, Ledger, Server, Sim};

pub(crate) fn answer(sim: &Sim, call: &Call) -> Reply {
    route(sim, call).unwrap_or_else(|refusal| refusal)
}

fn route(sim: &Sim, call: &Call) -> Answer {
    match (call.method.as_str(), &call.segments()[1..]) {
        ("GET", ["ledger"]) => sim.with_ledger(show),
        ("GET", ["summary"]) => show(&sim.with_ledger(summary)),
        ("GET", ["options"]) => show(&sim.options()),
        ("PATCH", ["options"]) => {
            let changed = patched(&sim.options(), &body(call)?)?;
            sim.configure(|options| *options = changed);
            show(&sim.options())
        }
        ("POST", ["faults"]) => {
            sim.add_fault(body(call)?);
            Ok(Reply::empty(204))
        }
        ("DELETE", ["faults"]) => {
            sim.clear_faults();
            Ok(Reply::empty(204))
        }
        ("GET", ["servers"]) => show(&Cloud::ALL.into_iter().flat_map(|cloud| sim.servers(cloud)).collect::<Vec<_>>()),
        ("POST", ["servers"]) => add_server(sim, body(call)?),
        (method, ["servers", id, rest @ ..]) => {
            let server = sim.server(id).ok_or_else(|| refuse(404, "no such server; GET /_sim/servers lists them"))?;
            steer_server(sim, call, method, &server, rest)
        }
        _ => Err(unknown_control()),
    }
}

fn add_server(sim: &Sim, server: Server) -> Answer {
    if sim.server(&server.id).is_some() {
        return Err(refuse(409, "that id is taken; leave `id` out to get a free one"));
    }
    if server.cloud == Cloud::Hetzner && !server.id.is_empty() && server.id.parse::<u64>().is_err() {
        return Err(refuse(400, "a Hetzner id is made of digits; leave `id` out to get a free one"));
    }
    show(&sim.server(&sim.add_server(server)))
}

fn steer_server(sim: &Sim, call: &Call, method: &str, server: &Server, rest: &[&str]) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Occupy {
        #[serde(with = "seconds")]
        seconds: Duration,
    }

    let id = &server.id;
    match (method, rest) {
        ("GET", []) => return show(server),
        ("DELETE", []) => sim.delete_server(id),
        ("PATCH", []) => {
            let changed = patched_server(server, &body(call)?)?;
            sim.change_server(id, |server| *server = changed)
        }
        ("PATCH", ["during-wipe"]) => {
            let patch = body(call)?;
            patched_server(server, &patch)?;
            sim.change_during_wipe(id, move |server| {
                if let Ok(changed) = patched_server(server, &patch) {
                    *server = changed;
                }
            })
        }
        ("POST", ["wipe"]) => sim.wipe_elsewhere(id),
        ("POST", ["occupy"]) => sim.occupy(id, body::<Occupy>(call)?.seconds),
        _ => return Err(unknown_control()),
    };
    Ok(Reply::empty(204))
}

fn summary(ledger: &Ledger) -> Value {
    json!({
        "requests": ledger.requests.len(),
        "writes": ledger.writes().len(),
        "rate_limited": ledger.requests.iter().filter(|request| request.status == Some(429)).count(),
        "wipes": ledger.wipes_per_server(),
        "most_out_at_once": ledger.most_out_at_once(),
        "most_down_at_once": ledger.most_down_at_once(),
    })
}

fn patched_server(server: &Server, patch: &Value) -> Answer<Server> {
    let changed = patched(server, patch)?;
    if (&changed.id, changed.cloud) != (&server.id, server.cloud) {
        return Err(refuse(400, "`id` and `cloud` cannot change; delete the server and add another"));
    }
    Ok(changed)
}

fn patched<T: Serialize + DeserializeOwned>(current: &T, patch: &Value) -> Answer<T> {
    let mut value = serde_json::to_value(current).map_err(|error| refuse(500, error))?;
    merge(&mut value, patch);
    serde_json::from_value(value).map_err(|error| refuse(400, error))
}

/// Takes any content type, so that plain `curl -d` works.
fn body<T: DeserializeOwned>(call: &Call) -> Answer<T> {
    serde_json::from_slice(&call.body).map_err(|error| refuse(400, error))
}

fn show(value: &impl Serialize) -> Answer {
    let body = serde_json::to_vec(value).map_err(|error| refuse(500, error))?;
    Ok(Reply::new(200, "application/json", body))
}

fn unknown_control() -> Reply {
    refuse(404, "no such control; under /_sim/ there are ledger, summary, options, faults and servers")
}

fn refuse(status: u16, reason: impl ToString) -> Reply {
    Reply::json(status, json!({"error": reason.to_string()}))
}
