//! Why a container cannot have the runtime that it asks for.

use std::path::PathBuf;

use mohair_model::Origin;

use crate::container::spec::SpecError;
use crate::settings::NoDocker;

/// The variable that names a container's runtime.
pub(super) const RUNTIME: &str = "YARN_CONTAINER_RUNTIME_TYPE";
/// How the names begin of the variables that configure Docker.
pub(super) const PREFIX: &str = "YARN_CONTAINER_RUNTIME_DOCKER_";

/// Each message completes "could not be launched: ...". An `Origin` is the setting that forbids the request.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RuntimeError {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error("it asks for the runtime {name:?} in {RUNTIME}, and there are only default and docker")]
    UnknownRuntime { name: String },
    #[error("it asks for Docker in {RUNTIME}, and on this node {0}")]
    NoDocker(NoDocker),
    #[error("it names no runtime in {RUNTIME}, and default is not listed in {0}")]
    NoPlainProcesses(Origin),
    #[error("this node runs nothing outside Docker but the master of `mohair run`")]
    OnlyDocker,
    #[error("it asks for Docker, and names no image in {PREFIX}IMAGE")]
    NoImage,
    #[error("{PREFIX}SERVICE_MODE is not supported")]
    ServiceMode,
    #[error("{item:?} in {PREFIX}{suffix} is not {form}")]
    Malformed { item: String, suffix: &'static str, form: &'static str },
    #[error("the Docker {kind} {name:?} is not listed in {origin}")]
    NotListed { kind: &'static str, name: String, origin: Origin },
    #[error("the mount of {0:?} names neither an absolute path nor one of its local resources")]
    MountOutside(PathBuf),
    #[error("the host's PID namespace is not allowed by {0}")]
    HostPidNamespace(Origin),
    #[error("privileged containers are not allowed by {0}")]
    Privileged(Origin),
    #[error("{user:?} may not run privileged containers, by {origin}")]
    PrivilegedUser { user: String, origin: Origin },
}
