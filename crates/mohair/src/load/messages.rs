//! The two busy calls, with only the fields that the players use. The bytes on the wire are the usual ones.
//!
//! With the full types, this one thread would run out before the ResourceManager does.

use bytes::Bytes;
use mohair_wire::proto::{
    AllocateRequest, ContainerId, MasterKey, NodeHealthStatus, NodeHeartbeatResponse, NodeId, Resource,
};
use mohair_wire::{Method, methods};
use prost::Message;

pub static ALLOCATE: Method<AllocateRequest, Allocation> =
    Method::new(methods::ALLOCATE.protocol, methods::ALLOCATE.name);
pub static HEARTBEAT: Method<Heartbeat, NodeHeartbeatResponse> =
    Method::new(methods::NODE_HEARTBEAT.protocol, methods::NODE_HEARTBEAT.name);

#[derive(Message)]
pub struct Allocation {
    #[prost(int32, tag = "2")]
    pub response_id: i32,
    #[prost(message, repeated, tag = "3")]
    pub grants: Vec<Grant>,
    #[prost(message, repeated, tag = "4")]
    pub exits: Vec<Exit>,
}

#[derive(Message)]
pub struct Grant {
    #[prost(message, optional, tag = "1")]
    pub id: Option<ContainerId>,
    #[prost(message, required, tag = "2")]
    pub node: Host,
    #[prost(message, optional, tag = "4")]
    pub size: Option<Resource>,
}

#[derive(Message)]
pub struct Host {
    #[prost(bytes = "bytes", tag = "1")]
    pub host: Bytes,
}

#[derive(Message)]
pub struct Exit {
    #[prost(message, optional, tag = "1")]
    pub id: Option<ContainerId>,
}

#[derive(Message)]
pub struct Heartbeat {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    #[prost(message, optional, tag = "2")]
    pub container_key: Option<MasterKey>,
    #[prost(message, optional, tag = "3")]
    pub node_key: Option<MasterKey>,
}

#[derive(Message)]
pub struct Status {
    #[prost(message, required, tag = "1")]
    pub node: NodeId,
    #[prost(int32, required, tag = "2")]
    pub response_id: i32,
    /// Each is a `ContainerStatus`.
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub containers: Vec<Bytes>,
    #[prost(message, required, tag = "4")]
    pub health: NodeHealthStatus,
}
