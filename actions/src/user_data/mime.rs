//! MIME user data, read as `cloudinit/user_data.py` reads it.

use std::collections::HashSet;
use std::ops::Range;

use mailparse::body::Body;
use mailparse::{MailHeaderMap, ParsedMail};

use super::payload::{self, Kind};
use super::review::{Piece, Review};
use super::template::UNKNOWN;
use super::wrapping::{self, BOM};
use super::{MAX_BYTES, merging, placeholders, yaml};

/// Also bounds the nesting, which the MIME parser follows by recursion.
const MAX_PARTS: usize = 200;

const GZIP_TYPES: [&str; 8] = [
    "application/gzip",
    "application/gzip-compressed",
    "application/gzipped",
    "application/x-compress",
    "application/x-compressed",
    "application/x-gunzip",
    "application/x-gzip",
    "application/x-gzip-compressed",
];

/// cloud-init looks for this word anywhere near the start, even in the middle of a script.
pub(super) fn is_read_as_mime(text: &str) -> bool {
    const WORD: &[u8] = b"mime-version:";
    text.as_bytes()[..text.len().min(4096)].windows(WORD.len()).any(|window| window.eq_ignore_ascii_case(WORD))
}

pub(super) fn check(review: &mut Review, text: &str) {
    if !starts_with_header(text) {
        // Python then takes all of it as a body, but drops indented first lines and garbles what is not ASCII.
        if Kind::from_header(text).is_some() && (text.starts_with([' ', '\t']) || !text.replace(UNKNOWN, "").is_ascii())
        {
            return review.refuse(
                "mentions `MIME-Version:` in its first 4096 bytes, so cloud-init would read it as MIME and garble \
                 non-ASCII or indented text. Move or encode that passage",
            );
        }
        return placeholders::with_values_open(review, text, payload::by_header);
    }
    let message = match parse(text) {
        Ok(message) => message,
        Err(complaint) => return review.refuse(complaint),
    };
    let mut reader = PartReader { unpack_room: MAX_BYTES, script_files: HashSet::new() };
    for (number, part) in (1..).zip(leaves(&message)) {
        let name = Some(part_name(number));
        match reader.read(part) {
            Ok(content) => {
                let raw = raw_body(part);
                let start = offset_in(text, if raw.is_empty() { part.raw_bytes } else { raw });
                let pieces = vec![Piece::new(0, start, raw == content.as_bytes())];
                review.within(name, &content, pieces, |review| {
                    placeholders::with_values_open(review, &content, |review, text| reader.check(review, part, text));
                });
            }
            Err(complaint) => {
                let pieces = vec![Piece::new(0, offset_in(text, part.raw_bytes), false)];
                review.within(name, "", pieces, |review| review.refuse(complaint));
            }
        }
    }
}

/// None unless cloud-init would read `text` as MIME, and can.
pub(super) fn message(text: &str) -> Option<ParsedMail<'_>> {
    if is_read_as_mime(text) && starts_with_header(text) { parse(text).ok() } else { None }
}

/// An error is a complaint about `text`.
fn parse(text: &str) -> Result<ParsedMail<'_>, String> {
    let too_many = || format!("has over {MAX_PARTS} MIME parts. Combine some of them");
    if text.to_ascii_lowercase().matches("\ncontent-type").count() > MAX_PARTS {
        return Err(too_many());
    }
    let message = mailparse::parse_mail(text.as_bytes())
        .map_err(|_| "has a malformed MIME header. Start each header at the start of its line")?;
    if leaves(&message).count() > MAX_PARTS { Err(too_many()) } else { Ok(message) }
}

/// The parts that have content, in order.
pub(super) fn leaves<'a>(message: &'a ParsedMail<'a>) -> impl Iterator<Item = &'a ParsedMail<'a>> {
    message.parts().filter(|part| part.subparts.is_empty())
}

pub(super) fn part_name(number: usize) -> String {
    format!("MIME part {number}")
}

/// The parser hands out slices of the text.
pub(super) fn offset_in(text: &str, slice: &[u8]) -> usize {
    slice.as_ptr().addr().saturating_sub(text.as_ptr().addr())
}

fn starts_with_header(text: &str) -> bool {
    text.split_once(':').is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_graphic()))
}

pub(super) fn raw_body<'a>(part: &'a ParsedMail) -> &'a [u8] {
    match part.get_body_encoded() {
        Body::Base64(body) | Body::QuotedPrintable(body) => body.get_raw(),
        Body::SevenBit(body) | Body::EightBit(body) => body.get_raw(),
        Body::Binary(body) => body.get_raw(),
    }
}

pub(super) fn is_gzip(part: &ParsedMail) -> bool {
    GZIP_TYPES.contains(&part.ctype.mimetype.as_str())
}

/// Whether cloud-init goes by the header in the content, for want of a content type.
fn is_untyped(part: &ParsedMail) -> bool {
    is_gzip(part) || matches!(part.ctype.mimetype.as_str(), "text/plain" | "text/x-not-multipart")
}

fn is_handled(part: &ParsedMail) -> bool {
    is_untyped(part) || Kind::from_content_type(&part.ctype.mimetype).is_some()
}

