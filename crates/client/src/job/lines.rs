//! Cuts one of a container's streams into whole lines.

use bytes::Bytes;

/// A longer line is passed on in pieces, so that memory stays bounded.
const LINE_BYTES_MAX: u64 = 16 << 20;
/// The most bytes of an unfinished line that are kept between reads, since a job may have thousands of
/// streams.
const KEPT_BYTES_MAX: usize = 2 << 10;

/// Gathers the pieces of one stream into lines. Read from the node at [`LineBuffer::offset`], and give the
/// bytes to [`LineBuffer::take`].
///
/// A long unfinished line is not kept in memory. The stream is scanned for the line's end, and the line is
/// then read from the node again.
#[derive(Debug, Default)]
pub struct LineBuffer {
    /// Where the first line that has not been passed on starts.
    line_start: u64,
    /// Where the next read starts.
    offset: u64,
    /// The bytes from `line_start` to `offset`, or none while that line is being scanned.
    unfinished: Vec<u8>,
    backlog: Backlog,
}

/// What the node has past the offset, as far as the last read showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backlog {
    #[default]
    None,
    MoreLines,
    /// The rest of a long line, which should be read before memory is [given back](Lines::shrink).
    RestOfLine,
}

/// What follows a piece of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterPiece {
    /// The piece was as large as was asked for.
    More,
    NothingYet,
    End,
}

impl LineBuffer {
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn backlog(&self) -> Backlog {
        self.backlog
    }

    /// Takes the bytes at the offset, and returns the lines that they complete.
    pub fn take(&mut self, piece: &[u8], after: AfterPiece) -> Bytes {
        let is_scanning = self.unfinished.is_empty() && self.offset > self.line_start;
        self.offset += piece.len() as u64;
        let is_cut = after == AfterPiece::End || self.offset - self.line_start >= LINE_BYTES_MAX;
        let last_newline = piece.iter().rposition(|&byte| byte == b'\n');
        let complete_bytes = match last_newline {
            Some(last) if after != AfterPiece::End => Some(last + 1),
            _ => is_cut.then_some(piece.len()),
        };
        self.backlog = if after == AfterPiece::More { Backlog::MoreLines } else { Backlog::None };
        match complete_bytes {
            None if is_scanning => {}
            Some(_) if is_scanning => {
                self.offset = self.line_start;
                self.backlog = Backlog::RestOfLine;
            }
            None => {
                self.unfinished.extend_from_slice(piece);
                if after == AfterPiece::More {
                    self.backlog = Backlog::RestOfLine;
                }
            }
            Some(count) => {
                let (complete, rest) = piece.split_at(count);
                let mut lines = std::mem::replace(&mut self.unfinished, rest.to_vec());
                lines.extend_from_slice(complete);
                self.line_start += lines.len() as u64;
                return lines.into();
            }
        }
        Bytes::new()
    }

    /// Gives back the memory of a long unfinished line.
    pub fn shrink(&mut self) {
        if self.unfinished.len() > KEPT_BYTES_MAX {
            self.unfinished = Vec::new();
            // The next read will probably hold the line's end, so scanning for it would be wasted.
            if self.backlog != Backlog::None {
                self.offset = self.line_start;
            }
        }
    }

    /// Takes the buffered part of a last line whose end will never come.
    pub fn take_unfinished(&mut self) -> Bytes {
        std::mem::take(&mut self.unfinished).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_come_out_until_the_end() {
        let mut lines = LineBuffer::default();
        assert_eq!(lines.take(b"ab", AfterPiece::NothingYet), "");
        assert_eq!(lines.take(b"c\nd\ne", AfterPiece::NothingYet), "abc\nd\n");
        assert_eq!(lines.take(b"\nf", AfterPiece::End), "e\nf");
        assert_eq!(lines.offset(), 9);
    }

    #[test]
    fn a_line_past_the_limit_comes_in_pieces() {
        let piece = vec![0; LINE_BYTES_MAX as usize];
        assert_eq!(LineBuffer::default().take(&piece, AfterPiece::More).len(), piece.len());
    }

    #[test]
    fn a_long_unfinished_line_is_dropped_and_read_again_once_it_has_ended() {
        let text = [b"first\n", &[b'x'; 3 * KEPT_BYTES_MAX][..], b"\nlast"].concat();
        let half = text.len() / 2;
        let mut lines = LineBuffer::default();
        assert_eq!(lines.take(&text[..half], AfterPiece::NothingYet), "first\n");
        lines.shrink();
        assert_eq!((lines.unfinished.capacity(), lines.offset()), (0, half as u64));

        assert_eq!(lines.take(&text[half..], AfterPiece::NothingYet), "");
        assert_eq!((lines.backlog(), lines.offset()), (Backlog::RestOfLine, 6));
        assert_eq!(lines.take(&text[6..], AfterPiece::End), text[6..]);
        assert_eq!(lines.backlog(), Backlog::None);
    }
}
