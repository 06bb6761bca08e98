//! Reads a text file in whatever encoding an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use mohair_model::Source;

use crate::finding::{Finding, whole_file};

pub(crate) const FILE_BYTES_MAX: usize = 16 << 20;

/// A file's text, with `\n` for every line ending.
pub(crate) struct TextFile {
    pub path: Arc<str>,
    pub text: String,
}

impl TextFile {
    pub fn new(path: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { path: path.into(), text }
    }

    /// Reads the file, or returns `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Finding> {
        let name = path.to_string_lossy();
        let refuse = |problem: String, fix: &str| Finding::at(whole_file(path), problem, fix);
        match read_bounded(path) {
            Ok(bytes) if bytes.len() > FILE_BYTES_MAX => Err(refuse(
                format!("the file is larger than the limit of {} MiB", FILE_BYTES_MAX >> 20),
                "remove what is not configuration",
            )),
            Ok(bytes) => Ok(Some(Self::new(&name, &encoding_of(&bytes).decode(&bytes).0))),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(refuse(format!("cannot be read: {error}"), "make it a file that this user can read"))
            }
            Err(_) if path.is_symlink() => {
                Err(refuse("is a link to a file that does not exist".into(), "repair or remove the link"))
            }
            Err(_) => Ok(None),
        }
    }

    /// The numbered lines that are not blank, trimmed and without their `#` comments.
    pub fn lines(&self) -> impl Iterator<Item = (u32, &str)> {
        let lines = self.text.lines().map(|line| line.split_once('#').map_or(line, |(kept, _)| kept).trim());
        (1..).zip(lines).filter(|(_, line)| !line.is_empty())
    }

    pub fn source(&self, line: u32) -> Source {
        Source::File { path: self.path.clone(), line }
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let bytes_max = FILE_BYTES_MAX as u64 + 1;
    let mut bytes = Vec::with_capacity(metadata.len().min(bytes_max) as usize);
    File::open(path)?.take(bytes_max).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Guesses the encoding, unless a byte order mark overrules it when decoding. The bytes count for more than
/// the XML declaration, because editors change the encoding and leave the declaration.
fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [0, 1..=255, ..] => UTF_16BE,
        [1..=255, 0, ..] => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => declared_encoding(bytes).unwrap_or(WINDOWS_1252),
    }
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
    let (_, after) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    let encoding = Encoding::for_label_no_replacement(after.split(['"', '\'']).nth(1)?.as_bytes())?;
    (encoding.output_encoding() != UTF_8).then_some(encoding)
}
