//! The NodeManager's handle on the launcher process.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_model::ContainerId;

use super::connection::{self, Connection, EventHandler, Shared};
use super::files::Files;
use crate::channel::{Channel, Frame};
use crate::container::{Event, Launch, Limits};
use crate::enforcement::Enforcement;
use crate::error::{FileError, IoError, StartError, UserError};
use crate::files::{NodeDirs, OpenFile, Tree, TreeSize};
use crate::protocol::{FileJob, Request, Role, SupervisorCommand, WorkerJob};
use crate::settings::Settings;
use crate::sync::lock;
use crate::sys;
use crate::users::{User, Users};

/// Starts, watches and stops one node's containers.
///
/// A node calls [`Self::start`] once. For each container it calls [`Self::launch`], or [`Self::adopt`] after
/// a restart, waits for the [`Event::Exited`], stores the exit, and calls [`Self::forget`]. It prepares and
/// deletes a user's files through [`Self::files`].
///
/// The methods that name a container never block, and ignore one that is not running.
pub struct Launcher {
    shared: Arc<Shared>,
    settings: Settings,
    users: Users,
    enforcement: Enforcement,
    inherited: BTreeSet<ContainerId>,
    /// The containers that were launched or adopted, and not yet forgotten. The lock is held while a request
    /// about one is posted, so that [`Self::restart`] knows exactly what went to the launcher that died.
    containers: Arc<Mutex<BTreeMap<ContainerId, TrackedContainer>>>,
    on_event: EventHandler,
    /// A process that keeps root in order to fork new launchers, for a daemon that gives root up.
    standby: Mutex<Option<(Channel, Child)>>,
}

/// The state of a container that [`Launcher::restart`] must replay to the new launcher.
#[derive(Debug, Default)]
struct TrackedContainer {
    has_exited: bool,
    stop_grace: Option<Duration>,
    new_limits: Option<Limits>,
}

impl Launcher {
    /// Starts the launcher process and waits for it to set up the node's cgroups.
    ///
    /// `on_event` runs on a thread of its own, and should not block for long.
    pub fn start(
        settings: Settings,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let users = Users::new(settings.daemon_user.as_deref(), settings.users.clone())?;
        let containers = Arc::new(Mutex::new(BTreeMap::<ContainerId, TrackedContainer>::new()));
        let for_events = containers.clone();
        let on_event: EventHandler = Arc::new(move |event| {
            if let Event::Exited { id, .. } = &event {
                lock(&for_events).entry(*id).and_modify(|tracked| tracked.has_exited = true);
            }
            on_event(event);
        });
        let (channel, process) = connection::spawn(&settings, Role::First).map_err(StartError::spawn)?;
        let (connection, info) = Connection::open(channel, Some(process), on_event.clone())?;
        let standby = (!users.daemon.is_current()).then(|| connection::spawn(&settings, Role::Standby));
        let dirs = NodeDirs::new(settings.dirs.clone());
        Ok(Self {
            standby: Mutex::new(standby.transpose().map_err(StartError::spawn)?),
            shared: Arc::new(Shared::new(dirs, connection)),
            inherited: info.inherited.into_iter().map(|inherited| inherited.0).collect(),
            enforcement: info.enforcement,
            settings,
            users,
            containers,
            on_event,
        })
    }

    /// Replaces a launcher after [`Event::LauncherLost`], and has the new one adopt the containers. Blocks.
    pub fn restart(&self) -> Result<(), StartError> {
        let (channel, process) = self.spawn_successor()?;
        let (connection, info) = Connection::open(channel, process, self.on_event.clone())?;
        let mut given = self.enforcement.findings.iter().filter(|finding| finding.state.is_ok());
        if let Some(gap) = given.find_map(|finding| info.enforcement.gap(finding.protection)) {
            connection.close();
            return Err(StartError::ProtectionLost(gap.clone()));
        }

        let containers = lock(&self.containers);
        self.shared.replace_connection(connection);
        for id in
            info.inherited.into_iter().map(|inherited| inherited.0).filter(|id| !containers.contains_key(id))
        {
            self.send(&Request::Forget(id));
        }
        for (&id, tracked) in containers.iter().filter(|(_, tracked)| !tracked.has_exited) {
            self.send(&Request::Adopt(id));
            let resize = tracked.new_limits.map(SupervisorCommand::SetLimits);
            let stop = tracked.stop_grace.map(|grace| SupervisorCommand::Stop { grace });
            resize.into_iter().chain(stop).for_each(|command| self.send(&Request::Command(id, command)));
        }
        Ok(())
    }

    fn spawn_successor(&self) -> Result<(Channel, Option<Child>), StartError> {
        let Some((standby, standby_process)) = &*lock(&self.standby) else {
            let (channel, process) =
                connection::spawn(&self.settings, Role::Successor).map_err(StartError::spawn)?;
            return Ok((channel, Some(process)));
        };
        let (ours, theirs) = Channel::pair().map_err(StartError::spawn)?;
        sys::kill(standby_process.id(), libc::SIGCONT);
        Frame::new(&())
            .and_then(|frame| standby.send_frame(&frame, Some(theirs.as_fd())))
            .map_err(|_| StartError::StandbyLost)?;
        Ok((ours, None))
    }

