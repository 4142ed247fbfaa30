//! Separates the content from how it was saved: BOM, UTF-16, CRLF, gzip and base64.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};

use super::{Format, MAX_BYTES, Problem};

pub(super) const BOM: char = '\u{feff}';

#[derive(Clone)]
pub(super) struct Content {
    /// Plain text without a BOM. A file saved with CRLF has LF here.
    pub text: String,
    wrapping: Wrapping,
}

#[derive(Clone)]
enum Wrapping {
    None,
    Base64,
    /// With the author's own gzip, if that unpacks to exactly the text. It may be tighter than ours.
    GzipInBase64(Option<Vec<u8>>),
}

impl Content {
    pub fn read(given: &str, format: Format) -> Result<Self, Problem> {
        let plain = || Self { text: tidy(given), wrapping: Wrapping::None };
        let Some(bytes) = from_base64(given) else { return Ok(plain()) };

        // Gzip is unpacked for any reader, because the base64 around it may be our own, from `decode_file`.
        let unpacked = is_gzip(&bytes).then(|| gunzip(&bytes, MAX_BYTES)).transpose().map_err(Problem::new)?;
        let text = match (&unpacked, format) {
            (Some(unpacked), _) => tidy(&to_text(unpacked)?),
            (None, Format::Raw) => return Ok(plain()),
            // A short word or a path can be valid base64 by chance.
            (None, Format::CloudInit) => match to_text(&bytes) {
                Ok(text) => tidy(&text),
                Err(_) => return Ok(plain()),
            },
        };
        if format == Format::CloudInit && from_base64(&text).is_some_and(|b| is_gzip(&b) || to_text(&b).is_ok()) {
            return Err(Problem::new(
                "is base64-encoded twice, and cloud-init would ignore it. Pass the text itself: in Terraform, drop \
                 the `base64encode()` around it",
            ));
        }
        let wrapping = match unpacked {
            None => Wrapping::Base64,
            Some(unpacked) => Wrapping::GzipInBase64((unpacked == text.as_bytes()).then_some(bytes)),
        };
        Ok(Self { text, wrapping })
    }

    /// Other text in the same wrapping.
    pub fn with_text(&self, text: String) -> Self {
        let wrapping = match &self.wrapping {
            Wrapping::GzipInBase64(_) => Wrapping::GzipInBase64(None),
            other => other.clone(),
        };
        Self { text, wrapping }
    }

    /// If it came in base64: the text in the same wrapping, on one line, since cloud-init decodes no other base64.
    pub fn wrapped(&self) -> Option<String> {
        match &self.wrapping {
            Wrapping::None => None,
            Wrapping::Base64 => Some(to_base64(self.text.as_bytes())),
            Wrapping::GzipInBase64(Some(packed)) => Some(to_base64(packed)),
            Wrapping::GzipInBase64(None) => Some(to_base64(&gzip(self.text.as_bytes()))),
        }
    }
}

/// Drops a BOM and converts CRLF. Like cloud-init, it goes by the first line, so mixed endings stay to be judged.
pub(super) fn tidy(text: &str) -> String {
    let text = text.trim_start_matches(BOM);
    if first_line_is_crlf(text) { to_lf(text) } else { text.to_owned() }
}

pub(super) fn first_line_is_crlf(text: &str) -> bool {
    text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'))
}

pub(super) fn to_lf(text: &str) -> String {
    text.split('\n').map(|line| line.trim_end_matches('\r')).collect::<Vec<_>>().join("\n")
}

pub(super) fn to_text(bytes: &[u8]) -> Result<String, Problem> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Problem::new("is not text in UTF-8, or in UTF-16 with a byte-order mark. Save it as UTF-8")),
    }
}

pub(super) fn to_base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

/// Also reads base64 that is indented or broken into lines.
pub(super) fn from_base64(text: &str) -> Option<Vec<u8>> {
    let compact: String = text.trim_start_matches(BOM).split_ascii_whitespace().collect();
    STANDARD.decode(compact).ok().filter(|bytes| !bytes.is_empty())
}

pub(super) fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// Stops unpacking after `room` bytes, which is what is left of [`MAX_BYTES`]. An error is a complaint about `bytes`.
pub(super) fn gunzip(bytes: &[u8], room: usize) -> Result<Vec<u8>, &'static str> {
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(bytes)
        .take(room as u64 + 1)
        .read_to_end(&mut unpacked)
        .map_err(|_| "holds gzip that is damaged or cut short. Compress it again, or pass plain text")?;
    if unpacked.len() > room {
        return Err("unpacks to over 1 MiB, the most that rekindle reads. Have the server download anything large");
    }
    Ok(unpacked)
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::best()).read_to_end(&mut packed).expect("reading from memory cannot fail");
    packed
}
