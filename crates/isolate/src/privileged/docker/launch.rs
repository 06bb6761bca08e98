//! Checks a Docker launch, and has Docker create and start the container.
//!
//! Docker is needed only to start it. From then on the supervisor speaks to the container's `init`, and
//! the program is in a cgroup beneath the node's, like a bare one.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;

use std::time::Duration;

use serde_json::Value;

use super::daemon::DaemonMonitor;
use super::init::{self, Init};
use super::pull;
use crate::cgroup::Cgroup;
use crate::container::{Launch, Limits};
use crate::countdown::Countdown;
use crate::docker::{
    self, CreateRequest, Docker, DockerSettings, Engine, REPLY_TIMEOUT, Requester, Sources, StagingDir,
};
use crate::error::{DockerError, LaunchError};
use crate::poll::{readable, wait_for};
use crate::privileged::connection::LauncherConnection;
use crate::privileged::context::Context;
use crate::privileged::monitor;
use crate::privileged::output::{Output, open_log};
use crate::protocol::SupervisorCommand;
use crate::users::Account;

/// How long a launch waits for a Docker daemon that has answered this node before, and so is probably
/// restarting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// The name of an empty file in the state directory, which exists once a Docker daemon has answered.
const HAS_ANSWERED: &str = "docker-has-answered";

/// One Docker container from its launch to its removal. It keeps taking the launcher's commands during slow
/// steps, such as a pull.
pub(super) struct DockerLaunch<'a> {
    pub context: &'a Context,
    pub engine: &'a Engine<'a>,
    pub launch: &'a Launch,
    pub connection: &'a mut LauncherConnection,
    pub limits: Limits,
    /// Whether a stop was requested before the first process ended.
    pub is_stopped: bool,
    /// Whether a create request was sent, so that Docker may have a container to remove.
    pub is_created: bool,
}

