//! Helpers for messages: plurals, and the safe display of text that users wrote.

use std::borrow::Cow;
use std::fmt::Display;

/// Prints a count with a regular noun: `1 node`, `2 nodes`.
pub fn plural(count: impl Display, noun: &str) -> String {
    plural_as(count, noun, &format!("{noun}s"))
}

/// Prints a count with whichever of two phrases agrees with it: `1 node has`, `2 nodes have`.
pub fn plural_as(count: impl Display, one: &str, several: &str) -> String {
    let count = count.to_string();
    format!("{count} {}", if count == "1" { one } else { several })
}

/// Escapes the control characters in `text`, so that it cannot drive a terminal. Newlines and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_hidden = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_hidden) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_hidden(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Cuts `text` down to its last `bytes_max` bytes, behind `...`. The end of a diagnosis matters most.
pub fn truncate_start(text: &mut String, bytes_max: usize) {
    if text.len() > bytes_max {
        text.replace_range(..text.ceil_char_boundary(text.len() - bytes_max), "...");
        text.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_is_singular() {
        assert_eq!([0, 1, 11].map(|count| plural(count, "node")), ["0 nodes", "1 node", "11 nodes"]);
    }

    #[test]
    fn escape_codes_become_visible() {
        assert_eq!(printable("a\x1b[2Jé\r\n"), "a\\u{1b}[2Jé\\r\n");
    }

    #[test]
    fn truncation_keeps_whole_characters() {
        let mut text = "ééé".to_owned();
        truncate_start(&mut text, 3);
        assert_eq!(text, "...é");
    }
}
