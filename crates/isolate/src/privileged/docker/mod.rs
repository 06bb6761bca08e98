//! Supervises a container that Docker runs: checks it, has it made, watches it, and has it removed.
//!
//! Docker is needed only to start it. From then on the supervisor speaks to the container's `init`, and
//! the program is in a cgroup beneath the node's, like a bare one.

mod daemon;
mod init;
mod pull;
mod watch;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use serde_json::Value;

use self::daemon::DaemonWatch;
use self::init::Init;
use self::watch::Started;
use super::output::{Output, Stream};
use super::tether::Tether;
use super::{Context, monitor};
use crate::cgroup::Cgroup;
use crate::channel::wait_for;
use crate::docker::{
    self, Applicant, Creation, Docker, DockerError, DockerSettings, Engine, PATIENCE, Sources, Staging,
};
use crate::protocol::Order;
use crate::{Account, Countdown, Ending, Launch, LaunchError, Limits, Outcome, Settings, Status};

/// How long a launch waits for a daemon that has answered this node before, and so is probably restarting.
const RESTART_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// An empty file in the state folder, which exists once a daemon has answered.
const HAS_ANSWERED: &str = "docker-has-answered";

struct Job<'a> {
    context: &'a Context,
    engine: &'a Engine<'a>,
    launch: &'a Launch,
    tether: &'a mut Tether,
    limits: Limits,
    /// Whether it has been told to stop while its first process had yet to end.
    is_stopped: bool,
    /// Whether Docker may hold a container for it.
    is_created: bool,
}

impl Settings {
    pub(super) fn engine(&self) -> Option<Engine<'_>> {
        Some(Engine::new(&self.docker.as_ref()?.host, &self.state_dir))
    }
}

pub(super) fn supervise(
    context: &Context,
    launch: &Launch,
    request: &Docker,
    tether: &mut Tether,
) -> Outcome {
    let Some((settings, engine)) = context.settings.docker.as_ref().zip(context.settings.engine()) else {
        return Ending::LaunchFailed(DockerError::Disabled.into()).into();
    };
    let (engine, limits) = (&engine, launch.limits);
    let mut job = Job { context, engine, launch, tether, limits, is_stopped: false, is_created: false };
    let outcome = match job.start_through_restart(settings, request) {
        Ok(started) => watch::watch(&mut job, started),
        Err(_) if job.is_stopped => Ending::Stopped(Status::Signal(libc::SIGKILL)).into(),
        Err(error) => Ending::LaunchFailed(error).into(),
    };
    if let Some(Err(error)) = job.is_created.then(|| engine.remove(Some(launch.id))) {
        job.tether.warn(format!("Docker may still list {}: {error}", launch.id));
    }
    outcome
}

