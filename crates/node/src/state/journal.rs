//! Named records that outlive the process. Each change is one line: a checksum, the name, and JSON.
//!
//! A change costs one `write` and is not synced, since what loses the page cache also ends the containers.
//! When the file has doubled, its latest records move to a second one and it is emptied. Both are opened at
//! the start, so the daemon can give up all right to their directory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use serde::Serialize;

use crate::clock::now;
use crate::sync::lock;

pub(super) const FILE_NAMES: [&str; 2] = ["journal-a", "journal-b"];
/// Space that is set aside on the disk for the containers that are already here. New ones are refused first.
const RESERVE_BYTES: u64 = 256 << 10;
const COMPACTED_BYTES_MIN: u64 = 1 << 20;
const CHECKSUM_BYTES: usize = "00000000 ".len();
/// Enough of a damaged line to show its name.
const NAME_BYTES_MAX: usize = 80;

/// The node's store. Each change [puts](Self::put) or [removes](Self::remove) a whole record, and the next
/// run gets the latest of each from [`Self::open`]. The default journal stores nothing, and never fails.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    writer: Option<Mutex<Writer>>,
    is_sealed: AtomicBool,
}

#[derive(Debug)]
struct Writer {
    dir: PathBuf,
    file: File,
    /// The empty file, which takes over at the next compaction.
    spare: File,
    length: u64,
    reserved_until: u64,
    compact_at: u64,
    /// Changes that the disk has refused so far.
    backlog: Vec<u8>,
}

/// A file's latest records, each with its whole line.
#[derive(Default)]
struct Contents<'a> {
    records: BTreeMap<&'a str, (&'a str, &'a [u8])>,
    damaged: Vec<&'a [u8]>,
}

impl Journal {
    /// Offers each record's name and JSON to `accept`, and sets aside the records that are damaged or
    /// declined. It also returns whether there were none such.
    pub(super) fn open(dir: &Path, mut accept: impl FnMut(&str, &str) -> bool) -> io::Result<(Self, bool)> {
        let open = |name| private().read(true).write(true).truncate(false).open(dir.join(name));
        let mut file = open(FILE_NAMES[0])?;
        let mut spare = open(FILE_NAMES[1])?;
        // After a crash between filling one and emptying the other, the longer says all that the shorter
        // does.
        if spare.metadata()?.len() > file.metadata()?.len() {
            std::mem::swap(&mut file, &mut spare);
        }
        if spare.metadata()?.len() > 0 {
            spare.set_len(0)?;
        }
        let bytes = read(&file, file.metadata()?.len())?;
        let mut contents = Contents::parse(&bytes);
        let declined = contents.records.extract_if(.., |name, (json, _)| !accept(name, json));
        contents.damaged.extend(declined.map(|(_, (_, line))| line));

        // The next line overwrites a last line that was cut short.
        let length = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at as u64 + 1);
        let mut writer = Writer {
            dir: dir.to_owned(),
            file,
            spare,
            length,
            reserved_until: 0,
            compact_at: COMPACTED_BYTES_MIN,
            backlog: Vec::new(),
        };
        if !contents.damaged.is_empty() && writer.set_aside(&contents.damaged).is_ok() {
            writer.replace_with(&contents);
        }
        Ok((Self { writer: Some(writer.into()), ..Self::default() }, contents.damaged.is_empty()))
    }

    /// Whether the journal is on a disk, so that containers outlive this process.
    pub(crate) fn is_persistent(&self) -> bool {
        self.writer.is_some()
    }

    /// Writes a record. If the disk refuses it, it is tried again with the next change.
    pub(crate) fn put<T: Serialize>(&self, name: impl Display, record: impl FnOnce() -> T) -> io::Result<()> {
        self.write(|writer| {
            writer.add(name, &serde_json::to_string(&record())?);
            writer.flush()
        })
    }

    pub(crate) fn remove(&self, names: impl IntoIterator<Item = impl Display>) {
        let _ = self.write(|writer| {
            names.into_iter().for_each(|name| writer.add(name, ""));
            writer.flush()
        });
    }

    /// Fails unless every change so far is written, and there is room for many more.
    pub(crate) fn ensure_space(&self) -> io::Result<()> {
        self.write(|writer| writer.flush().and_then(|()| writer.reserve()))
    }

    /// Whether one of its files has been deleted, so that the next run would not find what is written there.
    pub(super) fn is_unlinked(&self) -> bool {
        let Some(writer) = self.writer.as_ref().map(lock) else { return false };
        [&writer.file, &writer.spare]
            .iter()
            .any(|file| file.metadata().is_ok_and(|metadata| metadata.nlink() == 0))
    }

    /// Carries on in two other files, either of which may be one of the present two.
    pub(super) fn move_to(&self, file: File, spare: File) -> io::Result<()> {
        self.write(|writer| {
            file.write_all_at(&read(&writer.file, writer.length)?, 0)?;
            file.set_len(writer.length)?;
            spare.set_len(0)?;
            writer.file = file;
            writer.spare = spare;
            writer.reserved_until = 0;
            Ok(())
        })
    }

    /// Refuses every change from now on, so that the next run finds things as they are at this moment.
    pub(crate) fn seal(&self) {
        let _ = self.write(Writer::flush);
        self.is_sealed.store(self.is_persistent(), Ordering::SeqCst);
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.is_sealed.load(Ordering::SeqCst)
    }

    fn write(&self, change: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
        let Some(writer) = &mut self.writer.as_ref().map(lock) else { return Ok(()) };
        if self.is_sealed() {
            return Err(io::Error::other("the node is stopping"));
        }
        change(writer).map_err(|error| {
            io::Error::other(format!("cannot write the node's state in {}: {error}", writer.dir.display()))
        })
    }
}

