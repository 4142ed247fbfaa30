//! Takes the values of a `secrets` hook out of what servers, clouds and hooks say.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};

/// A stretch of a value that is this long is hidden wherever it stands, so a value that was cut or wrapped is too.
const STRETCH: usize = 8;
const IN_PLACE: &str = "[secret]";
const WITHHELD: &str = "[not kept: it may hold secrets that only the run's earlier process knew]";

/// It lives only in the memory of the run's driver, and has no `Debug`.
#[derive(Clone, Default)]
pub struct SecretFilter {
    /// By length: every stretch of every value, and the shorter values whole.
    pieces: BTreeMap<usize, HashSet<Vec<u8>>>,
    has_unknown_values: bool,
}

impl SecretFilter {
    /// For a run whose values went to the cloud from another process.
    pub fn for_unknown_values() -> Self {
        Self { has_unknown_values: true, ..Self::default() }
    }

    pub fn add(&mut self, value: &str) {
        let value = value.trim();
        self.add_spelling(value);
        self.add_spelling(serde_json::Value::from(value).to_string().trim_matches('"'));
        self.add_spelling(&BASE64_STANDARD_NO_PAD.encode(value));
        // Inside a longer text, its base64 depends on where it begins.
        for rest in (1..3).filter_map(|skipped| value.as_bytes().get(skipped..)).filter(|rest| rest.len() >= STRETCH) {
            self.add_spelling(&BASE64_STANDARD_NO_PAD.encode(rest));
        }
    }

    pub fn hide(&self, text: &str) -> String {
        if self.has_unknown_values && !text.is_empty() {
            return WITHHELD.to_owned();
        }
        let mut is_secret = vec![false; text.len()];
        self.find(text.as_bytes()).for_each(|found| is_secret[found].fill(true));
        let (bytes, places) = unescaped(text);
        self.find(&bytes).for_each(|found| is_secret[places[found.start].start..places[found.end - 1].end].fill(true));
        let mut shown = String::new();
        let mut was_hidden = false;
        for (start, character) in text.char_indices() {
            let is_hidden = is_secret[start..start + character.len_utf8()].contains(&true);
            match (is_hidden, was_hidden) {
                (false, _) => shown.push(character),
                (true, false) => shown += IN_PLACE,
                (true, true) => {}
            }
            was_hidden = is_hidden;
        }
        shown
    }

    fn find(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.pieces.iter().flat_map(move |(length, pieces)| {
            let found = bytes.windows(*length).enumerate().filter(|(_, seen)| pieces.contains(*seen));
            found.map(move |(start, _)| start..start + length)
        })
    }

    fn add_spelling(&mut self, spelling: &str) {
        let length = spelling.len().min(STRETCH);
        if length > 0 {
            self.pieces.entry(length).or_default().extend(spelling.as_bytes().windows(length).map(<[u8]>::to_vec));
        }
    }
}

/// `text` with the `\u0041` of `| json` read back, and for each byte where it came from.
fn unescaped(text: &str) -> (Vec<u8>, Vec<Range<usize>>) {
    let escape = |rest: &str| char::from_u32(u32::from_str_radix(rest.strip_prefix("\\u")?.get(..4)?, 16).ok()?);
    let (mut bytes, mut places, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(first) = text[at..].chars().next() {
        let (character, length) = escape(&text[at..]).map_or((first, first.len_utf8()), |character| (character, 6));
        bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
        places.resize(bytes.len(), at..at + length);
        at += length;
    }
    (bytes, places)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn knowing(value: &str) -> SecretFilter {
        let mut filter = SecretFilter::default();
        filter.add(value);
        filter
    }

    #[test]
    fn the_words_around_a_value_stay() {
        assert_eq!(knowing("AB12CD34EF56").hide("+ join --token AB12CD34EF56 é"), "+ join --token [secret] é");
        assert_eq!(knowing("AB12CD34EF56").hide("CD34EF56 was cut"), "[secret] was cut");
        assert_eq!(knowing("pin7").hide("a pin7, cGluNw== and a pin"), "a [secret], [secret]== and a pin");
        assert_eq!(
            knowing("p$s'é w0#d").hide(r#"pw: "p\u0024s\u0027\u00e9 w0\u0023d" \u12"#),
            r#"pw: "[secret]" \u12"#
        );
        assert_eq!(knowing("").hide("as it is"), "as it is");
    }

    #[test]
    fn no_text_passes_while_a_value_is_unknown() {
        let filter = SecretFilter::for_unknown_values();
        assert_eq!([filter.hide("anything"), filter.hide("")], [WITHHELD, ""]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_value_is_found_inside_the_base64_of_any_text(value in "[A-Z0-9]{20,40}", before in "[a-z ]{0,9}") {
            let hidden = knowing(&value).hide(&BASE64_STANDARD_NO_PAD.encode(format!("{before}{value}!")));
            let (left, right) = hidden.split_once(IN_PLACE).unwrap();
            // Only the characters that a value shares with its neighbours can remain.
            prop_assert!(left.len() <= (before.len() + 2).div_ceil(3) * 4 && right.len() <= 4, "{}", hidden);
        }
    }
}
