//! The node's end of the launcher.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, thread};

use mohair_model::ContainerId;
use serde::de::DeserializeOwned;

use crate::channel::{Channel, Frame};
use crate::connection::{self, Connection, EventHandler};
use crate::files::Folders;
use crate::protocol::{FileJob, Job, Order, Request, Role};
use crate::users::Users;
use crate::{
    Cause, Enforcement, Event, FileError, Files, Launch, Limits, OpenFile, Settings, StartError, Tree,
    TreeSize, User, UserError, lock, sys,
};

/// A job that gets no answer is sent again, since a launcher that was killed is replaced within moments.
const JOB_TRIES: u32 = 30;
const JOB_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Starts, watches and stops one node's containers.
///
/// The methods that name a container never block, and ignore one that is not running.
pub struct Launcher {
    link: Arc<Link>,
    settings: Settings,
    users: Users,
    enforcement: Enforcement,
    inherited: BTreeSet<ContainerId>,
    /// Those launched or adopted and not yet forgotten. It is locked while a request about one is posted, so
    /// that [`Self::restart`] knows exactly what went to the launcher that died.
    containers: Arc<Mutex<BTreeMap<ContainerId, Tracked>>>,
    on_event: EventHandler,
    /// A daemon that gives up root cannot start a launcher again, so it keeps a process that can.
    standby: Mutex<Option<(Channel, Child)>>,
}

/// What a new launcher has to be told of a container.
#[derive(Debug, Default)]
struct Tracked {
    has_exited: bool,
    stop_grace: Option<Duration>,
    new_limits: Option<Limits>,
}

/// What a [`Launcher`] shares with its [`Files`].
#[derive(Debug)]
pub(crate) struct Link {
    pub folders: Folders,
    connection: Mutex<Arc<Connection>>,
}

impl Link {
    fn connection(&self) -> Arc<Connection> {
        lock(&self.connection).clone()
    }

    /// Has a worker do `job` as `user`, and waits for its answer. Every job is safe to repeat.
    pub fn ask<T: DeserializeOwned>(&self, user: &User, job: Job) -> Result<(T, Option<OwnedFd>), Cause> {
        let frame = Frame::new(&Request::Job(user.clone(), job))?;
        for _ in 0..JOB_TRIES {
            let (ours, theirs) = Channel::pair()?;
            self.connection().post(frame.clone(), Some(theirs));
            match ours.receive_frame() {
                Ok((answer, fd)) => return Ok((answer.parse()?, fd)),
                Err(_) if self.connection().is_closed() => break,
                Err(_) => thread::sleep(JOB_RETRY_INTERVAL),
            }
        }
        Err(Cause::NoAnswer)
    }
}

impl Launcher {
    /// Starts the launcher process and waits for it to set up the node's cgroups.
    ///
    /// `on_event` runs on a thread of its own, and should not block for long.
    pub fn start(
        settings: Settings,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let users = Users::new(&settings)?;
        let containers = Arc::new(Mutex::new(BTreeMap::<ContainerId, Tracked>::new()));
        let for_events = containers.clone();
        let on_event: EventHandler = Arc::new(move |event| {
            if let Event::Exited { id, .. } = &event {
                lock(&for_events).entry(*id).and_modify(|tracked| tracked.has_exited = true);
            }
            on_event(event);
        });
        let (channel, process) = connection::spawn(&settings, Role::First).map_err(StartError::spawn)?;
        let (connection, welcome) = Connection::open(channel, Some(process), on_event.clone())?;
        let standby = (!users.daemon.is_current()).then(|| connection::spawn(&settings, Role::Standby));
        let folders = Folders::new(settings.folders.clone());
        Ok(Self {
            standby: Mutex::new(standby.transpose().map_err(StartError::spawn)?),
            link: Arc::new(Link { folders, connection: Mutex::new(Arc::new(connection)) }),
            inherited: welcome.inherited.into_iter().map(|it| it.0).collect(),
            enforcement: welcome.enforcement,
            settings,
            users,
            containers,
            on_event,
        })
    }

