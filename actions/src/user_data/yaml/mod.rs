//! Loads YAML by the rules of PyYAML's `safe_load`, which cloud-init uses.
//!
//! The parser follows YAML 1.2 and PyYAML follows 1.1, so this adds what only PyYAML refuses. It works on parser
//! events, because a deserializer would expand aliases, hide duplicate keys and quote the text in its errors.

mod input;
mod node;
mod scalar;

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use serde_saphyr::granit_parser::{
    ErrorKind, Event, Marker, Options, Parser, ScalarStyle, ScanError, Span, StructureStyle, Tag,
};

use self::input::Lenient;
pub(super) use self::node::{Entry, Node, Type};
use self::node::{Value, is_word};
pub(super) use self::scalar::is_cut_short;
use super::MAX_BYTES;
use super::review::Review;
use super::template::UNKNOWN;

/// Aliases are shared here, but cloud-init walks every copy, so their expanded size is limited.
pub(super) const MAX_EXPANDED_BYTES: usize = 4 * MAX_BYTES;
const MAX_DEPTH: usize = 100;
const SAFE_TAGS: [&str; 13] =
    ["binary", "bool", "float", "int", "map", "merge", "null", "omap", "pairs", "seq", "set", "str", "timestamp"];
const QUOTE_IT: &str = "Put the value in quotes";

pub(super) enum Document {
    /// The review has been told why.
    Invalid,
    Empty,
    Root(Rc<Node>),
}

/// Also warns of duplicate keys that lose a value.
pub(super) fn load(review: &mut Review, text: &str) -> Document {
    let mut loader = Loader { alias_room: review.alias_room, ..Loader::default() };
    let loaded = loader.run(text);
    review.alias_room = loader.alias_room;
    if let Err(Fault(offset, cause)) = loaded {
        review.refuse_at(offset, "has invalid YAML", format!(": {cause}"));
        return Document::Invalid;
    }
    for [earlier, later] in &loader.duplicates {
        // The conditions of two branches may exclude each other.
        if !(review.is_in_branch(earlier.start()) && review.is_in_branch(later.start())) {
            let what = format!("has a duplicate {}", later.describe_as_key());
            review.warn_at(later.start(), what, ", so the earlier value is lost. Combine the two");
        }
    }
    loader.root.filter(|root| root.kind != Type::Null).map_or(Document::Empty, Document::Root)
}

/// For a reader that reports no problems.
pub(super) fn load_alone(text: &str) -> Document {
    load(&mut Review::new(text), text)
}

/// The byte ranges of the comments, in order, as far as the text is valid.
pub(super) fn comments(text: &str) -> Vec<Range<usize>> {
    let events = parser(text).map_while(Result::ok).filter(|(event, _)| matches!(event, Event::Comment { .. }));
    let mut comments: Vec<_> = events.filter_map(|(_, span)| span.byte_range()).collect();
    comments.sort_by_key(|range| range.start);
    comments
}

fn parser(text: &str) -> Parser<'_, Lenient<'_>> {
    let mut options = Options::default();
    options.emit_anchor_events = true;
    options.max_buffered_comment_events = MAX_BYTES;
    Parser::with_options(Lenient::new(text), options)
}

fn offset(marker: &Marker) -> usize {
    marker.byte_offset().unwrap_or_default()
}

/// Where, and the cause with its way out.
struct Fault(usize, String);

fn fault<T>(offset: usize, cause: &str, way_out: &str) -> Result<T, Fault> {
    Err(Fault(offset, format!("{cause}. {way_out}")))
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
        Self(offset(error.marker()), cause)
    }
}

/// A list or mapping whose end has not come yet.
struct Open {
    start: usize,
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
    alias_room: usize,
    /// Comments, and quoted and block scalars: PyYAML takes a tab nowhere else.
    tabs_allowed: Vec<Range<usize>>,
    /// A key, and the later one that overrides it.
    duplicates: Vec<[Rc<Node>; 2]>,
}

