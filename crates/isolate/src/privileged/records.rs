//! What a later launcher needs to take a container over: a record, and a socket that leads to its supervisor.
//!
//! The supervisor writes a line of JSON and its checksum when it starts, and another when the container has
//! ended. A line that a crash cut short counts as not written. Nothing is synced, since what loses the page
//! cache also ends the containers.
//!
//! A container runs exactly when its socket takes a connection, so no process id is ever taken on trust.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_model::ContainerId;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lock_within;
use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::{FileError, Outcome, StartError};

/// It covers the shapes of [`Opening`] and [`Outcome`], and of the orders and events on the socket.
const VERSION: u32 = 2;
const DOOR_SUFFIX: &str = ".socket";

/// Differs after every start of the machine.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Opening {
    version: u32,
    pub supervisor_pid: u32,
    pub cgroup: Cgroup,
    #[serde(default)]
    boot: String,
    #[serde(default)]
    pub is_in_docker: bool,
}

#[derive(Debug)]
pub(super) struct Record {
    pub opening: Opening,
    /// `None` while it runs, or if its supervisor was killed.
    pub outcome: Option<Outcome>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Missing,
    Damaged,
    Newer(u32),
}

impl Record {
    fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n').filter_map(|it| it.strip_suffix(b"\n"));
        let first = lines.next().ok_or(if bytes.is_empty() { Fault::Missing } else { Fault::Damaged })?;
        let version = Versioned::deserialize(&mut serde_json::Deserializer::from_slice(first));
        match version.map_err(|_| Fault::Damaged)?.version {
            version if version > VERSION => Err(Fault::Newer(version)),
            version => Ok(Self {
                opening: decode(first, version).ok_or(Fault::Damaged)?,
                outcome: lines.next().map(|line| decode(line, version).ok_or(Fault::Damaged)).transpose()?,
            }),
        }
    }
}

fn encode(entry: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(entry)?;
    Ok(format!("{json} {:08x}\n", crc32fast::hash(json.as_bytes())))
}

fn decode<T: DeserializeOwned>(line: &[u8], version: u32) -> Option<T> {
    let mut json = str::from_utf8(line).ok()?;
    if version > 1 {
        let checksum;
        (json, checksum) = json.rsplit_once(' ')?;
        u32::from_str_radix(checksum, 16).ok().filter(|&sum| sum == crc32fast::hash(json.as_bytes()))?;
    }
    serde_json::from_str(json).ok()
}

#[derive(Debug)]
pub(super) struct Records {
    path: PathBuf,
    dir: OwnedFd,
    boot: String,
    /// Apart from `dir`, which supervisors keep open after the launcher has gone.
    _lock: File,
}

impl Records {
    /// `patience` is for the launcher of a daemon that has just died, which may still be cleaning up.
    pub fn open(path: &Path, patience: Duration) -> Result<Self, StartError> {
        let failed = |error: io::Error| FileError::new("use the state folder", path, error);
        let open = || -> io::Result<OwnedFd> {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            Ok(rustix::fs::open(path, flags, Mode::empty())?)
        };
        let lock = DirBuilder::new().recursive(true).mode(0o755).create(path).and_then(|()| open());
        let lock = File::from(lock.map_err(failed)?);
        if !lock_within(&lock, patience) {
            return Err(StartError::StateInUse(path.to_owned()));
        }
        let records =
            Self { path: path.to_owned(), dir: open().map_err(failed)?, boot: boot_id(), _lock: lock };
        for id in records.ids() {
            if let Err(Fault::Newer(version)) = records.read(id) {
                return Err(StartError::NewerRecord { path: path.join(id.to_string()), version });
            }
        }
        rustix::fs::fchown(&records.dir, Some(geteuid()), None)
            .and_then(|()| rustix::fs::fchmod(&records.dir, Mode::from(0o700)))
            .map_err(|errno| failed(errno.into()))?;
        Ok(records)
    }

    /// The containers that have been launched and not forgotten.
    pub fn ids(&self) -> BTreeSet<ContainerId> {
        let id = |entry: fs::DirEntry| entry.file_name().to_str()?.trim_end_matches(DOOR_SUFFIX).parse().ok();
        fs::read_dir(self.short_path("")).into_iter().flatten().flatten().filter_map(id).collect()
    }

