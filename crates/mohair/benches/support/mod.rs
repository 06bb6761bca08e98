//! Daemons for a benchmark, in a folder and on a loopback address of their own.

// Each benchmark uses a part of it.
#![allow(dead_code)]

use std::error::Error;
use std::fs;
use std::process::{Child, Command};

use mohair_conf::Conf;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub type Outcome<T> = Result<T, Box<dyn Error>>;

pub struct Site(TempDir);

/// Stopped when dropped.
pub struct Daemon(Child);

/// Keeps Hadoop's default ports clear of any other cluster.
pub fn loopback_address(number: u8) -> String {
    let [low, high, ..] = std::process::id().to_le_bytes();
    format!("127.{}.{low}.{number}", high.max(1))
}

impl Site {
    pub fn new(settings: &[(&str, &str)]) -> Outcome<Self> {
        // `/tmp` may be in memory, where a commit costs nothing.
        let folder = tempfile::tempdir_in("/var/tmp")?;
        let (host, data) = (loopback_address(1), folder.path().join("data").display().to_string());
        let own = [
            ("yarn.resourcemanager.hostname", &*host),
            ("hadoop.tmp.dir", &data),
            ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100"),
        ];
        fs::write(folder.path().join("yarn-site.xml"), mohair_conf::to_xml([&own, settings].concat()))?;
        Ok(Self(folder))
    }

    pub fn conf(&self) -> Outcome<Conf> {
        Ok(Conf::load(Some(self.0.path()), &[])?)
    }

    pub fn mohair(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mohair"));
        command.env_remove("YARN_CONF_DIR").env("HADOOP_CONF_DIR", self.0.path()).args(args);
        command
    }

    /// `command` is split at spaces.
    pub fn start(&self, command: &str) -> Outcome<Daemon> {
        Ok(Daemon(self.mohair(&Vec::from_iter(command.split(' '))).env("MOHAIR_LOG", "error").spawn()?))
    }
}

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn crash(&mut self) -> Outcome<()> {
        self.0.kill()?;
        Ok(self.0.wait().map(drop)?)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.0), Signal::INT);
            let _ = self.0.wait();
        }
    }
}
