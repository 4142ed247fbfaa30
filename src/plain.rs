//! Keeps text from outside, such as a server's name or a cloud's message, from passing for anything but text.

/// Control characters, and the marks that reorder text or break a line.
pub fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With a space for each character that [`steers_terminal`].
pub fn one_line(text: &str) -> String {
    text.replace(steers_terminal, " ")
}