    pub fn read(&self, id: ContainerId) -> Result<Record, Fault> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.dir, id.to_string(), flags, Mode::empty());
        let mut file = File::from(file.map_err(|_| Fault::Missing)?);
        // A record names cgroups that we will empty, so we believe only what our own user wrote.
        let is_ours = |it: fs::Metadata| it.is_file() && it.uid() == geteuid().as_raw() && it.nlink() == 1;
        let mut bytes = Vec::new();
        if !file.metadata().is_ok_and(is_ours) || file.read_to_end(&mut bytes).is_err() {
            return Err(Fault::Damaged);
        }
        Record::parse(&bytes)
    }

    /// If not, its cgroup's name and its process id may now be a stranger's.
    pub fn is_of_this_boot(&self, opening: &Opening) -> bool {
        opening.boot == self.boot
    }

    /// The cgroups in which the processes of an earlier launcher may still be.
    pub fn cgroups_in_use(&self) -> Vec<Cgroup> {
        let records = self.ids().into_iter().filter_map(|id| self.read(id).ok());
        let open = records.filter(|it| it.outcome.is_none() && self.is_of_this_boot(&it.opening));
        open.map(|record| record.opening.cgroup).collect()
    }

    /// Starts the record of a container that this process supervises.
    pub fn begin(
        &self,
        id: ContainerId,
        cgroup: &Cgroup,
        is_in_docker: bool,
    ) -> Result<OpenRecord, FileError> {
        let begin = || {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let create = || rustix::fs::openat(&self.dir, id.to_string(), flags, Mode::from(0o600));
            let file =
                File::from(create().or_else(|_| self.unlink(&id.to_string()).and_then(|()| create()))?);
            let (supervisor_pid, cgroup, boot) = (std::process::id(), cgroup.clone(), self.boot.clone());
            let line = encode(&Opening { version: VERSION, supervisor_pid, cgroup, boot, is_in_docker })?;
            file.write_all_at(line.as_bytes(), 0)?;
            io::Result::Ok(OpenRecord { file, length: line.len() as u64 })
        };
        begin().map_err(|error| FileError::new("write", &self.path.join(id.to_string()), error))
    }

    /// Makes the socket on which a container's supervisor waits for later launchers.
    pub fn make_door(&self, id: ContainerId) -> Result<UnixListener, FileError> {
        let name = door_name(id);
        UnixListener::bind(self.short_path(&name))
            .map_err(|error| FileError::new("create", &self.path.join(name), error))
    }

    pub fn has_door(&self, id: ContainerId) -> bool {
        rustix::fs::statat(&self.dir, door_name(id), AtFlags::empty()).err() != Some(Errno::NOENT)
    }

    /// Fails if the container has no supervisor any more.
    pub fn knock(&self, id: ContainerId) -> io::Result<Channel> {
        Ok(OwnedFd::from(UnixStream::connect(self.short_path(&door_name(id)))?).into())
    }

    /// A socket's address holds only about a hundred bytes.
    fn short_path(&self, name: &str) -> String {
        format!("/proc/self/fd/{}/{name}", self.dir.as_raw_fd())
    }

    /// Returns where it is now.
    pub fn set_aside(&self, id: ContainerId) -> PathBuf {
        let name = format!("{id}.damaged");
        let _ = rustix::fs::renameat(&self.dir, id.to_string(), &self.dir, &name);
        self.path.join(name)
    }

    pub fn forget(&self, id: ContainerId) {
        let _ = self.unlink(&door_name(id));
        let _ = self.unlink(&id.to_string());
    }

    fn unlink(&self, name: &str) -> rustix::io::Result<()> {
        rustix::fs::unlinkat(&self.dir, name, AtFlags::empty())
    }

    /// Forgets every container, and kills those that lost their supervisor and their launcher at once.
    pub fn write_off_all(&self) {
        for id in self.ids() {
            let open =
                self.read(id).ok().filter(|it| it.outcome.is_none() && self.is_of_this_boot(&it.opening));
            if open.is_none_or(|record| record.opening.cgroup.destroy().is_ok()) {
                self.forget(id);
            }
        }
    }
}

fn door_name(id: ContainerId) -> String {
    format!("{id}{DOOR_SUFFIX}")
}

impl AsFd for Records {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

#[derive(Debug)]
pub(super) struct OpenRecord {
    file: File,
    length: u64,
}

impl OpenRecord {
    /// It can be tried again.
    pub fn finish(&self, outcome: &Outcome) -> io::Result<()> {
        self.file.write_all_at(encode(outcome)?.as_bytes(), self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Order;
    use crate::{Ending, Event, Status};

    const SAMPLES: [&str; 2] =
        [include_str!("../../tests/samples/record-1"), include_str!("../../tests/samples/record-2")];

    #[test]
    fn a_record_of_every_version_opens() {
        assert_eq!(SAMPLES.len(), VERSION as usize);
        for sample in SAMPLES {
            let record = Record::parse(sample.as_bytes()).unwrap();
            assert!(record.opening.cgroup.has_memory_controller());
            assert_eq!(record.outcome.unwrap().ending, Ending::Exited(Status::Code(3)));
        }
    }

    #[test]
    fn a_torn_line_a_changed_one_and_a_newer_version_are_not_believed() {
        let (sample, fault) = (SAMPLES[1], |text: String| Record::parse(text.as_bytes()).unwrap_err());
        assert!(Record::parse(&sample.as_bytes()[..sample.len() - 5]).unwrap().outcome.is_none());
        assert_eq!(fault(sample.replace(r#""Code":3"#, r#""Code":0"#)), Fault::Damaged);
        assert_eq!(fault(sample.replace("/cg/c", "/cg/d")), Fault::Damaged);
        assert_eq!(fault(sample.replace(r#""version":2"#, r#""version":3"#)), Fault::Newer(3));
    }

    /// After an upgrade, this build reads an older supervisor's events, and that supervisor reads its orders.
    #[test]
    fn supervisors_of_earlier_builds_are_still_understood() {
        for line in include_str!("../../tests/samples/events-2").lines() {
            serde_json::from_str::<Event>(line).unwrap();
        }
        for line in include_str!("../../tests/samples/orders-2").lines() {
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Order>(line).unwrap()).unwrap(), line);
        }
    }
}
