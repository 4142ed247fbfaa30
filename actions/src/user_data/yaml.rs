//! Loads YAML by the rules of PyYAML's `safe_load`, which cloud-init uses.
//!
//! The parser follows YAML 1.2 and PyYAML follows 1.1, so this adds what only PyYAML refuses. It works on parser
//! events, because a deserializer would expand aliases, hide duplicate keys and quote the text in its errors.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use serde_saphyr::granit_parser::{
    ErrorKind, Event, Marker, Options, Parser, ScalarStyle, ScanError, Span, StructureStyle, Tag,
};

use super::payload::Review;
use super::wrapping::BOM;
use super::{MAX_BYTES, Problem};

/// Aliases are shared here, but cloud-init walks every copy, so their expanded size is limited.
const MAX_EXPANDED_BYTES: usize = 4 * MAX_BYTES;
const MAX_DEPTH: usize = 100;
const SAFE_TAGS: [&str; 13] =
    ["binary", "bool", "float", "int", "map", "merge", "null", "omap", "pairs", "seq", "set", "str", "timestamp"];
const QUOTE_IT: &str = "Put the value in quotes";

#[derive(Clone, Copy)]
pub(super) struct Position {
    line: usize,
    column: usize,
}

impl Position {
    fn of_byte(text: &str, offset: usize) -> Self {
        let before = &text[..offset];
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        Self { line: before.matches('\n').count() + 1, column }
    }
}

impl From<&Marker> for Position {
    fn from(marker: &Marker) -> Self {
        Self { line: marker.line(), column: marker.col() + 1 }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}, column {}", self.line, self.column)
    }
}

pub(super) enum Value {
    /// `plain` means unquoted and untagged, so that YAML chooses the type.
    Scalar {
        text: String,
        plain: bool,
        binary: bool,
    },
    List(Vec<Rc<Node>>),
    Mapping(Vec<Entry>),
}

/// A key and its value.
type Entry = (Rc<Node>, Rc<Node>);

pub(super) struct Node {
    pub value: Value,
    pub position: Position,
    expanded_bytes: usize,
    depth: usize,
    /// Equal for equal values, so that comparing them expands nothing.
    fingerprint: u64,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn is_plain(&self, word: &str) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true, .. } if text == word)
    }

    pub fn is_null(&self) -> bool {
        ["", "~", "null", "Null", "NULL"].iter().any(|word| self.is_plain(word))
    }

    pub fn is_boolean(&self) -> bool {
        "true True TRUE false False FALSE yes Yes YES no No NO on On ON off Off OFF"
            .split(' ')
            .any(|word| self.is_plain(word))
    }

    /// The value of `key` in this mapping, or else in one that it merges directly.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.own(key).or_else(|| self.own("<<")?.merge_sources().find_map(|source| source.own(key)))
    }

    fn own(&self, wanted: &str) -> Option<&Self> {
        let Value::Mapping(entries) = &self.value else { return None };
        entries.iter().rev().find(|(key, _)| key.text() == Some(wanted)).map(|(_, value)| &**value)
    }

    fn merge_sources(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        match &self.value {
            Value::List(sources) => Box::new(sources.iter().map(|source| &**source)),
            _ => Box::new(std::iter::once(self)),
        }
    }

    /// The text of a key that is safe to show. A stray line of a script or a secret can end up as a key too.
    pub fn name(&self) -> Option<&str> {
        self.text().filter(|text| (1..=32).contains(&text.len()) && is_word(text))
    }

    pub fn describe_as_key(&self) -> String {
        match self.name() {
            Some(name) => format!("key `{name}` at {}", self.position),
            None => format!("key at {}", self.position),
        }
    }
}

/// The document's root, or `None` if there is no document. Warns of duplicate keys that lose a value.
pub(super) fn load(review: &mut Review, text: &str) -> Result<Option<Rc<Node>>, Problem> {
    let text = text.trim_start_matches(BOM);
    let mut loader = Loader::default();
    loader
        .run(text)
        .map_err(|Fault(position, cause)| review.problem(format!("has invalid YAML at {position}: {cause}")))?;
    for key in &loader.overriding_keys {
        review
            .warn(format!("has a duplicate {}, so the earlier value is lost. Combine the two", key.describe_as_key()));
    }
    Ok(loader.root)
}

/// Where, and the cause with its way out.
struct Fault(Position, String);

fn fault<T>(position: Position, cause: &str, way_out: &str) -> Result<T, Fault> {
    Err(Fault(position, format!("{cause}. {way_out}")))
}

