//! What the table tells the task of a live container.

use mohair_isolate::Termination;
use mohair_model::{Allocation, ContainerId, Exit, ExitCause};
use tokio::sync::mpsc;

/// Something that a container's task has to act on. The first three are commands, which are in the journal
/// before they are sent. The last two are facts from the launcher.
#[derive(Debug)]
pub(crate) enum ContainerEvent {
    /// Stop the container, and report this exit.
    Stop(Exit),
    /// Apply the limits of this allocation.
    Resize(Allocation),
    /// Send this signal to the container.
    Signal(i32),
    /// The container has ended, and no process of it is left.
    Exited(Box<Termination>),
    /// The launcher has died and cannot be replaced, so no termination will come.
    LauncherLost,
}

/// One container's events, in the order in which they happened.
#[derive(Debug)]
pub(crate) struct ContainerEvents(mpsc::UnboundedReceiver<ContainerEvent>);

impl ContainerEvents {
    pub(super) fn channel() -> (mpsc::UnboundedSender<ContainerEvent>, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (sender, Self(receiver))
    }

    /// Waits for the next event. If the table has gone, no termination can come any more.
    pub(crate) async fn next(&mut self) -> ContainerEvent {
        self.0.recv().await.unwrap_or(ContainerEvent::LauncherLost)
    }
}

/// An exit whose cause says all there is to say.
pub(crate) fn plain_exit(id: ContainerId, status: i32, cause: ExitCause) -> Exit {
    Exit::new(status, cause, format!("Container {id} {cause}."))
}
