//! Takes secrets out of what a cloud says, since an error may quote the request.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::{MAX_BYTES, pattern, wrapping};

/// How much of a text is looked at. The rest is dropped.
const LONGEST_TEXT: usize = 2000;
/// A stretch of a secret that is this long is hidden wherever it begins, so a quote that is cut short is too.
const STRETCH: usize = 16;
/// A shorter line or value could be any word.
const SHORTEST_LINE: usize = 8;
/// How often base64 is taken off a secret: the cloud's own, and the author's inside it.
const MOST_LAYERS: usize = 2;

/// Hides URLs, anything that looks like base64, and the secrets that it knows. It has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    secrets: Vec<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Shown,
    /// By its shape alone.
    Hidden,
    UserData,
}

impl Redactor {
    /// `secret` may be plain, or in base64 with or without gzip.
    pub(crate) fn add(&mut self, secret: impl Into<Arc<str>>) {
        self.secrets.push(secret.into());
    }

    pub(crate) fn redact(&self, whole: &str) -> String {
        let text = &whole[..whole.floor_char_boundary(LONGEST_TEXT)];
        let mut marks = vec![Mark::Shown; text.len()];
        let (units, places): (Vec<_>, Vec<_>) = unescaped(text).unzip();
        for quote in self.quotes_in(&units) {
            marks[places[quote.start].start..places[quote.end - 1].end].fill(Mark::UserData);
        }
        for range in encoded_ranges(text) {
            marks[range].fill(Mark::Hidden);
        }
        // The cut may have left too little of a quote to know it by.
        if text.len() < whole.len() {
            let tail = places.get(places.len().saturating_sub(STRETCH)).map_or(0, |place| place.start);
            marks[tail..].iter_mut().for_each(|mark| *mark = Mark::Hidden.max(*mark));
        }
        render(text, &marks)
    }

    /// The time taken grows only with the length of the secrets, however often they repeat themselves.
    fn quotes_in(&self, units: &[u16]) -> Vec<Range<usize>> {
        if self.secrets.is_empty() {
            return Vec::new();
        }
        let mut unmatched = HashMap::<&[u16], Vec<Range<usize>>>::new();
        // A line of the shortest length may be half spaces.
        for length in SHORTEST_LINE / 2..=STRETCH {
            for (start, piece) in units.windows(length).enumerate() {
                unmatched.entry(piece).or_default().push(start..start + length);
            }
        }
        let units_of = |text: &str| unescaped(text).map(|(unit, _)| unit).collect::<Vec<_>>();
        let mut quotes = Vec::new();
        for spelling in self.secrets.iter().flat_map(|secret| spellings(secret)) {
            let whole = units_of(&spelling);
            let lines: Vec<_> = lines_and_values(&spelling).map(units_of).collect();
            for piece in whole.windows(STRETCH).chain(lines.iter().map(Vec::as_slice)) {
                let found = unmatched.get_mut(piece);
                quotes.extend(found.map(std::mem::take).unwrap_or_default());
            }
        }
        quotes
    }
}

/// The secret as it is, in base64, and without each layer around it.
fn spellings(secret: &str) -> Vec<String> {
    let unwrap = |text: &String| {
        let bytes = wrapping::from_base64(text)?;
        let bytes = if wrapping::is_gzip(&bytes) { wrapping::gunzip(&bytes, MAX_BYTES).ok()? } else { bytes };
        wrapping::to_text(&bytes).ok()
    };
    let layers = std::iter::successors(Some(secret.to_owned()), unwrap).take(1 + MOST_LAYERS);
    layers.chain([wrapping::to_base64(secret.as_bytes())]).collect()
}

/// Each line, and what follows its first `:` or `=`.
fn lines_and_values(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(str::trim);
    let values = lines.clone().filter_map(|line| Some(line.split_once([':', '='])?.1.trim_matches([' ', '"', '\''])));
    lines.chain(values).filter(|piece| piece.len() >= SHORTEST_LINE)
}

