//! Keeps a name or an id from changing the structure of the URL that it is put into.

/// Percent-encodes `text` for one segment of a path.
pub(crate) fn segment(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Whether a URL parser or a server would drop this segment, or go up from it. No encoding prevents that.
pub(crate) fn is_no_name(segment: &str) -> bool {
    matches!(segment.to_ascii_lowercase().replace("%2e", ".").as_str(), "" | "." | "..")
}
