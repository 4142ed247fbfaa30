//! Flags whose values are the variants of an enum.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Takes an enum's variants by their names in JSON.
pub fn variant<T: JsonSchema + DeserializeOwned + Clone + Send + Sync + 'static>() -> impl TypedValueParser<Value = T> {
    let schema = schemars::schema_for!(T).to_value();
    let groups = schema["oneOf"].as_array().map_or(std::slice::from_ref(&schema), Vec::as_slice);
    let names =
        groups.iter().flat_map(|group| group["enum"].as_array().into_iter().flatten().chain(group.get("const")));
    PossibleValuesParser::new(names.filter_map(Value::as_str).map(str::to_owned))
        .try_map(|name| serde_json::from_value::<T>(name.into()))
}
