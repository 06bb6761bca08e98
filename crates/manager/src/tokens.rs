//! The tokens that the ResourceManager signs.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use mohair_lifecycle::Lease;
use mohair_model::{AttemptId, NodeId, ResourceTypes, Timestamp};
use mohair_wire::proto::{
    AllocateResponse, AmrmTokenIdentifier, Container, ContainerTokenIdentifier, ContainerType, ExecutionType,
    NmToken, NmTokenIdentifier, Resource, Token,
};
use mohair_wire::{AlikeGrants, Parts, Place};

use crate::core::UptimeOffset;
use crate::keys::{Kind, Ring, Rings, StoredKeys};

#[derive(Debug)]
pub struct Tokens {
    rings: RwLock<Rings>,
    /// Nodes refuse containers granted by an earlier run.
    pub manager_id: i64,
    pub uptime_offset: UptimeOffset,
    types: ResourceTypes,
}

impl Tokens {
    pub fn new(
        keys: &StoredKeys,
        started: Timestamp,
        types: ResourceTypes,
        uptime_offset: UptimeOffset,
    ) -> Self {
        Self { rings: RwLock::new(keys.rings(started)), manager_id: started.0, uptime_offset, types }
    }

    pub fn rings(&self) -> RwLockReadGuard<'_, Rings> {
        self.rings.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// `rings` must be in the store already.
    pub fn replace(&self, rings: Rings) {
        *self.rings.write().unwrap_or_else(PoisonError::into_inner) = rings;
    }

    pub fn with_ring<T>(&self, kind: Kind, read: impl FnOnce(&Ring) -> T) -> T {
        read(&self.rings()[kind as usize])
    }

    /// Lets a master call the ResourceManager. The master fills in the service.
    pub fn for_master(&self, attempt: AttemptId) -> Token {
        // Nobody else verifies these, so a new key need not wait.
        let key = self.with_ring(Kind::Master, |ring| ring.newest().clone());
        key.sign(
            &AmrmTokenIdentifier { app_attempt_id: Some(attempt.into()), key_id: Some(key.id()) },
            String::new(),
        )
    }

    /// Lets a master call one node.
    pub fn for_node(&self, attempt: AttemptId, node: &NodeId, user: &str) -> NmToken {
        let key = &self.rings()[Kind::Node as usize].current;
        let identifier = NmTokenIdentifier {
            app_attempt_id: Some(attempt.into()),
            node_id: Some(node.into()),
            app_submitter: Some(user.to_owned()),
            key_id: Some(key.id()),
        };
        NmToken { node_id: Some(node.into()), token: Some(key.sign(&identifier, node.to_string())) }
    }

    /// A container, with the token that starts it.
    pub fn container(&self, lease: &Lease) -> Container {
        self.grants_like(lease).container(place(lease))
    }

    /// As [`container`](Self::container), for many.
    pub fn add_containers(&self, leases: &[Lease], reply: &mut Parts<AllocateResponse>) {
        for leases in leases.chunk_by(Lease::is_like) {
            let alike = self.grants_like(&leases[0]);
            leases.iter().for_each(|lease| reply.add_grant(&alike, place(lease)));
        }
    }

    fn grants_like(&self, lease: &Lease) -> AlikeGrants {
        let resource = Some(Resource::new(&lease.shape.size, &self.types));
        let kind = if lease.is_master { ContainerType::ApplicationMaster } else { ContainerType::Task };
        let key = &self.rings()[Kind::Container as usize].current;
        let identifier = ContainerTokenIdentifier {
            container_id: None,
            nm_host_addr: None,
            app_submitter: Some(lease.shape.user.to_string()),
            resource: resource.clone(),
            expiry_time_stamp: Some(self.uptime_offset.time_of_day_at(lease.expires).0),
            expiry_uptime_ms: Some(lease.expires.0),
            master_key_id: Some(key.id()),
            rm_identifier: Some(self.manager_id),
            priority: Some(lease.priority.into()),
            creation_time: Some(lease.created.0),
            node_label_expression: None,
            container_type: Some(kind.into()),
            execution_type: Some(ExecutionType::Guaranteed.into()),
            version: Some(lease.version),
            allocation_request_id: Some(lease.request_id),
            cpu_weight_milli: Some(lease.shape.cpu_weight_milli)
                .filter(|&milli| milli != lease.shape.size.vcores_milli()),
            ycus: lease.shape.ycus.map(i64::from),
            asked: (lease.shape.asked != lease.shape.size)
                .then(|| Resource::new(&lease.shape.asked, &self.types)),
        };
        let container = Container {
            resource,
            priority: Some(lease.priority.into()),
            allocation_request_id: Some(lease.request_id),
            version: Some(lease.version),
            ..Default::default()
        };
        AlikeGrants::new(&container, &identifier, key)
    }
}

fn place(lease: &Lease) -> Place<'_> {
    Place { id: lease.id, node: &lease.node, http_port: lease.http_port }
}
