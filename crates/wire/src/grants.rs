//! Writing an exit a field at a time.

use mohair_model::{ContainerId, Exit};
use prost::Message;

use crate::fields::Put;
use crate::proto::{ContainerState, MohairUsage};

/// The bytes of [`ContainerStatus::complete`](crate::proto::ContainerStatus::complete).
pub fn write_exit(status: &mut Vec<u8>, id: ContainerId, exit: &Exit) {
    status.container_id(1, id);
    status.number(2, ContainerState::CComplete as i32);
    status.bytes(3, exit.diagnostics.as_bytes());
    status.number(4, exit.status);
    status.number(10_000, exit.cause as i32);
    if let Some(usage) = exit.usage {
        status.nested(10_001, |bytes| MohairUsage::from(usage).encode_raw(bytes));
    }
}
