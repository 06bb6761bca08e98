//! The pager for a container's logs. It holds only a window of the log around the screen.

use std::io::Read;
use std::time::Duration;

use anyhow::Context;
use mohair_stats::Container;
use unicode_width::UnicodeWidthChar;

use crate::table::text::push_escaped;
use crate::yarn::logs::{LogHost, NodeLogs};

const WINDOW_BYTES: u64 = 192 << 10;
/// The window moves when the screen comes this close to one of its ends.
const MARGIN_BYTES: u64 = 48 << 10;
const TAB_WIDTH: usize = 8;

/// The position in one container's logs. When [`Pager::needs_window`] says so, fetch its [`Pager::request`]
/// and give the result to [`Pager::show`].
#[derive(Debug)]
pub struct Pager {
    pub container: Container,
    /// The name of the log to show. `None` leaves the choice to [`WindowRequest::fetch`].
    file: Option<String>,
    /// The offset of the first row on the screen. `None` follows the end.
    top: Option<u64>,
    pub window: Option<Window>,
    /// The window, wrapped to `width`: each row with its offset.
    rows: Vec<(u64, String)>,
    width: usize,
    height: usize,
}

/// The part of one log that has been fetched.
#[derive(Debug)]
pub struct Window {
    /// All the container's logs, with their lengths.
    pub files: Vec<(String, u64)>,
    pub file: usize,
    start: u64,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct WindowRequest {
    container: Container,
    file: Option<String>,
    around: Option<u64>,
}

impl WindowRequest {
    /// Reads the window from the container's node. The call blocks.
    pub fn fetch(self, user: &str) -> anyhow::Result<Window> {
        let nodes = NodeLogs::new(user, 0, Duration::ZERO);
        let Container { id, node, web_address, .. } = self.container;
        let host = LogHost::at(node.parse()?, &web_address);
        let mut logs = nodes.logs(&host, id)?;
        logs.sort_by_key(|log| ["stdout", "stderr"].iter().position(|name| *name == log.name).unwrap_or(2));
        let named = logs.iter().position(|log| Some(&log.name) == self.file.as_ref());
        let file = named.or_else(|| logs.iter().position(|log| log.bytes > 0)).unwrap_or(0);
        let log = logs.get(file).with_context(|| {
            format!("Node {node} has no logs of it. If they have been aggregated, use `mohair logs -containerId {id}`")
        })?;
        let last_start = log.bytes.saturating_sub(WINDOW_BYTES);
        let start =
            self.around.map_or(last_start, |around| around.saturating_sub(WINDOW_BYTES / 2).min(last_start));
        let mut bytes = Vec::new();
        nodes.bare(&host, log, start)?.take(WINDOW_BYTES.min(log.bytes - start)).read_to_end(&mut bytes)?;
        Ok(Window { files: logs.into_iter().map(|log| (log.name, log.bytes)).collect(), file, start, bytes })
    }
}

impl Window {
    pub fn length(&self) -> u64 {
        self.files[self.file].1
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn wrapped(&self, width: usize) -> Vec<(u64, String)> {
        let mut rows = Vec::new();
        let mut offset = self.start;
        for line in self.bytes.split_inclusive(|&byte| byte == b'\n') {
            let text = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
            let mut row = (offset, String::new());
            let mut taken = 0;
            let mut at = offset;
            for (c, length) in characters(text) {
                let mut shown = String::new();
                if c == '\t' {
                    shown = " ".repeat(TAB_WIDTH - taken % TAB_WIDTH)
                } else {
                    push_escaped(&mut shown, c)
                }
                let needed: usize = shown.chars().filter_map(UnicodeWidthChar::width).sum();
                if taken + needed > width && taken > 0 {
                    rows.push(std::mem::replace(&mut row, (at, String::new())));
                    taken = 0;
                }
                row.1 += &shown;
                taken += needed;
                at += length as u64;
            }
            rows.push(row);
            offset += line.len() as u64;
        }
        rows
    }
}

/// Decodes `bytes` as UTF-8, and gives each character with the number of bytes that it stands for.
fn characters(bytes: &[u8]) -> impl Iterator<Item = (char, usize)> {
    bytes.utf8_chunks().flat_map(|chunk| {
        let broken =
            (!chunk.invalid().is_empty()).then_some((char::REPLACEMENT_CHARACTER, chunk.invalid().len()));
        chunk.valid().chars().map(|c| (c, c.len_utf8())).chain(broken)
    })
}

impl Pager {
    pub fn new(container: Container) -> Self {
        Self { container, file: None, top: None, window: None, rows: Vec::new(), width: 0, height: 0 }
    }

