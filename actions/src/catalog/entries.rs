//! The `servers` of a rollout: input of its own for each server.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::{Definition, Request};
use crate::input::{self, Common, InputError, Target, Wiping};
use crate::model::{Build, CloudKind};

pub(super) const FIELD: &str = "servers";
const DESCRIPTION: &str = "In place of `server_ids`: each server's id with fields of its own, which override the \
                           rollout's. `if_changed` then defaults to true.";
/// Room for 2,000 servers of 32 KiB each.
const MOST_USER_DATA: usize = 64 << 20;
/// A rollout's record must fit one NATS message, together with the state of every member.
const LARGEST_SHOWN: usize = 128 << 10;
const MOST_WARNINGS: usize = 20;

pub(super) struct Entry {
    pub server_id: String,
    /// The names of the fields that the entry itself gives.
    own_fields: Vec<String>,
    /// With the rollout's fields filled in.
    pub request: Request,
}

/// In the order given.
#[derive(Default)]
pub(super) struct Entries(Vec<Entry>);

impl Entries {
    /// `shared` holds what the rollout gives to all.
    pub fn parse(
        action: &'static Definition,
        shared: &Map<String, Value>,
        given: &[Value],
    ) -> Result<Self, InputError> {
        let size = |entry: &Value| entry.get("user_data").or(shared.get("user_data"))?.as_str().map(str::len);
        if given.iter().filter_map(size).sum::<usize>() > MOST_USER_DATA {
            let message = "the user data of all `servers` together is over the limit of 64 MiB; split the rollout";
            return Err(InputError::new(message).about(&[FIELD]));
        }
        let entry = |own: &Map<String, Value>| {
            let server_id = own.get("server_id").and_then(Value::as_str).unwrap_or_default().to_owned();
            let mut fields = shared.clone();
            fields.extend(
                action.wipes.then(|| ("if_changed".into(), shared.get("if_changed").cloned().unwrap_or(true.into()))),
            );
            fields.extend(own.clone());
            let request = action.parse(fields.into()).map_err(|error| error.for_server(&server_id))?;
            Ok(Entry { server_id, own_fields: own.keys().cloned().collect(), request })
        };
        given.iter().filter_map(Value::as_object).map(entry).collect::<Result<_, _>>().map(Self)
    }

    pub fn all(&self) -> &[Entry] {
        &self.0
    }

    /// A run gives a UUID in lower case, however it was listed.
    pub fn find(&self, server_id: &str) -> Option<&Entry> {
        let exact = self.0.iter().find(|entry| entry.server_id == server_id);
        exact.or_else(|| self.0.iter().find(|entry| entry.server_id.eq_ignore_ascii_case(server_id)))
    }

    /// Each request's fingerprint covers its server's id.
    pub fn identity(&self) -> Value {
        let mut fingerprints: Vec<_> = self.0.iter().map(|entry| entry.request.fingerprint()).collect();
        fingerprints.sort_unstable();
        fingerprints.into()
    }

    /// Stands for all the builds together, and is empty only if each of them is.
    pub fn build(&self) -> Build {
        let built = self.0.iter().filter(|entry| *entry.request.build() != Build::default());
        let builds: Map<_, _> = built.map(|entry| (entry.server_id.clone(), json!(entry.request.build()))).collect();
        Build::default().field(FIELD, Some(builds).filter(|builds| !builds.is_empty()))
    }

    pub fn check(&self, cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        let mut warnings = Vec::new();
        for Entry { server_id, request, .. } in &self.0 {
            let own = request.check(cloud).map_err(|error| error.for_server(server_id))?;
            warnings.extend(own.iter().map(|warning| input::for_server(server_id, warning)));
            warnings.truncate(MOST_WARNINGS);
        }
        Ok(warnings)
    }

    /// The list with stand-ins for its secrets. Of a very long one, only the ids.
    pub fn shown(&self) -> Value {
        let without_secrets = |entry: &Entry| {
            let (mut shown, _) = entry.request.split_secrets();
            shown.retain(|name, _| entry.own_fields.contains(name));
            Value::Object(shown)
        };
        let whole: Value = self.0.iter().map(without_secrets).collect();
        if whole.to_string().len() <= LARGEST_SHOWN {
            return whole;
        }
        self.0.iter().map(|entry| json!({"server_id": entry.server_id})).collect()
    }
}

/// An entry may say what is done to its server. When, with which account and under which gates is the same for all.
pub(super) fn is_own(name: &str) -> bool {
    static SHARED: LazyLock<[Value; 3]> =
        LazyLock::new(|| [input::schema_of::<Target>(), input::schema_of::<Common>(), input::schema_of::<Wiping>()]);
    name == "created_with" || SHARED.iter().all(|part| part["properties"].get(name).is_none())
}

pub(super) fn schema(actions: &[Definition]) -> Value {
    let mut properties = Map::new();
    properties.insert("server_id".into(), json!({"description": "The server's id at its cloud.", "type": "string"}));
    for (name, property) in actions.iter().flat_map(|action| &action.shape.properties) {
        if is_own(name) {
            properties.entry(name).or_insert_with(|| property.clone());
        }
    }
    json!({
        "description": DESCRIPTION,
        "type": ["array", "null"],
        "items": {"type": "object", "properties": properties, "required": ["server_id"], "additionalProperties": false},
    })
}
