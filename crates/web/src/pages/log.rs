//! The view of a part of a container's log, with links to its other parts and to the other logs.

use std::borrow::Cow;
use std::ops::Range;

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_model::Count;

use crate::{Error, Request, segment};

/// The most of a log that one page shows.
const PAGE_BYTES_MAX: u64 = 1 << 20;
const TAIL_BYTES: i64 = 64 << 10;
/// The logs that people look for, likeliest first.
const USUAL: [&str; 3] = ["stdout", "stderr", "syslog"];

/// The part of a log that a page asks for. `start` and `end` count from the end of the log when negative.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    start: i64,
    end: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFile {
    pub name: String,
    pub bytes: u64,
}

/// Displays as HTML. Both daemons fill one in, and put it on a page of their own.
#[derive(Debug, Template)]
#[template(path = "log.html")]
pub struct LogView {
    /// The address under which each log is found by its name.
    pub base_path: String,
    pub files: Vec<LogFile>,
    pub log: LogFile,
    pub window: Window,
    /// The bytes of `log` that are within `window`.
    pub contents: Vec<u8>,
    /// The address of the whole log as plain text.
    pub plain: Option<String>,
}

impl HtmlSafe for LogView {}

impl Window {
    /// The last few screens of a log.
    pub const GLIMPSE: Self = Self { start: -(8 << 10), end: None };

    pub fn of(request: &Request) -> Result<Self, Error> {
        Ok(Self { start: request.number("start")?.unwrap_or(-TAIL_BYTES), end: request.number("end")? })
    }

    /// Whether the window follows the end of the log as that grows.
    pub fn is_tail(self) -> bool {
        self.start < 0 && self.start.unsigned_abs() <= PAGE_BYTES_MAX && self.end.is_none()
    }

    /// The offsets that the window covers in a log of this length. They never span more than a page.
    pub fn within(self, length: u64) -> Range<u64> {
        let offset = |position: i64| {
            let distance = position.unsigned_abs();
            if position < 0 { length.saturating_sub(distance) } else { distance.min(length) }
        };
        let start = offset(self.start);
        start..self.end.map_or(length, offset).clamp(start, start.saturating_add(PAGE_BYTES_MAX))
    }
}

impl LogFile {
    /// Of a container's logs, the one with the least rank is shown first.
    pub fn rank(&self, has_failed: bool) -> impl Ord + use<> {
        let position = USUAL.iter().position(|&name| name == self.name).unwrap_or(USUAL.len());
        let is_empty_or_unusual = self.bytes == 0 || position == USUAL.len();
        let explains_failure = has_failed && self.name == "stderr";
        (is_empty_or_unusual, !explains_failure, position)
    }
}

impl LogView {
    fn address_of(&self, name: &str) -> String {
        format!("{}/{}", self.base_path, segment(name))
    }

    /// The text to show, with the offsets of its start and end. A character that the window cuts in two is left
    /// to the neighbouring page.
    fn text(&self) -> (Cow<'_, str>, u64, u64) {
        let start = self.window.within(self.log.bytes).start;
        let mut bytes = &*self.contents;
        let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
        let head = if start > 0 { bytes.iter().take(3).take_while(is_continuation).count() } else { 0 };
        bytes = &bytes[head..];
        let last =
            bytes.len().saturating_sub(1 + bytes.iter().rev().take(3).take_while(is_continuation).count());
        let is_cut = std::str::from_utf8(&bytes[last..]).is_err_and(|error| error.error_len().is_none());
        if is_cut && start + (self.contents.len() as u64) < self.log.bytes {
            bytes = &bytes[..last];
        }
        let start = start + head as u64;
        (String::from_utf8_lossy(bytes), start, start + bytes.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_never_more_than_a_page() {
        let within = |start, end| Window { start, end }.within(10 << 30);
        assert_eq!(within(0, None), 0..PAGE_BYTES_MAX);
        assert_eq!(within(i64::MIN, Some(i64::MAX)), 0..PAGE_BYTES_MAX);
        assert_eq!(within(-10, None), (10 << 30) - 10..10 << 30);
        assert!(within(50, Some(20)).is_empty() && within(i64::MAX, None).is_empty());
    }

    #[test]
    fn no_page_shows_half_a_character() {
        let whole = "a€b€c".as_bytes();
        let log = LogFile { name: "stdout".into(), bytes: whole.len() as u64 };
        let window = Window { start: 2, end: Some(7) };
        let contents = whole[2..7].to_vec();
        let view =
            LogView { base_path: String::new(), files: Vec::new(), log, window, contents, plain: None };
        assert_eq!(view.text(), ("b".into(), 4, 5));
    }
}
