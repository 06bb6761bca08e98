//! What a later launcher needs to adopt a container: its record, and a reattach socket that leads to its
//! supervisor.
//!
//! The supervisor writes a line of JSON and its checksum when it starts, and another when the container has
//! ended. A line that a crash cut short counts as not written. Nothing is synced, since what loses the page
//! cache also ends the containers.
//!
//! A container is running exactly when its socket accepts a connection, so no stored process id is trusted.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use mohair_model::ContainerId;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::container::Termination;
use crate::error::{FileError, StartError};
use crate::files::{lock_within, open_private_dir};
use crate::settings::Settings;

/// The format version. It covers [`RecordHeader`] and [`Termination`], and the commands and events on the
/// socket.
const VERSION: u32 = 3;
const SOCKET_SUFFIX: &str = ".socket";
/// The name of the files that test whether a record can be written.
const PROBE: &str = "probe";
/// With this much space left on the disk, the probe is skipped.
const AMPLE_BYTES: u64 = 1 << 20;
const AMPLE_INODES: u64 = 64;

/// The kernel's boot id, which changes at every start of the machine.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// The first line of a record, which is written before the container starts.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RecordHeader {
    version: u32,
    pub supervisor_pid: u32,
    pub cgroup: Cgroup,
    boot: String,
    pub is_in_docker: bool,
}

impl RecordHeader {
    /// Whether the supervisor understands
    /// [`SupervisorCommand::Reattach`](crate::protocol::SupervisorCommand::Reattach).
    pub fn can_reattach(&self) -> bool {
        self.version >= 3
    }
}

#[derive(Debug)]
pub(super) struct Record {
    pub header: RecordHeader,
    /// The second line. It is `None` while the container runs, or if its supervisor was killed.
    pub termination: Option<Termination>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum RecordError {
    Missing,
    Damaged,
    Newer(u32),
}

impl Record {
    fn parse(bytes: &[u8]) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut lines =
            bytes.split_inclusive(|&byte| byte == b'\n').filter_map(|line| line.strip_suffix(b"\n"));
        let first =
            lines.next().ok_or(if bytes.is_empty() { RecordError::Missing } else { RecordError::Damaged })?;
        let version = Versioned::deserialize(&mut serde_json::Deserializer::from_slice(first));
        match version.map_err(|_| RecordError::Damaged)?.version {
            version if version > VERSION => Err(RecordError::Newer(version)),
            _ => Ok(Self {
                header: decode(first).ok_or(RecordError::Damaged)?,
                termination: lines.next().map(|line| decode(line).ok_or(RecordError::Damaged)).transpose()?,
            }),
        }
    }
}

fn encode(entry: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(entry)?;
    Ok(format!("{json} {:08x}\n", crc32fast::hash(json.as_bytes())))
}

fn decode<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (json, checksum) = str::from_utf8(line).ok()?.rsplit_once(' ')?;
    u32::from_str_radix(checksum, 16).ok().filter(|&sum| sum == crc32fast::hash(json.as_bytes()))?;
    serde_json::from_str(json).ok()
}

/// The launcher's state directory, with a record and a reattach socket for each container.
///
/// The launcher creates the socket, the supervisor calls [`Self::begin`] and [`OpenRecord::finish`], and the
/// launcher calls [`Self::forget`] once the node has stored the exit.
#[derive(Debug)]
pub(super) struct RecordStore {
    path: PathBuf,
    /// The daemon's state directory, if this one is inside it.
    parent: Option<PathBuf>,
    dir: RefCell<Rc<OwnedFd>>,
    boot: String,
    /// The lock has its own descriptor, because supervisors keep `dir` open after the launcher has gone.
    lock: RefCell<File>,
}

