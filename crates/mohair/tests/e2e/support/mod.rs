//! What the end-to-end tests share.

pub mod browser;
pub mod clock;
mod cluster;
pub mod docker;
pub mod gpus;
mod hadoop;
pub mod hdfs;
pub mod java;
pub mod network;
mod process;
pub mod s3;
pub mod start_log;
pub mod terminal;
pub mod zookeeper;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Site};
pub use process::{Finished, Run, Running, processes_with};

/// How long any wait may last. It is generous, since it only bounds how long a failing test takes.
pub const DEADLINE: Duration = Duration::from_secs(300);

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// The binary under test, with no configuration.
pub fn mohair() -> Command {
    unconfigured(env!("CARGO_BIN_EXE_mohair"))
}

/// A program that sees none of the Hadoop or Spark set-up of whoever runs the tests.
pub fn unconfigured(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let is_set_up =
        |name: &str| ["HADOOP_", "YARN_", "SPARK_", "PYSPARK_"].iter().any(|prefix| name.starts_with(prefix));
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_set_up(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command
}

/// Makes a temporary directory that other users can read.
pub fn public_dir() -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempfile::Builder::new().prefix("mohair-test-").tempdir().unwrap();
    std::fs::set_permissions(&dir, std::fs::Permissions::from_mode(0o755)).unwrap();
    dir
}

/// A loopback address that no other test uses, so that ports on it can be chosen beforehand.
pub fn own_loopback_address() -> String {
    static TAKEN: AtomicU8 = AtomicU8::new(1);
    let [low, high, ..] = std::process::id().to_le_bytes();
    format!("127.{}.{low}.{}", high.max(1), TAKEN.fetch_add(1, Ordering::Relaxed))
}

/// A copy of the binary that any user can run, and the user `nobody` to run it as.
pub struct OtherUser(tempfile::TempDir);

impl OtherUser {
    const NOBODY: u32 = 65534;

    /// Copies the binary, or skips the test and returns `None`.
    #[track_caller]
    pub fn find() -> Option<Self> {
        if !is_root("acting as another user") {
            return None;
        }
        let dir = public_dir();
        // Another process makes the copy, since a descriptor open for writing here could leak into a fork and
        // block the exec.
        Command::new("install").arg(env!("CARGO_BIN_EXE_mohair")).arg(dir.path()).finish().success();
        Some(Self(dir))
    }

    pub fn mohair(&self) -> Command {
        use std::os::unix::process::CommandExt;
        let mut command = unconfigured(self.0.path().join("mohair"));
        command.uid(Self::NOBODY).gid(Self::NOBODY).current_dir("/").env("PATH", "/usr/bin:/bin");
        command
    }
}

/// Whether the tests run as root. If they do not, the test is skipped.
#[track_caller]
pub fn is_root(needed_for: &str) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip(&format!("{needed_for} needs root"));
    }
    is_root
}

/// Whether all these programs are on the `PATH`. If one is not, the test is skipped.
#[track_caller]
pub fn has_programs(names: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let missing = names.iter().find(|name| !std::env::split_paths(&path).any(|dir| dir.join(name).is_file()));
    if let Some(name) = missing {
        skip(&format!("{name} is not installed"));
    }
    missing.is_none()
}

/// Whether a process with this id still runs.
pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Polls until `probe` gives a value. `MOHAIR_TEST_DEADLINE_S` shortens the wait, for work on a failing test.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = std::env::var("MOHAIR_TEST_DEADLINE_S")
        .map_or(DEADLINE, |seconds| Duration::from_secs(seconds.parse().expect("a number of seconds")));
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < deadline, "gave up waiting for {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}

/// Says that the calling test cannot run here. In CI that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "cannot be skipped in CI: {reason}");
    announce_skip(reason);
}

/// Says that the calling test cannot run here, for a lack that CI may have too.
pub fn announce_skip(reason: &str) {
    // This goes straight to stderr, since the harness hides what a passing test prints.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("skipped {test}: {reason}\n").as_bytes()).unwrap();
}
