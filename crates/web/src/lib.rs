//! What the daemons' web ports have in common.
//!
//! A daemon lists its routes in a [`Router`], and serves it behind a [`Guard`]. Each [`Request`] then passes
//! the guard's checks, authentication, and its route's access function, before it reaches the handler.
//! `server.rs` has these steps in order.
//!
//! Hadoop's REST replies are [`Fields`], written as JSON or XML as the caller prefers. Every other reply is
//! one of the [`pages`], the [`Metrics`], or a streamed [`Body`].

mod authentication;
mod body;
mod client;
mod error;
mod fields;
mod guard;
mod markup;
mod metrics;
pub mod node_logs;
pub mod pages;
mod request;
mod router;
mod rules;
mod server;

pub use body::{Body, Opener, Part};
pub use client::{SendError, send, send_from};
pub use error::Error;
pub use fields::{Fields, Format, Value};
pub use guard::Guard;
pub use hyper::{Method, StatusCode, Uri, header};
pub use markup::{Escaped, segment};
pub use metrics::{DROPPED_LOG_LINES, Labels, Metrics};
pub use request::Request;
pub use router::{Rejection, Router, public};
pub use rules::Rules;

/// A request to another server.
pub type Outgoing<B = Body> = hyper::Request<B>;
pub type Response = hyper::Response<Body>;

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// The value of Hadoop's `...BuildVersion` fields. It starts with the version of Hadoop that clients may assume.
pub fn build_version() -> String {
    format!("{} from Mohair {}", mohair_wire::HADOOP_VERSION, env!("CARGO_PKG_VERSION"))
}

/// Makes a 200 reply. Browsers are told not to guess another type for it, and not to reuse it unchecked.
pub fn respond(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, header::HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, header::HeaderValue::from_static("no-cache"));
    response
}

/// Makes an empty reply with a `Location` header, such as a redirect.
pub fn point_to(status: StatusCode, location: &str) -> Result<Response, Error> {
    let response = hyper::Response::builder().status(status).header(header::LOCATION, location);
    response.body(Body::default()).map_err(|_| Error::bad_request(format!("{location:?} is not a URL")))
}
