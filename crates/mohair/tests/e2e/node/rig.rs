//! A node under test, and the containers to give it.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerId, Exit, ExitCause, NodeId};
use mohair_wire::convert::required;
use mohair_wire::methods::{READ_OUTPUT, START_CONTAINERS, STOP_CONTAINERS};
use mohair_wire::proto::*;
use mohair_wire::{Channel, Login, Method, RemoteError};
use prost::Message;
use rustix::process::Signal;
use tokio::runtime::Runtime;

use super::manager::ScriptedManager;
use crate::support::{Finished, Run, Running, Site, skip, wait_for};

pub const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1_700_000_000_000, sequence: 1 };
pub const OTHER_APPLICATION: ApplicationId = ApplicationId { sequence: 2, ..APPLICATION };

/// A real NodeManager with a scripted ResourceManager. The test plays the ApplicationMaster: it builds a
/// container with [`NodeRig::script`], and gives it to [`NodeRig::start`] or [`NodeRig::run`].
pub struct NodeRig {
    /// The node is the first field, so that it stops while its manager and its directories are still there.
    pub node: Running,
    pub manager: Arc<ScriptedManager>,
    pub site: Site,
    containers: Cell<i64>,
    _runtime: Runtime,
}

/// A container that is yet to be signed and started.
#[derive(Clone)]
pub struct TestContainer {
    pub grant: ContainerTokenIdentifier,
    pub context: ContainerLaunchContext,
}

