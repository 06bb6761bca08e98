//! Why a container never ran.

use std::io;
use std::sync::Arc;

use mohair_isolate::FileError;

use super::docker::{GpuServiceError, RuntimeError};
use super::spec::SpecError;
use crate::application::DirError;
use crate::gpu::AssignError;
use crate::health::Unhealthy;
use crate::localization::DownloadError;

/// A failure between a container's admission and its launch. Each message completes "could not be launched:
/// ...".
#[derive(Debug, thiserror::Error)]
pub(super) enum LaunchFailure {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    ApplicationDirs(#[from] DirError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Download(#[from] Arc<DownloadError>),
    #[error(transparent)]
    Gpus(#[from] AssignError),
    #[error(transparent)]
    GpuService(#[from] GpuServiceError),
    #[error(transparent)]
    Unhealthy(#[from] Unhealthy),
    #[error(transparent)]
    Journal(io::Error),
}

impl LaunchFailure {
    /// The failed operation on one of the node's own disks, if that is the cause.
    pub(super) fn file_error(&self) -> Option<&FileError> {
        match self {
            Self::File(error) | Self::ApplicationDirs(DirError::File(error)) => Some(error),
            _ => None,
        }
    }
}
