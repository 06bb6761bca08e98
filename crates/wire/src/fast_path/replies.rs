//! Writing the lists of grants and exits in the replies to masters and nodes, which may hold thousands.

use mohair_model::{Allocation, ContainerId, Exit};
use prost::Message;

use super::fields::WriteFields;
use super::tags;
use crate::Parts;
use crate::proto::{
    AllocateResponse, Container, ContainerState, ContainerTokenIdentifier, MohairUsage, NodeHeartbeatResponse,
};
use crate::token::{Identifier, Key};

/// The encoded fields that a run of allocations share, when they differ only in their ids and their nodes.
#[derive(Debug)]
pub struct GrantTemplate {
    container: Vec<u8>,
    identifier: Vec<u8>,
    key: Key,
}

impl GrantTemplate {
    /// Takes the two messages of any one allocation in the run. `identifier` must name `key`.
    pub fn new(container: Container, identifier: ContainerTokenIdentifier, key: &Key) -> Self {
        let container = Container {
            id: None,
            node_id: None,
            node_http_address: None,
            container_token: None,
            ..container
        };
        let identifier = ContainerTokenIdentifier { container_id: None, nm_host_addr: None, ..identifier };
        Self {
            container: container.encode_to_vec(),
            identifier: identifier.encode_to_vec(),
            key: key.clone(),
        }
    }

    /// Whether two allocations can share a template.
    pub fn fits_both(one: &Allocation, other: &Allocation) -> bool {
        // The pattern names every field, so that a new one cannot be forgotten here.
        let Allocation {
            id: _,
            node: _,
            http_port: _,
            user,
            size,
            priority,
            request_id,
            is_master,
            version,
            created,
            token_expires,
        } = one;
        *user == other.user
            && *size == other.size
            && *priority == other.priority
            && *request_id == other.request_id
            && *is_master == other.is_master
            && *version == other.version
            && *created == other.created
            && *token_expires == other.token_expires
    }

    /// Appends the fields of the allocation's `Container`, with its signed token.
    pub fn write(&self, allocation: &Allocation, container: &mut Vec<u8>) {
        let node = &allocation.node;
        // The id has the same tag in both messages, so its bytes are written once and copied.
        const { assert!(tags::container::ID == tags::container_token_identifier::CONTAINER_ID) };
        let start = container.len();
        container.container_id(tags::container::ID, allocation.id);
        let written_id = start..container.len();
        container.nested(tags::container::NODE_ID, |node_id| {
            node_id.bytes(tags::node_id::HOST, node.host.as_bytes());
            node_id.number(tags::node_id::PORT, node.port);
        });
        container.nested(tags::container::NODE_HTTP_ADDRESS, |text| {
            write_address(text, &node.host, allocation.http_port)
        });
        container.nested(tags::container::CONTAINER_TOKEN, |token| {
            let mut password = Default::default();
            // Hadoop's nodes check the password against their own encoding, so the fields must be in order.
            token.nested(tags::token::IDENTIFIER, |identifier| {
                let start = identifier.len();
                identifier.extend_from_within(written_id);
                identifier.nested(tags::container_token_identifier::NM_HOST_ADDR, |text| {
                    write_address(text, &node.host, node.port)
                });
                identifier.extend_from_slice(&self.identifier);
                password = self.key.digest(&identifier[start..]);
            });
            token.bytes(tags::token::PASSWORD, &password);
            token.bytes(tags::token::KIND, ContainerTokenIdentifier::KIND.as_bytes());
            token.nested(tags::token::SERVICE, |text| write_address(text, &node.host, node.port));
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
    pub fn add_grant(&mut self, template: &GrantTemplate, allocation: &Allocation) {
        self.bytes.nested(tags::allocate_response::ALLOCATED_CONTAINERS, |container| {
            template.write(allocation, container)
        });
    }

    pub fn add_exit(&mut self, id: ContainerId, exit: &Exit) {
        self.bytes.nested(tags::allocate_response::COMPLETED_CONTAINER_STATUSES, |status| {
            write_exit(status, id, exit)
        });
    }
}

impl Parts<NodeHeartbeatResponse> {
    /// Adds the exits that the node may forget.
    pub fn add_acknowledged(&mut self, ids: &[ContainerId]) {
        ids.iter().for_each(|&id| {
            self.bytes.container_id(tags::node_heartbeat_response::CONTAINERS_TO_BE_REMOVED_FROM_NM, id)
        });
    }
}

/// Appends the same bytes as [`ContainerStatus::complete`](crate::proto::ContainerStatus::complete).
pub fn write_exit(status: &mut Vec<u8>, id: ContainerId, exit: &Exit) {
    use tags::container_status::{CONTAINER_ID, DIAGNOSTICS, EXIT_CAUSE, EXIT_STATUS, STATE, USAGE};
    status.container_id(CONTAINER_ID, id);
    status.number(STATE, ContainerState::CComplete as i32);
    status.bytes(DIAGNOSTICS, exit.diagnostics.as_bytes());
    status.number(EXIT_STATUS, exit.status);
    status.number(EXIT_CAUSE, exit.cause as i32);
    if let Some(usage) = exit.usage {
        status.nested(USAGE, |bytes| MohairUsage::from(usage).encode_raw(bytes));
    }
}