impl NodeRig {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        Self::at(Site::new(settings))
    }

    pub fn at(site: Site) -> Self {
        let command = site.mohair(&["nodemanager"]);
        Self::launch(site, command, ScriptedManager::new()).registered()
    }

    pub fn launch(site: Site, mut command: Command, manager: Arc<ScriptedManager>) -> Self {
        let address = site.conf().address("yarn.resourcemanager.resource-tracker.address", 0).unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.spawn(manager.clone().serve(address.value.to_string().parse().unwrap()));
        Self { node: command.start(), manager, site, containers: Cell::new(0), _runtime: runtime }
    }

    pub fn registered(mut self) -> Self {
        self.node.wait_for_line("has registered");
        self
    }

    pub fn stop_node(&mut self, signal: Signal) -> Finished {
        self.node.signal(signal);
        self.node.finish()
    }

    pub fn start_node_again(&mut self) {
        self.start_node_with(self.site.mohair(&["nodemanager"]));
    }

    pub fn start_node_with(&mut self, mut command: Command) {
        self.node = command.start();
        self.node.wait_for_line("has registered");
    }

    /// Whether the node enforces every limit with cgroups. If it does not, the test is skipped.
    #[track_caller]
    pub fn has_cgroups(&self) -> bool {
        let shortfall = self.registration().enforcement.unwrap().shortfall;
        shortfall.inspect(|shortfall| skip(&format!("the node {shortfall}"))).is_none()
    }

    pub fn registration(&self) -> RegisterNodeManagerRequest {
        self.manager.state().registrations.last().unwrap().clone()
    }

    pub fn id(&self) -> NodeId {
        required(&self.registration().node_id).unwrap()
    }

    /// A path in the node's one local directory.
    pub fn local(&self, path: impl AsRef<Path>) -> PathBuf {
        self.site.path().canonicalize().unwrap().join("nm-local-dir").join(path)
    }

    pub fn work_dir(&self, id: ContainerId) -> PathBuf {
        self.local(format!("usercache/ann/appcache/{}/{id}", id.application()))
    }

    pub fn log_dir(&self, id: ContainerId) -> PathBuf {
        self.site.path().canonicalize().unwrap().join(format!("logs/userlogs/{}/{id}", id.application()))
    }

    /// Writes a file of the test's own.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.site.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// A command as Hadoop's clients send it, from the user `ann`.
    pub fn hadoop(&self, command: &str) -> TestContainer {
        self.containers.set(self.containers.get() + 1);
        let grant = ContainerTokenIdentifier {
            container_id: Some(APPLICATION.attempt(1).container(0, self.containers.get()).into()),
            nm_host_addr: Some(self.id().to_string()),
            app_submitter: Some("ann".to_owned()),
            expiry_time_stamp: Some(i64::MAX),
            rm_identifier: Some(self.manager.state().identifier),
            ..Default::default()
        };
        let context = ContainerLaunchContext { command: vec![command.to_owned()], ..Default::default() };
        TestContainer { grant, context }.memory_mb(256)
    }

    /// A program as `mohair run` sends it.
    pub fn exec(&self, argv: &[&str]) -> TestContainer {
        let mut job = self.hadoop("");
        let argv = argv.iter().map(|arg| arg.to_string().into()).collect();
        job.context.exec = Some(MohairExec { argv, ..Default::default() });
        job
    }

    pub fn script(&self, script: &str) -> TestContainer {
        self.exec(&["sh", "-c", script])
    }

    pub fn sign(&self, grant: &ContainerTokenIdentifier) -> Token {
        let key = &self.manager.state().container_key;
        key.sign(&ContainerTokenIdentifier { master_key_id: Some(key.id()), ..grant.clone() }, String::new())
    }

    pub fn node_token(&self, attempt: AttemptId, node: &NodeId) -> Token {
        let key = &self.manager.state().node_key;
        let identifier = NmTokenIdentifier {
            app_attempt_id: Some(attempt.into()),
            node_id: Some(node.into()),
            app_submitter: None,
            key_id: Some(key.id()),
        };
        key.sign(&identifier, String::new())
    }

    /// Makes one call to the node, as the master of `attempt`.
    pub fn call<Request: Message, Response: Message + Default>(
        &self,
        attempt: AttemptId,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Response {
        let channel = Channel::new(self.id(), Login::Token(self.node_token(attempt, &self.id())));
        self.site.block_on(channel.call(method, request)).unwrap()
    }

    pub fn try_start(
        &self,
        attempt: AttemptId,
        token: Token,
        job: &TestContainer,
    ) -> Result<(), RemoteError> {
        let start = StartContainerRequest {
            container_launch_context: Some(job.context.clone()),
            container_token: Some(token),
        };
        let request = StartContainersRequest { start_container_request: vec![start] };
        first_failure(self.call(attempt, START_CONTAINERS, &request).failed_requests)
    }

    #[track_caller]
    pub fn start(&self, job: &TestContainer) -> ContainerId {
        self.try_start(job.id().attempt, self.sign(&job.grant), job).unwrap();
        job.id()
    }

    /// Starts a container, and waits for its first output.
    #[track_caller]
    pub fn start_and_read(&self, job: &TestContainer) -> (ContainerId, String) {
        (self.start(job), self.wait_for_stdout(job.id(), 0))
    }

    /// Waits for the next stdout of a container that must go on running.
    #[track_caller]
    pub fn wait_for_stdout(&self, id: ContainerId, offset: usize) -> String {
        wait_for("output", || {
            let reply = self.read(id, offset, 0);
            assert_eq!(reply.status, None);
            Some(String::from_utf8_lossy(reply.stdout()).into_owned()).filter(|text| !text.is_empty())
        })
    }

    pub fn stop(&self, attempt: AttemptId, id: ContainerId) -> Result<(), RemoteError> {
        let request = StopContainersRequest { container_id: vec![id.into()] };
        first_failure(self.call(attempt, STOP_CONTAINERS, &request).failed_requests)
    }

    pub fn read(
        &self,
        id: ContainerId,
        stdout_offset: usize,
        stderr_offset: usize,
    ) -> MohairReadOutputResponse {
        let request = MohairReadOutputRequest {
            bytes_max: None,
            container_id: Some(id.into()),
            stdout_offset: Some(stdout_offset as u64),
            stderr_offset: Some(stderr_offset as u64),
            wait_ms: Some(30_000),
        };
        self.call(id.attempt, READ_OUTPUT, &request)
    }

    /// Every status of a container that the manager has heard so far.
    pub fn statuses(&self, id: ContainerId) -> Vec<ContainerStatus> {
        let state = self.manager.state();
        let statuses = state.heartbeats.iter().flat_map(|beat| &beat.containers_statuses);
        statuses.filter(|status| status.container_id == Some(id.into())).cloned().collect()
    }

    /// Waits until the manager hears of the exit.
    #[track_caller]
    pub fn exit(&self, id: ContainerId) -> Exit {
        let at_registration = || {
            let listed = self.registration().container_statuses;
            let found = listed.into_iter().find(|status| status.container_id == Some(id.into()))?;
            Some(Exit::new(
                found.container_exit_status(),
                ExitCause::from_number(found.exit_cause?)?,
                found.diagnostics(),
            ))
        };
        let in_heartbeat = || self.statuses(id).iter().find_map(ContainerStatus::exit);
        wait_for(&format!("the exit of {id}"), || in_heartbeat().or_else(at_registration))
    }

    #[track_caller]
    pub fn run(&self, job: &TestContainer) -> Exit {
        self.exit(self.start(job))
    }

    /// Runs a container that must succeed, and returns its stdout.
    #[track_caller]
    pub fn output(&self, job: &TestContainer) -> String {
        let exit = self.run(job);
        assert_eq!((exit.status, &*exit.diagnostics), (0, ""));
        let name = if job.context.exec.is_some() { "stdout" } else { "prelaunch.out" };
        fs::read_to_string(self.log_dir(job.id()).join(name)).unwrap()
    }

    /// Sends `orders` in a heartbeat's reply, and returns once the node has carried them out.
    pub fn order(&self, orders: NodeHeartbeatResponse) {
        // A heartbeat is sent only after the reply to the one before it was obeyed.
        for orders in [orders, Default::default()] {
            self.manager.order(orders);
            wait_for("the node to take its orders", || (!self.manager.state().has_orders()).then_some(()));
        }
    }

    pub fn end_application(&self, id: ApplicationId) {
        self.order(NodeHeartbeatResponse { applications_to_cleanup: vec![id.into()], ..Default::default() });
    }
}

