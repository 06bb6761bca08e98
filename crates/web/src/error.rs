//! Errors, and the replies that they become.

use hyper::StatusCode;
use mohair_auth::Denied;
use mohair_model::InvalidId;
use mohair_wire::{Exception, RemoteError};

use crate::pages::Frame;
use crate::{Format, Response, fields};

/// What a handler fails with. The server writes it as the `RemoteException` that Hadoop's clients parse for a
/// REST request, and as a page for any other.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub status: StatusCode,
    pub message: String,
}

impl Error {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn to_document(&self, format: Format) -> Response {
        let name = match self.status {
            StatusCode::NOT_FOUND => "NotFoundException",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "ForbiddenException",
            status if status.is_client_error() => "BadRequestException",
            _ => "WebAppException",
        };
        let exception = fields! {
            "exception": name,
            "message": &self.message,
            "javaClassName": format!("org.apache.hadoop.yarn.webapp.{name}"),
        };
        let mut response = format.wrapped("RemoteException", exception);
        *response.status_mut() = self.status;
        response
    }

    pub(crate) fn to_page(&self) -> Response {
        Frame::default().refusal(self)
    }
}

impl From<RemoteError> for Error {
    fn from(RemoteError { exception, message }: RemoteError) -> Self {
        let status = match exception {
            Exception::AccessControl => StatusCode::FORBIDDEN,
            Exception::ApplicationNotFound | Exception::AttemptNotFound | Exception::ContainerNotFound => {
                StatusCode::NOT_FOUND
            }
            Exception::Retriable | Exception::Standby => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, message }
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        Self::forbidden(denied)
    }
}

impl From<InvalidId> for Error {
    fn from(error: InvalidId) -> Self {
        Self::bad_request(error)
    }
}