    /// Asks whether containers can be started, which is answered by an [`Event::Checked`].
    /// A thorough check also makes a cgroup and a process.
    pub fn check(&self, is_thorough: bool) {
        self.send(&Request::Check { is_thorough });
    }

    /// Sends SIGCONT to the launcher, in case something has stopped it.
    pub fn resume(&self) {
        self.shared.connection().resume_launcher();
    }

    pub fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    /// The containers that an earlier daemon started and did not forget, running or not.
    pub fn inherited(&self) -> &BTreeSet<ContainerId> {
        &self.inherited
    }

    /// Takes over a container of an earlier daemon. Exactly one [`Event::Exited`] follows, at once if the
    /// container has already ended.
    pub fn adopt(&self, id: ContainerId) {
        let mut containers = lock(&self.containers);
        containers.entry(id).or_default();
        self.send(&Request::Adopt(id));
    }

    /// Starts a container. Exactly one [`Event::Exited`] follows, even if the start fails.
    pub fn launch(&self, launch: Launch) {
        let id = launch.id;
        let frame = Request::launch_frame(launch);
        let mut containers = lock(&self.containers);
        containers.insert(id, TrackedContainer::default());
        match frame {
            Ok(frame) => self.shared.connection().post(frame, None),
            Err(error) => self.send(&Request::Unsendable(id, error.into())),
        }
    }

    /// Sends SIGTERM to every process of the container, and SIGKILL to those that are left after `grace`.
    pub fn stop(&self, id: ContainerId, grace: Duration) {
        let mut containers = lock(&self.containers);
        containers.entry(id).and_modify(|tracked| tracked.stop_grace = Some(grace));
        self.send(&Request::Command(id, SupervisorCommand::Stop { grace }));
    }

    /// Signals the process group of the container's first process.
    pub fn signal(&self, id: ContainerId, signal: i32) {
        self.send(&Request::Command(id, SupervisorCommand::Signal(signal)));
    }

    /// Changes a running container's limits. If it holds more memory than its new limit, it is killed.
    pub fn set_limits(&self, id: ContainerId, limits: Limits) {
        let mut containers = lock(&self.containers);
        containers.entry(id).and_modify(|tracked| tracked.new_limits = Some(limits));
        self.send(&Request::Command(id, SupervisorCommand::SetLimits(limits)));
    }

    /// Deletes the record of a container that has exited.
    pub fn forget(&self, id: ContainerId) {
        let mut containers = lock(&self.containers);
        containers.remove(&id);
        self.send(&Request::Forget(id));
    }

    fn send(&self, request: &Request) {
        let frame = Frame::new(request).expect("a small request with no path in it can be encoded");
        self.shared.connection().post(frame, None);
    }

    /// Returns a handle for file operations as `user`, if the user policy allows it. The look-up may block.
    pub fn files(&self, user: &User) -> Result<Files, UserError> {
        Ok(Files::new(Arc::clone(&self.shared), user.clone(), self.users.resolve_permitted(user)?))
    }

    /// Deletes a file or tree that an earlier run left in the node's directories, whoever owns it. Blocks.
    pub fn remove_leftover(&self, path: &Path) -> Result<(), FileError> {
        self.own_files().delegate(FileJob::RemoveLeftover(path.to_owned())).map(drop)
    }

    /// Opens [`Settings::node_state_dir`] or a file in it, and creates what is missing. Blocks.
    pub fn open_state(&self, path: &Path) -> Result<File, FileError> {
        self.own_files().delegate_open(FileJob::OpenState(path.to_owned()))
    }

    /// The size of each of these trees inside the node's directories, whoever owns it. Blocks.
    pub fn measure(&self, trees: Vec<Tree>) -> Result<Vec<TreeSize>, IoError> {
        self.shared.run_job(&User::Daemon, WorkerJob::Measure(trees)).map(|(sizes, _)| sizes)
    }

    /// The files that containers have open for writing in the [`Tree::Shared`] of `dir`. Blocks.
    pub fn find_writers(&self, dir: &Path) -> Result<Vec<OpenFile>, IoError> {
        self.shared.run_job(&User::Daemon, WorkerJob::FindWriters(dir.to_owned())).map(|(files, _)| files)
    }

    fn own_files(&self) -> Files {
        Files::new(Arc::clone(&self.shared), User::Daemon, self.users.daemon.clone())
    }

    /// Cleans up as the daemon's death would, and blocks until that is done. The containers are killed unless
    /// they are to outlive the daemon, and the cgroups and the scratch directory are removed.
    pub fn shutdown(&self) {
        if let Some((channel, process)) = &mut *lock(&self.standby) {
            channel.finish_sending();
            if let Ok(None) = process.try_wait() {
                sys::kill(process.id(), libc::SIGCONT);
                let _ = process.wait();
            }
        }
        self.shared.connection().close();
    }
}

impl fmt::Debug for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launcher").field("link", &self.shared).finish_non_exhaustive()
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.shutdown();
    }
}