    /// Replaces a launcher after [`Event::LauncherLost`], and has the new one adopt the containers. Blocks.
    pub fn restart(&self) -> Result<(), StartError> {
        let (channel, process) = self.spawn_successor()?;
        let (connection, welcome) = Connection::open(channel, process, self.on_event.clone())?;
        let mut given = self.enforcement.findings.iter().filter(|finding| finding.state.is_ok());
        if let Some(gap) = given.find_map(|finding| welcome.enforcement.gap(finding.protection)) {
            connection.close();
            return Err(StartError::ProtectionLost(gap.clone()));
        }

        let containers = lock(&self.containers);
        *lock(&self.link.connection) = Arc::new(connection);
        for id in welcome.inherited.into_iter().map(|it| it.0).filter(|id| !containers.contains_key(id)) {
            self.tell(&Request::Forget(id));
        }
        for (&id, tracked) in containers.iter().filter(|(_, tracked)| !tracked.has_exited) {
            self.tell(&Request::Adopt(id));
            let resize = tracked.new_limits.map(Order::SetLimits);
            let stop = tracked.stop_grace.map(|grace| Order::Stop { grace });
            resize.into_iter().chain(stop).for_each(|order| self.tell(&Request::Order(id, order)));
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
        self.tell(&Request::Check { is_thorough });
    }

    /// Sends SIGCONT to the launcher, in case something has stopped it.
    pub fn resume(&self) {
        self.link.connection().resume_launcher();
    }

    pub fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    /// The containers that an earlier daemon started and did not forget, running or not.
    pub fn inherited(&self) -> &BTreeSet<ContainerId> {
        &self.inherited
    }

    /// Takes over a container of an earlier daemon. Ends in exactly one [`Event::Exited`], at once if it has ended.
    pub fn adopt(&self, id: ContainerId) {
        let mut containers = lock(&self.containers);
        containers.entry(id).or_default();
        self.tell(&Request::Adopt(id));
    }

    /// Ends in exactly one [`Event::Exited`], whether or not the container starts.
    pub fn launch(&self, launch: Launch) {
        let id = launch.id;
        let frame = Frame::new(&Order::Launch(Box::new(launch)));
        let mut containers = lock(&self.containers);
        containers.insert(id, Tracked::default());
        match frame {
            Ok(frame) => self.link.connection().post(frame, None),
            Err(error) => self.tell(&Request::Unsendable(id, error.into())),
        }
    }

    /// Sends SIGTERM to every process of the container, and SIGKILL to those that are left after `grace`.
    pub fn stop(&self, id: ContainerId, grace: Duration) {
        let mut containers = lock(&self.containers);
        containers.entry(id).and_modify(|tracked| tracked.stop_grace = Some(grace));
        self.tell(&Request::Order(id, Order::Stop { grace }));
    }

    /// Signals the process group of the container's first process.
    pub fn signal(&self, id: ContainerId, signal: i32) {
        self.tell(&Request::Order(id, Order::Signal(signal)));
    }

    /// A container that holds more memory than its new limit is killed.
    pub fn set_limits(&self, id: ContainerId, limits: Limits) {
        let mut containers = lock(&self.containers);
        containers.entry(id).and_modify(|tracked| tracked.new_limits = Some(limits));
        self.tell(&Request::Order(id, Order::SetLimits(limits)));
    }

    /// Deletes the record of a container that has exited.
    pub fn forget(&self, id: ContainerId) {
        let mut containers = lock(&self.containers);
        containers.remove(&id);
        self.tell(&Request::Forget(id));
    }

    fn tell(&self, request: &Request) {
        let frame = Frame::new(request).expect("a small request with no path in it can be encoded");
        self.link.connection().post(frame, None);
    }

    /// Looks `user` up, which may block, and applies the user policy.
    pub fn files(&self, user: &User) -> Result<Files, UserError> {
        Ok(Files::new(Arc::clone(&self.link), user.clone(), self.users.resolve(user)?))
    }

    /// Deletes a file or tree that an earlier run left in the node's folders, whoever owns it. Blocks.
    pub fn remove_leftover(&self, path: &Path) -> Result<(), FileError> {
        self.own_files().delegate(FileJob::RemoveLeftover(path.to_owned())).map(drop)
    }

    /// Opens [`Settings::node_state_dir`] or a file in it, and creates what is missing. Blocks.
    pub fn open_state(&self, path: &Path) -> Result<File, FileError> {
        self.own_files().delegate_open(FileJob::OpenState(path.to_owned()))
    }

    /// The size of each of these trees inside the node's folders, whoever owns it. Blocks.
    pub fn measure(&self, trees: Vec<Tree>) -> Result<Vec<TreeSize>, Cause> {
        self.link.ask(&User::Daemon, Job::Measure(trees)).map(|(sizes, _)| sizes)
    }

    /// The files that containers have open for writing in the [`Tree::Shared`] of `folder`. Blocks.
    pub fn find_writers(&self, folder: &Path) -> Result<Vec<OpenFile>, Cause> {
        self.link.ask(&User::Daemon, Job::FindWriters(folder.to_owned())).map(|(files, _)| files)
    }

    fn own_files(&self) -> Files {
        Files::new(Arc::clone(&self.link), User::Daemon, self.users.daemon.clone())
    }

    /// Does what the death of the daemon would do, and blocks until it is done: the containers are
    /// killed unless they are to outlive it, and the cgroups and the scratch folder are removed.
    pub fn shutdown(&self) {
        if let Some((channel, process)) = &mut *lock(&self.standby) {
            channel.finish_sending();
            if let Ok(None) = process.try_wait() {
                sys::kill(process.id(), libc::SIGCONT);
                let _ = process.wait();
            }
        }
        self.link.connection().close();
    }
}

impl fmt::Debug for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launcher").field("link", &self.link).finish_non_exhaustive()
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.shutdown();
    }
}
