//! One JSON Schema per action, and the same as a list of fields for flags, Terraform and the docs.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

const SECRET: &str = "x-secret";

/// `#[schemars(transform = secret)]` marks a field that holds user data. It is stored apart from the run, and shown
/// only as a digest.
pub(crate) fn secret(field: &mut Schema) {
    field.insert(SECRET.into(), true.into());
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub description: String,
    pub kind: FieldKind,
    pub required: bool,
    /// The allowed values, where they are a fixed set.
    pub choices: Vec<String>,
    pub secret: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FieldKind {
    Text,
    Bool,
    Integer,
    TextList,
    Objects(Vec<Field>),
}

pub(crate) struct Shape {
    pub schema: Value,
    pub fields: Vec<Field>,
    /// The properties of `schema` with their marks, which are not published.
    pub properties: Map<String, Value>,
}

impl Shape {
    /// Joins object schemas into one that denies unknown fields. The first definition of a name wins.
    pub(crate) fn merge(name: &str, summary: &str, parts: Vec<Value>) -> Self {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for part in &parts {
            for (name, property) in part["properties"].as_object().into_iter().flatten() {
                properties.entry(name).or_insert_with(|| property.clone());
            }
            required.extend(items(&part["required"]).cloned());
        }
        let mut schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": name,
            "description": summary,
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        });
        let fields = fields_of(&schema);
        remove_marks(&mut schema);
        Self { schema, fields, properties }
    }
}

fn remove_marks(schema: &mut Value) {
    if let Some(object) = schema.as_object_mut() {
        object.shift_remove(SECRET);
        object.values_mut().for_each(remove_marks);
    }
}

pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn fields_of(object: &Value) -> Vec<Field> {
    let field = |(name, property): (&String, &Value)| Field {
        name: name.clone(),
        description: property["description"].as_str().unwrap_or_default().replace('\n', " "),
        kind: kind_of(property),
        required: items(&object["required"]).any(|required| required == name),
        choices: choices_of(property),
        secret: property[SECRET] == true,
    };
    object["properties"].as_object().into_iter().flatten().map(field).collect()
}

fn kind_of(property: &Value) -> FieldKind {
    let is = |schema: &Value, kind: &str| schema["type"] == kind || items(&schema["type"]).any(|one| one == kind);
    match &property["items"] {
        item if is(item, "object") => FieldKind::Objects(fields_of(item)),
        _ if is(property, "array") => FieldKind::TextList,
        _ if is(property, "boolean") => FieldKind::Bool,
        _ if is(property, "integer") => FieldKind::Integer,
        _ => FieldKind::Text,
    }
}

fn choices_of(property: &Value) -> Vec<String> {
    let own = items(&property["enum"]).chain([&property["const"]]).filter_map(Value::as_str).map(str::to_owned);
    own.chain(items(&property["oneOf"]).chain(items(&property["anyOf"])).flat_map(choices_of)).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
