//! The two busy calls, read and written a field at a time. The bytes on the wire are the usual ones.
//!
//! With the full types, this one thread would run out before the ResourceManager does.

use bytes::Bytes;
use mohair_model::{ContainerId, Exit, ExitCause};
use mohair_wire::fields::{self, Put, Value, pick};
use mohair_wire::proto::{self, ContainerState, NodeAction, NodeHeartbeatRequest, NodeStatus};
use mohair_wire::{Method, methods, write_exit};
use prost::Message;

pub static ALLOCATE: Method<Bytes, Bytes> = methods::ALLOCATE.raw();
pub static HEARTBEAT: Method<Bytes, Bytes> = methods::NODE_HEARTBEAT.raw();

/// About what a `ContainerStatus` takes, and what the rest of a heartbeat does.
const STATUS_BYTES: usize = 48;
const HEARTBEAT_BYTES: usize = 160;

/// Of an `AllocateResponse`.
#[derive(Debug, Default)]
pub struct Allocation<'a> {
    pub response_id: i32,
    pub grants: Vec<Grant<'a>>,
    pub exits: Vec<ContainerId>,
}

#[derive(Debug)]
pub struct Grant<'a> {
    pub id: ContainerId,
    pub host: &'a [u8],
    /// A `Resource`.
    pub size: &'a [u8],
}

/// All but the containers.
#[derive(Debug)]
pub struct Heartbeat {
    pub status: NodeStatus,
    pub rest: NodeHeartbeatRequest,
}

/// Of a `NodeHeartbeatResponse`.
#[derive(Message)]
pub struct Orders {
    #[prost(int32, tag = "1")]
    pub response_id: i32,
    #[prost(enumeration = "NodeAction", tag = "4")]
    pub action: i32,
    #[prost(message, repeated, tag = "5")]
    pub stops: Vec<proto::ContainerId>,
    #[prost(int64, tag = "7")]
    pub interval_ms: i64,
    #[prost(string, tag = "8")]
    pub diagnostics: String,
}

impl<'a> Allocation<'a> {
    pub fn read(reply: &'a [u8]) -> Option<Self> {
        let mut allocation = Self::default();
        fields::read(reply, |tag, value| {
            match tag {
                2 => allocation.response_id = value.number()?,
                3 => allocation.grants.push(Grant::read(value)?),
                4 => allocation.exits.push(pick(value.bytes()?, [1])?[0]?.container_id()?),
                _ => {}
            }
            Some(())
        })?;
        Some(allocation)
    }
}

impl<'a> Grant<'a> {
    fn read(container: Value<'a>) -> Option<Self> {
        let [id, node, size] = pick(container.bytes()?, [1, 2, 4])?;
        let [host] = pick(node?.bytes()?, [1])?;
        Some(Self { id: id?.container_id()?, host: host?.bytes()?, size: size?.bytes()? })
    }
}

impl Heartbeat {
    pub fn write(&self, ended: &[ContainerId], running: impl ExactSizeIterator<Item = ContainerId>) -> Bytes {
        let mut bytes = Vec::with_capacity(HEARTBEAT_BYTES + STATUS_BYTES * (ended.len() + running.len()));
        bytes.nested(1, |bytes| {
            self.status.encode_raw(bytes);
            let exit = Exit::new(0, ExitCause::Exited, "");
            ended.iter().for_each(|&id| bytes.nested(3, |status| write_exit(status, id, &exit)));
            for id in running {
                bytes.nested(3, |status| {
                    status.container_id(1, id);
                    status.number(2, ContainerState::CRunning as i32);
                });
            }
        });
        self.rest.encode_raw(&mut bytes);
        bytes.into()
    }
}