impl Job<'_> {
    /// To try again is safe, because the program runs only once its init has been told to start it.
    fn start_through_restart(
        &mut self,
        settings: &DockerSettings,
        request: &Docker,
    ) -> Result<Started, LaunchError> {
        let has_answered = self.context.settings.state_dir.join(HAS_ANSWERED);
        let mut patience = None;
        loop {
            let error = match self.start(settings, request) {
                Err(LaunchError::Docker(error @ DockerError::Unreachable { .. })) => error,
                result => {
                    let _ = self.is_created.then(|| File::create(has_answered));
                    return result;
                }
            };
            if !self.is_created && !has_answered.exists() {
                return Err(error.into());
            }
            if patience.get_or_insert_with(|| Countdown::new(RESTART_PATIENCE)).has_expired() {
                return Err(LaunchError::DockerStopped(error));
            }
            self.cgroup().destroy().map_err(LaunchError::Setup)?;
            self.wait(None, Some(RETRY_INTERVAL));
            if self.is_stopped {
                return Err(error.into());
            }
        }
    }

    /// Waits for `reply`, the `timeout`, or an order, which it notes. Returns whether the reply can be read.
    fn wait(&mut self, reply: Option<&File>, timeout: Option<Duration>) -> bool {
        let slots = [reply.map(File::as_fd), self.tether.fd()];
        let mut fds: Vec<_> = slots.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        wait_for(&mut fds, timeout);
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        let [has_reply, has_order] = slots.map(|slot| slot.is_some() && ready.next() == Some(true));
        match self.tether.take_order(self.context, has_order) {
            Some(Order::Stop { .. }) => self.is_stopped = true,
            Some(Order::SetLimits(limits)) => self.limits = limits,
            _ => {}
        }
        has_reply
    }

    fn cgroup(&self) -> Cgroup {
        self.context.parent.cgroup.child(&self.launch.id.to_string())
    }

    /// Returns a container whose program waits to be started.
    fn start(&mut self, settings: &DockerSettings, request: &Docker) -> Result<Started, LaunchError> {
        let (context, launch, engine) = (self.context, self.launch, self.engine);
        let account = context.users.resolve(&launch.user)?;
        let gpus = (context.settings.gpu_major, &launch.gpus[..]);
        let applicant =
            Applicant { account: &account, daemon: &context.users.daemon, folders: &context.folders, gpus };
        let mut sources = Sources::default();
        let mut request = settings.admit(request, &applicant, &mut sources)?;
        let (output, descriptors) = self.open_output(&account)?;
        let image = pull::find_image(self, &request)?;

        let daemon = engine.daemon()?;
        if self.is_created {
            // The daemon went away during an earlier try.
            engine.remove(Some(launch.id))?;
        }
        let staging = Staging::create(&context.settings.state_dir, launch.id, daemon.pid)?;
        let init_folder = staging.folder_for_container();
        let listener = init::install(&init_folder)?;
        if staging.can_pin() {
            staging.pin(&mut request, &sources)?;
        }
        let own_cgroup = self.cgroup().for_docker();
        if let Some(cgroup) = &own_cgroup {
            cgroup.create().map_err(LaunchError::Setup)?;
            monitor::impose(cgroup, self.limits, &context.settings)?;
        }
        let creation = Creation {
            launch,
            docker: &request,
            settings,
            account: &account,
            image: &image,
            init_folder: &init_folder,
            own_cgroup: own_cgroup.as_ref(),
            shm_bytes: self.limits.memory_bytes.or(context.settings.node_caps.memory_bytes),
            is_for_podman: daemon.is_podman,
        };
        let program = creation.command()?.first().copied().unwrap_or_default().to_owned();
        let id = self.create(creation.body()?)?;
        let daemon_watch = DaemonWatch::start(engine)?;
        let action = if request.gpu_names.is_empty() {
            "start the container"
        } else {
            "start the container with its GPUs, for which it needs NVIDIA's Container Toolkit"
        };
        engine.call(&format!("POST /containers/{id}/start"), None)?.or_refusal(action)?;

        let init = self.await_init(&id, &listener)?;
        init.verify(&init_folder)?;
        if !staging.can_pin() {
            sources.verify(&request.mounts, init.pid)?;
        }
        if daemon.is_podman && !request.gpu_names.is_empty() {
            docker::verify_gpus(&launch.gpus, init.pid)?;
        }
        let own_cgroup = own_cgroup.filter(|_| init.pid != 0);
        if let Some(cgroup) = &own_cgroup {
            cgroup.take_from_docker(init.pid)?;
        }
        Ok(Started {
            has_own_cgroup: own_cgroup.is_some(),
            cgroup: own_cgroup.unwrap_or_else(|| Cgroup::of_process(init.pid, &id)),
            program,
            id,
            init,
            daemon_watch,
            output,
            descriptors,
        })
    }

    /// Opens the logs as the container's user. Also returns the program's standard output and standard error.
    fn open_output(&self, account: &Account) -> Result<(Output, [OwnedFd; 2]), LaunchError> {
        let mut streams = Vec::new();
        let mut open = |path: Option<&Path>| -> Result<OwnedFd, LaunchError> {
            let Some(path) = path else {
                return File::create("/dev/null").map(OwnedFd::from).map_err(LaunchError::spawn);
            };
            let log = self.context.folders.open_append(path)?;
            if !self.launch.piped {
                return Ok(log.into());
            }
            let (stream, writer) = Stream::leading_to(log, path).map_err(LaunchError::spawn)?;
            streams.push(stream);
            Ok(writer)
        };
        let mut open_both = || (open(self.launch.stdout.as_deref()), open(self.launch.stderr.as_deref()));
        let (stdout, stderr) = match account.identity() {
            Some(identity) => identity.borrow_for(open_both).map_err(LaunchError::spawn)?,
            None => open_both(),
        };
        Ok((Output::new(streams, account), [stdout?, stderr?]))
    }

    /// Returns Docker's id for the container.
    fn create(&mut self, mut body: Value) -> Result<String, DockerError> {
        let (engine, id) = (self.engine, self.launch.id);
        body["Labels"] = engine.labels(id);
        for (name, amount) in docker::resources(&self.limits_for_docker()) {
            body["HostConfig"][name] = amount;
        }
        self.is_created = true;
        let mut reply = engine.call(&format!("POST /containers/create?name={id}"), Some(&body))?;
        // Two clusters that started in the same millisecond have the same ids.
        if reply.status == 409 {
            reply = engine.call("POST /containers/create", Some(&body))?;
        }
        let created = reply.or_refusal("create the container")?;
        for warning in created["Warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            self.tether.warn(format!("Docker says of {id}: {warning}"));
        }
        Ok(created["Id"].as_str().unwrap_or_default().to_owned())
    }

    /// Waits until the init has connected, or the container has ended without.
    fn await_init(&self, id: &str, listener: &UnixListener) -> Result<Init, DockerError> {
        if let Ok(init) = Init::accept(listener) {
            return Ok(init);
        }
        let mut end = self.engine.send(&format!("POST /containers/{id}/wait"), None)?;
        // Docker sends the head of this reply at once, and the body at the container's end.
        self.engine.status(&mut end)?;
        wait_for(
            &mut [PollFd::new(listener, PollFlags::IN), PollFd::new(&end, PollFlags::IN)],
            Some(PATIENCE),
        );
        Init::accept(listener).map_err(|_| DockerError::Refused {
            action: "connect the container to its node".to_owned(),
            message:
                "its init did not reach the node's socket. Use a runtime and a security profile that let a \
                      container connect to a Unix socket of the host"
                    .to_owned(),
        })
    }

    /// The limits of Docker's own cgroup, which holds whatever is not in ours. It is not beneath the node's,
    /// so it must keep within the node's caps by itself.
    fn limits_for_docker(&self) -> Limits {
        let (settings, own) = (&self.context.settings, self.limits);
        let tighter = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).min();
        let memory_bytes = own.memory_bytes.filter(|_| !settings.always_poll_memory);
        Limits {
            memory_bytes: tighter(memory_bytes, settings.node_caps.memory_bytes),
            cpu_cap_millicores: tighter(own.cpu_cap_millicores, settings.node_caps.cpu_millicores),
            ..own
        }
    }
}
