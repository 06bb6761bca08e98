//! The two busy calls, read and written a field at a time. The bytes on the wire are the usual ones.
//!
//! This module is tuning. With the generated types, the load generator's one thread would be saturated before
//! the ResourceManager is.

use bytes::Bytes;
use mohair_model::{ContainerId, Exit, ExitCause};
use mohair_wire::fast_path::fields::{self, Value, WriteFields, pick};
use mohair_wire::fast_path::tags::{
    allocate_response, container, container_status, node_heartbeat_request, node_id, node_status,
};
use mohair_wire::fast_path::write_exit;
use mohair_wire::proto::{self, ContainerState, NodeAction, NodeHeartbeatRequest, NodeStatus};
use mohair_wire::{Method, methods};
use prost::Message;

pub static ALLOCATE: Method<Bytes, Bytes> = methods::ALLOCATE.raw();
pub static HEARTBEAT: Method<Bytes, Bytes> = methods::NODE_HEARTBEAT.raw();

/// About how many bytes a `ContainerStatus` takes on the wire, and how many the rest of a heartbeat does.
const STATUS_BYTES: usize = 48;
const HEARTBEAT_BYTES: usize = 160;

/// The fields of an `AllocateResponse` that an imaginary master needs.
#[derive(Debug, Default)]
pub struct AllocateReply<'a> {
    pub response_id: i32,
    pub grants: Vec<GrantedContainer<'a>>,
    pub exits: Vec<ContainerId>,
}

#[derive(Debug)]
pub struct GrantedContainer<'a> {
    pub id: ContainerId,
    pub host: &'a [u8],
    /// An encoded `Resource`.
    pub size: &'a [u8],
}

/// A heartbeat without its containers, which [`write`](Self::write) adds.
#[derive(Debug)]
pub struct Heartbeat {
    pub status: NodeStatus,
    pub rest: NodeHeartbeatRequest,
}

/// The fields of a `NodeHeartbeatResponse` that an imaginary node needs.
#[derive(Message)]
pub struct HeartbeatReply {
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

impl<'a> AllocateReply<'a> {
    pub fn read(reply: &'a [u8]) -> Option<Self> {
        let mut read = Self::default();
        fields::read(reply, |tag, value| {
            match tag {
                allocate_response::RESPONSE_ID => read.response_id = value.number()?,
                allocate_response::ALLOCATED_CONTAINERS => read.grants.push(GrantedContainer::read(value)?),
                allocate_response::COMPLETED_CONTAINER_STATUSES => {
                    let [id] = pick(value.bytes()?, [container_status::CONTAINER_ID])?;
                    read.exits.push(id?.container_id()?);
                }
                _ => {}
            }
            Some(())
        })?;
        Some(read)
    }
}

impl<'a> GrantedContainer<'a> {
    fn read(value: Value<'a>) -> Option<Self> {
        let [id, node, size] =
            pick(value.bytes()?, [container::ID, container::NODE_ID, container::RESOURCE])?;
        let [host] = pick(node?.bytes()?, [node_id::HOST])?;
        Some(Self { id: id?.container_id()?, host: host?.bytes()?, size: size?.bytes()? })
    }
}

impl Heartbeat {
    pub fn write(&self, ended: &[ContainerId], running: impl ExactSizeIterator<Item = ContainerId>) -> Bytes {
        let mut bytes = Vec::with_capacity(HEARTBEAT_BYTES + STATUS_BYTES * (ended.len() + running.len()));
        bytes.nested(node_heartbeat_request::NODE_STATUS, |bytes| {
            self.status.encode_raw(bytes);
            let exit = Exit::new(0, ExitCause::Exited, "");
            ended.iter().for_each(|&id| {
                bytes.nested(node_status::CONTAINERS_STATUSES, |status| write_exit(status, id, &exit))
            });
            for id in running {
                bytes.nested(node_status::CONTAINERS_STATUSES, |status| {
                    status.container_id(container_status::CONTAINER_ID, id);
                    status.number(container_status::STATE, ContainerState::CRunning as i32);
                });
            }
        });
        self.rest.encode_raw(&mut bytes);
        bytes.into()
    }
}
