//! One entry of a rollout's `servers`, as Terraform gives it: perhaps only partly known.

use rekindle_actions::{Definition, Field, FieldKind};
use serde_json::{Map, Value};

use super::input::invalid;
use super::plugin::proto::Diagnostic;
use super::plugin::value::Object;
use super::schema::{SERVERS, USER_DATA, USER_DATA_WO};

pub const SERVER_ID: &str = "server_id";
const FORMAT: &str = "user_data_format";

/// It holds user data, so it has no `Debug`.
#[derive(Clone)]
pub struct Entry {
    /// While the id is unknown, the entry's place in the list stands in for it, so that an error can name it.
    pub known: Map<String, Value>,
    pub unknown: Vec<String>,
}

impl Entry {
    /// `object` is None while the entry is unknown as a whole. `inherited` names the rollout's own unknown fields.
    pub fn new(
        rollout: &Definition,
        index: usize,
        object: Option<Object>,
        inherited: &[String],
    ) -> Result<Self, Diagnostic> {
        let place = format!("number {} in the list", index + 1);
        let (mut known, unknown) = match object {
            Some(object) => read_fields(&object, inherited).map_err(|cause| {
                let id = object.known().remove(SERVER_ID);
                invalid(format!("for server {}, {cause}", id.as_ref().and_then(Value::as_str).unwrap_or(&place)))
            })?,
            None => (Map::new(), fields(rollout).iter().map(|field| field.name.clone()).collect()),
        };
        if unknown.iter().any(|name| name == SERVER_ID) {
            known.insert(SERVER_ID.to_owned(), place.into());
        }
        Ok(Self { known, unknown })
    }

    pub fn id(&self) -> Option<&str> {
        self.unknown.iter().all(|name| name != SERVER_ID).then(|| self.label())
    }

    /// Its id, or else its place in the list.
    pub fn label(&self) -> &str {
        self.known.get(SERVER_ID).and_then(Value::as_str).unwrap_or_default()
    }
}

/// The fields that an entry may have.
pub fn fields(rollout: &Definition) -> &[Field] {
    match rollout.fields().iter().find(|field| field.name == SERVERS).map(|field| &field.kind) {
        Some(FieldKind::Objects(fields)) => fields,
        _ => &[],
    }
}

/// The known fields of a block or an entry, and the names of the unknown ones, with `user_data_wo` as `user_data`.
pub fn read_fields(object: &Object, inherited: &[String]) -> Result<(Map<String, Value>, Vec<String>), &'static str> {
    let (mut known, mut unknown) = (object.known(), object.unknown());
    if let Some(text) = known.remove(USER_DATA_WO)
        && known.insert(USER_DATA.to_owned(), text).is_some()
    {
        return Err("`user_data` and `user_data_wo` are both set. Keep one of them.");
    }
    // Its format decides which checks user data gets, so without the format it is as good as unknown.
    let lacks_format = !known.contains_key(FORMAT) && unknown.iter().chain(inherited).any(|name| name == FORMAT);
    if lacks_format || unknown.iter().any(|name| name == USER_DATA_WO) {
        known.remove(USER_DATA);
        unknown.push(USER_DATA.to_owned());
    }
    Ok((known, unknown))
}
