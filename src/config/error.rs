//! Says where a mistake is. The file may hold user data, so a message never shows a line of it.

use std::fmt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(message: String) -> Self {
        Self(message)
    }
}

/// The way to a setting, such as `rules[0].when`. The empty key stands for the environment.
#[derive(Clone, Debug, Default)]
pub(super) struct Key(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Name(String),
    Item(usize),
}

#[derive(Debug)]
pub(super) struct Mistake {
    key: Key,
    message: String,
}

impl Mistake {
    /// For a setting that came from a variable, and so has no line.
    pub(super) fn of_the_environment(self) -> Self {
        Self { key: Key::default(), ..self }
    }
}

impl Key {
    pub(super) fn top(name: &str) -> Self {
        Self::default().join(name)
    }

    pub(super) fn join(&self, name: &str) -> Self {
        Self([&self.0[..], &[Part::Name(name.to_owned())]].concat())
    }

    pub(super) fn item(&self, index: usize) -> Self {
        Self([&self.0[..], &[Part::Item(index)]].concat())
    }

    pub(super) fn mistake(&self, message: impl ToString) -> Mistake {
        Mistake { key: self.clone(), message: message.to_string() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, part)| match part {
            Part::Name(name) => write!(f, "{}{}", if position == 0 { "" } else { "." }, name.escape_debug()),
            Part::Item(index) => write!(f, "[{index}]"),
        })
    }
}

/// A file that is well-formed TOML.
pub(super) struct Source<'a> {
    text: &'a str,
    path: &'a Path,
    root: Spanned<DeValue<'a>>,
}

impl<'a> Source<'a> {
    pub(super) fn parse(text: &'a str, path: &'a Path) -> Result<Self, ConfigError> {
        let table = DeTable::parse(text).map_err(|error| {
            let (line, column) = position(text, error.span().unwrap_or_default().start);
            ConfigError(format!("{}:{line}:{column}: not valid TOML: {}", path.display(), error.message()))
        })?;
        Ok(Self { text, path, root: Spanned::new(table.span(), DeValue::Table(table.into_inner())) })
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T, Mistake> {
        serde_path_to_error::deserialize(toml::de::ValueDeserializer::from(self.root.clone())).map_err(|error| {
            let key = error.path().iter().fold(Key::default(), |key, segment| match segment {
                Segment::Seq { index } => key.item(*index),
                Segment::Map { key: name } => key.join(name),
                Segment::Enum { .. } | Segment::Unknown => key,
            });
            key.mistake(reword(error.inner().message()))
        })
    }

    /// Points at the key's line or, when the key is missing, at the table that should hold it.
    pub(super) fn locate(&self, Mistake { key, message }: Mistake) -> ConfigError {
        if key.0.is_empty() {
            return ConfigError(message);
        }
        let mut value = &self.root;
        for part in &key.0 {
            let inner = match part {
                Part::Name(name) => value.get_ref().get(name.as_str()),
                Part::Item(index) => value.get_ref().get(*index),
            };
            let Some(inner) = inner else { break };
            value = inner;
        }
        let (line, _) = position(self.text, value.span().start);
        ConfigError(format!("{}:{line}: {key}: {message}", self.path.display()))
    }
}

fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|c| *c != '\n').count() + 1)
}

/// Serde's messages quote the value that they refuse. These do not.
fn reword(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let choices = || expected.split('`').skip(1).step_by(2);
    if let Some(name) = found.strip_prefix("unknown field ") {
        format!("unknown key; {}", suggest(name.trim_matches('`'), choices()))
    } else if let Some(name) = found.strip_prefix("unknown variant ") {
        format!("unknown value; {}", suggest(name.trim_matches('`'), choices()))
    } else if found.starts_with("invalid type: ") || found.starts_with("invalid value: ") {
        let expected = match expected {
            "i64" => "a whole number",
            "usize" => "a whole number, 0 or more",
            "a nonzero usize" => "a whole number, 1 or more",
            "a sequence" => "a list in [brackets]",
            "a string" => "text in quotes",
            "a boolean" => "true or false",
            table if table == "a map" || table.starts_with("struct ") => "a table",
            other => other,
        };
        format!("expected {expected}")
    } else {
        message.replace("missing field", "missing key")
    }
}

/// Names the choice that `given` most resembles, and lists them if it resembles none.
pub(super) fn suggest<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<_> = choices.into_iter().collect();
    if let Some(nearest) = rekindle_actions::nearest(given, choices.iter().copied()) {
        return format!("did you mean `{nearest}`?");
    }
    match choices.first() {
        Some(first) if choices.len() > 30 => format!("there are {} choices, such as `{first}`", choices.len()),
        Some(_) => format!("choose from `{}`", choices.join("`, `")),
        None => "none is configured".to_owned(),
    }
}