impl From<ScanError> for Fault {
    fn from(error: ScanError) -> Self {
        let cause = match error.kind() {
            // The parser's own words would quote the character.
            ErrorKind::UnexpectedCharacter { .. } => format!("a character that cannot start a value. {QUOTE_IT}"),
            ErrorKind::UnknownAnchor => format!("a `*` that names no anchor. {QUOTE_IT}"),
            ErrorKind::SimpleKeyExpected => {
                "expected `key: value`. Put a space after the colon, or fix the indent".into()
            }
            _ => format!("{}. Check the indent (spaces only), quotes and colons there and just above", error.info()),
        };
        Self(error.marker().into(), cause)
    }
}

/// A list or mapping whose end has not come yet.
struct Open {
    position: Position,
    anchor_id: usize,
    is_flow: bool,
    is_mapping: bool,
    children: Vec<Rc<Node>>,
}

#[derive(Default)]
struct Loader {
    open: Vec<Open>,
    root: Option<Rc<Node>>,
    anchored: HashMap<usize, Rc<Node>>,
    anchor_names: HashSet<String>,
    /// Comments, and quoted and block scalars: PyYAML takes a tab nowhere else.
    tabs_allowed: Vec<Range<usize>>,
    overriding_keys: Vec<Rc<Node>>,
}