/// The UTF-16 units of `text`, each with the bytes that it came from. They are the same whether or not the text was
/// wrapped, escaped for JSON any number of times, or percent-encoded.
fn unescaped(text: &str) -> impl Iterator<Item = (u16, Range<usize>)> {
    let hex = |digits: Option<&str>| {
        let digits = digits.filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        u16::from_str_radix(digits, 16).ok()
    };
    let is_gap = |unit: u16| u8::try_from(unit).is_ok_and(|byte| byte.is_ascii_whitespace() || b"\\+".contains(&byte));
    let (mut at, mut after_backslash) = (0, false);
    let characters = std::iter::from_fn(move || {
        let (start, rest) = (at, &text[at..]);
        let character = rest.chars().next()?;
        let mut units = [0; 2];
        at += character.len_utf8();
        match character {
            'n' | 'r' | 't' if after_backslash => {}
            'u' if after_backslash && let Some(unit) = hex(rest.get(1..5)) => (units[0], at) = (unit, start + 5),
            '%' if let Some(unit) = hex(rest.get(1..3)) => (units[0], at) = (unit, start + 3),
            _ => _ = character.encode_utf16(&mut units),
        }
        after_backslash = character == '\\';
        Some(units.map(|unit| (unit, start..at)))
    });
    characters.flatten().filter(move |(unit, _)| *unit != 0 && !is_gap(*unit))
}

/// URLs, which may hold a credential, and runs of base64 that are longer than a word.
fn encoded_ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    static URL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[a-zA-Z]+:\\*/\\*/[^\s"]*"#));
    static BASE64: LazyLock<Regex> = LazyLock::new(|| pattern("[a-zA-Z0-9+/=]{20,}"));
    let is_path = |run: &str| run.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'/');
    let base64 = BASE64.find_iter(text).filter(move |run| !is_path(run.as_str()));
    URL.find_iter(text).chain(base64).map(|found| found.range())
}

fn render(text: &str, marks: &[Mark]) -> String {
    let (mut shown, mut at) = (String::new(), 0);
    for run in marks.chunk_by(|a, b| (*a == Mark::Shown) == (*b == Mark::Shown)) {
        shown += match run.iter().max() {
            Some(Mark::UserData) => "[user data]",
            Some(Mark::Hidden) => "[hidden]",
            Some(Mark::Shown) | None => &text[at..at + run.len()],
        };
        at += run.len();
    }
    shown
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const PLAIN: &str = "#cloud-config\npassword: \"hunter2pw\"\npin: 7\nruncmd: [echo <pä𝄞s>, 'a\\b']\n";

    fn redact(secret: &str, text: &str) -> String {
        let mut redactor = Redactor::default();
        redactor.add(secret);
        redactor.redact(text)
    }

    #[test]
    fn a_secret_is_hidden_however_it_was_given_and_however_it_is_quoted() {
        let base64 = wrapping::to_base64(PLAIN.as_bytes());
        let gzip = wrapping::to_base64(&wrapping::gzip(PLAIN.as_bytes()));
        let escaped = json!(PLAIN.trim()).to_string();
        let ascii = escaped.replace('<', "\\u003c").replace('ä', "\\u00e4").replace('𝄞', "\\ud834\\udd1e");
        let twice = json!(escaped).to_string();
        let quotes = [PLAIN.trim(), &PLAIN[5..33], "hunter2pw", escaped.trim_matches('"'), ascii.trim_matches('"')];
        for given in [PLAIN, &base64, &gzip, &wrapping::to_base64(gzip.as_bytes())] {
            for quote in quotes.into_iter().chain([twice.trim_matches(['"', '\\'])]) {
                assert_eq!(redact(given, &format!("bad ({quote}) for 42")), "bad ([user data]) for 42", "{quote}");
            }
            for quote in [&base64, &gzip] {
                assert_eq!(redact(given, &format!("bad ({quote}) for 42")), "bad ([hidden]) for 42");
            }
        }
    }

    #[test]
    fn base64_that_is_too_short_to_know_by_its_shape_is_hidden_too() {
        assert_eq!(redact("#!/a pw", "bad IyEvYSBwdw== here"), "bad [user data] here");
    }

    #[test]
    fn ids_and_words_stay() {
        let said = "invalid password at data/attributes/hostname of cb676a46-66fd-4dfb-b839-443f2e6c0b60";
        assert_eq!(redact(PLAIN, said), said);
    }

    #[test]
    fn a_quote_at_the_cut_does_not_show() {
        let said = format!("{}hunter2pw", "x ".repeat(LONGEST_TEXT / 2 - 3));
        assert!(!redact(PLAIN, &said).contains("hunt"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_value_never_shows_whatever_is_around_it(before in r"[\\%unä𝄞0-9 ]{0,20}", after in r"[\\%unä𝄞0-9 ]{0,20}") {
            let secret = format!("{before}\nkey: hunter2pw\n{after}");
            for said in [secret.clone(), json!(secret).to_string()] {
                prop_assert!(!redact(&secret, &said).contains("hunter"));
            }
        }
    }
}