impl TestContainer {
    pub fn id(&self) -> ContainerId {
        required(&self.grant.container_id).unwrap()
    }

    pub fn memory_mb(mut self, memory_mb: i64) -> Self {
        self.grant.resource =
            Some(Resource { memory: Some(memory_mb), virtual_cores: Some(1), ..Default::default() });
        self
    }

    pub fn of(mut self, application: ApplicationId, user: &str) -> Self {
        self.grant.container_id = Some(ContainerId { attempt: application.attempt(1), ..self.id() }.into());
        self.grant.app_submitter = Some(user.to_owned());
        self
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.context.environment.push(StringStringMap { key: Some(name.into()), value: Some(value.into()) });
        self
    }

    pub fn resource(mut self, link: &str, resource: LocalResource) -> Self {
        self.context
            .local_resources
            .push(StringLocalResourceMap { key: Some(link.into()), value: Some(resource) });
        self
    }
}

pub fn file(path: &Path, visibility: LocalResourceVisibility) -> LocalResource {
    let url = Url { scheme: Some("file".into()), file: path.to_str().map(Into::into), ..Default::default() };
    LocalResource {
        resource: Some(url),
        timestamp: fs::metadata(path)
            .map(|metadata| metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000)
            .ok(),
        r#type: Some(LocalResourceType::File.into()),
        visibility: Some(visibility.into()),
        ..Default::default()
    }
}

pub fn archive(path: &Path, visibility: LocalResourceVisibility) -> LocalResource {
    LocalResource { r#type: Some(LocalResourceType::Archive.into()), ..file(path, visibility) }
}

pub fn first_failure(mut failures: Vec<ContainerExceptionMap>) -> Result<(), RemoteError> {
    failures.pop().map_or(Ok(()), |failure| Err(failure.exception.unwrap().into()))
}

#[track_caller]
pub fn wait_until_gone(path: &Path) {
    wait_for(&format!("{} to be deleted", path.display()), || path.symlink_metadata().is_err().then_some(()));
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is missing from: {text}"));
}
