//! A loaded YAML value, with its place in the text.

use std::ops::Range;
use std::rc::Rc;

use crate::user_data::template::UNKNOWN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::user_data) enum Type {
    Null,
    Bool(bool),
    Integer,
    Float,
    Timestamp,
    Text,
    Binary,
    /// It depends on what a template fills in.
    Unknown,
    List,
    Mapping,
}

impl Type {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Null => "no value",
            Self::Bool(_) => "a boolean",
            Self::Integer | Self::Float => "a number",
            Self::Timestamp => "a date",
            Self::Text | Self::Unknown => "text",
            Self::Binary => "binary data",
            Self::List => "a list",
            Self::Mapping => "a mapping",
        }
    }
}

pub(super) enum Value {
    /// `is_plain` means without quotes or a tag.
    Scalar {
        text: String,
        is_plain: bool,
    },
    List(Vec<Rc<Node>>),
    /// As Python sees it: `<<` is resolved, and each key comes once.
    Mapping(Vec<Entry>),
}

/// A key and its value.
pub(in crate::user_data) type Entry = (Rc<Node>, Rc<Node>);

pub(in crate::user_data) struct Node {
    pub(super) value: Value,
    pub kind: Type,
    /// In bytes. For a list or a mapping, only the start has a meaning.
    pub span: Range<usize>,
    pub(super) expanded_bytes: usize,
    pub(super) depth: usize,
    /// Equal for equal values, so that comparing them expands nothing.
    pub(super) fingerprint: u64,
}

impl Node {
    pub fn start(&self) -> usize {
        self.span.start
    }

    /// The text of a scalar of any type.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The text of a string in which a template fills nothing in.
    pub fn known_text(&self) -> Option<&str> {
        self.text().filter(|_| self.kind == Type::Text && !self.is_unknown())
    }

    pub fn is_unknown(&self) -> bool {
        self.text().is_some_and(|text| text.contains(UNKNOWN))
    }

    /// Whether it is `word`, without quotes or a tag.
    pub fn is_plain(&self, word: &str) -> bool {
        matches!(&self.value, Value::Scalar { text, is_plain: true } if text == word)
    }

    /// Empty unless this is a list.
    pub fn items(&self) -> &[Rc<Self>] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// Empty unless this is a mapping.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Mapping(entries) => entries,
            _ => &[],
        }
    }

    /// None also for a key with no value.
    pub fn get(&self, wanted: &str) -> Option<&Self> {
        let (_, value) = self.entries().iter().find(|(key, _)| key.text() == Some(wanted))?;
        Some(&**value).filter(|value| value.kind != Type::Null)
    }

    /// The text of a key that is safe to show. A stray line of a script or a secret can end up as a key too.
    pub fn name(&self) -> Option<&str> {
        self.text().filter(|text| (1..=32).contains(&text.len()) && is_word(text))
    }

    pub fn describe_as_key(&self) -> String {
        self.name().map_or("key".to_owned(), |name| format!("key `{name}`"))
    }
}

pub(super) fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
