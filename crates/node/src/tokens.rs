//! The ResourceManager's keys, and the checks on the tokens that they sign.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use bytes::Bytes;
use mohair_model::{
    ApplicationId, AttemptId, ContainerId, NodeId, ResourceTypes, Resources, Timestamp, Uptime,
};
use mohair_wire::convert::{WireId, required};
use mohair_wire::proto::{ContainerTokenIdentifier, MasterKey, NmTokenIdentifier, Token};
use mohair_wire::token::{Key, expected_password, verify};
use mohair_wire::{Exception, RemoteError};
use prost::Message;

use crate::state::{Blob, Journal, KEYS_RECORD, KeysRecord};
use crate::{lock, now};

/// The time of day at its first use, carried on by a clock that cannot be set. The node remembers a spent token
/// by this clock, since forgetting it early would let it start its container again.
pub(crate) fn steady_now() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (now(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// What a container token grants.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    /// The token's own words, from which the rest is read again after a restart.
    pub identifier: Bytes,
    pub id: ContainerId,
    pub node: String,
    pub submitter: String,
    pub size: Resources,
    /// What the master asked for, if that is not `size`.
    pub asked: Option<Resources>,
    /// What was asked for, where the scheduler charges another number.
    pub weight_vcores_milli: i64,
    pub ycus: Option<u64>,
    /// Counts updates of the size.
    pub version: i32,
    pub priority: i32,
    pub request_id: i64,
    /// Which run of the ResourceManager signed it.
    pub issuer: i64,
    pub created: Timestamp,
    /// After this, the token starts nothing. It is on the clock of [`steady_now`] once the token is verified.
    pub expires: Timestamp,
}

/// The holder of a node token: an ApplicationMaster, or the ResourceManager on its behalf.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    attempt: AttemptId,
    key_id: i32,
}

#[derive(Debug)]
pub(crate) struct Verifier {
    node: NodeId,
    types: ResourceTypes,
    keys: Mutex<Keys>,
    journal: Arc<Journal>,
}

#[derive(Debug, Default)]
struct Keys {
    /// Tells one run of the ResourceManager from the next.
    manager: i64,
    /// As last heard. Hadoop's ResourceManager does not tell it.
    manager_uptime: Option<Uptime>,
    container: Rolling,
    node: Rolling,
    /// A master keeps its node token for as long as it has containers here, however often keys roll.
    held: BTreeMap<AttemptId, Key>,
}

/// The current key and the one before it.
#[derive(Debug, Default)]
struct Rolling([Option<Key>; 2]);

impl Verifier {
    pub(crate) fn new(node: NodeId, types: ResourceTypes, journal: Arc<Journal>) -> Self {
        Self { node, types, keys: Mutex::default(), journal }
    }