fn open_dir_fd(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

fn create_dir(path: &Path, parent: Option<&Path>) -> io::Result<File> {
    parent.map(open_private_dir).transpose()?;
    DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    open_dir_fd(path).map(File::from)
}

impl RecordStore {
    /// Opens and locks the directory. `timeout` allows for the launcher of a daemon that has just died,
    /// which may still be cleaning up.
    pub fn open(settings: &Settings, timeout: Duration) -> Result<Self, StartError> {
        let path = &settings.state_dir;
        let parent = settings.node_state_dir.clone();
        let failed = |error: io::Error| FileError::new("use the state folder", path, error);
        let lock = create_dir(path, parent.as_deref()).map_err(failed)?;
        if !lock_within(&lock, timeout) {
            return Err(StartError::StateInUse(path.clone()));
        }
        let dir = RefCell::new(Rc::new(open_dir_fd(path).map_err(failed)?));
        let records = Self { path: path.clone(), parent, dir, boot: boot_id(), lock: lock.into() };
        for id in records.ids() {
            if let Err(RecordError::Newer(version)) = records.read(id) {
                return Err(StartError::NewerRecord { path: path.join(id.to_string()), version });
            }
        }
        records.make_private().map_err(failed)?;
        Ok(records)
    }

    fn make_private(&self) -> io::Result<()> {
        rustix::fs::fchown(self.dir(), Some(geteuid()), None)?;
        Ok(rustix::fs::fchmod(self.dir(), Mode::from(0o700))?)
    }

    pub fn dir(&self) -> Rc<OwnedFd> {
        self.dir.borrow().clone()
    }

    /// Whether the directory has been deleted or moved, so that the next launcher would not find it.
    pub fn is_displaced(&self) -> bool {
        let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
        rustix::fs::lstat(&self.path).map(identity) != rustix::fs::fstat(self.dir()).map(identity)
    }

    /// Creates a displaced directory again, without the records that were in it.
    pub fn recreate(&self) -> Result<(), FileError> {
        let recreate = || {
            let lock = create_dir(&self.path, self.parent.as_deref())?;
            if !lock_within(&lock, Duration::ZERO) {
                return Err(io::Error::other("another NodeManager has taken it"));
            }
            self.reopen()?;
            self.lock.replace(lock);
            self.make_private()
        };
        recreate().map_err(|error| FileError::new("replace the lost state folder", &self.path, error))
    }

    /// Opens the directory that is at the path now, after it has been replaced.
    pub fn reopen(&self) -> io::Result<()> {
        self.dir.replace(Rc::new(open_dir_fd(&self.path)?));
        Ok(())
    }

    /// Whether the disk's statistics show that a record surely fits. This check writes nothing.
    pub fn has_ample_room(&self) -> bool {
        rustix::fs::fstatvfs(self.dir()).is_ok_and(|disk| {
            disk.f_bavail.saturating_mul(disk.f_frsize) >= AMPLE_BYTES
                && (disk.f_files == 0 || disk.f_favail >= AMPLE_INODES)
                && !disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY)
        })
    }

    /// Tests the directory by creating and deleting a socket and a file.
    pub fn probe(&self) -> Result<(), FileError> {
        let socket = format!("{PROBE}{SOCKET_SUFFIX}");
        let _ = self.unlink(&socket);
        let made =
            UnixListener::bind(self.short_path(&socket)).and_then(|_| self.create(PROBE)?.write_all(b"."));
        let _ = (self.unlink(&socket), self.unlink(PROBE));
        made.map_err(|error| FileError::new("write to the state folder", &self.path, error))
    }

    /// Makes an empty file, in place of any that was there.
    fn create(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || rustix::fs::openat(self.dir(), name, flags, Mode::from(0o600));
        let created = match create() {
            Err(Errno::EXIST) => self.unlink(name).and_then(|()| create()),
            result => result,
        };
        Ok(created?.into())
    }

    /// The containers that have been launched and not forgotten.
    pub fn ids(&self) -> BTreeSet<ContainerId> {
        let id =
            |entry: fs::DirEntry| entry.file_name().to_str()?.trim_end_matches(SOCKET_SUFFIX).parse().ok();
        fs::read_dir(self.short_path("")).into_iter().flatten().flatten().filter_map(id).collect()
    }

    pub fn read(&self, id: ContainerId) -> Result<Record, RecordError> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::openat(self.dir(), id.to_string(), flags, Mode::empty());
        let mut file = File::from(file.map_err(|_| RecordError::Missing)?);
        // A record names cgroups whose processes will be killed, so only a file of the launcher's own user is
        // trusted.
        let is_ours = |metadata: fs::Metadata| {
            metadata.is_file() && metadata.uid() == geteuid().as_raw() && metadata.nlink() == 1
        };
        let mut bytes = Vec::new();
        if !file.metadata().is_ok_and(is_ours) || file.read_to_end(&mut bytes).is_err() {
            return Err(RecordError::Damaged);
        }
        Record::parse(&bytes)
    }

    /// Whether the record was written since the machine last started. If not, its cgroup and its pid may
    /// belong to something else.
    pub fn is_of_this_boot(&self, header: &RecordHeader) -> bool {
        header.boot == self.boot
    }

    fn may_be_running(&self, record: &Record) -> bool {
        record.termination.is_none() && self.is_of_this_boot(&record.header)
    }

    /// The cgroups in which the processes of an earlier launcher may still be.
    pub fn cgroups_in_use(&self) -> Vec<Cgroup> {
        let records = self.ids().into_iter().filter_map(|id| self.read(id).ok());
        let open = records.filter(|record| self.may_be_running(record));
        open.map(|record| record.header.cgroup).collect()
    }

    /// Starts the record of a container that the process `supervisor_pid` supervises.
    pub fn begin(
        &self,
        id: ContainerId,
        supervisor_pid: u32,
        cgroup: &Cgroup,
        is_in_docker: bool,
    ) -> Result<OpenRecord, FileError> {
        let begin = || {
            let file = self.create(&id.to_string())?;
            let cgroup = cgroup.clone();
            let boot = self.boot.clone();
            let line =
                encode(&RecordHeader { version: VERSION, supervisor_pid, cgroup, boot, is_in_docker })?;
            file.write_all_at(line.as_bytes(), 0)?;
            io::Result::Ok(OpenRecord { file, length: line.len() as u64 })
        };
        begin().map_err(|error| FileError::new("write", &self.path.join(id.to_string()), error))
    }

    /// Makes the socket on which a container's supervisor waits for later launchers.
    pub fn create_socket(&self, id: ContainerId) -> Result<UnixListener, FileError> {
        let name = socket_name(id);
        UnixListener::bind(self.short_path(&name))
            .map_err(|error| FileError::new("create", &self.path.join(name), error))
    }

    pub fn has_socket(&self, id: ContainerId) -> bool {
        rustix::fs::statat(self.dir(), socket_name(id), AtFlags::empty()).err() != Some(Errno::NOENT)
    }

    /// Connects to a container's supervisor. Fails if the supervisor has gone.
    pub fn connect(&self, id: ContainerId) -> io::Result<Channel> {
        Ok(OwnedFd::from(UnixStream::connect(self.short_path(&socket_name(id)))?).into())
    }

    /// A path to `name` through `/proc`, because a socket's address holds only about a hundred bytes.
    fn short_path(&self, name: &str) -> String {
        format!("/proc/self/fd/{}/{name}", self.dir().as_raw_fd())
    }

    /// Renames a damaged record, and returns its new path.
    pub fn set_aside(&self, id: ContainerId) -> PathBuf {
        let name = format!("{id}.damaged");
        let _ = rustix::fs::renameat(self.dir(), id.to_string(), self.dir(), &name);
        self.path.join(name)
    }

    pub fn remove_socket(&self, id: ContainerId) {
        let _ = self.unlink(&socket_name(id));
    }

    pub fn forget(&self, id: ContainerId) {
        self.remove_socket(id);
        let _ = self.unlink(&id.to_string());
    }

    fn unlink(&self, name: &str) -> rustix::io::Result<()> {
        rustix::fs::unlinkat(self.dir(), name, AtFlags::empty())
    }

    /// Forgets every container, and kills those that lost their supervisor and their launcher at once.
    pub fn discard_all(&self) {
        for id in self.ids() {
            let open = self.read(id).ok().filter(|record| self.may_be_running(record));
            if open.is_none_or(|record| record.header.cgroup.destroy().is_ok()) {
                self.forget(id);
            }
        }
    }
}