fn content_type<'a>(part: &'a ParsedMail) -> &'a str {
    if is_untyped(part) { "text/x-shellscript" } else { &part.ctype.mimetype }
}

/// What cloud-init takes a part with the content `text` for.
pub(super) fn kind_of(part: &ParsedMail, text: &str) -> Option<Kind> {
    // A header overrides this one content type, and no other.
    let sniffed = Kind::from_header(text).filter(|_| content_type(part) == "text/x-shellscript");
    sniffed.or(Kind::from_content_type(&part.ctype.mimetype))
}

struct PartReader {
    /// What the gzip parts may still unpack to, together.
    unpack_room: usize,
    /// Content type and file name of each named script so far.
    script_files: HashSet<(String, String)>,
}

impl PartReader {
    /// The content of a part, or else a complaint about the part.
    fn read(&mut self, part: &ParsedMail) -> Result<String, &'static str> {
        if part.ctype.mimetype.starts_with("multipart/") {
            return Err("has no line with its boundary. Make the `--` lines match its `boundary=` value");
        }
        // The parser takes any line as a header, and would leave that content unchecked.
        if part.headers.iter().any(|header| header.get_key().starts_with('#') || header.get_key().contains(' ')) {
            return Err("has no blank line between its headers and its content. Add one");
        }
        if !is_handled(part) {
            // A part handler may take any bytes.
            return Ok(String::from_utf8_lossy(&part.get_body_raw().unwrap_or_default()).into_owned());
        }
        let mut bytes =
            part.get_body_raw().map_err(|_| "does not match its `Content-Transfer-Encoding`. Encode it again")?;
        if is_gzip(part) {
            // A part that fails may have used up all the room.
            let room = std::mem::take(&mut self.unpack_room);
            bytes = wrapping::gunzip(&bytes, room)?;
            self.unpack_room = room - bytes.len();
        }
        String::from_utf8(bytes).map_err(|_| "is not UTF-8 text. Save it as UTF-8")
    }

    fn check(&mut self, review: &mut Review, part: &ParsedMail, text: &str) {
        if !is_handled(part) {
            return payload::unhandled(review, text);
        }
        if text.trim().is_empty() {
            // With no headers either, it is only a last boundary written without its closing dashes.
            if !part.headers.is_empty() {
                review.warn("is empty");
            }
            return;
        }
        let kind = kind_of(part, text);
        let is_encoded = matches!(part.get_body_encoded(), Body::Base64(_) | Body::QuotedPrintable(_));
        if !text.is_ascii() && (is_gzip(part) || !is_encoded) && !survives_garbling(review, kind, text) {
            return;
        }
        let Some(kind) = kind else { return payload::by_header(review, text) };
        if kind == Kind::Script
            && let Some(name) = part.get_content_disposition().params.remove("filename")
            && !self.script_files.insert((content_type(part).into(), name))
        {
            review.refuse("has the file name of an earlier script, which would never run. Rename one of them");
        }
        let rule = merging::HEADERS.iter().find_map(|name| part.headers.get_first_value(name));
        merging::check_header(review, rule.as_deref(), kind == Kind::CloudConfig);
        payload::by_kind(review, kind, text);
    }
}

/// Python's `email` package passes a part that is not plain base64 through an escape codec. A character up to U+00FF
/// becomes a byte that is not UTF-8, which loses the part. Any other becomes an escape such as `\u2014`.
fn survives_garbling(review: &mut Review, kind: Option<Kind>, text: &str) -> bool {
    const WAY_OUT: &str = "Give the part `Content-Transfer-Encoding: base64`, use `encoding: b64` in `write_files`, \
                           or do without MIME";
    let latin = || text.find(|character| ('\u{80}'..='\u{ff}').contains(&character));
    if let Some(offset) = text.starts_with(BOM).then_some(0).or_else(latin) {
        let rest = format!(", which cloud-init garbles so that the part is lost. {WAY_OUT}");
        review.refuse_at(offset, "has non-ASCII text (or a byte-order mark)", rest);
        return false;
    }
    let comments = if kind == Some(Kind::CloudConfig) { yaml::comments(text) } else { shell_comments(text) };
    let is_in_comment = |offset: &usize| {
        comments.get(comments.partition_point(|range| range.end <= *offset)).is_some_and(|range| range.contains(offset))
    };
    let mut offsets = text.match_indices(|it: char| !it.is_ascii() && it != UNKNOWN).map(|(offset, _)| offset);
    if let Some(offset) = offsets.find(|offset| !is_in_comment(offset)) {
        let rest = format!(", which cloud-init turns into an escape such as `\\u2014`. {WAY_OUT}");
        review.warn_at(offset, "has non-ASCII text", rest);
    }
    true
}

/// From a `#` that starts a word outside quotes, to the end of its line.
fn shell_comments(text: &str) -> Vec<Range<usize>> {
    let mut end = 0;
    let comment = |line: &str| {
        let start = end;
        end += line.len();
        let mark = if line.trim_start().starts_with('#') { 0 } else { line.find(" #")? };
        ['"', '\''].iter().all(|quote| line[..mark].matches(*quote).count() % 2 == 0).then_some(start + mark..end)
    };
    text.split_inclusive('\n').filter_map(comment).collect()
}
