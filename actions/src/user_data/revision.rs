//! When two pieces of user data count as the same.

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::Format;
use super::wrapping::{self, BOM, Content};

/// The SHA-256 of the content, in hex. A BOM, CRLF, final newlines and wrapping make no difference.
///
/// Revisions are stored. Any change to this value makes `if_changed` wipe servers whose user data is the same.
pub(crate) fn revision(text: &str, format: Format) -> String {
    hex::encode(Sha256::digest(content(text, format)))
}

/// The text that [`revision`] is the digest of.
pub(crate) fn content(text: &str, format: Format) -> String {
    wrapping::to_lf(&unwrapped(text, format)).trim_end_matches('\n').to_owned()
}

/// Whether a server created with `created_with`, given as text or as the hcloud provider's digest, has `user_data`.
pub(super) fn matches_created_with(created_with: &str, user_data: &str, format: Format) -> bool {
    let Some(digest) = state_digest(created_with) else {
        return !created_with.trim().is_empty() && revision(created_with, format) == revision(user_data, format);
    };
    // The digest is of the exact bytes of the time, so try each way in which the same text may have been saved.
    [user_data, &unwrapped(user_data, format)]
        .into_iter()
        .flat_map(spellings)
        .any(|spelling| Sha1::digest(spelling)[..] == digest)
}

/// The SHA-1 in `text`, if it has the shape in which the hcloud provider keeps user data in Terraform's state.
pub(super) fn state_digest(text: &str) -> Option<[u8; 20]> {
    let digest: [u8; 20] = wrapping::from_base64(text)?.try_into().ok()?;
    // A script of 20 bytes in base64 has the same shape.
    let is_script = str::from_utf8(&digest).is_ok_and(|text| text.starts_with('#'));
    (!is_script).then_some(digest)
}

fn unwrapped(text: &str, format: Format) -> String {
    Content::read(text, format).map_or_else(|_| wrapping::tidy(text), |content| content.text)
}

fn spellings(text: &str) -> Vec<String> {
    let lf = wrapping::to_lf(text.trim_start_matches(BOM));
    let unended = lf.trim_end_matches('\n');
    let mut spellings = vec![text.to_owned()];
    for lf in [lf.as_str(), unended, &format!("{unended}\n")] {
        let crlf = lf.replace('\n', "\r\n");
        spellings.extend([format!("{BOM}{lf}"), format!("{BOM}{crlf}"), lf.to_owned(), crlf]);
    }
    spellings
}
