//! A launcher in a temporary directory, and ways to wait on it.

use std::cell::{Cell, RefCell};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use mohair_isolate::{Event, Launch, Launcher, Limits, Program, Protection, Settings, Termination, User};
use mohair_model::{ApplicationId, ContainerId};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

pub const MB: u64 = 1 << 20;
/// This is long enough for an emulated CPU on a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Why a test cannot run here.
pub struct Skip(pub String);
pub type TestResult = Result<(), Skip>;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Cgroups,
    Bare,
}

pub fn need_root() -> TestResult {
    if rustix::process::geteuid().is_root() { Ok(()) } else { Err(Skip("it needs root".into())) }
}

/// A running launcher, with the events that it has sent so far.
pub struct Rig {
    pub launcher: Launcher,
    pub local: PathBuf,
    events: Receiver<Event>,
    seen_events: RefCell<Vec<Event>>,
    launched: Cell<i64>,
    _dir: Option<TempDir>,
}

/// A directory that other users can enter.
pub fn temp_dir() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(dir.path(), Permissions::from_mode(0o755)).unwrap();
    dir
}

pub fn settings(dir: &Path, mode: Mode) -> Settings {
    let mut settings = Settings::new(dir.join("state"), vec![dir.join("local")]);
    settings.cgroups = settings.cgroups.filter(|_| mode == Mode::Cgroups);
    settings
}

impl Rig {
    pub fn new(mode: Mode) -> Result<Self, Skip> {
        Self::with(mode, |_| {})
    }

    pub fn with(mode: Mode, adjust: impl FnOnce(&mut Settings)) -> Result<Self, Skip> {
        let dir = temp_dir();
        let mut settings = settings(dir.path(), mode);
        adjust(&mut settings);
        let rig = Self { _dir: Some(dir), ..Self::start(settings) };
        let needed = [Protection::Memory, Protection::CpuCap, Protection::Processes];
        match needed.into_iter().find_map(|protection| rig.launcher.enforcement().gap(protection)) {
            Some(gap) if mode == Mode::Cgroups => Err(Skip(gap.to_string())),
            _ => Ok(rig),
        }
    }

    pub fn start(settings: Settings) -> Self {
        let local = settings.dirs[0].clone();
        let (sender, events) = mpsc::channel();
        let launcher = Launcher::start(settings, move |event| drop(sender.send(event))).unwrap();
        launcher.files(&User::Daemon).unwrap().claim_dir(&local, 0o755).unwrap();
        Self { launcher, local, events, seen_events: RefCell::default(), launched: Cell::new(0), _dir: None }
    }

    /// Prepares a container with a directory of its own, which also takes its output.
    pub fn command(&self, user: User, argv: &[&str]) -> Launch {
        self.launched.set(self.launched.get() + 1);
        let id = container_id(self.launched.get());
        let work_dir = self.dir(id);
        if let Ok(files) = self.launcher.files(&user) {
            files.claim_dir(&work_dir, 0o700).unwrap();
        }
        Launch {
            id,
            user,
            program: Program::Named(argv[0].into()),
            args: argv[1..].iter().map(Into::into).collect(),
            env: vec![("PATH".into(), "/usr/bin:/bin".into())],
            piped: false,
            stdout: Some(work_dir.join("stdout")),
            stderr: Some(work_dir.join("stderr")),
            work_dir,
            limits: Limits::default(),
            gpus: Vec::new(),
            docker: None,
        }
    }

    pub fn shell(&self, script: &str, limits: Limits) -> ContainerId {
        self.launch(Launch { limits, ..self.command(User::Daemon, &["sh", "-c", script]) })
    }

    pub fn launch(&self, launch: Launch) -> ContainerId {
        let id = launch.id;
        self.launcher.launch(launch);
        id
    }

    pub fn dir(&self, id: ContainerId) -> PathBuf {
        self.local.join(id.to_string())
    }

    pub fn stdout(&self, id: ContainerId) -> String {
        fs::read_to_string(self.dir(id).join("stdout")).unwrap_or_default()
    }

    /// Waits until the container has printed `count` lines.
    pub fn lines(&self, id: ContainerId, count: usize) -> Vec<String> {
        wait_until("the container's output", || self.stdout(id).matches('\n').count() >= count);
        self.stdout(id).lines().map(String::from).collect()
    }

    pub fn pids(&self, id: ContainerId, count: usize) -> Vec<u32> {
        self.lines(id, count).iter().map(|line| line.parse().unwrap()).collect()
    }

    /// The first event, past or future, that `pick` takes.
    pub fn event<T>(&self, pick: impl Fn(&Event) -> Option<T>) -> T {
        let deadline = Instant::now() + TIMEOUT;
        let mut seen = self.seen_events.borrow_mut();
        loop {
            if let Some(found) = seen.iter().find_map(&pick) {
                return found;
            }
            match self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Event::Warning(warning)) => panic!("the launcher warned: {warning}"),
                Ok(event) => seen.push(event),
                Err(error) => panic!("{error}, after {seen:?}"),
            }
        }
    }

    pub fn started(&self, wanted: ContainerId) -> u32 {
        self.event(|event| match event {
            Event::Started { id, pid } if *id == wanted => Some(*pid),
            Event::Exited { id, termination } if *id == wanted => panic!("it never started: {termination:?}"),
            _ => None,
        })
    }

    pub fn termination(&self, wanted: ContainerId) -> Termination {
        self.event(|event| match event {
            Event::Exited { id, termination } if *id == wanted => Some(termination.clone()),
            _ => None,
        })
    }

    /// The node's cgroup that gives `protection`.
    pub fn cgroup(&self, protection: Protection) -> Option<PathBuf> {
        let finding =
            self.launcher.enforcement().findings.iter().find(|finding| finding.protection == protection)?;
        Some(finding.state.as_ref().ok()?.split_once(", in ")?.1.into())
    }

    pub fn cgroups(&self) -> Vec<PathBuf> {
        let protections = [Protection::Memory, Protection::CpuWeight, Protection::Processes];
        protections.into_iter().filter_map(|protection| self.cgroup(protection)).collect()
    }

    pub fn assert_gone(&self, id: ContainerId, pids: &[u32]) {
        assert_eq!(pids.iter().find(|&&pid| is_running(pid)), None);
        assert_eq!(self.cgroups().iter().find(|parent| parent.join(id.to_string()).exists()), None);
    }
}

pub fn container_id(number: i64) -> ContainerId {
    ApplicationId { cluster_timestamp: 1, sequence: 1 }.attempt(1).container(0, number)
}

pub fn memory(megabytes: u64) -> Limits {
    Limits { memory_bytes: Some(megabytes * MB), ..Limits::default() }
}

/// A command that fills this much memory, says so, and holds it.
pub fn hog(megabytes: u64) -> String {
    format!("perl -e '$| = 1; vec($x, {megabytes} << 20, 8) = 1; print qq(full\\n); sleep 300'")
}

pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The fields of `/proc/<pid>/stat` from the state on.
fn stat(pid: u32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(')')?.1.split_whitespace().map(String::from).collect())
}

pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|fields| !["Z", "X"].contains(&fields[0].as_str()))
}

pub fn parent_of(pid: u32) -> u32 {
    stat(pid).unwrap()[1].parse().unwrap()
}

pub fn send(signal: Signal, pid: u32) {
    rustix::process::kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}
