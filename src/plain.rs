//! Makes text from outside, such as servers' names or a cloud's message, fit to show: short, and nothing but text.

use std::borrow::Borrow;

/// Control characters, and the marks that reorder text or break a line.
pub fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With a space for each character that [`steers_terminal`].
pub fn one_line(text: &str) -> String {
    text.replace(steers_terminal, " ")
}

/// The first `most` items, and how many are left.
pub fn first_few<Item: Borrow<str>>(items: &[Item], most: usize, separator: &str) -> String {
    match items.split_at_checked(most) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{}{separator}and {} more", first.join(separator), rest.len())
        }
        _ => items.join(separator),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
