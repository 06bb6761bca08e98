//! A container as the ResourceManager, masters and web pages are told of it.

use std::sync::Arc;

use mohair_model::{Allocation, ContainerId, Exit, ResourceTypes, Usage};
use mohair_wire::proto::{self, ContainerState, ContainerSubState};
use tokio::sync::watch;

use crate::logs::ContainerLogs;

/// A copy of one container's entry in the table.
#[derive(Clone, Debug)]
pub(crate) struct ContainerReport {
    pub id: ContainerId,
    /// This is `None` if the container never arrived, or its exit has been acknowledged.
    pub allocation: Option<Allocation>,
    pub phase: Phase,
}

#[derive(Clone, Debug)]
pub(crate) enum Phase {
    /// The container's directories and files are being made ready.
    Preparing,
    /// The container has been launched. Its usage is known from the first sample on.
    Running(Option<Usage>),
    Ended(Exit),
}

/// Where to find a container's output.
#[derive(Debug)]
pub(crate) enum OutputSource {
    /// The channel gets the logs at the launch, and is closed at the end.
    Live(watch::Receiver<Option<Arc<ContainerLogs>>>),
    Ended(Exit, Option<ContainerLogs>),
}

impl ContainerReport {
    /// The status for a heartbeat or a master.
    pub(crate) fn status(&self, types: &ResourceTypes) -> proto::ContainerStatus {
        let live = |usage: Option<_>| proto::ContainerStatus {
            container_id: Some(self.id.into()),
            state: Some(ContainerState::CRunning.into()),
            diagnostics: Some(String::new()),
            usage: usage.map(proto::MohairUsage::from),
            ..Default::default()
        };
        let (status, sub_state) = match &self.phase {
            Phase::Preparing => (live(None), ContainerSubState::CssScheduled),
            Phase::Running(usage) => (live(*usage), ContainerSubState::CssRunning),
            Phase::Ended(exit) => {
                (proto::ContainerStatus::complete(self.id, exit), ContainerSubState::CssDone)
            }
        };
        let size = self.allocation.as_ref().map(|allocation| &allocation.size.charged);
        proto::ContainerStatus {
            capability: size.map(|size| proto::Resource::new(size, types)),
            container_sub_state: Some(sub_state.into()),
            ..status
        }
    }

    /// The status for a registration, from which a restarted ResourceManager recovers the container.
    pub(crate) fn recovery_status(&self, types: &ResourceTypes) -> proto::NmContainerStatus {
        let status = self.status(types);
        let allocation = match &self.allocation {
            Some(allocation) => proto::NmContainerStatus::of(allocation, types),
            // Hadoop reads the size and the priority even of a container that never started.
            None => proto::NmContainerStatus {
                resource: Some(proto::Resource::default()),
                priority: Some(0.into()),
                ..Default::default()
            },
        };
        proto::NmContainerStatus {
            container_id: status.container_id,
            container_state: status.state,
            container_exit_status: Some(status.exit_status()),
            diagnostics: status.diagnostics,
            exit_cause: status.exit_cause,
            usage: status.usage,
            ..allocation
        }
    }
}
