//! Shows how user data changes, part by part. The result quotes user data, so it is as secret as the data itself.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use mailparse::ParsedMail;
use mailparse::body::Body;
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::algorithms::{Capture, Replace, myers};
use similar::udiff::UnifiedHunkHeader;

use super::yaml::{self, Document, Node, Type};
use super::{Format, MAX_BYTES, mime, revision, wrapping};

const WHOLE: &str = "user data";
const CONTEXT_LINES: usize = 3;
/// How long the shortest diff is looked for. After that, a diff is still right but shows more lines as replaced.
const SEARCH_TIME: Duration = Duration::from_millis(500);
/// How many lines of a part are compared to find the part that it was before. Every two parts are compared.
const COMPARED_LINES: usize = 100;

/// One part of the user data that changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PartDiff {
    /// Such as `user data` or `MIME part 2 (text/x-shellscript, setup.sh)`.
    pub name: String,
    /// The hunks of a unified diff, without the `---` and `+++` lines. Control characters are written as escapes.
    pub diff: String,
}

/// What changes from `before` to `after`, both as they were given. With no `before`, everything is shown as added.
///
/// The result is empty only if both have the same revision.
pub fn diff(before: Option<(&str, Format)>, after: (&str, Format)) -> Vec<PartDiff> {
    let old_text = before.map(|(text, format)| revision::content(text, format));
    let new_text = revision::content(after.0, after.1);
    if old_text.as_ref() == Some(&new_text) {
        return Vec::new();
    }
    let (old, new) = (old_text.as_deref().map(Parts::read).unwrap_or_default(), Parts::read(&new_text));
    let earlier = pair(&old.parts, &new.parts);
    let mut changes = Changes { found: Vec::new(), deadline: Instant::now() + SEARCH_TIME };

    changes.add("MIME headers, and text outside the parts", &old.outside, &new.outside);
    let new_order: Vec<usize> = earlier.iter().flatten().copied().collect();
    let mut old_order = new_order.clone();
    old_order.sort_unstable();
    let names = |order: &[usize]| order.iter().map(|&index| ended(&old.parts[index].name)).collect::<String>();
    changes.add("order of the MIME parts, by their earlier numbers", &names(&old_order), &names(&new_order));

    for (part, was) in new.parts.iter().zip(&earlier) {
        let was = was.map(|index| &old.parts[index]);
        changes.add(&part.name, &was.map(Part::text).unwrap_or_default(), &part.text());
        for (path, file) in part.files.iter().filter(|(_, file)| file.is_encoded) {
            let old_file = was.and_then(|was| was.files.get(path)).map_or("", |file| &file.text);
            changes.add(&format!("{}: {path}, decoded", part.name), old_file, &file.text);
        }
    }
    for (_, part) in old.parts.iter().enumerate().filter(|(index, _)| !new_order.contains(index)) {
        changes.add(&format!("{}, removed", part.name), &part.text(), "");
    }
    // Only the spelling differs, such as the boundary. That is still a new revision, so it needs explaining.
    if changes.found.is_empty() {
        changes.add(WHOLE, &old_text.map(|text| text + "\n").unwrap_or_default(), &(new_text + "\n"));
    }
    changes.found
}

#[derive(Default)]
struct Parts {
    parts: Vec<Part>,
    /// What a MIME message has besides its parts.
    outside: String,
}

struct Part {
    name: String,
    content_type: Option<String>,
    file_name: Option<String>,
    /// As written, with the blank line below them.
    headers: String,
    body: String,
    /// What `write_files` has for each path.
    files: BTreeMap<String, File>,
}

#[derive(Default)]
struct File {
    text: String,
    is_encoded: bool,
}

impl Parts {
    fn read(text: &str) -> Self {
        let mut decoder = Decoder { unpack_room: MAX_BYTES, file_room: 2 * MAX_BYTES };
        let Some(message) = mime::message(text) else {
            let (name, body, files) = (WHOLE.to_owned(), ended(text), decoder.files(text));
            let part = Part { name, content_type: None, file_name: None, headers: String::new(), body, files };
            return Self { parts: vec![part], outside: String::new() };
        };
        let parts = (1..).zip(mime::leaves(&message)).map(|(number, part)| decoder.part(number, part)).collect();
        Self { parts, outside: outside_parts(text, &message) }
    }
}

impl Part {
    fn text(&self) -> String {
        format!("{}{}", self.headers, self.body)
    }

    fn first_lines(&self) -> HashSet<&str> {
        self.body.lines().filter(|line| !line.trim().is_empty()).take(COMPARED_LINES).collect()
    }
}

/// Leaves out the boundaries, which many tools pick at random. All else stays, since cloud-init may not draw the end
/// of a part where our parser does.
fn outside_parts(text: &str, message: &ParsedMail) -> String {
    let (mut outside, mut from) = (String::new(), 0);
    for part in mime::leaves(message) {
        let start = mime::offset_in(text, part.raw_bytes);
        outside.extend([text.get(from..start).unwrap_or_default(), "\n"]);
        from = from.max(start + part.raw_bytes.len());
    }
    outside.push_str(text.get(from..).unwrap_or_default());

    let mut dividers = HashSet::from([String::new()]);
    for boundary in message.parts().filter_map(|part| part.ctype.params.get("boundary")) {
        dividers.extend([format!("--{boundary}"), format!("--{boundary}--")]);
        for written in [format!("boundary=\"{boundary}\""), format!("boundary={boundary}")] {
            outside = outside.replacen(&written, "boundary=...", 1);
        }
    }
    outside.lines().filter(|line| !dividers.contains(line.trim_end())).map(ended).collect()
}

struct Decoder {
    /// What the gzip parts may still unpack to, together.
    unpack_room: usize,
    /// The same for files, which an alias can repeat at no cost in size.
    file_room: usize,
}