impl DockerLaunch<'_> {
    /// Starts the container, and retries while the Docker daemon restarts. A retry is safe, because the
    /// program runs only once its init is told to start it.
    pub fn start_through_restart(
        &mut self,
        settings: &DockerSettings,
        request: &Docker,
    ) -> Result<PreparedContainer, LaunchError> {
        let has_answered = self.context.settings.state_dir.join(HAS_ANSWERED);
        let mut timeout = None;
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
            if timeout.get_or_insert_with(|| Countdown::new(RESTART_TIMEOUT)).has_expired() {
                return Err(LaunchError::DockerStopped(error));
            }
            self.cgroup().destroy().map_err(LaunchError::Setup)?;
            self.wait(None, Some(RETRY_INTERVAL));
            if self.is_stopped {
                return Err(error.into());
            }
        }
    }

    /// Waits for `reply`, the `timeout`, or a command, which it records. Returns whether the reply can be
    /// read.
    pub fn wait(&mut self, reply: Option<&File>, timeout: Option<Duration>) -> bool {
        let slots = [reply.map(File::as_fd), self.connection.fd()].map(|fd| fd.map(readable));
        let [has_reply, has_command] = wait_for(slots, [], timeout);
        match self.connection.take_command(self.context, has_command) {
            Some(SupervisorCommand::Stop { .. }) => self.is_stopped = true,
            Some(SupervisorCommand::SetLimits(limits)) => self.limits = limits,
            _ => {}
        }
        has_reply
    }

    fn cgroup(&self) -> Cgroup {
        self.context.node_cgroup.cgroup.child(&self.launch.id.to_string())
    }

    /// Has Docker start the container's init. The program itself does not run yet.
    fn start(
        &mut self,
        settings: &DockerSettings,
        request: &Docker,
    ) -> Result<PreparedContainer, LaunchError> {
        let context = self.context;
        let launch = self.launch;
        let engine = self.engine;
        let account = context.users.resolve_permitted(&launch.user)?;

        let requester = Requester {
            account: &account,
            daemon: &context.users.daemon,
            dirs: &context.dirs,
            gpu_major: context.settings.gpu_major,
            gpus: &launch.gpus,
        };
        let mut sources = Sources::default();
        let mut request = settings.admit(request, &requester, &mut sources)?;
        let (output, descriptors) = self.open_output(&account)?;
        let image = pull::find_image(self, &request)?;

        let daemon = engine.daemon()?;
        if self.is_created {
            // The daemon went away during an earlier try.
            engine.remove(Some(launch.id))?;
        }
        let staging = StagingDir::create(&context.settings.state_dir, launch.id, daemon.pid)?;
        let init_dir = staging.dir_for_container();
        let listener = init::install(&init_dir)?;
        if staging.can_pin() {
            staging.pin(&mut request, &sources)?;
        }
        let own_cgroup = self.cgroup().for_docker();
        if let Some(cgroup) = &own_cgroup {
            cgroup.create().map_err(LaunchError::Setup)?;
            monitor::apply_initial_limits(cgroup, self.limits, &context.settings)?;
        }
        let create_request = CreateRequest {
            launch,
            docker: &request,
            settings,
            account: &account,
            image: &image,
            init_dir: &init_dir,
            own_cgroup: own_cgroup.as_ref(),
            shm_bytes: self.limits.memory_bytes.or(context.settings.node_caps.memory_bytes),
            is_for_podman: daemon.is_podman,
        };
        let program = create_request.command()?.first().copied().unwrap_or_default().to_owned();
        let id = self.create(create_request.body()?)?;
        let daemon_monitor = DaemonMonitor::start(engine)?;
        let action = if request.gpu_names.is_empty() {
            "start the container"
        } else {
            "start the container with its GPUs, for which it needs NVIDIA's Container Toolkit"
        };
        engine.call(&format!("POST /containers/{id}/start"), None)?.into_body(action)?;

        let init = self.await_init(&id, &listener)?;
        init.verify(&init_dir)?;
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
        Ok(PreparedContainer {
            has_own_cgroup: own_cgroup.is_some(),
            cgroup: own_cgroup.unwrap_or_else(|| Cgroup::of_process(init.pid, &id)),
            program,
            id,
            init,
            daemon_monitor,
            output,
            descriptors,
        })
    }

    /// Opens the logs as the container's user. Also returns the program's standard output and standard error.
    fn open_output(&self, account: &Account) -> Result<(Output, [OwnedFd; 2]), LaunchError> {
        let mut streams = Vec::new();
        let mut open = |path| open_log(&self.context.dirs, path, self.launch.piped, &mut streams);
        let mut open_both = || (open(self.launch.stdout.as_deref()), open(self.launch.stderr.as_deref()));
        let (stdout, stderr) = match account.identity() {
            Some(identity) => identity.borrow_for(open_both).map_err(LaunchError::spawn)?,
            None => open_both(),
        };
        Ok((Output::new(streams, account), [stdout?, stderr?]))
    }

    /// Creates the container, and returns Docker's id for it.
    fn create(&mut self, mut body: Value) -> Result<String, DockerError> {
        let engine = self.engine;
        let id = self.launch.id;
        body["Labels"] = engine.labels(id);
        for (name, amount) in docker::resources(&self.limits_for_docker()) {
            body["HostConfig"][name] = amount;
        }
        self.is_created = true;
        let mut reply = engine.call(&format!("POST /containers/create?name={id}"), Some(&body))?;
        // The name can be taken, since two clusters that started in the same millisecond have the same ids.
        if reply.status == 409 {
            reply = engine.call("POST /containers/create", Some(&body))?;
        }
        let created = reply.into_body("create the container")?;
        for warning in created["Warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            self.connection.warn(format!("Docker says of {id}: {warning}"));
        }
        Ok(created["Id"].as_str().unwrap_or_default().to_owned())
    }

    /// Waits until the init has connected, or the container has ended without connecting.
    fn await_init(&self, id: &str, listener: &UnixListener) -> Result<Init, DockerError> {
        if let Ok(init) = Init::accept(listener) {
            return Ok(init);
        }
        let mut end = self.engine.send(&format!("POST /containers/{id}/wait"), None)?;
        // Docker sends the head of this reply at once, and the body at the container's end.
        self.engine.status(&mut end)?;
        wait_for([], [listener.as_fd(), end.as_fd()].map(readable), Some(REPLY_TIMEOUT));
        Init::accept(listener).map_err(|_| DockerError::Refused {
            action: "connect the container to its node".to_owned(),
            message:
                "its init did not reach the node's socket. Use a runtime and a security profile that let a \
                      container connect to a Unix socket of the host"
                    .to_owned(),
        })
    }

    /// The limits for Docker's own cgroup, which holds any process that is not in Mohair's. It is not beneath
    /// the node's cgroup, so the node's caps are applied to it directly.
    pub fn limits_for_docker(&self) -> Limits {
        let settings = &self.context.settings;
        let own = self.limits;
        let tighter = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).min();
        let memory_bytes = own.memory_bytes.filter(|_| !settings.always_poll_memory);
        Limits {
            memory_bytes: tighter(memory_bytes, settings.node_caps.memory_bytes),
            cpu_cap_millicores: tighter(own.cpu_cap_millicores, settings.node_caps.cpu_millicores),
            ..own
        }
    }
}

/// A container whose init has connected, and whose program waits to be started.
pub(super) struct PreparedContainer {
    /// Docker's id for the container.
    pub id: String,
    pub init: Init,
    pub daemon_monitor: DaemonMonitor,
    pub program: String,
    pub cgroup: Cgroup,
    /// Whether `cgroup` is Mohair's. If not, it is Docker's.
    pub has_own_cgroup: bool,
    pub output: Output,
    /// The program's standard output and standard error.
    pub descriptors: [OwnedFd; 2],
}