impl Loader {
    fn run(&mut self, text: &str) -> Result<(), Fault> {
        if let Some(offset) = text.find(is_unprintable) {
            return fault(
                Position::of_byte(text, offset),
                "a control character",
                "Remove it, or write it as an escape",
            );
        }
        let mut options = Options::default();
        options.emit_anchor_events = true;
        options.max_buffered_comment_events = MAX_BYTES;
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event?;
            self.take(event, span)?;
        }
        self.check_tabs(text)
    }

    fn take(&mut self, event: Event, span: Span) -> Result<(), Fault> {
        let position = Position::from(&span.start);
        if event.tag().is_some_and(|tag| !is_safe(tag)) {
            let position = span.tag_start().map_or(position, |marker| Position::from(&marker));
            return fault(position, "a `!` tag that cloud-init does not know", QUOTE_IT);
        }
        match event {
            Event::DocumentStart { .. } if self.root.is_some() => {
                return fault(position, "a second document", "Remove the `---`, or give each document a MIME part");
            }
            Event::Comment { .. } => self.tabs_allowed.extend(span.byte_range()),
            Event::Anchor { name, .. } => {
                if !is_word(&name) {
                    return fault(position, "a `&` that starts no valid anchor name", QUOTE_IT);
                }
                if !self.anchor_names.insert(name.into_owned()) {
                    return fault(position, "an anchor name that is already in use", "Rename one of the two");
                }
            }
            Event::Alias { anchor_id, .. } => match self.anchored.get(&anchor_id) {
                Some(node) => self.attach(Rc::clone(node), 0),
                None => return fault(position, "an alias inside its own anchor", "Write the value out"),
            },
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let node = self.scalar(value.into_owned(), style, tag.as_deref(), span)?;
                self.attach(Rc::new(node), anchor_id);
            }
            Event::SequenceStart { style, anchor_id, .. } | Event::MappingStart { style, anchor_id, .. } => {
                let is_mapping = matches!(event, Event::MappingStart { .. });
                let is_flow = style == StructureStyle::Flow;
                self.open.push(Open { position, anchor_id, is_flow, is_mapping, children: Vec::new() });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.close()?,
            _ => {}
        }
        Ok(())
    }

    fn scalar(&mut self, value: String, style: ScalarStyle, tag: Option<&Tag>, span: Span) -> Result<Node, Fault> {
        let position = Position::from(&span.start);
        let is_unquoted = matches!(style, ScalarStyle::Plain { .. });
        let in_brackets = self.open.last().is_some_and(|open| open.is_flow);
        if !is_unquoted {
            self.tabs_allowed.extend(span.byte_range());
        } else if in_brackets && (value.contains('?') || value.starts_with(':')) {
            return fault(position, "an unquoted `?` or leading `:` inside brackets", QUOTE_IT);
        }
        let is_key = self.open.last().is_some_and(|open| open.is_mapping && open.children.len() % 2 == 0);
        if is_key && is_unquoted && matches!(value.as_str(), "" | "~") {
            return fault(position, "a `:` with no key before it", "Add the key, or quote the value");
        }
        if is_key && in_brackets && span.start.line() != span.end.line() {
            return fault(position, "a key that runs over two lines", "Join them, or add the missing comma");
        }
        let plain = is_unquoted && tag.is_none();
        if plain && is_impossible_date(&value) {
            return fault(position, "a date that does not exist", QUOTE_IT);
        }
        let binary = tag.is_some_and(|tag| tag.suffix() == "binary");
        if binary && is_cut_short(&value) {
            return fault(position, "a `!!binary` value that is not base64", "Encode it again");
        }
        let (expanded_bytes, fingerprint) = (value.len() + 1, hash(&value));
        let value = Value::Scalar { text: value, plain, binary };
        Ok(Node { value, position, expanded_bytes, depth: 0, fingerprint })
    }

    fn close(&mut self) -> Result<(), Fault> {
        let Some(Open { position, anchor_id, is_mapping, children, .. }) = self.open.pop() else { return Ok(()) };
        let expanded_bytes = children.iter().fold(1_usize, |sum, child| sum.saturating_add(child.expanded_bytes));
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if expanded_bytes > MAX_EXPANDED_BYTES {
            return fault(position, "aliases that expand to over 4 MiB", "Use fewer aliases");
        }
        if depth > MAX_DEPTH {
            return fault(position, "over 100 levels of nesting", "Flatten it");
        }
        let fingerprint = hash(&(is_mapping, children.iter().map(|child| child.fingerprint).collect::<Vec<_>>()));
        let value = if is_mapping {
            Value::Mapping(self.pair_up(&children)?)
        } else {
            children.iter().try_for_each(|child| check_value(child))?;
            Value::List(children)
        };
        self.attach(Rc::new(Node { value, position, expanded_bytes, depth, fingerprint }), anchor_id);
        Ok(())
    }

    fn pair_up(&mut self, children: &[Rc<Node>]) -> Result<Vec<Entry>, Fault> {
        let mut seen = HashMap::new();
        let mut entries = Vec::new();
        for [key, value] in children.as_chunks::<2>().0 {
            let Some(name) = key.text() else {
                let way_out = "Put it in quotes. For `{{ }}` to be filled in, make `## template: jinja` the first line";
                return fault(key.position, "a list or mapping where a key belongs", way_out);
            };
            check_value(value)?;
            if key.is_plain("<<") {
                if !value.merge_sources().all(|source| matches!(source.value, Value::Mapping(_))) {
                    return fault(key.position, "a `<<` that merges no mapping", "Give it the alias of a mapping");
                }
            } else if seen.insert(name, value.fingerprint).is_some_and(|earlier| earlier != value.fingerprint) {
                self.overriding_keys.push(Rc::clone(key));
            }
            entries.push((Rc::clone(key), Rc::clone(value)));
        }
        Ok(entries)
    }

    fn attach(&mut self, node: Rc<Node>, anchor_id: usize) {
        if anchor_id != 0 {
            self.anchored.insert(anchor_id, Rc::clone(&node));
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => self.root = Some(node),
        }
    }

    fn check_tabs(&mut self, text: &str) -> Result<(), Fault> {
        self.tabs_allowed.sort_by_key(|range| range.start);
        let mut ranges = self.tabs_allowed.iter().peekable();
        for (offset, _) in text.match_indices('\t') {
            while ranges.next_if(|range| range.end <= offset).is_some() {}
            if !ranges.peek().is_some_and(|range| range.contains(&offset)) {
                return fault(
                    Position::of_byte(text, offset),
                    "a tab outside quotes",
                    "Use spaces, or quote the value",
                );
            }
        }
        Ok(())
    }
}

/// YAML 1.1 gives these two words types of their own, which `safe_load` can build only as keys.
fn check_value(node: &Node) -> Result<(), Fault> {
    if node.is_plain("=") || node.is_plain("<<") {
        return fault(node.position, "a lone `=` or `<<`", QUOTE_IT);
    }
    Ok(())
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn is_safe(tag: &Tag) -> bool {
    tag.suffix_in_namespace("tag:yaml.org,2002:").is_some_and(|name| SAFE_TAGS.contains(&&*name))
}

fn is_unprintable(character: char) -> bool {
    (character.is_control() && !matches!(character, '\t' | '\n' | '\r' | '\u{85}'))
        || matches!(character, '\u{fffe}' | '\u{ffff}')
}

/// Python skips stray characters in base64, and objects only to an incomplete last group.
fn is_cut_short(base64: &str) -> bool {
    let left_over = base64.bytes().filter(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).count() % 4;
    left_over == 1 || (left_over > 1 && left_over + base64.matches('=').count() < 4)
}

fn is_impossible_date(text: &str) -> bool {
    let shape = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape.eq(*b"0000-00-00") && text.parse::<chrono::NaiveDate>().is_err()
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