impl Decoder {
    fn part(&mut self, number: usize, part: &ParsedMail) -> Part {
        let raw = mime::raw_body(part);
        let headers = String::from_utf8_lossy(part.raw_bytes.strip_suffix(raw).unwrap_or(part.raw_bytes)).into_owned();
        // What cannot be decoded is shown as it is written.
        let body = ended(&self.body(part).unwrap_or_else(|| String::from_utf8_lossy(raw).into_owned()));
        let content_type = part.ctype.mimetype.clone();
        let file_name = part.get_content_disposition().params.remove("filename");
        let name = match &file_name {
            Some(file_name) => format!("{} ({content_type}, {file_name})", mime::part_name(number)),
            None => format!("{} ({content_type})", mime::part_name(number)),
        };
        let files = self.files(&body);
        Part { name, content_type: Some(content_type), file_name, headers: ended(&headers), body, files }
    }

    fn body(&mut self, part: &ParsedMail) -> Option<String> {
        let bytes = part.get_body_raw().ok()?;
        let bytes = if mime::is_gzip(part) { unpack(&bytes, &mut self.unpack_room)? } else { bytes };
        let text = String::from_utf8(bytes).ok()?;
        // That decoder ends every line with CRLF, whatever was written.
        Some(if matches!(part.get_body_encoded(), Body::QuotedPrintable(_)) { wrapping::to_lf(&text) } else { text })
    }

    fn files(&mut self, config: &str) -> BTreeMap<String, File> {
        let mut files = BTreeMap::<String, File>::new();
        let Some(Document::Root(root)) = config.contains("write_files").then(|| yaml::load_alone(config)) else {
            return files;
        };
        for entry in root.get("write_files").map(Node::items).unwrap_or_default() {
            let (Some(path), Some(content)) = (entry.get("path").and_then(Node::text), entry.get("content")) else {
                continue;
            };
            let encoding = entry.get("encoding").and_then(Node::text).unwrap_or_default();
            let is_encoded = content.kind == Type::Binary || encoding.contains("64");
            let text = self.file(content.text().unwrap_or_default(), is_encoded);
            // A path comes twice with `append`.
            let file = files.entry(path.to_owned()).or_default();
            file.text += &ended(text.as_deref().unwrap_or("(not shown: not text in base64, or too large)"));
            file.is_encoded |= is_encoded;
        }
        files
    }

    fn file(&mut self, content: &str, is_encoded: bool) -> Option<String> {
        self.file_room = self.file_room.checked_sub(content.len())?;
        if !is_encoded || content.is_empty() {
            return Some(content.to_owned());
        }
        let bytes = wrapping::from_base64(content)?;
        String::from_utf8(if wrapping::is_gzip(&bytes) { unpack(&bytes, &mut self.file_room)? } else { bytes }).ok()
    }
}

fn unpack(bytes: &[u8], room: &mut usize) -> Option<Vec<u8>> {
    // One that fails may have used up all the room.
    let had = std::mem::take(room);
    let unpacked = wrapping::gunzip(bytes, had).ok()?;
    *room = had - unpacked.len();
    Some(unpacked)
}

/// For each new part, the index of the old part that it is most like, if any. No old part is used twice.
fn pair(old: &[Part], new: &[Part]) -> Vec<Option<usize>> {
    let new_lines: Vec<_> = new.iter().map(Part::first_lines).collect();
    let mut candidates = Vec::new();
    for (old_index, was) in old.iter().enumerate() {
        let old_lines = was.first_lines();
        for (new_index, part) in new.iter().enumerate() {
            // The weightiest sign comes first.
            let likeness = (
                was.body == part.body && was.headers == part.headers,
                was.file_name.is_some() && was.file_name == part.file_name,
                old_lines.intersection(&new_lines[new_index]).count(),
                was.content_type == part.content_type,
            );
            if likeness != (false, false, 0, false) {
                candidates.push((Reverse(likeness), old_index, new_index));
            }
        }
    }
    candidates.sort_unstable();
    let (mut earlier, mut taken) = (vec![None; new.len()], HashSet::new());
    for (_, old_index, new_index) in candidates {
        if earlier[new_index].is_none() && taken.insert(old_index) {
            earlier[new_index] = Some(old_index);
        }
    }
    earlier
}

struct Changes {
    found: Vec<PartDiff>,
    deadline: Instant,
}

impl Changes {
    /// Every line of both texts ends with a newline.
    ///
    /// `similar::TextDiff` is not used: it takes a lone CR for the end of a line, and tidies its result with no regard
    /// for the deadline.
    fn add(&mut self, name: &str, old: &str, new: &str) {
        if old == new {
            return;
        }
        let [old, new] = [old, new].map(|text| text.split_terminator('\n').collect::<Vec<_>>());
        let mut steps = Replace::new(Capture::new());
        let Ok(()) = myers::diff_deadline(&mut steps, &old, 0..old.len(), &new, 0..new.len(), Some(self.deadline));
        let mut diff = String::new();
        for hunk in similar::group_diff_ops(steps.into_inner().into_ops(), CONTEXT_LINES) {
            diff += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
            for line in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
                diff += &format!("{}{}\n", line.tag(), visible(line.value()));
            }
        }
        self.found.push(PartDiff { name: visible(name), diff });
    }
}

/// Escapes what would let a line hide or reorder text on a terminal or a page.
fn visible(line: &str) -> String {
    static UNSEEN: LazyLock<Regex> = LazyLock::new(|| super::pattern(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}--\t]"));
    UNSEEN.replace_all(line, |found: &Captures| found[0].escape_default().to_string()).into_owned()
}

fn ended(text: &str) -> String {
    if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") }
}
