//! The OpenAPI 3.1 document, made from the routes and their types.

use std::sync::LazyLock;

use axum::Json;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::auth::WEBHOOKS;
use super::routes::{self, Access, Route};
use crate::api::wire::Problem;

const TOKEN: &str = "Each operation lists the roles that may call it. A trigger may post only to the webhooks of its \
    `rules`. An operator with `pools` may act only in those, and reads as a viewer elsewhere.";

pub async fn serve() -> Json<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(document);
    Json(&DOCUMENT)
}

/// Requests and replies are described apart: a field that is null in a reply may be left out of a request.
struct Generators {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|all| all.definitions_path = "/components/schemas".into());
    let mut generators =
        Generators { requests: settings.clone().into_generator(), replies: settings.for_serialize().into_generator() };
    let mut paths = json!({});
    for route in routes::all() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut generators);
    }
    let mut schemas = generators.requests.take_definitions(true);
    schemas.extend(generators.replies.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "rekindle",
            "version": env!("CARGO_PKG_VERSION"),
            "description": env!("CARGO_PKG_DESCRIPTION"),
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
        },
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": TOKEN}}},
    })
}

fn operation(route: &Route, generators: &mut Generators) -> Value {
    let content = json!({route.media_type: {"schema": (route.reply)(&mut generators.replies)}});
    let mut responses = Map::new();
    let done = if route.creates { "No new run was needed" } else { "Done" };
    responses.insert("200".into(), json!({"description": done, "content": content}));
    if route.creates {
        responses.insert("201".into(), json!({"description": "A new run is stored", "content": content}));
    }
    let problem = json!({Problem::MEDIA_TYPE: {"schema": generators.replies.subschema_for::<Problem>()}});
    responses.insert("default".into(), json!({"description": "The request failed", "content": problem}));

    let security = match route.access {
        Access::Anyone => json!([]),
        Access::Viewer => json!([{"token": ["viewer"]}, {"token": ["operator"]}]),
        Access::Sender => json!([{"token": ["trigger"]}, {"token": ["operator"]}]),
        Access::Operator => json!([{"token": ["operator"]}]),
    };
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "security": security,
        "parameters": parameters(route, &mut generators.requests),
        "responses": responses,
    });
    if let Some(body) = route.body {
        let content = json!({"application/json": {"schema": body(&mut generators.requests)}});
        operation["requestBody"] = json!({"required": route.needs_body, "content": content});
    }
    operation
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let in_path = route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = in_path
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
        .collect();
    let query = route.query.map(|describe| describe(generator).to_value()).unwrap_or_default();
    for (name, schema) in query["properties"].as_object().into_iter().flatten() {
        parameters.push(json!({"name": name, "in": "query", "schema": schema}));
    }
    if route.creates {
        parameters.push(json!({
            "name": "Idempotency-Key",
            "in": "header",
            "description": "A request that repeats this key gets the first one's run. A key in the input comes first.",
            "schema": {"type": "string", "minLength": 1},
        }));
    }
    if route.path.starts_with(WEBHOOKS) {
        parameters.extend(["ce-source", "ce-id"].map(|name| {
            let description =
                "For a rule that takes JSON: the two together are the key of a CloudEvent in binary mode.";
            json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}})
        }));
    }
    parameters
}
