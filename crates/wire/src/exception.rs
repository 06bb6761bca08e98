//! Errors as they cross the wire. Java clients rebuild the named class, and act on it.

use mohair_auth::Denied;

use crate::proto::SerializedException;

macro_rules! exceptions {
    ($($(#[$doc:meta])* $variant:ident = $class:literal,)*) => {
        /// The Java classes that clients tell apart.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Exception { $($(#[$doc])* $variant,)* }

        impl Exception {
            pub fn class_name(self) -> &'static str {
                match self { $(Self::$variant => concat!("org.apache.hadoop.", $class),)* }
            }

            /// An unknown class becomes [`Exception::Yarn`], as it does in Java.
            pub fn from_class_name(name: &str) -> Self {
                match name.strip_prefix("org.apache.hadoop.") {
                    $(Some($class) => Self::$variant,)*
                    _ => Self::Yarn,
                }
            }
        }
    };
}

exceptions! {
    /// Stands for any permanent error. `IOException` is never sent, because clients retry it for fifteen minutes.
    Yarn = "yarn.exceptions.YarnException",
    AccessControl = "security.AccessControlException",
    InvalidToken = "security.token.SecretManager$InvalidToken",
    Retriable = "ipc.RetriableException",
    Standby = "ipc.StandbyException",
    Unhealthy = "ha.HealthCheckFailedException",
    TransitionFailed = "ha.ServiceFailedException",
    RpcServer = "ipc.RpcServerException",
    VersionMismatch = "ipc.RPC$VersionMismatch",
    NoSuchMethod = "ipc.RpcNoSuchMethodException",
    NoSuchProtocol = "ipc.RpcNoSuchProtocolException",
    /// A client that gets this just after a submission submits again.
    ApplicationNotFound = "yarn.exceptions.ApplicationNotFoundException",
    /// A master that gets this shuts down.
    AttemptNotFound = "yarn.exceptions.ApplicationAttemptNotFoundException",
    ContainerNotFound = "yarn.exceptions.ContainerNotFoundException",
    /// A master that gets this registers again, and resends its asks.
    MasterNotRegistered = "yarn.exceptions.ApplicationMasterNotRegisteredException",
    InvalidMasterRequest = "yarn.exceptions.InvalidApplicationMasterRequestException",
    InvalidResourceRequest = "yarn.exceptions.InvalidResourceRequestException",
    InvalidBlacklist = "yarn.exceptions.InvalidResourceBlacklistRequestException",
    InvalidRelease = "yarn.exceptions.InvalidContainerReleaseException",
    InvalidContainer = "yarn.exceptions.InvalidContainerException",
    InvalidAuxService = "yarn.exceptions.InvalidAuxServiceException",
    /// A client that gets this waits and tries again.
    NodeNotReady = "yarn.exceptions.NMNotYetReadyException",
    FeatureNotEnabled = "yarn.exceptions.YARNFeatureNotEnabledException",
}

/// An error that a server sends in place of a reply, like Hadoop's `RemoteException`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RemoteError {
    pub exception: Exception,
    pub message: String,
}

impl Exception {
    pub fn with(self, message: impl ToString) -> RemoteError {
        RemoteError { exception: self, message: message.to_string() }
    }
}

impl From<Denied> for RemoteError {
    fn from(denied: Denied) -> Self {
        Exception::AccessControl.with(denied)
    }
}

impl From<RemoteError> for SerializedException {
    fn from(error: RemoteError) -> Self {
        let class_name = Some(error.exception.class_name().to_owned());
        Self { message: Some(error.message), trace: None, class_name }
    }
}

impl From<SerializedException> for RemoteError {
    fn from(error: SerializedException) -> Self {
        Exception::from_class_name(error.class_name()).with(error.message())
    }
}
