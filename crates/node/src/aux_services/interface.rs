//! What the node asks of an auxiliary service.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use mohair_model::ApplicationId;

use crate::application::Application;

/// One auxiliary service, as Hadoop's `AuxiliaryService`.
///
/// No method may block, because some are called while the container table is locked. A service reads an
/// application's files through [`Application::local_dirs`], which acts as the application's user.
pub(super) trait AuxService: Debug + Send + Sync {
    /// The name under which `yarn.nodemanager.aux-services` lists the service, and containers ask for it.
    fn name(&self) -> &str;

    /// The port that the service listens on.
    fn port(&self) -> u16;

    /// What masters are told in the reply to `startContainers`, and containers in `NM_AUX_SERVICE_<name>`.
    fn metadata(&self) -> Bytes;

    /// Reads the data that a container brings for this service, before the container is admitted. It returns
    /// the part that the node should store and pass to [`Self::start_application`], if there is any. An error
    /// refuses the container.
    fn read_data(&self, sent: Bytes) -> Result<Option<Bytes>, InvalidData>;

    /// Starts to serve an application. It is called again if a later container brings other `data`.
    fn start_application(&self, application: &Arc<Application>, data: &[u8]);

    /// Takes up an application after a restart of the node, with the `data` that it was last started with.
    fn recover(&self, application: &Arc<Application>, data: &[u8]) {
        self.start_application(application, data);
    }

    /// Forgets an application, whose files are about to be deleted. It may be one that was never started
    /// here.
    fn stop_application(&self, id: ApplicationId);
}

/// A container's data is not what its service takes.
#[derive(Debug)]
pub(super) struct InvalidData {
    /// What the data should have been, such as "a job token".
    pub expected: &'static str,
}
