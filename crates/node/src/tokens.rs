//! The ResourceManager's keys, and the checks on the tokens that they sign.
//!
//! A master needs two tokens. Its node token (Hadoop's NMToken) opens a connection and says who is calling. A
//! container token carries one allocation, and starts or resizes that container.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use mohair_model::{
    Allocation, ApplicationId, AttemptId, ContainerId, NodeId, ResourceTypes, Timestamp, Uptime,
};
use mohair_wire::convert::WireId;
use mohair_wire::proto::{ContainerTokenIdentifier, MasterKey, NmTokenIdentifier, Token};
use mohair_wire::token::{Key, expected_password, verify};
use prost::Message;

use crate::clock::{now, steady_now};
use crate::refusal::Refusal;
use crate::state::{Blob, Journal, KEYS_RECORD, KeysRecord};
use crate::sync::lock;

/// A container token that the node has verified, in this run or a previous one.
#[derive(Clone, Debug)]
pub(crate) struct ContainerToken {
    pub allocation: Allocation,
    /// The bytes that were signed. The journal stores them, and the rest is read from them after a restart.
    pub identifier: Bytes,
    /// The run of the ResourceManager that signed the token.
    issuer: i64,
    /// After this time, on the clock of [`steady_now`], the token starts nothing.
    pub expires: Timestamp,
}

/// The holder of a node token: a master, or the ResourceManager on its behalf.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeTokenHolder {
    attempt: AttemptId,
    key_id: i32,
}

/// Checks tokens against the keys that the tracker receives from the ResourceManager. The keys are stored in
/// the journal, so that a restarted node can serve its masters before it has registered again.
#[derive(Debug)]
pub(crate) struct TokenVerifier {
    node: NodeId,
    types: ResourceTypes,
    keys: Mutex<Keys>,
    journal: Arc<Journal>,
}

#[derive(Debug, Default)]
struct Keys {
    /// Identifies the ResourceManager's run, so that a token of a previous run can be refused.
    manager: i64,
    /// The ResourceManager's uptime, as last heard. Hadoop's ResourceManager does not tell it.
    manager_uptime: Option<Uptime>,
    container: KeyRing,
    node: KeyRing,
    /// A master keeps its node token for as long as it has containers here, however often keys roll.
    held: BTreeMap<AttemptId, Key>,
}

/// The current key and the one before it.
#[derive(Debug, Default)]
struct KeyRing([Option<Key>; 2]);

impl TokenVerifier {
    pub(crate) fn new(node: NodeId, types: ResourceTypes, journal: Arc<Journal>) -> Self {
        Self { node, types, keys: Mutex::default(), journal }
    }

    /// Takes the keys of the previous run, and of the held ones those that belong to `applications`.
    pub(crate) fn restore(&self, record: KeysRecord, applications: &[ApplicationId]) {
        let key = |(id, secret): &(i32, Blob)| {
            Key::from(&MasterKey { key_id: Some(*id), bytes: Some(secret.0.clone()) })
        };
        let ring = |keys: &[_]| KeyRing([0, 1].map(|age| keys.get(age).map(key)));
        let held = record.held.iter().filter_map(|(attempt, held)| Some((attempt.parse().ok()?, key(held))));
        let mut keys = lock(&self.keys);
        keys.container = ring(&record.container);
        keys.node = ring(&record.node);
        keys.held = held.collect();
        keys.held.retain(|attempt, _| applications.contains(&attempt.application));
    }

    fn save(&self, keys: &Keys) {
        let stored = |key: &Key| (key.id(), Blob(MasterKey::from(key).bytes.unwrap_or_default()));
        let _ = self.journal.put(KEYS_RECORD, || KeysRecord {
            container: keys.container.iter().map(stored).collect(),
            node: keys.node.iter().map(stored).collect(),
            held: keys.held.iter().map(|(attempt, key)| (attempt.to_string(), stored(key))).collect(),
        });
    }

    pub(crate) fn set_manager(&self, identifier: i64) {
        lock(&self.keys).manager = identifier;
    }

    pub(crate) fn set_manager_uptime(&self, uptime_ms: Option<i64>) {
        lock(&self.keys).manager_uptime = uptime_ms.map(Uptime);
    }

    /// Takes the keys that came in a reply of the ResourceManager.
    pub(crate) fn roll(&self, container: Option<&MasterKey>, node: Option<&MasterKey>) {
        let mut keys = lock(&self.keys);
        if keys.container.roll(container) | keys.node.roll(node) {
            self.save(&keys);
        }
    }

    /// The ids of the current container key and node key, for a heartbeat. The secrets are not sent back.
    pub(crate) fn current(&self) -> [Option<MasterKey>; 2] {
        let keys = lock(&self.keys);
        [&keys.container, &keys.node]
            .map(|ring| ring.iter().next().map(|key| MasterKey { key_id: Some(key.id()), bytes: None }))
    }

    /// Keeps the holder's token good until its application is [released](Self::release).
    pub(crate) fn hold(&self, holder: NodeTokenHolder) {
        let keys = &mut *lock(&self.keys);
        if let Some(key) = keys.node.iter().find(|key| key.id() == holder.key_id)
            && keys.held.insert(holder.attempt, key.clone()).is_none_or(|before| before.id() != holder.key_id)
        {
            self.save(keys);
        }
    }
    /// Forgets the keys that were held for an application's masters.
    pub(crate) fn release(&self, application: ApplicationId) {
        let mut keys = lock(&self.keys);
        if keys.held.extract_if(.., |attempt, _| attempt.application == application).count() > 0 {
            self.save(&keys);
        }
    }

