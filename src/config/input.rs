//! The `input` tables of pools, rules and schedules.

use std::io::Read;

use rekindle_actions::user_data;
use serde_json::{Map, Value};

use super::Surroundings;
use super::error::{Key, Mistake};

/// Reading stops here, past the size that [`user_data::decode_file`] refuses.
const MAX_FILE_BYTES: u64 = 2 << 20;

/// Refuses the fields that each run supplies, and replaces `user_data_file` with its content.
pub(super) fn read(
    mut input: Map<String, Value>,
    key: &Key,
    around: &Surroundings<'_>,
) -> Result<Map<String, Value>, Mistake> {
    let supplied = ["account", "server_id", "server_name", "idempotency_key"];
    if let Some(field) = supplied.into_iter().find(|field| input.contains_key(*field)) {
        return Err(key.join(field).mistake("each run takes this from its pool and its trigger; remove it"));
    }
    let Some(file) = input.shift_remove("user_data_file") else { return Ok(input) };
    let key = key.join("user_data_file");
    if input.contains_key("user_data") {
        return Err(key.mistake("give user_data or user_data_file, not both"));
    }
    let path = file.as_str().filter(|path| !path.trim().is_empty() && !path.contains('\n'));
    let path = around.dir.join(path.ok_or_else(|| key.mistake("expected a path; the text itself goes in user_data"))?);
    let mut bytes = Vec::new();
    std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| key.mistake(format!("cannot read {}: {error}", path.display())))?;
    input.insert("user_data".into(), user_data::decode_file(&bytes).map_err(|problem| key.mistake(problem))?.into());
    Ok(input)
}
