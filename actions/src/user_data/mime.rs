//! MIME user data, read as `cloudinit/user_data.py` reads it.

use std::collections::HashSet;

use mailparse::body::Body;
use mailparse::{MailHeaderMap, ParsedMail};

use super::payload::{Kind, Review};
use super::{MAX_BYTES, Problem, wrapping};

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

pub(super) fn check(review: &mut Review, text: &str) -> Result<(), Problem> {
    if !starts_with_header(text) {
        // Python then takes all of it as a body, but drops indented first lines and garbles what is not ASCII.
        if Kind::from_header(text).is_some() && (text.starts_with([' ', '\t']) || !text.is_ascii()) {
            return review.refuse(
                "mentions `MIME-Version:` in its first 4096 bytes, so cloud-init would read it as MIME and garble \
                 non-ASCII or indented text. Move or encode that passage",
            );
        }
        return review.by_header(text);
    }
    let too_many = || Problem::new(format!("has over {MAX_PARTS} MIME parts. Combine some of them"));
    if text.to_ascii_lowercase().matches("\ncontent-type").count() > MAX_PARTS {
        return Err(too_many());
    }
    let message = mailparse::parse_mail(text.as_bytes())
        .map_err(|_| review.problem("has a malformed MIME header. Start each header at the start of its line"))?;
    let parts: Vec<_> = message.parts().filter(|part| part.subparts.is_empty()).collect();
    if parts.len() > MAX_PARTS {
        return Err(too_many());
    }
    let mut reader = PartReader { unpack_room: MAX_BYTES, script_files: HashSet::new() };
    for (number, part) in (1..).zip(parts) {
        review.within(&format!("MIME part {number}"), |review| reader.check(review, part))?;
    }
    Ok(())
}

fn starts_with_header(text: &str) -> bool {
    text.split_once(':').is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_graphic()))
}

struct PartReader {
    /// What the gzip parts may still unpack to, together.
    unpack_room: usize,
    /// Content type and file name of each named script so far.
    script_files: HashSet<(String, String)>,
}

impl PartReader {
    fn check(&mut self, review: &mut Review, part: &ParsedMail) -> Result<(), Problem> {
        let content_type = part.ctype.mimetype.as_str();
        if content_type.starts_with("multipart/") {
            return review.refuse("has no line with its boundary. Make the `--` lines match its `boundary=` value");
        }
        // The parser takes any line as a header, and would leave that content unchecked.
        if part.headers.iter().any(|header| header.get_key().starts_with('#') || header.get_key().contains(' ')) {
            return review.refuse("has no blank line between its headers and its content. Add one");
        }
        let is_gzip = GZIP_TYPES.contains(&content_type);
        let is_untyped = is_gzip || matches!(content_type, "text/plain" | "text/x-not-multipart");
        let declared = Kind::from_content_type(content_type);
        if declared.is_none() && !is_untyped {
            return review.unknown_content_type();
        }

        let text = self.text(review, part, is_gzip)?;
        if text.trim().is_empty() {
            // With no headers either, it is only a last boundary written without its closing dashes.
            if !part.headers.is_empty() {
                review.warn("is empty");
            }
            return Ok(());
        }
        // A header overrides this one content type, and no other.
        let sniffed = if is_untyped || content_type == "text/x-shellscript" { Kind::from_header(&text) } else { None };
        let Some(kind) = sniffed.or(declared) else { return review.by_header(&text) };

        if kind == Kind::Script
            && let Some(name) = part.get_content_disposition().params.remove("filename")
            && !self.script_files.insert((if is_untyped { "text/x-shellscript" } else { content_type }.into(), name))
        {
            return review.refuse("has the file name of an earlier script, which would never run. Rename one of them");
        }
        review.has_merge_header =
            ["Merge-Type", "X-Merge-Type"].iter().any(|name| part.headers.get_first_header(name).is_some());
        review.by_kind(kind, &text)
    }

    fn text(&mut self, review: &Review, part: &ParsedMail, is_gzip: bool) -> Result<String, Problem> {
        let mut bytes = part
            .get_body_raw()
            .map_err(|_| review.problem("does not match its `Content-Transfer-Encoding`. Encode it again"))?;
        if is_gzip {
            bytes = wrapping::gunzip(&bytes, self.unpack_room)?;
            self.unpack_room -= bytes.len();
        }
        // Python's `email` package passes such text through an escape codec on its way out.
        let is_encoded = matches!(part.get_body_encoded(), Body::Base64(_) | Body::QuotedPrintable(_));
        if !bytes.is_ascii() && (is_gzip || !is_encoded) {
            return review.refuse(
                "has non-ASCII text (or a byte-order mark), which cloud-init garbles unless the part is plain base64. \
                 Give it `Content-Transfer-Encoding: base64`, use `encoding: b64` in `write_files`, or do without MIME",
            );
        }
        String::from_utf8(bytes).map_err(|_| review.problem("is not UTF-8 text. Save it as UTF-8"))
    }
}
