//! `{{ rekindle.… }}`: values that differ from server to server, filled in before the user data is sent.
//!
//! Promise: a value stays text. `values` lets only harmless characters through, and `shape` then compares the result
//! with what harmless values give, since even a harmless word can repeat a key or complete a MIME boundary.
//!
//! The values come in stages: none at intake, then the server's, and last the secrets. Each stage fills in the
//! template itself and never an earlier result, so no value is ever searched for placeholders.

mod outline;
mod sections;
mod shape;
mod syntax;
mod values;

use std::collections::BTreeMap;
use std::fmt::Display;

pub(super) use self::outline::Outline;
use self::sections::Section;
use self::syntax::Placeholder;
pub(crate) use self::syntax::Source;
pub(super) use self::syntax::{refuse_if_hidden, with_values_open};
use self::values::Value;
pub(crate) use self::values::{ServerValues, Values};
use super::review::{Piece, Review};
use super::{Format, MAX_BYTES, Problem, Problems, mime};

/// Plain user data that has at least one placeholder.
pub(super) struct Template {
    text: String,
    format: Format,
    /// They cover the text, in order.
    sections: Vec<(Section, Vec<Placeholder>)>,
}

impl Template {
    /// None if `text` has no placeholder.
    pub fn read(text: &str, format: Format) -> Result<Option<Self>, Problems> {
        let sections = sections::split(text, format);
        if !sections.iter().any(|section| syntax::is_in(&section.text)) {
            return Ok(None);
        }
        let mut review = Review::new(text);
        let with_placeholders = |section: Section| {
            let mut found = Vec::new();
            within(&mut review, &section, |review| {
                for result in syntax::find(&section.text) {
                    match result {
                        Err(slip) => review.refuse_at(slip.offset, slip.what, slip.rest),
                        Ok(placeholder) if section.is_frame => review.refuse_at(
                            placeholder.range.start,
                            "has a placeholder outside the content of its MIME parts",
                            ", where a value could change how they are read. Move it into a part",
                        ),
                        Ok(placeholder) => found.push(placeholder),
                    }
                }
                if let Some(index) = shape::first_quoted_twice(&section, &found) {
                    let rest = ", where its own quotes would become part of the value. Make it the whole value, with no \
                                quotes and no `|` block around it: `content: {{ … | json }}`";
                    review.refuse_at(found[index].range.start, "has a quoted `| json` placeholder", rest);
                }
            });
            (section, found)
        };
        let sections = sections.into_iter().map(with_placeholders).collect();
        if !review.problems.errors.is_empty() {
            return Err(review.problems);
        }
        Ok(Some(Self { text: text.to_owned(), format, sections }))
    }

    fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.sections.iter().flat_map(|(_, placeholders)| placeholders)
    }

    pub fn keys(&self) -> impl Iterator<Item = (Source, &str)> {
        self.placeholders().map(|found| (found.source, found.key.as_str()))
    }

    /// Those of `values` that it uses, by their names.
    pub fn used(&self, values: &Values) -> BTreeMap<String, String> {
        self.placeholders().filter_map(|found| Some((found.name(), values.get(found)?.to_owned()))).collect()
    }

    /// The whole text, with a stand-in for each value whose source is not among `values`.
    pub fn fill(&self, values: &Values) -> Result<String, Problem> {
        let (mut whole, mut contents, mut room) = (String::new(), Vec::new(), MAX_BYTES);
        for (section, placeholders) in &self.sections {
            if placeholders.is_empty() {
                whole.push_str(&self.text[section.range.clone()]);
                contents.push(section.text.clone());
                continue;
            }
            let found = self.look_up(section, placeholders, values, &mut room)?;
            if let Some((index, change)) = shape::first_change(section, placeholders, &found) {
                return Err(self.refusal(section, &placeholders[index], change));
            }
            let content = syntax::replace(&section.text, placeholders, |index| match &found[index] {
                Some(value) => value.written.clone(),
                None => placeholders[index].stand_in(),
            });
            whole.push_str(&section.encode(&content));
            contents.push(content);
        }
        let read_back = sections::split(&whole, self.format);
        let has_same_parts =
            read_back.iter().map(|section| section.text.trim()).eq(contents.iter().map(|content| content.trim()));
        if !has_same_parts || mime::is_read_as_mime(&whole) != mime::is_read_as_mime(&self.text) {
            return Err(Problem::new(
                "has a placeholder whose value would be read as a MIME header or boundary. Add `| base64` to it",
            ));
        }
        Ok(whole)
    }

    /// What [`Self::fill`] gives for `values` and any secrets.
    pub fn outline(&self, values: &Values) -> Result<Outline, Problem> {
        let (mut outline, mut room) = (Outline::new(self.format), MAX_BYTES);
        for (section, placeholders) in &self.sections {
            let mut end = 0;
            for (placeholder, value) in
                placeholders.iter().zip(self.look_up(section, placeholders, values, &mut room)?)
            {
                outline.add_text(&section.text[end..placeholder.range.start]);
                match value {
                    Some(value) => outline.add_text(&value.written),
                    None => outline.add_any_value(placeholder.filter),
                }
                end = placeholder.range.end;
            }
            outline.add_text(&section.text[end..]);
        }
        Ok(outline)
    }

    /// One for each placeholder. `room` keeps a long value that is used many times from filling the memory.
    fn look_up<'a>(
        &self,
        section: &Section,
        placeholders: &[Placeholder],
        values: &'a Values,
        room: &mut usize,
    ) -> Result<Vec<Option<Value<'a>>>, Problem> {
        let mut found = Vec::new();
        for placeholder in placeholders {
            let value = values.look_up(placeholder).map_err(|why| self.refusal(section, placeholder, why))?;
            *room = room.checked_sub(value.as_ref().map_or(0, |value| value.written.len())).ok_or_else(|| {
                Problem::new("is over 1 MiB with its values filled in. Have the server download anything large")
            })?;
            found.push(value);
        }
        Ok(found)
    }

    /// `why` follows the placeholder's name and place.
    fn refusal(&self, section: &Section, placeholder: &Placeholder, why: impl Display) -> Problem {
        let mut review = Review::new(&self.text);
        let what = format!("has `{}`", placeholder.name());
        within(&mut review, section, |review| review.refuse_at(placeholder.range.start, what, format!(", {why}")));
        review.problems.errors.remove(0)
    }
}

fn within(review: &mut Review, section: &Section, check: impl FnOnce(&mut Review)) {
    let pieces = vec![Piece::new(0, section.range.start, section.is_plain())];
    review.within(section.part_number.map(mime::part_name), &section.text, pieces, check);
}
