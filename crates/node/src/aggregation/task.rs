//! The part of an upload that runs in a helper process.

use std::os::unix::net::UnixStream;

use mohair_storage::{LogStore, Upload};
use serde::{Deserialize, Serialize};

use crate::clock::now;
use crate::helper::{HelperError, HelperTask, ReportedError};

#[derive(Serialize, Deserialize)]
pub(crate) enum UploadTask {
    /// Makes the store's root directory, as the daemon's user.
    MakeRoot(LogStore),
    /// Uploads one application's logs, as its user.
    Upload { store: LogStore, application: String, upload: Upload },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum UploadError {
    #[error(transparent)]
    Helper(#[from] HelperError),
    #[error(transparent)]
    InHelper(#[from] ReportedError),
}

impl HelperTask for UploadTask {
    const ARGUMENT: &str = "--internal-upload";
    type Reply = ();

    fn perform(self, relay: Option<UnixStream>) -> Result<(), ReportedError> {
        // Directories must be created with their final mode. Setting it afterwards would clear the setgid
        // bit.
        rustix::process::umask(rustix::fs::Mode::empty());
        let result = match self {
            Self::MakeRoot(store) => store.make_root(),
            Self::Upload { store, application, upload } => {
                let id = application.parse().map_err(ReportedError::new)?;
                store.through(relay).upload(id, &upload, now().0)
            }
        };
        result.map_err(ReportedError::new)
    }
}