fn socket_name(id: ContainerId) -> String {
    format!("{id}{SOCKET_SUFFIX}")
}

/// A record that has its first line and awaits its second.
#[derive(Debug)]
pub(super) struct OpenRecord {
    file: File,
    length: u64,
}

impl OpenRecord {
    /// Writes the second line. A failed write can be retried, since it goes to a fixed offset.
    pub fn finish(&self, termination: &Termination) -> io::Result<()> {
        self.file.write_all_at(encode(termination)?.as_bytes(), self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::SupervisorCommand;
    use crate::{Event, TerminationReason, WaitStatus};

    const OLDEST_VERSION: u32 = 2;
    const SAMPLES: [&str; 2] =
        [include_str!("../../tests/samples/record-2"), include_str!("../../tests/samples/record-3")];

    #[test]
    fn a_record_of_every_version_opens() {
        assert_eq!(SAMPLES.len(), (OLDEST_VERSION..=VERSION).count());
        for sample in SAMPLES {
            let record = Record::parse(sample.as_bytes()).unwrap();
            assert!(record.header.cgroup.has_memory_controller());
            assert_eq!(record.termination.unwrap().reason, TerminationReason::Exited(WaitStatus::Code(3)));
        }
    }

    #[test]
    fn a_torn_line_a_changed_one_and_a_newer_version_are_not_believed() {
        let sample = SAMPLES[0];
        let fault = |text: String| Record::parse(text.as_bytes()).unwrap_err();
        assert!(Record::parse(&sample.as_bytes()[..sample.len() - 5]).unwrap().termination.is_none());
        assert_eq!(fault(sample.replace(r#""Code":3"#, r#""Code":0"#)), RecordError::Damaged);
        assert_eq!(fault(sample.replace("/cg/c", "/cg/d")), RecordError::Damaged);
        assert_eq!(fault(sample.replace(r#""version":2"#, r#""version":4"#)), RecordError::Newer(4));
    }

    /// After an upgrade, this build reads an older supervisor's events, and that supervisor reads its orders.
    #[test]
    fn supervisors_of_earlier_builds_are_still_understood() {
        let events =
            [include_str!("../../tests/samples/events-2"), include_str!("../../tests/samples/events-3")];
        for line in events.into_iter().flat_map(str::lines) {
            serde_json::from_str::<Event>(line).unwrap();
        }
        let orders =
            [include_str!("../../tests/samples/orders-2"), include_str!("../../tests/samples/orders-3")];
        for line in orders.into_iter().flat_map(str::lines) {
            assert_eq!(
                serde_json::to_string(&serde_json::from_str::<SupervisorCommand>(line).unwrap()).unwrap(),
                line
            );
        }
    }
}
