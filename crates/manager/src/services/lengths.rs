//! How long the texts may be that callers give the core to keep.

use mohair_wire::proto::ApplicationSubmissionContext;
use mohair_wire::{Exception, RemoteError};
use prost::Message;

/// Of a queue, a label, a host or a rack.
pub const NAME: usize = 1 << 10;
pub const URL: usize = 8 << 10;
/// Hive puts whole queries there.
const APPLICATION_NAME: usize = 64 << 10;
const ACL: usize = 32 << 10;
const SUBMISSION: usize = 32 << 20;

/// `what` starts the sentence of the refusal.
pub fn check(what: &str, text: &str, bytes_max: usize) -> Result<(), RemoteError> {
    check_size(what, text.len(), bytes_max)
}

fn check_size(what: &str, bytes: usize, bytes_max: usize) -> Result<(), RemoteError> {
    if bytes <= bytes_max {
        return Ok(());
    }
    Err(Exception::Yarn.with(format!("{what} has {bytes} bytes, and the limit is {bytes_max}; shorten it")))
}

pub fn check_submission(submitted: &ApplicationSubmissionContext) -> Result<(), RemoteError> {
    check_size("The submission", submitted.encoded_len(), SUBMISSION)?;
    check("The application's name", submitted.application_name(), APPLICATION_NAME)?;
    check("The queue's name", submitted.queue(), NAME)?;
    let of_master = submitted.am_container_resource_request.iter().map(|it| it.node_label_expression());
    of_master.chain([submitted.node_label_expression()]).try_for_each(|it| check("The label", it, NAME))?;
    let mut acls = submitted.am_container_spec.iter().flat_map(|spec| &spec.application_ac_ls);
    acls.try_for_each(|entry| check("An ACL of the application", entry.acl(), ACL))
}
