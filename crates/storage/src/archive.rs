//! Reads zip and tar archives into a [`DestinationTree`].

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use flate2::bufread::GzDecoder;
use rustix::fs::FileType;
use tar::EntryType;
use zip::result::ZipError;
use zip::{System, ZipArchive};

use crate::error::Problem;
use crate::tree::DestinationTree;

const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const LINK_BYTES_MAX: u64 = 4096;
/// The most that a tar may hold between two files' contents. Long names are kept in memory.
const HEADER_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Jar,
    Zip,
    Tar,
    GzippedTar,
}

impl Format {
    /// The format that a file's name implies. Like Hadoop, it ignores the contents.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let suffixes = [
            (".jar", Self::Jar),
            (".zip", Self::Zip),
            (".tar", Self::Tar),
            (".tar.gz", Self::GzippedTar),
            (".tgz", Self::GzippedTar),
        ];
        suffixes.into_iter().find(|(suffix, _)| name.ends_with(suffix)).map(|(_, format)| format)
    }
}

pub(crate) fn unpack(file: &File, format: Format, tree: &mut DestinationTree) -> Result<(), Problem> {
    match format {
        Format::Jar | Format::Zip => unzip(file, tree, |_| true),
        Format::Tar | Format::GzippedTar => unpack_tar(file, format, tree),
    }
}

/// Unpacks a tar as it arrives. A zip cannot be streamed, since its index is at its end.
pub(crate) fn unpack_tar(
    bytes: impl Read,
    format: Format,
    tree: &mut DestinationTree,
) -> Result<(), Problem> {
    let mut bytes = BufReader::with_capacity(BUFFER_BYTES, bytes);
    // `tar -xf` also takes a compressed file whose name does not say so.
    if format == Format::GzippedTar || starts_like_gzip(&mut bytes).map_err(corrupt)? {
        return untar(BufReader::with_capacity(BUFFER_BYTES, GzipMembers(Some(GzDecoder::new(bytes)))), tree);
    }
    untar(bytes, tree)
}

pub(crate) fn unzip(
    file: &File,
    tree: &mut DestinationTree,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<(), Problem> {
    let mut archive = ZipArchive::new(BufReader::with_capacity(BUFFER_BYTES, file)).map_err(zip_problem)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(zip_problem)?;
        let mut name = entry.name().map_err(corrupt)?.into_owned();
        // Tools on Windows separate directories with a backslash. Elsewhere it is an ordinary character of a
        // name.
        if entry.system() != System::Unix {
            name = name.replace('\\', "/");
        }
        if !is_wanted(&name) {
            continue;
        }
        let name = Path::new(&name);
        let has_dir_mode = entry.unix_mode().is_some_and(|mode| FileType::from_raw_mode(mode).is_dir());
        if entry.is_dir() || has_dir_mode && entry.size() == 0 {
            tree.add_dir(name)?;
        } else if entry.is_symlink() {
            let target = io::read_to_string(entry.take(LINK_BYTES_MAX)).map_err(corrupt)?;
            tree.add_symlink(name, Path::new(&target))?;
        } else {
            tree.add_file(name, &mut BufReader::with_capacity(BUFFER_BYTES, &mut entry))?;
        }
    }
    Ok(())
}

fn untar(bytes: impl Read, tree: &mut DestinationTree) -> Result<(), Problem> {
    let bytes_left = Cell::new(HEADER_BYTES_MAX);
    let mut archive = tar::Archive::new(LimitedReader { bytes, bytes_left: &bytes_left });
    for entry in archive.entries().map_err(corrupt)? {
        let mut entry = entry.map_err(corrupt)?;
        let name = entry.path().map_err(corrupt)?.into_owned();
        let target = entry.link_name().map_err(corrupt)?.unwrap_or_default().into_owned();
        // The library would take the map of such a file's holes for a part of its contents.
        if is_sparse_in_pax_format(&mut entry) {
            let what = format!("{name:?} is a sparse file in the pax format; pack it without holes");
            return Err(Problem::UnsupportedArchive(what));
        }
        match entry.header().entry_type() {
            EntryType::Directory => tree.add_dir(&name)?,
            // The oldest tars mark a directory only by its name.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => tree.add_dir(&name)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                bytes_left.set(entry.size());
                let file = tree.add_file(&name, &mut entry)?;
                // The time is kept, because Python compares the times of sources with those in their compiled
                // forms.
                let seconds = entry.header().mtime().ok();
                if let Some(time) =
                    seconds.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)))
                {
                    file.set_modified(time).map_err(|error| Problem::Write { path: name, error })?;
                }
            }
            EntryType::Symlink => tree.add_symlink(&name, &target)?,
            EntryType::Link => tree.add_hard_link(&name, &target)?,
            // Devices, pipes and comments are of no use to a container.
            _ => {}
        }
        bytes_left.set(HEADER_BYTES_MAX);
    }
    // Gzip's checksum comes after the last entry.
    io::copy(&mut archive.into_inner().bytes.take(HEADER_BYTES_MAX), &mut io::sink()).map_err(corrupt)?;
    Ok(())
}

fn is_sparse_in_pax_format(entry: &mut tar::Entry<impl Read>) -> bool {
    let extensions = entry.pax_extensions().ok().flatten();
    extensions
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .any(|extension| extension.key_bytes().starts_with(b"GNU.sparse."))
}

/// Decodes gzip members one after another. Like `gzip -d`, it ignores padding and other bytes after the last.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let has_next = starts_like_gzip(member.get_mut())?;
            self.0 = self.0.take().filter(|_| has_next).map(|ended| GzDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Whether the stream starts with gzip's magic number. The buffer may hold only its first byte.
fn starts_like_gzip(bytes: &mut impl BufRead) -> io::Result<bool> {
    let start = bytes.fill_buf()?;
    Ok(!start.is_empty() && start.iter().zip(&GZIP_MAGIC).all(|(byte, magic)| byte == magic))
}

/// A reader that fails once it has used up a byte limit, which its owner resets for each entry.
struct LimitedReader<'a, R> {
    bytes: R,
    bytes_left: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        let left = self.bytes_left.get().checked_sub(count as u64);
        self.bytes_left.set(left.ok_or_else(|| io::Error::other("an entry's header is too long"))?);
        Ok(count)
    }
}

fn zip_problem(error: ZipError) -> Problem {
    match error {
        ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
            Problem::UnsupportedArchive(error.to_string())
        }
        _ => corrupt(error),
    }
}

fn corrupt(error: impl Display) -> Problem {
    Problem::Corrupt(error.to_string())
}
