//! `rekindle actions`.

use rekindle_actions::{Definition, Field, FieldKind, catalog};
use serde_json::{Value, json};

use super::output::{Exit, Failure, Outcome, Output};
use super::text::{Line, Tone, indented, table};

pub fn execute(name: Option<&str>, output: Output) -> Outcome {
    match name {
        Some(name) => {
            let action = rekindle_actions::find(name).map_err(Failure::refused)?;
            output.result(&document(action), || details(action))?;
        }
        None => output.result(&catalog().iter().map(document).collect::<Vec<_>>(), list)?,
    }
    Ok(Exit::Done)
}

fn document(action: &Definition) -> Value {
    let Definition { name, summary, wipes, changes_id, clouds, .. } = action;
    json!({"name": name, "summary": summary, "wipes": wipes, "changes_id": changes_id, "clouds": clouds, "schema": action.schema()})
}

pub fn erases(action: &Definition) -> &'static str {
    match action.wipes {
        _ if action.is_rollout() => "as its action",
        true => "yes",
        false => "no",
    }
}

fn clouds(action: &Definition) -> String {
    action.clouds.iter().map(|cloud| cloud.as_str()).collect::<Vec<_>>().join(", ")
}

fn list() -> Vec<Line> {
    let row = |action: &Definition| {
        vec![action.name.into(), erases(action).into(), clouds(action).into(), action.summary.into()]
    };
    table(&["ACTION", "ERASES THE DISK", "CLOUDS", "WHAT IT DOES"], catalog().iter().map(row).collect())
}

fn details(action: &Definition) -> Vec<Line> {
    let mut lines = vec![
        Line::new(Tone::Strong, action.name).text(": ").text(action.summary),
        format!("Clouds: {}. Erases the disk: {}.", clouds(action), erases(action)).into(),
        Line::default(),
    ];
    let row = |(name, field): (String, &Field)| {
        vec![
            Line::new(Tone::Strong, name),
            Line::new(Tone::Faint, kind(field)),
            field.description.replace('\n', " ").into(),
        ]
    };
    lines.extend(indented(table(&[], action.fields().iter().flat_map(with_nested).map(row).collect())));
    lines
}

/// The field, then the fields of its objects, each under its path.
pub fn with_nested(field: &Field) -> Vec<(String, &Field)> {
    let nested = if let FieldKind::Objects(nested) = &field.kind { nested.as_slice() } else { &[] };
    let nested = nested.iter().map(|inner| (format!("{}[].{}", field.name, inner.name), inner));
    std::iter::once((field.name.clone(), field)).chain(nested).collect()
}

pub fn kind(field: &Field) -> String {
    let kind = match field.kind {
        FieldKind::Text if field.choices.is_empty() => "text".to_owned(),
        FieldKind::Text => format!("one of {}", field.choices.join(", ")),
        FieldKind::Bool => "boolean".to_owned(),
        FieldKind::Integer => "integer".to_owned(),
        FieldKind::TextList => "list of text".to_owned(),
        FieldKind::Objects(_) => "list of objects".to_owned(),
    };
    if field.required { format!("{kind}; required") } else { kind }
}
