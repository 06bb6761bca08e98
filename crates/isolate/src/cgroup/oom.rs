//! Detects the kernel's out-of-memory kills, and tells whose limit caused them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::event::{EventfdFlags, PollFd, PollFlags};

use super::dir::{self, Controller, Version};
use super::group::Cgroup;
use crate::error::FileError;
use crate::processes::keyed_number;

/// Whose limit caused an out-of-memory kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OomCause {
    OwnLimit,
    /// An ancestor's limit, or the machine's memory.
    Host,
}

/// The out-of-memory notifications of one cgroup. The supervisor polls [`Self::poll_fd`], and then asks
/// [`Self::kill_cause`] what happened.
#[derive(Debug)]
pub(crate) struct OomEvents {
    /// The file with the counts: `memory.oom_control` on v1, and `memory.events` on v2.
    counters: File,
    /// The v1 notifiers of this cgroup and of its parent. Version 1 announces an ancestor's shortage to every
    /// cgroup beneath it, so the shortage is this cgroup's own only if the parent was not notified.
    notifiers: Option<(Notifier, Notifier)>,
}

/// An eventfd that v1 signals when a cgroup runs out of memory, and the number of signals read from it.
#[derive(Debug)]
struct Notifier {
    eventfd: OwnedFd,
    total: u64,
}

impl Notifier {
    fn register(dir: &Path) -> Result<Self, FileError> {
        let control = open(dir, "memory.oom_control")?;
        let eventfd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| FileError::new("watch", dir, errno))?;
        dir::write(dir, "cgroup.event_control", format!("{} {}", eventfd.as_raw_fd(), control.as_raw_fd()))?;
        Ok(Self { eventfd, total: 0 })
    }

    fn count(&mut self) -> u64 {
        let mut added = [0; 8];
        let _ = rustix::io::read(&self.eventfd, &mut added);
        self.total += u64::from_ne_bytes(added);
        self.total
    }
}

fn open(dir: &Path, file: &str) -> Result<File, FileError> {
    let path = dir.join(file);
    File::open(&path).map_err(|error| FileError::new("open", &path, error))
}

impl OomEvents {
    /// Subscribes to the events of `cgroup`. Returns `None` if it has no memory controller.
    pub fn open(cgroup: &Cgroup) -> Result<Option<Self>, FileError> {
        let Some(dir) = cgroup.dir(Controller::Memory) else { return Ok(None) };
        let notifiers = match dir.version {
            Version::V1 => match Notifier::register(&dir.path.join("..")) {
                // The cgroup is Docker's, so it gives no notifications, but its count of kills can still be
                // read.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
                parents => Some((Notifier::register(&dir.path)?, parents?)),
            },
            Version::V2 => {
                match dir.write_if_present("memory.oom.group", 1) {
                    // The cgroup is Docker's, so the supervisor must kill the remaining processes itself.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                    result => result?,
                }
                None
            }
        };
        let counters = open(&dir.path, dir.pick("memory.oom_control", "memory.events"))?;
        Ok(Some(Self { counters, notifiers }))
    }

    /// A descriptor that is ready when memory runs short, which is a little before any kill.
    /// [`Self::kill_cause`] resets it.
    pub fn poll_fd(&self) -> PollFd<'_> {
        match &self.notifiers {
            Some((own, _)) => PollFd::new(&own.eventfd, PollFlags::IN),
            None => PollFd::new(&self.counters, PollFlags::PRI),
        }
    }

    /// Whether the kernel announces only the shortage, and not the kill that follows it. That is so on v1.
    pub fn is_silent_about_kills(&self) -> bool {
        self.notifiers.is_some()
    }

    /// Whether memory had never run short by the last call of [`Self::kill_cause`]. Only v1 can confirm that.
    pub fn is_untouched(&self) -> bool {
        self.notifiers.as_ref().is_some_and(|(own, parents)| own.total + parents.total == 0)
    }

    /// Why the kernel has killed a process of this cgroup, if it has.
    pub fn kill_cause(&mut self) -> Option<OomCause> {
        // Removing a cgroup also signals its notifier, and leaves its files unreadable.
        let counters = self.read_counters().ok()?;
        let met_own_limit = match &mut self.notifiers {
            // The kernel notifies the parent first, so the parent's count is read last.
            Some((own, parents)) => own.count() > parents.count(),
            // Without notifiers, v1 does not say whose limit was reached, and the cgroup's own is the likely
            // one.
            None => keyed_number(&counters, "oom")
                .or(keyed_number(&counters, "oom_kill"))
                .is_some_and(|count| count > 0),
        };
        // Linux before 4.13 does not count kills.
        let killed = keyed_number(&counters, "oom_kill").map_or(met_own_limit, |count| count > 0);
        killed.then_some(if met_own_limit { OomCause::OwnLimit } else { OomCause::Host })
    }

    fn read_counters(&self) -> io::Result<String> {
        let mut bytes = [0; 512];
        let length = self.counters.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}
