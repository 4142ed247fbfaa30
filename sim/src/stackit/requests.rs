//! Request objects, which follow a write to its end.

use serde_json::{Value, json};

use super::{not_found, ok};
use crate::EffectKind::{PowerOff, PowerOn, Reboot};
use crate::wire::{Answer, Call, Reply};
use crate::world::World;

pub struct Tracked {
    /// `CREAT`, `UPDAT` or `DELET`, to which the endings of action and status are added.
    stem: &'static str,
    resource_type: String,
    resource_id: String,
    effect: Option<usize>,
}

/// Gives the reply its request id, and remembers a write that was accepted.
pub fn track(world: &mut World, call: &Call, reply: Reply, first_effect: usize) -> Reply {
    let id = format!("req-{:032x}", world.cause.request.unwrap_or_default());
    if call.method != "GET"
        && reply.status < 300
        && let [_, _, _, _, _, collection, rest @ ..] = &call.segments()[..]
    {
        let created = serde_json::from_slice::<Value>(&reply.body).unwrap_or_default();
        let followed =
            |kind| world.options.stackit.requests_track_power || !matches!(kind, PowerOn | PowerOff | Reboot);
        let tracked = Tracked {
            stem: match (call.method.as_str(), rest) {
                _ if reply.status == 201 => "CREAT",
                ("DELETE", [_]) => "DELET",
                _ => "UPDAT",
            },
            resource_type: collection.trim_end_matches('s').to_uppercase(),
            resource_id: created["id"].as_str().or(rest.first().copied()).unwrap_or_default().into(),
            effect: world.ledger.effects.get(first_effect).filter(|effect| followed(effect.kind)).map(|_| first_effect),
        };
        world.stackit.requests.insert(id.clone(), tracked);
    }
    reply.header("x-trace-id", &id[4..]).header("x-request-id", id)
}

pub fn get(world: &World, id: &str) -> Answer {
    let Tracked { stem, resource_type, resource_id, effect } =
        world.stackit.requests.get(id).ok_or_else(|| not_found("request"))?;
    let status = match effect.map(|index| (index, &world.ledger.effects[index])) {
        Some((_, effect)) if effect.ended.is_none() => format!("{stem}ING"),
        Some((index, effect)) => {
            world.show_end(index);
            if effect.failed { "FAILED".into() } else { format!("{stem}ED") }
        }
        None => format!("{stem}ED"),
    };
    Ok(ok(json!({
        "requestId": id, "requestType": resource_type, "requestAction": format!("{stem}E"), "status": status,
        "resources": [{"type": resource_type, "id": resource_id, "status": status}],
    })))
}
