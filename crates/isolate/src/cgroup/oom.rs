//! Hearing of the kernel's out-of-memory kills, and whose limit caused them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::event::{EventfdFlags, PollFd, PollFlags};

use super::{Cgroup, Controller, Version};
use crate::FileError;
use crate::processes::keyed_number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Oom {
    OwnLimit,
    /// An ancestor's limit, or the machine's memory.
    Host,
}

#[derive(Debug)]
pub(crate) struct OomWatch {
    /// `memory.oom_control` or `memory.events`.
    counters: File,
    /// On v1, which announces an ancestor's shortage to every cgroup beneath it and does not say whose
    /// it is. One that we hear of and our parent does not is our own.
    alarms: Option<(Alarm, Alarm)>,
}

#[derive(Debug)]
struct Alarm {
    eventfd: OwnedFd,
    rung: u64,
}

impl Alarm {
    fn set(dir: &Path) -> Result<Self, FileError> {
        let control = open(dir, "memory.oom_control")?;
        let eventfd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| FileError::new("watch", dir, errno))?;
        super::write(
            dir,
            "cgroup.event_control",
            format!("{} {}", eventfd.as_raw_fd(), control.as_raw_fd()),
        )?;
        Ok(Self { eventfd, rung: 0 })
    }

    fn count(&mut self) -> u64 {
        let mut news = [0; 8];
        let _ = rustix::io::read(&self.eventfd, &mut news);
        self.rung += u64::from_ne_bytes(news);
        self.rung
    }
}

fn open(dir: &Path, file: &str) -> Result<File, FileError> {
    let path = dir.join(file);
    File::open(&path).map_err(|error| FileError::new("open", &path, error))
}

impl Cgroup {
    /// `None` without the memory controller.
    pub fn watch_oom(&self) -> Result<Option<OomWatch>, FileError> {
        let Some(dir) = self.dir(Controller::Memory) else { return Ok(None) };
        let alarms = match dir.version {
            Version::V1 => match Alarm::set(&dir.path.join("..")) {
                // The cgroup is Docker's. Its count of kills can still be read.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
                parents => Some((Alarm::set(&dir.path)?, parents?)),
            },
            Version::V2 => {
                match dir.write_if_present("memory.oom.group", 1) {
                    // The cgroup is Docker's. Whoever watches it kills the other processes.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                    result => result?,
                }
                None
            }
        };
        Ok(Some(OomWatch {
            counters: open(&dir.path, dir.pick("memory.oom_control", "memory.events"))?,
            alarms,
        }))
    }
}

impl OomWatch {
    /// Ready when memory has run short, which is a little before any kill. [`Self::kill`] resets it.
    pub fn poll_fd(&self) -> PollFd<'_> {
        match &self.alarms {
            Some((own, _)) => PollFd::new(&own.eventfd, PollFlags::IN),
            None => PollFd::new(&self.counters, PollFlags::PRI),
        }
    }

    /// Whether a kill follows [`Self::poll_fd`] without waking it again.
    pub fn is_silent_about_kills(&self) -> bool {
        self.alarms.is_some()
    }

    /// Whether memory had never run short, when [`Self::kill`] last looked. Only version 1 tells.
    pub fn is_untouched(&self) -> bool {
        self.alarms.as_ref().is_some_and(|(own, parents)| own.rung + parents.rung == 0)
    }

    /// Why the kernel has killed a process of this cgroup, if it has.
    pub fn kill(&mut self) -> Option<Oom> {
        // The removal of a cgroup rings its alarm too, and leaves its files unreadable.
        let counters = self.read_counters().ok()?;
        let met_own_limit = match &mut self.alarms {
            // The parent's alarm rings first, so we read it last.
            Some((own, parents)) => own.count() > parents.count(),
            // Without its alarms version 1 does not say whose limit it was, and its own is the likely one.
            None => keyed_number(&counters, "oom")
                .or(keyed_number(&counters, "oom_kill"))
                .is_some_and(|count| count > 0),
        };
        // Linux before 4.13 does not count kills.
        let killed = keyed_number(&counters, "oom_kill").map_or(met_own_limit, |count| count > 0);
        killed.then_some(if met_own_limit { Oom::OwnLimit } else { Oom::Host })
    }

    fn read_counters(&self) -> io::Result<String> {
        let mut bytes = [0; 512];
        let length = self.counters.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}
