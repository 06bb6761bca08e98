//! Where the ResourceManager is. With failover there are several, and each address key ends in an id.

use std::time::Duration;

use mohair_model::{Origin, Sourced};

use crate::conf::Conf;
use crate::finding::{Finding, Findings, quoted};
use crate::spelling::nearest;
use crate::value::Address;

const IDS: &str = "yarn.resourcemanager.ha.rm-ids";
const OWN_ID: &str = "yarn.resourcemanager.ha.id";
const ENABLED: &str = "yarn.resourcemanager.ha.enabled";
const STORE: &str = "yarn.resourcemanager.store.class";
const HOST: &str = "yarn.resourcemanager.hostname";

/// One of a ResourceManager's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Client,
    Scheduler,
    Tracker,
    Admin,
    Web,
}

/// The ResourceManagers of a high-availability group.
#[derive(Clone, Debug)]
pub struct Group {
    pub ids: Sourced<Vec<String>>,
    /// The id of this daemon, which is also the one that a client tries first.
    pub own_id: Option<Sourced<String>>,
}

impl Port {
    pub fn key(self) -> &'static str {
        match self {
            Self::Client => "yarn.resourcemanager.address",
            Self::Scheduler => "yarn.resourcemanager.scheduler.address",
            Self::Tracker => "yarn.resourcemanager.resource-tracker.address",
            Self::Admin => "yarn.resourcemanager.admin.address",
            Self::Web => "yarn.resourcemanager.webapp.address",
        }
    }

    fn number(self) -> u16 {
        match self {
            Self::Client => 8032,
            Self::Scheduler => 8030,
            Self::Tracker => 8031,
            Self::Admin => 8033,
            Self::Web => 8088,
        }
    }
}

impl Conf {
    /// The high-availability group, or `None` without failover.
    pub fn manager_group(&self) -> Result<Option<Group>, Finding> {
        let enabled = self.flag(ENABLED);
        if !enabled.value {
            return Ok(None);
        }
        let ids = self.list(IDS)?;
        if ids.value.is_empty() {
            let fix = format!("list their ids in {IDS}, such as rm1,rm2");
            return Err(Finding::error(&enabled.origin, "failover has no ResourceManagers", fix));
        }
        for (index, id) in ids.value.iter().enumerate() {
            let fault = if ids.value[..index].contains(id) {
                "is listed twice"
            } else if id.starts_with('.') || id.contains(char::is_whitespace) {
                "cannot end a key"
            } else {
                continue;
            };
            let problem = format!("the id {} {fault}", quoted(id));
            return Err(Finding::error(&ids.origin, problem, "write distinct words, such as rm1,rm2"));
        }
        let own_id = self.optional::<String>(OWN_ID)?.filter(|id| !id.value.is_empty());
        if let Some(Sourced { value: id, origin }) =
            own_id.as_ref().filter(|id| !ids.value.contains(&id.value))
        {
            let fix = match nearest(id, ids.value.iter().map(String::as_str)) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("write one of {}", ids.value.join(", ")),
            };
            return Err(Finding::error(origin, format!("{} is not in {IDS}", quoted(id)), fix));
        }
        Ok(Some(Group { ids, own_id }))
    }

    /// The address of `port` on each ResourceManager, in the order to try them. There is at least one.
    pub fn managers(&self, port: Port) -> Result<Vec<Sourced<Address>>, Finding> {
        let Some(Group { ids: Sourced { value: mut ids, .. }, own_id }) = self.manager_group()? else {
            return Ok(vec![self.address(port.key(), port.number())?]);
        };
        let first = own_id.and_then(|own| ids.iter().position(|id| *id == own.value));
        ids.rotate_left(first.unwrap_or(0));
        ids.iter().map(|id| self.manager(port, id)).collect()
    }

    /// The address of `port` on the ResourceManager with `id`.
    pub fn manager(&self, port: Port, id: &str) -> Result<Sourced<Address>, Finding> {
        let key = format!("{}.{id}", port.key());
        let host_key = format!("{HOST}.{id}");
        if self.has(&key) {
            return self.address(&key, port.number());
        }
        if !self.has(&host_key) {
            let problem = format!("{} has no address", quoted(id));
            let fix = format!("set {host_key}, or {key}");
            return Err(Finding::error(&self.origin(IDS), problem, fix));
        }
        match self.address(&host_key, 0)? {
            host if host.value.port == 0 => {
                Ok(host.map(|address| Address { port: port.number(), ..address }))
            }
            host => {
                Err(Finding::error(&host.origin, "a host name has no port", format!("put the port in {key}")))
            }
        }
    }

    /// The setting that puts the ResourceManager's state in ZooKeeper, if one does.
    pub fn zookeeper_origin(&self) -> Result<Option<Origin>, Finding> {
        let failover = self.flag(ENABLED);
        let store = self.class(STORE)?;
        let store = (store.value == "ZKRMStateStore").then_some(store.origin);
        Ok(failover.value.then_some(failover.origin).or(store))
    }

    /// How long a master keeps trying to reach a ResourceManager.
    pub fn manager_connect_timeout(&self) -> Result<Duration, Finding> {
        if self.manager_group()?.is_some()
            && let Some(attempts) = self.optional::<i64>("yarn.client.failover-max-attempts")?
            && let Ok(attempts) = u32::try_from(attempts.value)
        {
            let interval_ms = self.get("yarn.resourcemanager.connect.retry-interval.ms")?.value;
            let pause_ms = self.get_or("yarn.client.failover-sleep-base-ms", interval_ms)?.value;
            return Ok(Duration::from_millis(pause_ms).saturating_mul(attempts));
        }
        let wait_ms = self.get::<i64>("yarn.resourcemanager.connect.max-wait.ms")?.value;
        Ok(wait_ms.try_into().map_or(Duration::MAX, Duration::from_millis))
    }
}

