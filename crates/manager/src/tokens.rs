//! The tokens that the ResourceManager signs.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use mohair_model::{Allocation, AttemptId, NodeId, ResourceTypes, Timestamp};
use mohair_wire::Parts;
use mohair_wire::fast_path::GrantTemplate;
use mohair_wire::proto::{
    AllocateResponse, AmrmTokenIdentifier, Container, ContainerTokenIdentifier, NmToken, NmTokenIdentifier,
    Token,
};
use mohair_wire::token::Key;

use crate::core::UptimeOffset;
use crate::keys::{KeyKind, KeyRing, KeyRings, StoredKeys};

/// Signs the three kinds of token with the keys of one term. Services call it after the core has answered, so that
/// signing never holds up the core's thread.
#[derive(Debug)]
pub struct Tokens {
    rings: RwLock<KeyRings>,
    /// The id of this run of the ResourceManager. Nodes refuse a container token from an earlier run.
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

    pub fn rings(&self) -> RwLockReadGuard<'_, KeyRings> {
        self.rings.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts new keys into use. They must be stored first, or a restart would make their tokens invalid.
    pub fn replace(&self, rings: KeyRings) {
        *self.rings.write().unwrap_or_else(PoisonError::into_inner) = rings;
    }

    pub fn with_ring<T>(&self, kind: KeyKind, read: impl FnOnce(&KeyRing) -> T) -> T {
        read(&self.rings()[kind as usize])
    }

    /// Signs the AMRM token, which lets a master call the ResourceManager. The master fills in the token's service.
    pub fn for_master(&self, attempt: AttemptId) -> Token {
        // Only the ResourceManager verifies this token, so a new key can be used before any node has it.
        let key = self.with_ring(KeyKind::Master, |ring| ring.newest().clone());
        key.sign(
            &AmrmTokenIdentifier { app_attempt_id: Some(attempt.into()), key_id: Some(key.id()) },
            String::new(),
        )
    }

    /// Signs a node token, which lets a master call one node.
    pub fn for_node(&self, attempt: AttemptId, node: &NodeId, user: &str) -> NmToken {
        let key = &self.rings()[KeyKind::Node as usize].current;
        let identifier = NmTokenIdentifier {
            app_attempt_id: Some(attempt.into()),
            node_id: Some(node.into()),
            app_submitter: Some(user.to_owned()),
            key_id: Some(key.id()),
        };
        NmToken { node_id: Some(node.into()), token: Some(key.sign(&identifier, node.to_string())) }
    }

    /// Describes an allocation to its master, with the signed token that starts its container.
    pub fn container(&self, allocation: &Allocation) -> Container {
        let key = &self.rings()[KeyKind::Container as usize].current;
        let token = key.sign(&self.identifier(allocation, key), allocation.node.to_string());
        Container { container_token: Some(token), ..Container::of(allocation, &self.types) }
    }

    /// Adds to a reply what [`container`](Self::container) gives for each allocation, by the fast path.
    pub fn add_containers(&self, allocations: &[Allocation], reply: &mut Parts<AllocateResponse>) {
        for alike in allocations.chunk_by(GrantTemplate::fits_both) {
            let template = self.with_ring(KeyKind::Container, |ring| {
                let container = Container::of(&alike[0], &self.types);
                GrantTemplate::new(container, self.identifier(&alike[0], &ring.current), &ring.current)
            });
            alike.iter().for_each(|allocation| reply.add_grant(&template, allocation));
        }
    }

    fn identifier(&self, allocation: &Allocation, key: &Key) -> ContainerTokenIdentifier {
        ContainerTokenIdentifier {
            expiry_time_stamp: Some(self.uptime_offset.time_of_day_at(allocation.token_expires).0),
            master_key_id: Some(key.id()),
            rm_identifier: Some(self.manager_id),
            ..ContainerTokenIdentifier::of(allocation, &self.types)
        }
    }
}