impl Writer {
    /// Adds a line to the backlog. An empty `json` removes the record.
    fn add(&mut self, name: impl Display, json: &str) {
        let text = format!("{name} {json}");
        let _ = writeln!(self.backlog, "{:08x} {text}", crc32fast::hash(text.as_bytes()));
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.backlog, self.length)?;
        self.length += std::mem::take(&mut self.backlog).len() as u64;
        if self.length >= self.compact_at {
            self.compact_at = self.length * 2;
            if let Ok(bytes) = read(&self.file, self.length) {
                self.replace_with(&Contents::parse(&bytes));
            }
        }
        Ok(())
    }

    fn reserve(&mut self) -> io::Result<()> {
        if self.reserved_until < self.length + RESERVE_BYTES {
            match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, 2 * RESERVE_BYTES)
            {
                Ok(()) | Err(Errno::OPNOTSUPP) => self.reserved_until = self.length + 2 * RESERVE_BYTES,
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Compacts the journal to `contents`. If that fails, the longer file stays in use.
    fn replace_with(&mut self, contents: &Contents) {
        let bytes = contents.records.values().map(|(_, line)| *line).collect::<Vec<_>>().concat();
        // This is the journal's only sync. Without it, a power cut could leave two empty files.
        let copied = self.spare.write_all_at(&bytes, 0).and_then(|()| self.spare.sync_data());
        if let Err(error) = copied.and_then(|()| self.file.set_len(0)) {
            let _ = self.spare.set_len(0);
            return tracing::warn!("cannot shorten the journal in {}: {error}", self.dir.display());
        }
        std::mem::swap(&mut self.file, &mut self.spare);
        self.length = bytes.len() as u64;
        self.reserved_until = 0;
        self.compact_at = COMPACTED_BYTES_MIN.max(self.length * 2);
        let _ = self.reserve();
    }

    /// Copies damaged lines to a file of their own, for an operator to look at.
    fn set_aside(&self, lines: &[&[u8]]) -> io::Result<()> {
        let path = self.dir.join(format!("journal-{}.damaged", now().0));
        for line in lines {
            let name = line.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
            let name = name[..name.len().min(NAME_BYTES_MAX)].escape_ascii();
            tracing::warn!("the record \"{name}\" is damaged, and is set aside in {}", path.display());
        }
        private().append(true).open(path)?.write_all(&lines.concat())
    }
}

impl<'a> Contents<'a> {
    fn parse(bytes: &'a [u8]) -> Self {
        let mut contents = Self::default();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match parse_line(line) {
                Some((name, "")) => drop(contents.records.remove(name)),
                Some((name, json)) => drop(contents.records.insert(name, (json, line))),
                None => contents.damaged.push(line),
            }
        }
        contents
    }
}

fn parse_line(line: &[u8]) -> Option<(&str, &str)> {
    let (checksum, text) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_at_checked(CHECKSUM_BYTES)?;
    u32::from_str_radix(checksum.trim_end(), 16)
        .ok()
        .filter(|&sum| sum == crc32fast::hash(text.as_bytes()))?;
    text.split_once(' ')
}

fn private() -> std::fs::OpenOptions {
    File::options().create(true).mode(0o600).to_owned()
}

fn read(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn open(dir: &Path) -> (Journal, bool, Vec<String>) {
        let mut records = Vec::new();
        let accept = |name: &str, json: &str| {
            records.push(format!("{name}={json}"));
            true
        };
        let (journal, is_intact) = Journal::open(dir, accept).unwrap();
        (journal, is_intact, records)
    }

    #[test]
    fn the_files_stay_short_however_often_records_change() {
        let dir = tempfile::tempdir().unwrap();
        let (journal, ..) = open(dir.path());
        journal.put("kept", || 1).unwrap();
        for number in 0..3000 {
            journal.put(number, || "x".repeat(1000)).unwrap();
            journal.put("last", || number).unwrap();
            journal.remove([number]);
        }
        let bytes: u64 =
            fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
        assert!(bytes <= COMPACTED_BYTES_MIN, "{bytes}");
        assert_eq!(open(dir.path()).2, ["kept=1", "last=2999"]);
    }

    #[test]
    fn damage_anywhere_costs_at_most_the_lines_that_it_touches() {
        let dir = tempfile::tempdir().unwrap();
        let (journal, ..) = open(dir.path());
        ["a", "b", "c", "d"].iter().for_each(|name| journal.put(name, || 7).unwrap());
        let whole = fs::read(dir.path().join("journal-a")).unwrap();
        for at in 0..whole.len() {
            let dir = tempfile::tempdir().unwrap();
            let mut bytes = whole.clone();
            bytes[at] ^= 0x41;
            fs::write(dir.path().join("journal-a"), bytes).unwrap();
            let (journal, is_intact, records) = open(dir.path());
            assert!(
                !is_intact && records.len() >= 2 && records.iter().all(|record| record.ends_with("=7")),
                "{at}"
            );
            journal.put("e", || 7).unwrap();
            let (_, is_intact, later) = open(dir.path());
            assert!(is_intact && later.len() == records.len() + 1, "{at}");
        }
    }

    #[test]
    fn a_crash_while_it_is_shortened_loses_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let (journal, ..) = open(dir.path());
        [("a", 1), ("b", 2), ("a", 3)].iter().for_each(|(name, value)| journal.put(name, || value).unwrap());
        let whole = fs::read(dir.path().join("journal-a")).unwrap();
        fs::write(dir.path().join("journal-b"), &whole[whole.len() * 2 / 3..]).unwrap();
        assert_eq!(open(dir.path()).2, ["a=3", "b=2"]);
    }
}
