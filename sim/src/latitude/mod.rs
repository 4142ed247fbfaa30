//! Latitude.sh, at the root.

mod catalog;
mod reinstall;
mod servers;
mod user_data;

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cloud::Api;
use crate::limit::Window;
use crate::wire::{Answer, Call, Reply, page};
use crate::world::World;
use crate::{Cloud, Options, Server};

const CLOUD: Cloud = Cloud::Latitude;
const MINUTE: Duration = Duration::from_secs(60);

pub(crate) struct Latitude;

#[derive(Default)]
pub(crate) struct State {
    reads: Window,
    writes: Window,
    user_data: Vec<user_data::UserData>,
    user_data_made: u64,
    deployments: HashMap<String, reinstall::Deployment>,
    events: Vec<catalog::Event>,
}

impl Api for Latitude {
    fn answer(&self, world: &mut World, call: &Call) -> Answer {
        if call.bearer.as_ref() != Some(&world.options.credentials.latitude) {
            return Err(error(401, "UNAUTHORIZED", "Unauthorized", "The API key is missing or not valid"));
        }
        if world.options.rate_limits {
            let (state, options) = (&mut world.latitude, &world.options.latitude);
            let admitted = match call.method.as_str() {
                "GET" => state.reads.admit(world.now, options.reads_per_minute, MINUTE),
                _ => state.writes.admit(world.now, options.writes_per_minute, MINUTE),
            };
            admitted.map_err(|wait| too_many_requests(world, wait))?;
        }
        let reply = route(world, call).unwrap_or_else(|refusal| refusal);
        Ok(reply.header("x-request-id", format!("{:032x}", world.ledger.requests.len())))
    }

    fn rate_limited(&self, world: &World) -> Reply {
        too_many_requests(world, 1)
    }

    fn locked(&self, world: &World) -> Reply {
        match world.options.latitude.busy_status {
            422 => {
                error(422, "SERVER_BEING_PROVISIONED", "Server Being Provisioned", "The server is being provisioned")
            }
            status => error(status, "CONFLICT", "Conflict", "The server cannot take this request now"),
        }
    }

    fn env(&self, options: &Options, base_url: &str) -> Vec<(&'static str, String)> {
        vec![("LATITUDESH_AUTH_TOKEN", options.credentials.latitude.clone()), ("LATITUDESH_ENDPOINT", base_url.into())]
    }

    fn default_fleet(&self) -> Vec<Server> {
        let server = |name: &str, role| Server {
            raid: Some("raid-1".into()),
            ssh_keys: vec![catalog::SSH_KEYS[0].into()],
            user_data: Some("#cloud-config\npackages: [nginx]\n".into()),
            ..Server::on(CLOUD).named(name).tag(role).tag("prod")
        };
        vec![
            server("metal-1", "web"),
            server("metal-2", "web"),
            Server { raid: None, user_data: None, ..server("metal-3", "web") },
            Server { protected: true, ..server("metal-db", "db") },
        ]
    }

    fn server_id(&self, n: u64) -> String {
        format!("sv_{}", n + 1)
    }

    fn adopt(&self, world: &mut World, server: &mut Server) {
        if server.image.is_empty() {
            server.image = "ubuntu_24_04_x64_lts".into();
        }
        let user_data = server.user_data_base64().map(|content| user_data::store(world, &server.name, content, true));
        world.latitude.deployments.insert(server.id.clone(), reinstall::Deployment::new(user_data));
    }

    fn wipe(&self, world: &mut World, id: &str) {
        reinstall::start(world, id, world.machines[id].image.clone());
    }
}