/// Finds failover settings that are valid, but do not do what their author expects.
pub(crate) fn check(conf: &Conf, findings: &mut Findings) {
    let Some(group) = findings.keep(conf.manager_group()) else { return };
    let ids = group.as_ref().map_or(&[][..], |group| &group.ids.value);
    let ports = [Port::Client, Port::Scheduler, Port::Tracker, Port::Admin, Port::Web].map(Port::key);
    for prefix in ports.into_iter().chain([HOST]).map(|key| format!("{key}.")).filter(|_| group.is_some()) {
        for key in conf
            .keys_under(&prefix)
            .into_iter()
            .filter(|key| !ids.iter().any(|id| key[prefix.len()..] == **id))
        {
            let fix = format!("end the key in one of {}, or add its id to {IDS}", ids.join(", "));
            findings.push(Finding::warning(&conf.origin(key), "no ResourceManager has this id", fix));
        }
    }
    if group.is_none() && conf.is_set(IDS) && !conf.is_set(ENABLED) {
        let fix = format!("set {ENABLED} to true");
        findings.push(Finding::warning(&conf.origin(IDS), "this has no effect while failover is off", fix));
    }
    if let Ok(store) = conf.class(STORE)
        && group.is_some()
        && conf.is_set(STORE)
        && store.value != "ZKRMStateStore"
    {
        let problem = "with failover, the state is always kept in ZooKeeper";
        findings.push(Finding::note(&store.origin, problem, "you may remove it"));
    }
    if let Ok(Some(user)) = conf.zookeeper_origin()
        && let Ok(acl) = conf.get::<String>("hadoop.zk.acl")
        && acl.value.contains("world:anyone")
    {
        let origin = if conf.is_set(&acl.origin.key) { acl.origin } else { user };
        let problem = "whoever reaches ZooKeeper can read the keys that sign tokens, and so start containers";
        let fix = "set hadoop.zk.auth to digest:USER:PASSWORD, and hadoop.zk.acl to auth::rwcda";
        findings.push(Finding::warning(&origin, problem, fix));
    }
}

/// Joins addresses with commas, which is the form that an RPC channel takes.
pub fn join_addresses(addresses: &[Sourced<Address>]) -> String {
    addresses.iter().map(|address| address.value.to_string()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> Conf {
        Conf::from_pairs([
            ("yarn.resourcemanager.ha.enabled", "true"),
            (IDS, "a, b"),
            ("yarn.resourcemanager.hostname.a", "one"),
            ("yarn.resourcemanager.hostname.b", "two"),
            ("yarn.resourcemanager.address.b", "other:1"),
        ])
    }

    #[test]
    fn an_address_wins_over_a_host_and_the_own_id_comes_first() {
        let list = |conf: Conf, port| join_addresses(&conf.managers(port).unwrap());
        assert_eq!(list(pair(), Port::Client), "one:8032,other:1");
        assert_eq!(list(pair().with(OWN_ID, "b"), Port::Web), "two:8088,one:8088");
        assert_eq!(
            list(pair().with("yarn.resourcemanager.ha.enabled", false), Port::Admin),
            "127.0.0.1:8033"
        );
    }

    #[test]
    fn each_mistake_names_its_fix() {
        for (key, value, expected) in [
            (IDS, "", "such as rm1,rm2"),
            (IDS, "a,a", "listed twice"),
            (IDS, "a b", "cannot end a key"),
            (IDS, "a,c", "set yarn.resourcemanager.hostname.c"),
            (OWN_ID, "third", "is not in"),
            ("yarn.resourcemanager.hostname.a", "one:80", "put the port in yarn.resourcemanager.address.a"),
        ] {
            let finding = pair().with(key, value).managers(Port::Client).unwrap_err().to_string();
            assert!(finding.contains(expected), "{finding}");
        }
    }
}
