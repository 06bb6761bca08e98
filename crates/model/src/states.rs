//! The states that clients see.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplicationState {
    /// In a queue; its master has not registered yet.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptState {
    /// Waiting for its master's container.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// It was registered before the ResourceManager restarted, and has not registered since.
    New,
    Running,
    Unhealthy,
    /// It takes no new containers, and leaves when its work is done.
    Decommissioning,
    /// An operator took it out.
    Decommissioned,
    /// It fell silent.
    Lost,
    /// It said goodbye.
    Shutdown,
}

impl NodeState {
    /// Whether it was given up or has gone. A `New` node is neither active nor gone.
    pub fn has_left(self) -> bool {
        matches!(self, Self::Decommissioned | Self::Lost | Self::Shutdown)
    }

    /// Whether the node is still registered.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Unhealthy | Self::Decommissioning)
    }
}
