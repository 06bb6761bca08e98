//! Daemons for a benchmark, in a folder and on a loopback address of their own.

// Each benchmark uses a part of it.
#![allow(dead_code)]

use std::error::Error;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use mohair_conf::Conf;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub type Outcome<T> = Result<T, Box<dyn Error>>;

const WAIT_MAX: Duration = Duration::from_secs(600);

pub struct Site(TempDir);

/// Stopped when dropped.
pub struct Daemon {
    child: Child,
    stop: Signal,
}

/// Keeps Hadoop's default ports clear of any other cluster.
pub fn loopback_address(number: u8) -> String {
    let [low, high, ..] = std::process::id().to_le_bytes();
    format!("127.{}.{low}.{number}", high.max(1))
}

/// Polls until `probe` gives a value, which it sees at most a fiftieth late.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Outcome<Option<T>>) -> Outcome<T> {
    let start = Instant::now();
    while start.elapsed() < WAIT_MAX {
        match probe()? {
            Some(value) => return Ok(value),
            None => std::thread::sleep(start.elapsed() / 50),
        }
    }
    Err(format!("gave up waiting for {what}").into())
}

impl Site {
    pub fn new(settings: &[(&str, &str)]) -> Outcome<Self> {
        // `/tmp` may be in memory, where a commit costs nothing.
        let site = Self(tempfile::Builder::new().prefix("mohair-bench-").tempdir_in("/var/tmp")?);
        let (host, data) = (loopback_address(1), site.path().join("data").display().to_string());
        let own = [
            ("yarn.resourcemanager.hostname", &*host),
            ("hadoop.tmp.dir", &data),
            ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100"),
        ];
        site.write("yarn-site.xml", &[&own, settings].concat())?;
        Ok(site)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, file: &str, settings: &[(&str, &str)]) -> Outcome<()> {
        Ok(fs::write(self.path().join(file), mohair_conf::to_xml(settings.iter().copied()))?)
    }

    pub fn conf(&self) -> Outcome<Conf> {
        Ok(Conf::load(Some(self.path()), &[])?)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_remove("YARN_CONF_DIR").env("HADOOP_CONF_DIR", self.path()).current_dir(self.path());
        command
    }

    pub fn mohair(&self, args: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_mohair"));
        command.args(args);
        command
    }

    /// `command` is split at spaces.
    pub fn start(&self, command: &str) -> Outcome<Daemon> {
        let mut command = self.mohair(&Vec::from_iter(command.split(' ')));
        Daemon::start(command.env("MOHAIR_LOG", "error"), Signal::INT)
    }
}

impl Daemon {
    pub fn start(command: &mut Command, stop: Signal) -> Outcome<Self> {
        let child = command.spawn().map_err(|error| format!("{:?}: {error}", command.get_program()))?;
        Ok(Self { child, stop })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    pub fn signal(&self, signal: Signal) -> Outcome<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn crash(&mut self) -> Outcome<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.signal(self.stop);
            let _ = self.child.wait();
        }
    }
}
