//! Supervises a container that Docker runs: checks it, has it made, watches it, and has it removed.
//!
//! Docker makes the cgroup and sets the limits. We find that cgroup and measure it like one of our own.

mod logs;
mod watch;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags};
use serde_json::Value;

use self::logs::Logs;
use super::Context;
use super::tether::Tether;
use crate::channel::wait_for;
use crate::docker::{self, Applicant, Docker, DockerError, DockerSettings, Engine};
use crate::protocol::Order;
use crate::{Account, Ending, Launch, LaunchError, Limits, Outcome, Settings, Status};

struct Job<'a> {
    context: &'a Context,
    engine: Engine<'a>,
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
        Some(Engine { host: &self.docker.as_ref()?.host, node: &self.state_dir })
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
    let mut job =
        Job { context, engine, launch, tether, limits: launch.limits, is_stopped: false, is_created: false };
    let outcome = match job.run(settings, request) {
        Ok(outcome) => outcome,
        Err(_) if job.is_stopped => Ending::Stopped(Status::Signal(libc::SIGKILL)).into(),
        Err(error) => Ending::LaunchFailed(error).into(),
    };
    if let Some(Err(error)) = job.is_created.then(|| engine.remove(Some(launch.id))) {
        job.tether.warn(format!("Docker may still list {}: {error}", launch.id));
    }
    outcome
}

impl Job<'_> {
    fn run(&mut self, settings: &DockerSettings, request: &Docker) -> Result<Outcome, LaunchError> {
        let (context, launch, engine) = (self.context, self.launch, self.engine);
        let account = context.users.resolve(&launch.user)?;
        let gpus = (context.settings.gpu_major, &launch.gpus[..]);
        let applicant =
            Applicant { account: &account, daemon: &context.users.daemon, folders: &context.folders, gpus };
        let request = settings.admit(request, &applicant)?;
        let logs = Logs::open(context, launch, &account)?;
        let image = self.find_image(&request)?;
        let id = self.create(settings, &request, &account, &image)?;

        // Attached before it starts, so that no output is missed.
        let mut output =
            engine.send(&format!("POST /containers/{id}/attach?stream=1&stdout=1&stderr=1"), None)?;
        if let status @ 300.. = engine.status(&mut output)? {
            engine.rest(status, &output)?.or_refusal("attach to the container")?;
        }
        let action = if request.gpu_names.is_empty() {
            "start the container"
        } else {
            "start the container with its GPUs, for which it needs NVIDIA's Container Toolkit"
        };
        engine.call(&format!("POST /containers/{id}/start"), None)?.or_refusal(action)?;
        Ok(watch::watch(self, &id, output, logs))
    }

    fn find_image(&mut self, request: &Docker) -> Result<Value, DockerError> {
        let (engine, image) = (self.engine, &request.image);
        let inspect = || engine.call(&format!("GET /images/{image}/json"), None);
        let mut found = inspect()?;
        if found.status == 404 || request.always_pull {
            self.pull(image)?;
            found = inspect()?;
        }
        found.or_refusal(&format!("find the image {image:?}"))
    }

    /// Takes as long as it takes, unless the container is stopped. Hanging up cancels it.
    fn pull(&mut self, image: &str) -> Result<(), DockerError> {
        let (engine, action) = (self.engine, format!("pull the image {image:?}"));
        let connection = engine.send(&format!("POST /images/create?fromImage={image}"), None)?;
        let mut reply = UntilStopped { job: self, connection };
        if let status @ 300.. = engine.status(&mut reply)? {
            return engine.rest(status, reply)?.or_refusal(&action).map(drop);
        }
        for line in BufReader::new(reply).lines() {
            let progress = serde_json::from_str::<Value>(&line.map_err(|error| engine.unreachable(error))?);
            if let Some(message) = progress.unwrap_or_default()["error"].as_str() {
                return Err(DockerError::Refused { action, message: message.to_owned() });
            }
        }
        Ok(())
    }

    /// Returns Docker's id for it.
    fn create(
        &mut self,
        settings: &DockerSettings,
        request: &Docker,
        account: &Account,
        image: &Value,
    ) -> Result<String, DockerError> {
        let (engine, id) = (self.engine, self.launch.id);
        let mut body = docker::creation(self.launch, request, settings, account, image)?;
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

    /// Docker's cgroups are not beneath the node's, so each must keep within the node's caps by itself.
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

/// A reply that is read while the launcher's orders are taken.
struct UntilStopped<'a, 'b> {
    job: &'a mut Job<'b>,
    connection: File,
}

impl Read for UntilStopped<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.job.is_stopped {
            let sources = [self.connection.as_fd()].into_iter().chain(self.job.tether.fd());
            let mut fds: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            wait_for(&mut fds, None);
            let [has_reply, has_order] =
                [0, 1].map(|at| fds.get(at).is_some_and(|fd| !fd.revents().is_empty()));
            match self.job.tether.take_order(self.job.context, has_order) {
                Some(Order::Stop { .. }) => self.job.is_stopped = true,
                Some(Order::SetLimits(limits)) => self.job.limits = limits,
                _ if has_reply => return self.connection.read(buffer),
                _ => {}
            }
        }
        Err(io::Error::other("the container was stopped"))
    }
}
