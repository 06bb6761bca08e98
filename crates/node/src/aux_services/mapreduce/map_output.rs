//! What a map leaves in `<application dir>/output/<attempt>/`.
//!
//! `file.out` holds one segment for each reducer. `file.out.index` has three big-endian 64-bit numbers for
//! each segment, and a last one that is their CRC-32. The job wrote both, so neither is trusted.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use bytes::Buf;
use mohair_isolate::{FileError, Files};
use mohair_web::{Opener, Part};
use mohair_wire::credentials::{put_string, put_vint};

use crate::application::Application;

const RECORD_BYTES: usize = 24;
const CHECKSUM_BYTES: usize = 8;
/// Bounds the time that one index can take.
const REDUCERS_MAX: u64 = 1 << 20;

/// The name of a map's attempt. It is checked, so that as a path it names one directory and nothing else.
#[derive(Debug)]
pub(super) struct MapName(String);

#[derive(Debug, thiserror::Error)]
pub(super) enum MapOutputError {
    #[error("this node has no {0}")]
    Missing(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot use {0}: {1}")]
    Unusable(PathBuf, io::Error),
}

/// One reducer's part of a map's output.
struct Segment {
    offset: u64,
    raw_bytes: u64,
    stored_bytes: u64,
}

impl MapName {
    pub(super) fn new(name: String) -> Option<Self> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        (is_plain && name.starts_with("attempt_")).then_some(Self(name))
    }
}

/// Makes the body of a reply: for each map, a header and the reducer's segment. This blocks.
pub(super) fn gather(
    application: &Application,
    reducer: u32,
    maps: &[MapName],
) -> Result<Vec<Part>, MapOutputError> {
    let (files, dirs) = application.local_dirs().ok_or_else(|| MapOutputError::Missing("output".into()))?;
    let mut parts = Vec::new();
    for MapName(name) in maps {
        let find = |file| open_first(&files, &dirs, &Path::new("output").join(name).join(file));
        let (index, path) = find("file.out.index")?;
        let segment = look_up(index, reducer).map_err(|cause| MapOutputError::Unusable(path, cause))?;
        let (data, path) = find("file.out")?;
        check_bounds(&data, &segment).map_err(|cause| MapOutputError::Unusable(path.clone(), cause))?;

        let mut header = Vec::new();
        put_string(&mut header, name.as_bytes());
        for number in [segment.stored_bytes, segment.raw_bytes, reducer.into()] {
            put_vint(&mut header, number as usize);
        }
        // The file is opened again when it is to be sent, so that a slow reducer holds one file and not
        // twenty.
        let files = files.clone();
        let open = Opener(Box::new(move || files.open_read(&path).map_err(io::Error::other)));
        parts.push(Part::Bytes(header.into()));
        parts.push(Part::Unopened { open, offset: segment.offset, length: segment.stored_bytes });
    }
    Ok(parts)
}

/// Opens `name` in the first of `dirs` that has it, because a map picks a disk for each of its files.
fn open_first(files: &Files, dirs: &[PathBuf], name: &Path) -> Result<(File, PathBuf), MapOutputError> {
    let mut failure = MapOutputError::Missing(name.to_owned());
    for path in dirs.iter().map(|dir| dir.join(name)) {
        match files.open_read(&path) {
            Ok(file) => return Ok((file, path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

fn look_up(index: File, reducer: u32) -> io::Result<Segment> {
    let records = index.metadata()?.len().saturating_sub(CHECKSUM_BYTES as u64) / RECORD_BYTES as u64;
    if records > REDUCERS_MAX {
        return Err(io::Error::other(format!("it is for more than {REDUCERS_MAX} reducers")));
    }
    let mut index = BufReader::new(index);
    let mut checksum = crc32fast::Hasher::new();
    let mut found = None;
    for number in 0..records {
        let mut record = [0; RECORD_BYTES];
        index.read_exact(&mut record)?;
        checksum.update(&record);
        if number == u64::from(reducer) {
            let mut fields = &record[..];
            let [offset, raw_bytes, stored_bytes] = [(); 3].map(|()| fields.get_u64());
            found = Some(Segment { offset, raw_bytes, stored_bytes });
        }
    }
    let mut stated = [0; CHECKSUM_BYTES];
    index.read_exact(&mut stated)?;
    if u64::from_be_bytes(stated) != u64::from(checksum.finalize()) {
        return Err(io::Error::other("its checksum is wrong"));
    }
    found.ok_or_else(|| io::Error::other(format!("it is for only {records} reducers")))
}

fn check_bounds(data: &File, segment: &Segment) -> io::Result<()> {
    let bytes = data.metadata()?.len();
    match segment.offset.checked_add(segment.stored_bytes) {
        Some(end) if end <= bytes => Ok(()),
        _ => Err(io::Error::other("it is shorter than its index says")),
    }
}
