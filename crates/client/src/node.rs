//! An ApplicationMaster's conversation with one node.

use std::time::Duration;

use mohair_model::{ContainerId, NodeId};
use mohair_wire::proto::{
    Container, ContainerExceptionMap, ContainerLaunchContext, ContainerStatus, GetContainerStatusesRequest,
    MohairCheckStartRequest, MohairCheckStartResponse, MohairReadOutputRequest, MohairReadOutputResponse,
    StartContainerRequest, StartContainersRequest, StopContainersRequest, Token,
};
use mohair_wire::{Channel, Login, RemoteError, methods};

use crate::{Error, LONG_POLL_MS};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to one NodeManager, through which a master starts, stops and follows its containers.
///
/// Get one from [`Master::node_of`](crate::Master::node_of). Clones share the connection.
#[derive(Clone, Debug)]
pub struct Node(Channel);

impl Node {
    /// Makes a connection that authenticates with `token`. [`Master::node_of`](crate::Master::node_of) finds
    /// the token by itself.
    pub fn new(id: &NodeId, token: Token) -> Self {
        Self(Channel::new(id, Login::Token(token)).with_retry_timeout(CONNECT_TIMEOUT))
    }

    /// Replaces the token in every clone, since one that follows a running container needs it to reconnect.
    pub(crate) fn renew(&self, token: Token) {
        self.0.renew(Login::Token(token));
    }

    /// The same connection, with every call tried only once.
    pub(crate) fn without_retries(self) -> Self {
        Self(self.0.with_retry_timeout(Duration::ZERO))
    }

    pub(crate) async fn reach(&self) -> Result<(), Error> {
        Ok(self.0.reach(methods::START_CONTAINERS.protocol).await?)
    }

    /// Returns the container's status, or `None` if the node never saw the container or it ended long ago.
    pub async fn status(&self, container: ContainerId) -> Result<Option<ContainerStatus>, Error> {
        let request = GetContainerStatusesRequest { container_id: vec![container.into()] };
        Ok(self.0.call(methods::GET_CONTAINER_STATUSES, &request).await?.status.pop())
    }

    /// Returns once the node has accepted the container. A failure to launch comes later, as its exit.
    pub async fn start(&self, container: &Container, launch: ContainerLaunchContext) -> Result<(), Error> {
        let start = StartContainerRequest {
            container_launch_context: Some(launch),
            container_token: container.container_token.clone(),
        };
        let request = StartContainersRequest { start_container_request: vec![start] };
        first_failure(self.0.call(methods::START_CONTAINERS, &request).await?.failed_requests)
    }

    /// Sends SIGTERM, and SIGKILL shortly after.
    pub async fn stop(&self, container: ContainerId) -> Result<(), Error> {
        let request = StopContainersRequest { container_id: vec![container.into()] };
        first_failure(self.0.call(methods::STOP_CONTAINERS, &request).await?.failed_requests)
    }

    /// Waits a few seconds for bytes past the offsets. The last reply carries the container's status.
    pub async fn read_output(
        &self,
        container: ContainerId,
        [stdout_offset, stderr_offset]: [u64; 2],
    ) -> Result<MohairReadOutputResponse, Error> {
        let request = MohairReadOutputRequest {
            container_id: Some(container.into()),
            stdout_offset: Some(stdout_offset),
            stderr_offset: Some(stderr_offset),
            wait_ms: Some(LONG_POLL_MS),
            bytes_max: None,
        };
        self.send_read_output(&request).await
    }

    pub(crate) async fn send_read_output(
        &self,
        request: &MohairReadOutputRequest,
    ) -> Result<MohairReadOutputResponse, Error> {
        let wait = Duration::from_millis(request.wait_ms().into());
        Ok(self.0.clone().for_long_polls(wait).call(methods::READ_OUTPUT, request).await?)
    }

    pub(crate) async fn check_start(
        &self,
        request: &MohairCheckStartRequest,
    ) -> Result<MohairCheckStartResponse, Error> {
        Ok(self.0.call(methods::CHECK_START, request).await?)
    }
}

fn first_failure(failures: Vec<ContainerExceptionMap>) -> Result<(), Error> {
    match failures.into_iter().next() {
        Some(failure) => Err(RemoteError::from(failure.exception.unwrap_or_default()).into()),
        None => Ok(()),
    }
}