    /// Takes the keys of an earlier node, and those that it held for `applications`.
    pub(crate) fn restore(&self, record: KeysRecord, applications: &[ApplicationId]) {
        let key = |(id, secret): &(i32, Blob)| {
            Key::from(&MasterKey { key_id: Some(*id), bytes: Some(secret.0.clone()) })
        };
        let ring = |keys: &[_]| Rolling([0, 1].map(|age| keys.get(age).map(key)));
        let held = record.held.iter().filter_map(|(attempt, held)| Some((attempt.parse().ok()?, key(held))));
        let mut keys = lock(&self.keys);
        (keys.container, keys.node, keys.held) =
            (ring(&record.container), ring(&record.node), held.collect());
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

    pub(crate) fn roll(&self, container: Option<&MasterKey>, node: Option<&MasterKey>) {
        let mut keys = lock(&self.keys);
        if keys.container.roll(container) | keys.node.roll(node) {
            self.save(&keys);
        }
    }

    /// The ids of the current container and node keys. The secrets are not sent back.
    pub(crate) fn current(&self) -> [Option<MasterKey>; 2] {
        let keys = lock(&self.keys);
        [&keys.container, &keys.node]
            .map(|ring| ring.iter().next().map(|key| MasterKey { key_id: Some(key.id()), bytes: None }))
    }

    /// Keeps the caller's token good until its application is [released](Self::release).
    pub(crate) fn hold(&self, caller: Caller) {
        let keys = &mut *lock(&self.keys);
        if let Some(key) = keys.node.iter().find(|key| key.id() == caller.key_id)
            && keys.held.insert(caller.attempt, key.clone()).is_none_or(|before| before.id() != caller.key_id)
        {
            self.save(keys);
        }
    }

    pub(crate) fn release(&self, application: ApplicationId) {
        let mut keys = lock(&self.keys);
        if keys.held.extract_if(.., |attempt, _| attempt.application == application).count() > 0 {
            self.save(&keys);
        }
    }

    /// Who a node token speaks for, and the password that its holder must prove.
    pub(crate) fn caller(&self, identifier: &[u8]) -> Result<(Caller, Bytes), RemoteError> {
        let keys = lock(&self.keys);
        let attempt = || NmTokenIdentifier::decode(identifier).ok()?.app_attempt_id?.read();
        let held = attempt().and_then(|id| keys.held.get(&id));
        let (token, password) =
            expected_password::<NmTokenIdentifier>(identifier, keys.node.iter().chain(held))?;
        let node = required(&token.node_id)?;
        if node != self.node {
            return Err(Exception::InvalidToken.with(format!("The NMToken is for {node}, not {}", self.node)));
        }
        Ok((Caller { attempt: required(&token.app_attempt_id)?, key_id: token.key_id() }, password))
    }

    /// What a token grants, if it can still start or resize its container.
    pub(crate) fn grant(&self, token: &Token) -> Result<Grant, RemoteError> {
        let grant = self.genuine_grant(token)?;
        self.check_fresh(&grant).map(|()| grant)
    }

    /// What a token for this node grants, however old it is.
    pub(crate) fn genuine_grant(&self, token: &Token) -> Result<Grant, RemoteError> {
        let keys = lock(&self.keys);
        let claims = verify::<ContainerTokenIdentifier>(token, keys.container.iter())?;
        // The uptime holds even if either machine's clock has been set, or the ResourceManager was paused.
        let left_ms = match claims.expiry_uptime_ms.zip(keys.manager_uptime) {
            Some((expiry_ms, uptime)) => expiry_ms.saturating_sub(uptime.0),
            None => claims.expiry_time_stamp().saturating_sub(now().0),
        };
        drop(keys);
        // A copy, or it would keep the whole of its request in memory.
        let grant = Grant::read(Bytes::copy_from_slice(&token.identifier), &self.types)?;
        if grant.node != self.node.to_string() {
            return Err(grant.refusal(&format!("is for {}, not {}", grant.node, self.node)));
        }
        Ok(Grant { expires: Timestamp(steady_now().0.saturating_add(left_ms)), ..grant })
    }

    pub(crate) fn check_fresh(&self, grant: &Grant) -> Result<(), RemoteError> {
        if grant.issuer != lock(&self.keys).manager {
            return Err(grant.refusal("was issued by a previous ResourceManager; ask for a new container"));
        }
        let now = steady_now();
        if grant.expires < now {
            let seconds = now.since(grant.expires).as_secs();
            let fault = format!("expired {seconds} s ago; if it is new, the machines' clocks disagree");
            return Err(grant.refusal(&fault));
        }
        Ok(())
    }
}

impl Grant {
    pub(crate) fn read(identifier: Bytes, types: &ResourceTypes) -> Result<Self, RemoteError> {
        let token =
            ContainerTokenIdentifier::decode(&*identifier).map_err(|it| Exception::InvalidToken.with(it))?;
        let size = token.resource.as_ref().map(|size| size.known_amounts(types)).unwrap_or_default();
        Ok(Self {
            identifier,
            id: required(&token.container_id)?,
            node: token.nm_host_addr().to_owned(),
            submitter: token.app_submitter().to_owned(),
            asked: token.asked.as_ref().map(|asked| asked.known_amounts(types)),
            weight_vcores_milli: token.cpu_weight_milli.unwrap_or(size.vcores_milli()),
            size,
            ycus: token.ycus.and_then(|ycus| ycus.try_into().ok()).filter(|&ycus| ycus > 0),
            version: token.version(),
            priority: token.priority.unwrap_or_default().priority(),
            request_id: token.allocation_request_id(),
            issuer: token.rm_identifier(),
            created: Timestamp(token.creation_time()),
            expires: Timestamp(token.expiry_time_stamp()),
        })
    }

    /// For a container of which a restarted node knows only the id.
    pub(crate) fn unknown(id: ContainerId) -> Self {
        let token = ContainerTokenIdentifier { container_id: Some(id.into()), ..Default::default() };
        Self {
            identifier: token.encode_to_vec().into(),
            id,
            node: String::new(),
            submitter: String::new(),
            size: Resources::ZERO,
            asked: None,
            weight_vcores_milli: 0,
            ycus: None,
            version: 0,
            priority: 0,
            request_id: token.allocation_request_id(),
            issuer: 0,
            created: Timestamp(0),
            expires: Timestamp(0),
        }
    }

    fn refusal(&self, fault: &str) -> RemoteError {
        Exception::InvalidContainer.with(format!("The token of {} {fault}", self.id))
    }
}

impl Caller {
    /// A master may inherit the containers of earlier attempts, but has no say over a later attempt's.
    pub(crate) fn may_manage(self, container: ContainerId) -> Result<(), RemoteError> {
        let attempt = self.attempt;
        if container.application() == attempt.application && container.attempt.number <= attempt.number {
            return Ok(());
        }
        Err(Exception::Yarn.with(format!("Unauthorized request: {container} does not belong to {attempt}")))
    }
}

impl Rolling {
    /// Returns whether the key is a new one.
    fn roll(&mut self, next: Option<&MasterKey>) -> bool {
        let next = next.filter(|next| self.iter().next().is_none_or(|it| it.id() != next.key_id()));
        next.map(|next| self.0 = [Some(next.into()), self.0[0].take()]).is_some()
    }

    fn iter(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().flatten()
    }
}

#[cfg(test)]
impl Grant {
    pub(crate) fn example(sequence: i64) -> Self {
        let id = ApplicationId { cluster_timestamp: 1, sequence: 1 }.attempt(1).container(0, sequence);
        let size = Resources::new(256, 1000);
        Self { submitter: "ann".to_owned(), size, weight_vcores_milli: 1000, ..Self::unknown(id) }
    }
}
