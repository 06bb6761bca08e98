//! Text measured in a terminal's columns.

use std::fmt::Display;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Escapes a user's text, so that it stays on one line and cannot drive a terminal or reorder the text beside
/// it.
pub fn escape(text: impl Display) -> String {
    let mut shown = String::new();
    text.to_string().chars().for_each(|c| push_escaped(&mut shown, c));
    shown
}

pub fn push_escaped(shown: &mut String, c: char) {
    if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
        shown.extend(c.escape_default());
    } else {
        shown.push(c);
    }
}

/// The longest start of `text` that fits.
fn start_of(text: &str, width: usize) -> &str {
    let mut taken = 0;
    let end = text.char_indices().find(|&(_, c)| {
        taken += c.width().unwrap_or(0);
        taken > width
    });
    let mut start = end.map_or(text, |(end, _)| &text[..end]);
    // An emoji can be wider than its parts.
    while start.width() > width {
        start = &start[..start.floor_char_boundary(start.len() - 1)];
    }
    start
}

/// Cuts `text` to `width` if it is too wide, with `…` in place of its end.
pub fn cut(text: &str, width: usize) -> String {
    match width {
        _ if text.width() <= width => text.to_owned(),
        0 => String::new(),
        _ => format!("{}…", start_of(text, width - 1)),
    }
}

/// Breaks lines between words, and within those that are longer than a line.
pub fn wrap(text: &str, width: usize) -> Vec<&str> {
    let mut rest = text.trim();
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let fitting = start_of(rest, width).len().max(rest.ceil_char_boundary(1));
        let is_between_words = fitting == rest.len() || rest[fitting..].starts_with(' ');
        let end = if is_between_words { fitting } else { rest[..fitting].rfind(' ').unwrap_or(fitting) };
        lines.push(rest[..end].trim_end());
        rest = rest[end..].trim_start();
    }
    lines
}

/// Prints a line for each row, with the cells padded to their column's width. A cell that is longer than
/// `width_max` pushes the rest of its own row along.
pub fn aligned(rows: &[impl AsRef<[String]>], width_max: usize) -> String {
    let width = |column: usize| {
        rows.iter().map(|row| row.as_ref()[column].chars().count()).max().unwrap_or(0).min(width_max)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, |row| row.as_ref().len())).map(width).collect();
    let lines = rows.iter().map(|row| {
        let cells: Vec<_> =
            row.as_ref().iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_are_cut_and_wrapped_by_their_width() {
        assert_eq!([6, 5, 4, 1, 0].map(|width| cut("日本語", width)), ["日本語", "日本…", "日…", "…", ""]);
        assert_eq!(wrap("one two 日本語です", 7), ["one two", "日本語", "です"]);
        assert_eq!(wrap("日本", 0), ["日", "本"]);
    }

    #[test]
    fn escape_codes_line_breaks_and_overrides_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }
}
