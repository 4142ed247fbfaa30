//! A diff as text.

use super::show;
use super::text::{self, Line, Tone, indented, labelled, table};
use crate::api::{Diff, DiffEffect, DiffGroup, FieldDiff};

/// Enough to tell two apart.
const SHOWN_OF_DIGEST: usize = "sha256:".len() + 12;

pub fn lines(diff: &Diff) -> Vec<Line> {
    let groups = diff.groups.iter().flat_map(|it| group(it).into_iter().chain([Line::default()]));
    groups.chain(diff.warnings.iter().flat_map(|warning| text::warning(warning))).collect()
}

fn servers(group: &DiffGroup) -> impl Iterator<Item = String> {
    group.servers.iter().map(|server| show::server(Some(&server.server_name), Some(&server.server_id)))
}

fn group(group: &DiffGroup) -> Vec<Line> {
    let (tone, effect) = match group.effect {
        DiffEffect::Wipe => (Tone::Bad, "Wipe"),
        DiffEffect::Change => (Tone::Warn, "Change"),
        DiffEffect::None => (Tone::Faint, "Leave"),
    };
    let heading = Line::new(tone, effect).text(" ").toned(Tone::Strong, servers(group).collect::<Vec<_>>().join(", "));
    let mut body = table(&[], group.fields.iter().map(field).collect());
    body.extend(group.note.iter().flat_map(|note| labelled(Line::default(), note)));
    for part in group.user_data.iter().flatten() {
        body.push(Line::new(Tone::Strong, format!("{}:", part.name)));
        body.extend(indented(part.diff.split_terminator('\n').map(diff_line)));
    }
    [heading].into_iter().chain(indented(body)).collect()
}

fn field(field: &FieldDiff) -> Vec<Line> {
    let value = |value: &Option<String>| match value.as_deref() {
        Some(digest) if field.name == "user_data" => digest.chars().take(SHOWN_OF_DIGEST).collect::<String>().into(),
        Some(value) => Line::from(value),
        None => Line::new(Tone::Faint, "(not known)"),
    };
    let values = match field.changed {
        true => value(&field.before).toned(Tone::Warn, " -> ").then(value(&field.after)),
        false => value(&field.after).toned(Tone::Faint, " (unchanged)"),
    };
    vec![(&field.name).into(), values]
}

fn diff_line(line: &str) -> Line {
    let tone = match line.chars().next() {
        Some('+') => Tone::Good,
        Some('-') => Tone::Bad,
        Some('@') => Tone::Busy,
        _ => Tone::Plain,
    };
    Line::new(tone, line.replace('\t', "    "))
}
