//! Recognises user data that was sent, though some of its values are not known.

use super::sections;
use super::syntax::Filter;
use super::values::is_token_character;
use crate::user_data::{Format, wrapping};

/// Text with gaps. Encoded MIME parts count by their content.
#[derive(Clone)]
pub(in crate::user_data) struct Outline {
    format: Format,
    pieces: Vec<Piece>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    /// One or more such characters. It takes only what a value can be, so that an added word or line is a difference.
    Value(fn(char) -> bool),
    /// Any text, or none.
    Variable,
}

impl Outline {
    pub(super) fn new(format: Format) -> Self {
        Self { format, pieces: Vec::new() }
    }

    /// Of plain user data that has no placeholder.
    pub fn of(content: &str, format: Format) -> Self {
        Self { format, pieces: vec![Piece::Text(decoded(content, format))] }
    }

    pub(super) fn add_text(&mut self, text: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Text(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Text(text.to_owned())),
        }
    }

    pub(super) fn add_any_value(&mut self, filter: Option<Filter>) {
        if filter == Some(Filter::Json) {
            self.add_text("\"");
            self.pieces.push(Piece::Value(|character| !matches!(character, '"' | '\n')));
            self.add_text("\"");
        } else {
            self.pieces.push(Piece::Value(is_token_character));
        }
    }

    /// With a gap for each `{{ … }}`, which the cloud fills in.
    pub fn with_variables(self) -> Self {
        let mut pieces = Vec::new();
        for piece in self.pieces {
            let Piece::Text(text) = piece else {
                pieces.push(piece);
                continue;
            };
            let mut parts = text.split("{{");
            pieces.extend(parts.next().map(|first| Piece::Text(first.to_owned())));
            for part in parts {
                let after = part.split_once("}}").map_or(part, |(_, after)| after);
                pieces.extend([Piece::Variable, Piece::Text(after.to_owned())]);
            }
        }
        Self { pieces, ..self }
    }

    /// As with revisions, CRLF and final newlines make no difference.
    pub fn matches(&self, content: &str) -> bool {
        let content = wrapping::to_lf(&decoded(content, self.format));
        let content = content.trim_end_matches('\n');
        // Every offset at which the pieces so far can end, in rising order.
        let mut ends = vec![0];
        for (number, piece) in (1..).zip(&self.pieces) {
            ends = match piece {
                Piece::Text(text) => {
                    let text = wrapping::to_lf(text);
                    let text = if number == self.pieces.len() { text.trim_end_matches('\n') } else { &text };
                    ends.iter().filter(|end| content[**end..].starts_with(text)).map(|end| end + text.len()).collect()
                }
                Piece::Value(fits) => ends_of_runs(content, &ends, *fits),
                Piece::Variable => {
                    ends.first().copied().into_iter().chain(ends_of_runs(content, &ends, |_| true)).collect()
                }
            };
        }
        ends.last() == Some(&content.len())
    }
}

/// Every offset that one or more fitting characters lead to from one of `starts`.
fn ends_of_runs(text: &str, starts: &[usize], fits: fn(char) -> bool) -> Vec<usize> {
    let mut ends = Vec::new();
    for &start in starts {
        // Otherwise an earlier run has passed it.
        if ends.last().is_none_or(|last| *last < start) {
            let run = text[start..].char_indices().take_while(|(_, character)| fits(*character));
            ends.extend(run.map(|(offset, character)| start + offset + character.len_utf8()));
        }
    }
    ends
}

fn decoded(content: &str, format: Format) -> String {
    sections::split(content, format).into_iter().map(|section| section.text).collect()
}
