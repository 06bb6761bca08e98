//! The states that clients see.

/// The states of Hadoop's `YarnApplicationState` that an application can have here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplicationState {
    /// The application is in a queue, and its master has not registered yet.
    Accepted,
    Running,
    Finished,
    Failed,
    Killed,
}

impl ApplicationState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Killed)
    }
}

/// The states of Hadoop's `YarnApplicationAttemptState` that an attempt can have here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptState {
    /// The attempt is waiting for its master's container.
    Scheduled,
    /// The master has a container, which is being started.
    Allocated,
    /// The master may register.
    Launched,
    Running,
    /// The master has unregistered, and has yet to exit.
    Finishing,
    Finished,
    Failed,
    Killed,
}

/// How an application ended, in its master's opinion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinalStatus {
    Undefined,
    Succeeded,
    Failed,
    Killed,
    Ended,
}

/// The states of Hadoop's `NodeState` that a node can have here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// The node was registered before the ResourceManager restarted, and has not registered since.
    New,
    Running,
    Unhealthy,
    /// The node takes no new containers, and leaves when its work is done.
    Decommissioning,
    /// An operator took the node out of the cluster.
    Decommissioned,
    /// The node was silent for longer than its expiry.
    Lost,
    /// The node unregistered itself.
    Shutdown,
}

impl NodeState {
    /// Whether the node has left the cluster or was given up. A `New` node has neither left nor is it active.
    pub fn has_left(self) -> bool {
        matches!(self, Self::Decommissioned | Self::Lost | Self::Shutdown)
    }

    /// Whether the node is still registered.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Unhealthy | Self::Decommissioning)
    }
}
