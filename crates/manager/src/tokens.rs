//! The ResourceManager's keys, and the tokens that it signs with them.

use mohair_lifecycle::Lease;
use mohair_model::{AttemptId, NodeId, ResourceTypes, Timestamp};
use mohair_wire::proto::{
    AmrmTokenIdentifier, Container, ContainerTokenIdentifier, ContainerType, ExecutionType, MasterKey,
    NmToken, NmTokenIdentifier, Resource, Token,
};
use mohair_wire::token::Key;

#[derive(Debug)]
pub struct Tokens {
    pub master_key: Key,
    pub node_key: Key,
    pub container_key: Key,
    /// Nodes refuse containers granted by an earlier run.
    pub manager_id: i64,
    types: ResourceTypes,
}

/// The keys as they are stored, so that tokens outlive a restart. Of each kind, the last signs.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub struct StoredKeys {
    #[prost(message, repeated, tag = "1")]
    master: Vec<MasterKey>,
    #[prost(message, repeated, tag = "2")]
    node: Vec<MasterKey>,
    #[prost(message, repeated, tag = "3")]
    container: Vec<MasterKey>,
}

impl StoredKeys {
    /// Makes a key of each kind that has none.
    pub fn complete(&mut self) {
        for keys in [&mut self.master, &mut self.node, &mut self.container] {
            if keys.is_empty() {
                keys.push((&Key::generate()).into());
            }
        }
    }
}

impl std::fmt::Debug for StoredKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StoredKeys")
    }
}

impl Tokens {
    pub fn new(keys: &StoredKeys, started: Timestamp, types: ResourceTypes) -> Self {
        let [master_key, node_key, container_key] = [&keys.master, &keys.node, &keys.container]
            .map(|keys| keys.last().map_or_else(Key::generate, Key::from));
        Self { master_key, node_key, container_key, manager_id: started.0, types }
    }

    /// Lets a master call the ResourceManager. The master fills in the service.
    pub fn for_master(&self, attempt: AttemptId) -> Token {
        let key = &self.master_key;
        key.sign(
            &AmrmTokenIdentifier { app_attempt_id: Some(attempt.into()), key_id: Some(key.id()) },
            String::new(),
        )
    }

    /// Lets a master call one node.
    pub fn for_node(&self, attempt: AttemptId, node: &NodeId, user: &str) -> NmToken {
        let identifier = NmTokenIdentifier {
            app_attempt_id: Some(attempt.into()),
            node_id: Some(node.into()),
            app_submitter: Some(user.to_owned()),
            key_id: Some(self.node_key.id()),
        };
        NmToken { node_id: Some(node.into()), token: Some(self.node_key.sign(&identifier, node.to_string())) }
    }

    /// A container, with the token that starts it. The same lease always gives the same bytes.
    pub fn container(&self, lease: &Lease) -> Container {
        let (node, resource) = (lease.node.to_string(), Some(Resource::new(&lease.size, &self.types)));
        let kind = if lease.is_master { ContainerType::ApplicationMaster } else { ContainerType::Task };
        let identifier = ContainerTokenIdentifier {
            container_id: Some(lease.id.into()),
            nm_host_addr: Some(node.clone()),
            app_submitter: Some(lease.user.to_string()),
            resource: resource.clone(),
            expiry_time_stamp: Some(lease.expires.0),
            master_key_id: Some(self.container_key.id()),
            rm_identifier: Some(self.manager_id),
            priority: Some(lease.priority.into()),
            creation_time: Some(lease.created.0),
            node_label_expression: None,
            container_type: Some(kind.into()),
            execution_type: Some(ExecutionType::Guaranteed.into()),
            version: Some(lease.version),
            allocation_request_id: Some(lease.request_id),
            cpu_weight_milli: Some(lease.cpu_weight_milli)
                .filter(|&milli| milli != lease.size.vcores_milli()),
            ycus: lease.ycus.map(i64::from),
            asked: (lease.asked != lease.size).then(|| Resource::new(&lease.asked, &self.types)),
        };
        Container {
            id: Some(lease.id.into()),
            node_id: Some((&lease.node).into()),
            node_http_address: Some(format!("{}:{}", lease.node.host, lease.http_port)),
            resource,
            priority: Some(lease.priority.into()),
            container_token: Some(self.container_key.sign(&identifier, node)),
            allocation_request_id: Some(lease.request_id),
            version: Some(lease.version),
        }
    }
}
