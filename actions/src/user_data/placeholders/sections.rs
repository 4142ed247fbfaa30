//! Cuts user data into the stretches that are each encoded in one way, so that one can be rewritten alone.

use std::ops::Range;

use mailparse::ParsedMail;
use mailparse::body::Body;
use quoted_printable::ParseMode;

use crate::user_data::payload::Kind;
use crate::user_data::{Format, MAX_BYTES, mime, wrapping};

/// The longest line that MIME allows in base64.
const BASE64_LINE: usize = 76;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Plain,
    Base64,
    GzipInBase64,
    QuotedPrintable,
}

pub(super) struct Section {
    /// In the whole user data.
    pub range: Range<usize>,
    /// Decoded.
    pub text: String,
    /// Whether it is what stands between the contents of MIME parts: headers and boundaries.
    pub is_frame: bool,
    pub part_number: Option<usize>,
    /// What cloud-init takes it for.
    pub kind: Option<Kind>,
    encoding: Encoding,
}

impl Section {
    fn plain(whole: &str, range: Range<usize>, is_frame: bool) -> Self {
        let text = whole[range.clone()].to_owned();
        Self { range, kind: Kind::from_header(&text), text, is_frame, part_number: None, encoding: Encoding::Plain }
    }

    pub fn is_plain(&self) -> bool {
        self.encoding == Encoding::Plain
    }

    /// What takes the section's place if `text` is its content.
    pub fn encode(&self, text: &str) -> String {
        let base64 = match self.encoding {
            Encoding::Plain => return text.to_owned(),
            Encoding::QuotedPrintable => {
                let lines: Vec<_> = text.split('\n').map(quoted_printable::encode_to_str).collect();
                return lines.join("\n").replace("\r\n", "\n");
            }
            Encoding::Base64 => wrapping::to_base64(text.as_bytes()),
            Encoding::GzipInBase64 => wrapping::to_base64(&wrapping::gzip(text.as_bytes())),
        };
        if self.part_number.is_none() {
            return base64;
        }
        base64.as_bytes().chunks(BASE64_LINE).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n")
    }
}

/// The sections cover `text`, in order. What cannot be decoded stays as it is, for the checks to judge.
pub(super) fn split(text: &str, format: Format) -> Vec<Section> {
    let whole = || Section::plain(text, 0..text.len(), false);
    // For cloud-init, base64 around all of it has been taken off already.
    if format == Format::Raw
        && let Some(decoded) = wrapping::from_base64(text).and_then(|bytes| String::from_utf8(bytes).ok())
    {
        return vec![Section {
            kind: Kind::from_header(&decoded),
            text: decoded,
            encoding: Encoding::Base64,
            ..whole()
        }];
    }
    let Some(message) = mime::message(text) else { return vec![whole()] };
    let (mut sections, mut end, mut room) = (Vec::new(), 0, MAX_BYTES);
    for (number, part) in (1..).zip(mime::leaves(&message)) {
        let body = mime::raw_body(part).trim_ascii_end();
        let start = mime::offset_in(text, body);
        let range = start..start + body.len();
        if body.is_empty() || start < end || text.get(range.clone()).is_none() {
            continue;
        }
        sections.push(Section::plain(text, end..start, true));
        end = range.end;
        let mut section = Section { part_number: Some(number), ..Section::plain(text, range, false) };
        if let Some(decoded) = decode(part, body, &mut room) {
            (section.encoding, section.text) = decoded;
        }
        section.kind = mime::kind_of(part, &section.text);
        sections.push(section);
    }
    sections.push(Section::plain(text, end..text.len(), true));
    sections
}

/// None unless the part is text in an encoding. `room` is what gzip parts may still unpack to.
fn decode(part: &ParsedMail, body: &[u8], room: &mut usize) -> Option<(Encoding, String)> {
    let (encoding, bytes) = match part.get_body_encoded() {
        Body::Base64(body) if mime::is_gzip(part) => {
            let left = std::mem::take(room);
            let bytes = wrapping::gunzip(&body.get_decoded().ok()?, left).ok()?;
            *room = left - bytes.len();
            (Encoding::GzipInBase64, bytes)
        }
        Body::Base64(body) => (Encoding::Base64, body.get_decoded().ok()?),
        Body::QuotedPrintable(_) => {
            (Encoding::QuotedPrintable, quoted_printable::decode(body, ParseMode::Robust).ok()?)
        }
        Body::SevenBit(_) | Body::EightBit(_) | Body::Binary(_) => return None,
    };
    let text = String::from_utf8(bytes).ok()?;
    // This decoder ends every line with CRLF, which Python's does not.
    Some((encoding, if encoding == Encoding::QuotedPrintable { wrapping::to_lf(&text) } else { text }))
}