fn route(world: &mut World, call: &Call) -> Answer {
    match (call.method.as_str(), &call.segments()[..]) {
        ("GET", ["servers"]) => servers::list(world, call),
        ("GET", ["servers", id]) => servers::get(world, call, id),
        ("PATCH", ["servers", id]) => servers::update(world, call, id),
        ("POST", ["servers", id, "actions"]) => servers::power(world, call, id),
        ("POST", ["servers", id, verb @ ("lock" | "unlock")]) => servers::lock(world, id, *verb == "lock"),
        ("POST", ["servers", id, "reinstall"]) => reinstall::reinstall(world, call, id),
        ("GET", ["servers", id, "deploy_config"]) => reinstall::deploy_config(world, id),
        ("GET", ["user_data"]) => user_data::list(world, call),
        ("POST", ["user_data"]) => user_data::create(world, call),
        ("GET", ["user_data", id]) => user_data::get(world, id),
        ("PATCH", ["user_data", id]) => user_data::update(world, call, id),
        ("DELETE", ["user_data", id]) => user_data::delete(world, id),
        ("GET", ["plans", "operating_systems"]) => catalog::operating_systems(world, call),
        ("GET", ["ssh_keys"]) => catalog::ssh_keys(world, call),
        ("GET", ["ssh_keys", id]) => catalog::ssh_key(id),
        ("GET", ["tags"]) => Ok(catalog::tags(world)),
        ("GET", ["events"]) => catalog::events(world, call),
        _ => Err(not_found()),
    }
}

/// The attributes of a JSON:API request whose type must be `kind`.
fn attributes<T: DeserializeOwned>(call: &Call, kind: &str) -> Answer<T> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Document {
        data: Data,
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Data {
        #[serde(rename = "id")]
        _id: Option<String>,
        r#type: String,
        attributes: Option<Value>,
    }

    let Document { data } = call.json().map_err(invalid)?;
    if data.r#type != kind {
        return Err(invalid(format!("data.type must be {kind}")));
    }
    serde_json::from_value(data.attributes.unwrap_or_else(|| json!({}))).map_err(invalid)
}

fn resource(kind: &str, id: &str, attributes: Value) -> Value {
    Value::from_iter([("id", id.into()), ("type", kind.into()), ("attributes", attributes)])
}

fn document(status: u16, data: Value) -> Reply {
    reply(status, Value::from_iter([("data", data), ("meta", json!({}))]))
}

/// There is no link to the next page, and a total only on request.
fn paged<T>(world: &World, call: &Call, items: &[T], render: impl Fn(&T) -> Value) -> Answer {
    let size = call.count("page[size]", 20).map_err(invalid)?.min(world.options.latitude.max_page_size);
    let data = page(items, call.count("page[number]", 1).map_err(invalid)?, size).iter().map(render).collect();
    let meta = match call.parameter("stats[total]") {
        Some("count") => json!({"stats": {"total": {"count": items.len()}}}),
        _ => json!({}),
    };
    Ok(reply(200, Value::from_iter([("data", data), ("meta", meta)])))
}

fn reply(status: u16, body: Value) -> Reply {
    Reply::new(status, "application/vnd.api+json; charset=utf-8", body.to_string())
}

/// Some endpoints answer with this type instead.
fn as_plain_json(mut reply: Reply) -> Reply {
    reply.content_type = "application/json; charset=utf-8";
    reply
}

fn error(status: u16, code: &str, title: &str, detail: &str) -> Reply {
    let error = json!({"code": code, "status": status.to_string(), "title": title, "detail": detail, "meta": {}});
    reply(status, json!({"errors": [error]}))
}

fn not_found() -> Reply {
    error(404, "not_found", "Error", "Specified Record Not Found")
}

fn invalid(detail: impl ToString) -> Reply {
    error(422, "VALIDATION_ERROR", "Validation Error", &detail.to_string())
}

fn too_many_requests(world: &World, wait: u64) -> Reply {
    let error = json!({
        "code": "RATE_LIMIT_EXCEEDED", "status": "429", "title": "Rate Limit Exceeded",
        "detail": "Too many requests", "meta": {"retry_after": wait},
    });
    let reply = reply(429, json!({"errors": [error]}));
    if world.options.latitude.retry_after_header { reply.header("retry-after", wait) } else { reply }
}
