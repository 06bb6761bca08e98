//! Writing the lists of grants and exits in the replies to masters and nodes, which may hold thousands.

use mohair_model::{ContainerId, Exit, NodeId};
use prost::Message;

use crate::Parts;
use crate::fields::Put;
use crate::proto::{
    AllocateResponse, Container, ContainerState, ContainerTokenIdentifier, MohairUsage, NodeHeartbeatResponse,
};
use crate::token::{Identifier, Key};

/// Containers that differ only in their ids and their nodes. What they share is encoded once.
#[derive(Debug)]
pub struct AlikeGrants {
    container: Vec<u8>,
    identifier: Vec<u8>,
    key: Key,
}

/// What sets one of them apart.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub id: ContainerId,
    pub node: &'a NodeId,
    pub http_port: u16,
}

impl AlikeGrants {
    /// Both messages leave out the id, the addresses and the token. `identifier` must name `key`.
    pub fn new(container: &Container, identifier: &ContainerTokenIdentifier, key: &Key) -> Self {
        Self {
            container: container.encode_to_vec(),
            identifier: identifier.encode_to_vec(),
            key: key.clone(),
        }
    }

    /// One of them, for a message that is not written in parts.
    pub fn container(&self, place: Place<'_>) -> Container {
        let mut bytes = Vec::new();
        self.write(place, &mut bytes);
        Container::decode(&bytes[..]).expect("it was just written")
    }

    fn write(&self, Place { id, node, http_port }: Place<'_>, container: &mut Vec<u8>) {
        let start = container.len();
        container.container_id(1, id);
        let written_id = start..container.len();
        container.nested(2, |node_id| {
            node_id.bytes(1, node.host.as_bytes());
            node_id.number(2, node.port);
        });
        container.nested(3, |text| write_address(text, &node.host, http_port));
        container.nested(6, |token| {
            let mut password = Default::default();
            // Hadoop's nodes check the password against their own encoding, so the fields must be in order.
            token.nested(1, |identifier| {
                let start = identifier.len();
                identifier.extend_from_within(written_id);
                identifier.nested(2, |text| write_address(text, &node.host, node.port));
                identifier.extend_from_slice(&self.identifier);
                password = self.key.digest(&identifier[start..]);
            });
            token.bytes(2, &password);
            token.bytes(3, ContainerTokenIdentifier::KIND.as_bytes());
            token.nested(4, |text| write_address(text, &node.host, node.port));
        });
        container.extend_from_slice(&self.container);
    }
}

fn write_address(text: &mut Vec<u8>, host: &str, port: u16) {
    text.extend_from_slice(host.as_bytes());
    text.push(b':');
    text.extend_from_slice(itoa::Buffer::new().format(port).as_bytes());
}

impl Parts<AllocateResponse> {
    pub fn add_grant(&mut self, alike: &AlikeGrants, place: Place<'_>) {
        self.bytes.nested(3, |container| alike.write(place, container));
    }

    pub fn add_exit(&mut self, id: ContainerId, exit: &Exit) {
        self.bytes.nested(4, |status| write_exit(status, id, exit));
    }
}

impl Parts<NodeHeartbeatResponse> {
    /// The node may forget these exits.
    pub fn add_acknowledged(&mut self, ids: &[ContainerId]) {
        ids.iter().for_each(|&id| self.bytes.container_id(9, id));
    }
}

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
