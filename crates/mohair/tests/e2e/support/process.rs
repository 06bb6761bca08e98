//! Child processes that are never waited on without a deadline, and never left behind.

use std::fmt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use super::wait_for;

/// Starts a [`Command`] in a process group of its own, with its output captured.
pub trait Run {
    fn start(&mut self) -> Running;

    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().finish()
    }
}

/// A child process, which is stopped when dropped. Its output goes to files, so that it can be read at any
/// time and no pipe fills up.
pub struct Running {
    child: Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// The exit code and the output of a process that has ended.
pub struct Finished {
    /// The exit code. A signal counts as 128 plus its number.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run for Command {
    fn start(&mut self) -> Running {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        self.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let command = format!("{self:?}");
        let child = self.process_group(0).spawn().unwrap_or_else(|error| panic!("{command}: {error}"));
        Running { child, command, stdout, stderr }
    }
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has ended", self.command);
    }

    /// The first line of stdout or stderr that holds `text`, once there is one.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        wait_for(&format!("{text:?} from {}", self.command), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let output = self.stdout() + &self.stderr();
            let line = output.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n'));
            assert!(line.is_some() || !has_ended, "{} ended without saying {text:?}", self.command);
            line.map(|line| line.trim_end().to_owned())
        })
    }

    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let status = wait_for(&format!("the end of {}", self.command), || self.child.try_wait().unwrap());
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- {}\n{}{}", self.command, self.stdout(), self.stderr());
        }
        // A node gets SIGINT, since after SIGTERM it would leave its containers running for the next node.
        let is_node = self.command.contains(r#"mohair" "nodemanager""#);
        for signal in [Signal::CONT, if is_node { Signal::INT } else { Signal::TERM }, Signal::KILL] {
            let start = Instant::now();
            if self.child.try_wait().unwrap().is_none() {
                let _ = kill_process_group(self.pid(), signal);
            }
            let timeout = Duration::from_secs(if signal == Signal::CONT { 0 } else { 20 });
            while self.child.try_wait().unwrap().is_none() && start.elapsed() < timeout {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }
}

impl Finished {
    /// Checks that the command succeeded, and returns its stdout.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// Checks that the command failed, and that its stderr holds every one of `texts`.
    #[track_caller]
    pub fn failure(self, texts: &[&str]) -> Self {
        assert_ne!(self.code, 0, "{self:?}");
        for text in texts {
            assert!(self.stderr.contains(text), "stderr lacks {text:?}: {self:?}");
        }
        self
    }
}

impl fmt::Debug for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}\n-- stdout\n{}\n-- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

/// The processes whose environment has `variable`, written as `NAME=value`. A container's id is one that only the
/// test's own processes can have.
pub fn processes_with(variable: &str) -> Vec<Pid> {
    let has_variable = |entry: &std::fs::DirEntry| {
        let environment = std::fs::read(entry.path().join("environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes())
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten().filter(has_variable);
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}
