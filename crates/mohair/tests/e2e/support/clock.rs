//! Steps of the wall clock, under libfaketime.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::skip;

/// A wall clock that the test sets, for the processes that are started under it.
pub struct FakeClock {
    library: PathBuf,
    file: PathBuf,
}

impl FakeClock {
    /// Makes a clock that shows the true time, or skips the test and returns `None`.
    pub fn new(dir: &Path) -> Option<Self> {
        let architectures = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
        let library =
            architectures.map(|lib| lib.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
        let Some(library) = library else {
            skip("libfaketime is not installed");
            return None;
        };
        let clock = Self { library, file: dir.join("clock") };
        clock.set(0);
        Some(clock)
    }

    pub fn set(&self, seconds_ahead: i64) {
        let draft = self.file.with_extension("new");
        fs::write(&draft, format!("{seconds_ahead:+}\n")).unwrap();
        fs::rename(draft, &self.file).unwrap();
    }

    /// Makes `command` run under this clock.
    pub fn apply_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", &self.library).env("FAKETIME_TIMESTAMP_FILE", &self.file);
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    }
}
