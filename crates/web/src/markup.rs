//! Escapes users' text for HTML, XML and URLs.

use std::fmt::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Text that is escaped for an element or a quoted attribute. Characters that XML cannot hold become U+FFFD.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '"' | '\'' | '\r' => write!(f, "&#{};", u32::from(c)),
            '\t' | '\n' => f.write_char(c),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}

/// Percent-encodes `text` as one segment of a URL's path, or one value in its query.
pub fn segment(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}