impl Loader {
    fn run(&mut self, text: &str) -> Result<(), Fault> {
        if let Some(offset) = text.find(is_unprintable) {
            return fault(offset, "a control character", "Remove it, or write it as an escape");
        }
        for event in parser(text) {
            let (event, span) = event?;
            self.take(event, span)?;
        }
        self.check_tabs(text)
    }

    fn take(&mut self, event: Event, span: Span) -> Result<(), Fault> {
        let start = offset(&span.start);
        if event.tag().is_some_and(|tag| !is_safe(tag)) {
            let start = span.tag_start().map_or(start, |marker| offset(&marker));
            return fault(start, "a `!` tag that cloud-init does not know", QUOTE_IT);
        }
        match event {
            Event::DocumentStart { .. } if self.root.is_some() => {
                return fault(start, "a second document", "Remove the `---`, or give each document a MIME part");
            }
            Event::Comment { .. } => self.tabs_allowed.extend(span.byte_range()),
            Event::Anchor { name, .. } if !name.contains(UNKNOWN) => {
                if !is_word(&name) {
                    return fault(start, "a `&` that starts no valid anchor name", QUOTE_IT);
                }
                if !self.anchor_names.insert(name.into_owned()) {
                    return fault(start, "an anchor name that is already in use", "Rename one of the two");
                }
            }
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, start)?,
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let node = self.scalar(value.into_owned(), style, tag.as_deref(), span)?;
                self.attach(Rc::new(node), anchor_id);
            }
            Event::SequenceStart { style, anchor_id, .. } | Event::MappingStart { style, anchor_id, .. } => {
                let is_mapping = matches!(event, Event::MappingStart { .. });
                let is_flow = style == StructureStyle::Flow;
                self.open.push(Open { start, anchor_id, is_flow, is_mapping, children: Vec::new() });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.close()?,
            _ => {}
        }
        Ok(())
    }

    fn alias(&mut self, anchor_id: usize, start: usize) -> Result<(), Fault> {
        let Some(node) = self.anchored.get(&anchor_id).cloned() else {
            return fault(start, "an alias inside its own anchor", "Write the value out");
        };
        let Some(room) = self.alias_room.checked_sub(node.expanded_bytes) else {
            return fault(start, "aliases that expand to over 4 MiB", "Use fewer aliases");
        };
        self.alias_room = room;
        self.attach(node, 0);
        Ok(())
    }

    fn scalar(&mut self, text: String, style: ScalarStyle, tag: Option<&Tag>, span: Span) -> Result<Node, Fault> {
        let start = offset(&span.start);
        let is_unquoted = matches!(style, ScalarStyle::Plain { .. });
        let in_brackets = self.open.last().is_some_and(|open| open.is_flow);
        if !is_unquoted {
            self.tabs_allowed.extend(span.byte_range());
        } else if in_brackets && (text.contains('?') || text.starts_with(':')) {
            return fault(start, "an unquoted `?` or leading `:` inside brackets", QUOTE_IT);
        }
        let is_key = self.open.last().is_some_and(|open| open.is_mapping && open.children.len() % 2 == 0);
        if is_key && is_unquoted && matches!(text.as_str(), "" | "~") {
            return fault(start, "a `:` with no key before it", "Add the key, or quote the value");
        }
        if is_key && in_brackets && span.start.line() != span.end.line() {
            return fault(start, "a key that runs over two lines", "Join them, or add the missing comma");
        }
        let kind = match tag {
            Some(tag) => scalar::tagged_type(tag.suffix(), &text),
            None => Some(if is_unquoted { scalar::plain_type(&text) } else { Type::Text }),
        };
        let Some(kind) = kind else { return fault(start, "a value that does not fit its `!!` tag", "Remove the tag") };
        if let Some(cause) = scalar::why_unbuildable(kind, &text) {
            return Err(Fault(start, cause.to_owned()));
        }
        let (expanded_bytes, fingerprint) = (text.len() + 1, hash(&text));
        let value = Value::Scalar { text, is_plain: is_unquoted && tag.is_none() };
        Ok(Node { value, kind, span: start..offset(&span.end), expanded_bytes, depth: 0, fingerprint })
    }

    fn close(&mut self) -> Result<(), Fault> {
        let Some(Open { start, anchor_id, is_mapping, children, .. }) = self.open.pop() else { return Ok(()) };
        let expanded_bytes = 1 + children.iter().map(|child| child.expanded_bytes).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            return fault(start, "over 100 levels of nesting", "Flatten it");
        }
        let fingerprint = hash(&(is_mapping, children.iter().map(|child| child.fingerprint).collect::<Vec<_>>()));
        let (kind, value) = if is_mapping {
            (Type::Mapping, Value::Mapping(self.pair_up(&children)?))
        } else {
            children.iter().try_for_each(|child| check_value(child))?;
            (Type::List, Value::List(children))
        };
        self.attach(Rc::new(Node { value, kind, span: start..start, expanded_bytes, depth, fingerprint }), anchor_id);
        Ok(())
    }

    /// The last of a mapping's own keys wins, and then the first of those that it merges.
    fn pair_up(&mut self, children: &[Rc<Node>]) -> Result<Vec<Entry>, Fault> {
        let (mut entries, mut merged) = (Vec::<Entry>::new(), Vec::new());
        let mut places = HashMap::<&str, usize>::new();
        for [key, value] in children.as_chunks::<2>().0 {
            let Some(name) = key.text() else {
                let way_out = "Put it in quotes. For `{{ }}` to be filled in, make `## template: jinja` the first line";
                return fault(key.start(), "a list or mapping where a key belongs", way_out);
            };
            check_value(value)?;
            let entry = (Rc::clone(key), Rc::clone(value));
            if key.is_plain("<<") {
                let sources = if value.kind == Type::List { value.items() } else { std::slice::from_ref(value) };
                if !sources.iter().all(|source| matches!(source.kind, Type::Mapping | Type::Unknown)) {
                    return fault(key.start(), "a `<<` that merges no mapping", "Give it the alias of a mapping");
                }
                merged.extend(sources.iter().flat_map(|source| source.entries()));
            } else if let Some(&place) = places.get(name).filter(|_| !key.is_unknown()) {
                let (earlier_key, earlier_value) = std::mem::replace(&mut entries[place], entry);
                if earlier_value.fingerprint != value.fingerprint {
                    self.duplicates.push([earlier_key, Rc::clone(key)]);
                }
            } else {
                places.insert(name, entries.len());
                entries.push(entry);
            }
        }
        let is_new = |(key, _): &&Entry| key.text().is_some_and(|name| !places.contains_key(name));
        let mut seen = HashSet::new();
        entries.extend(merged.into_iter().filter(is_new).filter(|(key, _)| seen.insert(key.fingerprint)).cloned());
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
                return fault(offset, "a tab outside quotes", "Use spaces, or quote the value");
            }
        }
        Ok(())
    }
}

/// YAML 1.1 gives these two words types of their own, which `safe_load` can build only as keys.
fn check_value(node: &Node) -> Result<(), Fault> {
    if node.is_plain("=") || node.is_plain("<<") {
        return fault(node.start(), "a lone `=` or `<<`", QUOTE_IT);
    }
    Ok(())
}

fn is_safe(tag: &Tag) -> bool {
    tag.suffix_in_namespace("tag:yaml.org,2002:").is_some_and(|name| SAFE_TAGS.contains(&&*name))
}

fn is_unprintable(character: char) -> bool {
    (character.is_control() && !matches!(character, '\t' | '\n' | '\r' | '\u{85}'))
        || matches!(character, '\u{fffe}' | '\u{ffff}')
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
