//! Limits, in bytes, on the texts that callers give the core to keep.

use mohair_wire::proto::ApplicationSubmissionContext;
use prost::Message;

use crate::error::{Error, Result};

/// The limit on the name of a queue, a label, a host or a rack.
pub const NAME: usize = 1 << 10;
pub const URL: usize = 8 << 10;
/// Hive puts whole queries in an application's name.
const APPLICATION_NAME: usize = 64 << 10;
const ACL: usize = 32 << 10;
const SUBMISSION: usize = 32 << 20;

/// `what` names the text at the start of the error's message, as in "The tracking URL".
pub fn check(what: &'static str, text: &str, bytes_max: usize) -> Result<()> {
    check_size(what, text.len(), bytes_max)
}

fn check_size(what: &'static str, bytes: usize, bytes_max: usize) -> Result<()> {
    if bytes <= bytes_max {
        return Ok(());
    }
    Err(Error::TooLong { what, bytes, bytes_max })
}

pub fn check_submission(submitted: &ApplicationSubmissionContext) -> Result<()> {
    check_size("The submission", submitted.encoded_len(), SUBMISSION)?;
    check("The application's name", submitted.application_name(), APPLICATION_NAME)?;
    check("The queue's name", submitted.queue(), NAME)?;
    let of_master =
        submitted.am_container_resource_request.iter().map(|request| request.node_label_expression());
    of_master
        .chain([submitted.node_label_expression()])
        .try_for_each(|label| check("The label", label, NAME))?;
    let mut acls = submitted.am_container_spec.iter().flat_map(|spec| &spec.application_ac_ls);
    acls.try_for_each(|entry| check("An ACL of the application", entry.acl(), ACL))
}