    /// Returns who a node token speaks for, and the password that its holder must prove.
    pub(crate) fn holder(&self, identifier: &[u8]) -> Result<(NodeTokenHolder, Bytes), Refusal> {
        let keys = lock(&self.keys);
        let attempt = || NmTokenIdentifier::decode(identifier).ok()?.app_attempt_id?.read();
        let held = attempt().and_then(|id| keys.held.get(&id));
        let (token, password) =
            expected_password::<NmTokenIdentifier>(identifier, keys.node.iter().chain(held))?;
        let named = required(&token.node_id)?;
        if named != self.node {
            return Err(Refusal::NodeTokenForOtherNode { named, node: self.node.clone() });
        }
        Ok((NodeTokenHolder { attempt: required(&token.app_attempt_id)?, key_id: token.key_id() }, password))
    }

    /// Verifies a container token, and checks that it can still start or resize its container.
    pub(crate) fn verify_fresh(&self, token: &Token) -> Result<ContainerToken, Refusal> {
        let token = self.verify(token)?;
        self.check_fresh(&token).map(|()| token)
    }

    /// Checks that a container token is genuine and for this node, however old it is.
    pub(crate) fn verify(&self, token: &Token) -> Result<ContainerToken, Refusal> {
        let keys = lock(&self.keys);
        let claims = verify::<ContainerTokenIdentifier>(token, keys.container.iter())?;
        // The uptime holds even if either machine's clock has been set, or the ResourceManager was paused.
        let left_ms = match claims.expiry_uptime_ms.zip(keys.manager_uptime) {
            Some((expiry_ms, uptime)) => expiry_ms.saturating_sub(uptime.0),
            None => claims.expiry_time_stamp().saturating_sub(now().0),
        };
        drop(keys);
        let allocation = claims.allocation(self.node.clone(), &self.types);
        let allocation = allocation.ok_or(Refusal::MissingId { kind: "container" })?;
        if claims.nm_host_addr() != self.node.to_string() {
            let named = claims.nm_host_addr().to_owned();
            return Err(Refusal::TokenForOtherNode { id: allocation.id, named, node: allocation.node });
        }
        Ok(ContainerToken {
            allocation,
            // Without a copy, the identifier would keep the whole of its request in memory.
            identifier: Bytes::copy_from_slice(&token.identifier),
            issuer: claims.rm_identifier(),
            expires: Timestamp(steady_now().0.saturating_add(left_ms)),
        })
    }

    /// Refuses a token that has expired, or that a previous run of the ResourceManager signed.
    pub(crate) fn check_fresh(&self, token: &ContainerToken) -> Result<(), Refusal> {
        if token.issuer != lock(&self.keys).manager {
            return Err(Refusal::TokenOfPreviousManager(token.id()));
        }
        let now = steady_now();
        if token.expires < now {
            return Err(Refusal::TokenExpired {
                id: token.id(),
                seconds: now.since(token.expires).as_secs(),
            });
        }
        Ok(())
    }
}

impl ContainerToken {
    pub(crate) fn id(&self) -> ContainerId {
        self.allocation.id
    }

    /// Reads an identifier from the journal, which the previous run has verified.
    pub(crate) fn recover(identifier: &Blob, types: &ResourceTypes) -> Option<Self> {
        let claims = ContainerTokenIdentifier::decode(&*identifier.0).ok()?;
        let node = claims.nm_host_addr().parse().unwrap_or_else(|_| unknown_node());
        Some(Self {
            allocation: claims.allocation(node, types)?,
            identifier: identifier.0.clone(),
            issuer: claims.rm_identifier(),
            expires: Timestamp(claims.expiry_time_stamp()),
        })
    }

    /// Stands in for the token of a container of which a restarted node knows only the id.
    pub(crate) fn unknown(id: ContainerId) -> Self {
        let claims = ContainerTokenIdentifier { container_id: Some(id.into()), ..Default::default() };
        let allocation = Allocation::new(id, unknown_node(), Arc::default(), Arc::default());
        Self {
            allocation: Allocation { request_id: claims.allocation_request_id(), ..allocation },
            identifier: claims.encode_to_vec().into(),
            issuer: 0,
            expires: Timestamp(0),
        }
    }

    /// The node that the token is for, unless it is [unknown](Self::unknown).
    pub(crate) fn node(&self) -> Option<&NodeId> {
        Some(&self.allocation.node).filter(|node| !node.host.is_empty())
    }
}

fn unknown_node() -> NodeId {
    NodeId::new("", 0)
}

fn required<W: WireId>(field: &Option<W>) -> Result<W::Id, Refusal> {
    field.as_ref().and_then(W::read).ok_or(Refusal::MissingId { kind: W::NAME })
}

impl NodeTokenHolder {
    /// A master may inherit the containers of earlier attempts, but has no say over a later attempt's.
    pub(crate) fn may_manage(self, id: ContainerId) -> Result<(), Refusal> {
        let attempt = self.attempt;
        if id.application() == attempt.application && id.attempt.number <= attempt.number {
            return Ok(());
        }
        Err(Refusal::NotOwner { id, attempt })
    }
}

impl KeyRing {
    /// Makes `next` the current key, and returns whether it is a new one.
    fn roll(&mut self, next: Option<&MasterKey>) -> bool {
        let current_id = self.iter().next().map(Key::id);
        let Some(next) = next.filter(|next| current_id != Some(next.key_id())) else { return false };
        self.0 = [Some(next.into()), self.0[0].take()];
        true
    }

    fn iter(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().flatten()
    }
}

#[cfg(test)]
impl ContainerToken {
    pub(crate) fn example() -> Self {
        Self::unknown(ApplicationId { cluster_timestamp: 1, sequence: 1 }.attempt(1).container(0, 1))
    }
}
