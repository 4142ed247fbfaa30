//! No label or secret changes the YAML around it, as cloud-init's own PyYAML reads it.

use serde_json::Value;

use super::sent;
use crate::user_data::tests::beside_cloud_init::{ask, rows};
use crate::user_data::wrapping::{from_base64, to_base64};

/// Wherever `@` stands in these.
const PLACES: [&str; 16] = [
    "a: @",
    "a: x @ y",
    "a: @:x",
    "a: x\n  @",
    "a: '@'",
    "a: 'x @'",
    "a: \"x @\"",
    "a: |\n  @\n  y",
    "a: >\n  x @\n  y",
    "a: [@, z]",
    "a: [x @ y]",
    "a: {k: @}",
    "a:\n- @\n- z",
    "a: {@: 1, z: 2}",
    "@: 1",
    "a: 1 # @",
];
const FILTERS: [&str; 3] = ["", " | json", " | base64"];
const HARMLESS: &str = "harmless";
const SYNTAX: &str = "a¦z¦1¦0¦-¦--¦---¦...¦:¦: ¦ #¦#¦ ¦\n¦\n  ¦\r¦\t¦'¦\"¦\\¦\\n¦,¦[¦]¦{¦}¦{{¦?¦*¦&¦!¦|¦>¦%¦@¦`¦$¦=¦<<¦~¦.¦/¦_¦+\
                      ¦no¦null¦true¦last¦\0¦\u{85}¦\u{2028}¦\u{feff}¦é¦𝄞¦\u{f8fe}¦{{ rekindle.secret.x }}";
const TOKEN_PIECES: &str = "a¦z¦n¦1¦0¦9¦-¦:¦.¦/¦_¦+¦=¦no¦null¦true¦last¦e¦0x";

fn document(place: &str, source: &str, filter: &str) -> String {
    let placeholder = format!("{{{{ rekindle.{source}.x{filter} }}}}");
    format!("#cloud-config\nfirst: 1\n{}\nlast: [2]\n", place.replace('@', &placeholder))
}

/// Whether `found` is `harmless` with nothing changed but the value.
fn has_only(value: &str, filter: &str, harmless: &Value, found: &Value) -> bool {
    let (harmless, found) = match (harmless, found) {
        (Value::Array(harmless), Value::Array(found)) => {
            return harmless.len() == found.len()
                && harmless.iter().zip(found).all(|(harmless, found)| has_only(value, filter, harmless, found));
        }
        (Value::Object(_), Value::Object(_)) => return has_only(value, filter, &harmless["pairs"], &found["pairs"]),
        (Value::String(harmless), Value::String(found)) => (harmless, found.clone()),
        (Value::String(harmless), Value::Number(_) | Value::Bool(_)) => (harmless, found.to_string()),
        _ => return harmless == found,
    };
    let between = |marker: &str| {
        let (before, after) = harmless.split_once(marker)?;
        Some(found.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)).unwrap_or_default())
    };
    match (between(&format!("\"{HARMLESS}\"")), between(HARMLESS), between(&to_base64(HARMLESS.as_bytes()))) {
        (Some(json), ..) if filter == " | json" => serde_json::from_str::<String>(json).is_ok_and(|it| it == value),
        (_, Some(plain), _) => plain == value,
        (.., Some(base64)) => from_base64(base64).is_some_and(|bytes| bytes == value.as_bytes()),
        _ => *harmless == found,
    }
}

#[test]
fn a_value_is_refused_or_arrives_whole_and_changes_nothing_else() {
    let values = [rows(SYNTAX, 5, 1200), rows(TOKEN_PIECES, 3, 600)].concat();
    let forms: Vec<_> = PLACES.iter().flat_map(|place| FILTERS.map(|filter| (*place, filter))).collect();
    let (mut cases, mut texts) = (Vec::new(), Vec::new());
    for (number, &(place, filter)) in forms.iter().enumerate() {
        let Ok(harmless) = sent(&document(place, "label", filter), HARMLESS) else {
            // A JSON string cannot stand inside other quotes, or begin a longer word.
            assert!(filter == " | json" && ["a: '@'", "a: \"x @\"", "a: @:x"].contains(&place), "{place}{filter}");
            continue;
        };
        let harmless_index = texts.len();
        texts.push(harmless);
        let own_values = values.iter().skip(number).step_by(forms.len());
        for (value, source) in own_values.zip(["label", "secret"].into_iter().cycle()) {
            match sent(&document(place, source, filter), value) {
                Ok(text) => {
                    cases.push((value, filter, harmless_index, texts.len()));
                    texts.push(text);
                }
                // So the way out that a refusal names is one.
                Err(reason) => assert!(filter != " | json" || place.contains("@: 1"), "{place} {value:?}: {reason}"),
            }
        }
    }
    let loaded: Vec<Value> = ask("25.1", "load", &texts);
    for &(value, filter, harmless, index) in &cases {
        let (harmless, found, text) = (&loaded[harmless], &loaded[index], &texts[index]);
        assert!(harmless.is_object() && has_only(value, filter, harmless, found), "{value:?} in\n{text}gave {found}");
    }
    for filter in FILTERS {
        assert!(cases.iter().filter(|(_, used, ..)| *used == filter).count() > 100, "{filter}");
    }
}
