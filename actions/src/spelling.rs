//! The one rule behind every "did you mean".

/// The one of `known` that `given` is a slip for, or else the first that completes it.
/// Case makes no difference, and neither does `-` for `_`.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_ascii_lowercase().replace('-', "_");
    let given = plain(given);
    let known: Vec<_> = known.into_iter().map(|word| (plain(word), word)).collect();
    let most = if given.len() < 5 { 1 } else { 2 };
    let of_like_length = known.iter().filter(|(word, _)| word.len().abs_diff(given.len()) <= most);
    let closest = of_like_length.map(|(word, original)| (strsim::osa_distance(&given, word), *original)).min();
    if let Some((_, word)) = closest.filter(|(distance, _)| *distance <= most) {
        return Some(word);
    }
    // A city without its region, or `token` for `token_env`.
    let (start, end) = (format!("{given}_"), format!("/{given}"));
    known.iter().find(|(word, _)| word.starts_with(&start) || word.ends_with(&end)).map(|(_, original)| *original)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_or_a_part_is_known_and_another_word_is_not() {
        let known = ["image", "token_env", "Europe/Berlin", "user_data", "user_data_id"];
        let cases = [
            ("imgae", Some("image")),
            ("User-Data", Some("user_data")),
            ("token", Some("token_env")),
            ("berlin", Some("Europe/Berlin")),
            ("disk", None),
            ("", None),
        ];
        for (given, expected) in cases {
            assert_eq!(nearest(given, known), expected, "{given}");
        }
    }
}
