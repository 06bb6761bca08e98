//! One node's file: a record for each container, holding its logs one after another.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use mohair_model::ContainerId;
use rustix::fs::{Mode, OFlags};

use super::encoding::{damaged, read_text, write_text};
use super::error::LogError;
use super::tfile::{self, Writer};
use super::upload::Upload;
use crate::store::{FileStatus, StorePath};

const FORMAT_VERSION: i32 = 1;
const FILE_MODE: u32 = 0o640;
const BUFFER_BYTES: usize = 256 << 10;

/// The logs that one node uploaded for one application.
#[derive(Clone, Debug)]
pub struct NodeFile {
    pub(super) place: StorePath,
    /// The file's status. Its name starts with [`node_name`](super::node_name).
    pub status: FileStatus,
}

/// One log in a [`NodeFile`].
#[derive(Clone, Debug)]
pub struct LogEntry {
    pub container: ContainerId,
    pub name: String,
    pub bytes: u64,
}

/// The name and the path of each container's logs. A container has a log directory on every disk.
pub(super) type LocalLogs = BTreeMap<ContainerId, Vec<(String, PathBuf)>>;

impl NodeFile {
    /// Calls `each` with every log and a stream of its contents, which it need not read to the end.
    pub fn read(
        &self,
        mut each: impl FnMut(&LogEntry, &mut dyn Read) -> io::Result<()>,
    ) -> Result<(), LogError> {
        let read = tfile::read(&self.place, self.status.bytes, |mut key, mut value| {
            // The other records hold the version, the owner and the ACLs.
            let Ok(container) = read_text(&mut key)?.parse() else { return Ok(()) };
            while !value.fill_buf()?.is_empty() {
                let name = read_text(&mut value)?;
                let bytes = read_text(&mut value)?.parse().map_err(|_| damaged("a log has no length"))?;
                let mut contents = Read::take(&mut value, bytes);
                each(&LogEntry { container, name, bytes }, &mut contents)?;
                tfile::skip(&mut contents)?;
                if contents.limit() > 0 {
                    return Err(damaged("a log is cut short"));
                }
            }
            Ok(())
        });
        read.map_err(LogError::of("read", &self.place))
    }
}

/// Lists the containers' logs in `dirs`. It follows no link, and skips what a container has made
/// unreadable.
pub(super) fn find(dirs: &[PathBuf]) -> io::Result<LocalLogs> {
    let mut logs = LocalLogs::new();
    for dir in dirs {
        let entries = match fs::read_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let container = entry.file_name().to_str().and_then(|name| name.parse().ok());
            let Some(container) = container.filter(|_| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            else {
                continue;
            };
            let files = fs::read_dir(entry.path()).into_iter().flatten().flatten();
            let files = files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()));
            let named = files.map(|file| (file.file_name().to_string_lossy().into_owned(), file.path()));
            logs.entry(container).or_default().extend(named);
        }
    }
    logs.values_mut().for_each(|files| files.sort_unstable());
    Ok(logs)
}

pub(super) fn write(
    place: &StorePath,
    upload: &Upload,
    logs: &LocalLogs,
    compresses: bool,
) -> io::Result<()> {
    place.write(FILE_MODE, &|out| write_records(out, upload, logs, compresses))
}

fn write_records(out: &mut dyn Write, upload: &Upload, logs: &LocalLogs, compresses: bool) -> io::Result<()> {
    let mut file = Writer::new(BufWriter::with_capacity(BUFFER_BYTES, out), compresses)?;
    file.record(key("VERSION")?, |out| out.write_all(&FORMAT_VERSION.to_be_bytes()))?;
    file.record(key("APPLICATION_ACL")?, |out| {
        upload.acls.iter().flat_map(|(right, acl)| [right, acl]).try_for_each(|text| write_text(out, text))
    })?;
    file.record(key("APPLICATION_OWNER")?, |out| write_text(out, &upload.owner))?;
    for (container, files) in logs {
        file.record(key(&container.to_string())?, |out| {
            files.iter().try_for_each(|(name, path)| write_log(out, name, path))
        })?;
    }
    file.finish()?.flush()
}

fn write_log(out: &mut dyn Write, name: &str, path: &Path) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let log = match rustix::fs::open(path, flags, Mode::empty()) {
        Ok(log) => File::from(log),
        Err(rustix::io::Errno::ACCESS | rustix::io::Errno::NOENT) => return Ok(()),
        Err(error) => return Err(error.into()),
    };
    let bytes = log.metadata()?.len();
    write_text(out, name)?;
    write_text(out, &bytes.to_string())?;
    if io::copy(&mut log.take(bytes), out)? < bytes {
        return Err(io::Error::other(format!("{} shrank while it was read", path.display())));
    }
    Ok(())
}

fn key(text: &str) -> io::Result<Vec<u8>> {
    let mut key = Vec::new();
    write_text(&mut key, text).map(|()| key)
}
