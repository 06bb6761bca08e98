//! Reads S3's responses, and decides which failures are worth a retry.

use std::io;

use ureq::Body;
use ureq::http::{HeaderMap, Response, StatusCode};

use super::endpoint;
use crate::store::file::missing;

/// How one attempt at a request failed. No error holds the URL, whose signature would let its reader repeat
/// the request.
pub(super) enum Failure {
    Final(io::Error),
    Transient(io::Error),
    Throttled(io::Error),
    WrongRegion(io::Error, String),
}

/// The text of the first XML element called `name`, which must have no children.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Classifies an error response.
pub(super) fn classify_error(status: StatusCode, headers: &HeaderMap, body: &str) -> Failure {
    let code = element(body, "Code");
    let kind = match (status.as_u16(), code) {
        (404, None | Some("NoSuchKey")) => return Failure::Final(missing()),
        (400, _) => io::ErrorKind::InvalidInput,
        (403, _) => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    let mut why = format!("S3 says: {status}");
    why.extend([code, element(body, "Message")].into_iter().flatten().map(|text| format!(": {text:.300}")));
    let error = io::Error::new(kind, why);
    let region = headers.get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
    let region = region.or_else(|| element(body, "Region")).filter(|name| endpoint::is_plain_region(name));
    match (status.as_u16(), code, region) {
        (429 | 503, ..) | (_, Some("SlowDown" | "ThrottlingException" | "KMS.ThrottlingException"), _) => {
            Failure::Throttled(error)
        }
        (501 | 505, ..) => Failure::Final(error),
        (408 | 500.., ..) | (_, Some("RequestTimeout" | "InternalError" | "OperationAborted"), _) => {
            Failure::Transient(error)
        }
        (301 | 307 | 400, _, Some(region)) => Failure::WrongRegion(error, region.to_owned()),
        _ => Failure::Final(error),
    }
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn not_s3(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the answer is not S3's ({error}); check fs.s3a.endpoint"))
}