    pub fn request(&self) -> WindowRequest {
        WindowRequest { container: self.container.clone(), file: self.file.clone(), around: self.top }
    }

    pub fn show(&mut self, window: Window) {
        if window.length() > 0 {
            self.file = Some(window.files[window.file].0.clone());
        }
        self.top = self.top.filter(|&top| top < window.length());
        self.rows = window.wrapped(self.width);
        self.window = Some(window);
    }

    pub fn is_following(&self) -> bool {
        self.top.is_none()
    }

    /// Whether the screen is about to leave the window.
    pub fn needs_window(&self) -> bool {
        self.window.as_ref().is_none_or(|window| {
            let top = self.top.unwrap_or(window.length());
            (window.start > 0 && top < window.start + MARGIN_BYTES)
                || (window.end() < window.length() && top + MARGIN_BYTES > window.end())
        })
    }

    /// The rows on a screen of this size, and the offset of the first.
    pub fn screen(&mut self, width: usize, height: usize) -> (u64, impl Iterator<Item = &str>) {
        if let Some(window) = self.window.as_ref().filter(|_| width != self.width) {
            self.rows = window.wrapped(width);
        }
        self.width = width;
        self.height = height;
        let rows = &self.rows[self.first_row()..];
        (rows.first().map_or(0, |row| row.0), rows.iter().take(height).map(|row| row.1.as_str()))
    }

    fn last_first_row(&self) -> usize {
        self.rows.len().saturating_sub(self.height)
    }

    fn first_row(&self) -> usize {
        let at = |top| self.rows.partition_point(|row| row.0 <= top).saturating_sub(1);
        self.top.map_or(usize::MAX, at).min(self.last_first_row())
    }

    /// Scrolls by `rows`. Reaching the end of the log starts following it.
    pub fn scroll(&mut self, rows: isize) {
        let Some(window) = &self.window else { return };
        let first = self.first_row().saturating_add_signed(rows).min(self.last_first_row());
        let is_at_end = first == self.last_first_row() && window.end() >= window.length();
        self.top = self.rows.get(first).map(|row| row.0).filter(|_| !is_at_end);
    }

    /// Jumps to a tenth of the log, from 0 for its start to 10, which follows its end.
    pub fn go_to_tenth(&mut self, tenths: u64) {
        let length = self.window.as_ref().map_or(0, Window::length);
        self.top = (tenths < 10).then(|| length / 10 * tenths);
    }

    pub fn next_file(&mut self, step: isize) {
        let Some(Window { files, file, .. }) = &self.window else { return };
        let present = files.iter().position(|(name, _)| Some(name) == self.file.as_ref()).unwrap_or(*file);
        let next = (present.cast_signed() + step).rem_euclid(files.len().cast_signed());
        self.file = Some(files[next.cast_unsigned()].0.clone());
        self.top = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_know_their_offsets_whatever_the_bytes() {
        let bytes = [b"ab\r\n\xff\x1b\n\n".as_slice(), "日本語日本\ta".as_bytes()].concat();
        let rows = Window { files: Vec::new(), file: 0, start: 100, bytes }.wrapped(9);
        let rows: Vec<_> = rows.iter().map(|(offset, text)| (*offset, text.as_str())).collect();
        assert_eq!(
            rows,
            [(100, "ab"), (104, "\u{fffd}\\u{1b}"), (107, ""), (108, "日本語日"), (120, "本      a")]
        );
    }
}
