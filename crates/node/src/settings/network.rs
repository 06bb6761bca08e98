//! A node's ports, and its way to the ResourceManager.

use std::time::Duration;

use mohair_conf::{Address, Conf, Finding};
use mohair_model::Sourced;

use super::values::text;

const WEB_PORT: u16 = 8042;

#[derive(Clone, Debug)]
pub(crate) struct NetworkSettings {
    /// The ResourceManagers' tracker ports. There is at least one.
    pub managers: Vec<Sourced<Address>>,
    pub address: Sourced<Address>,
    pub bind_host: Option<Sourced<String>>,
    pub web_address: Sourced<Address>,
    /// Whether the web port is the default one, in which case any other will do when it is taken.
    pub web_port_is_default: bool,
    pub web_rules: mohair_web::Rules,
    pub owner_only: bool,
    /// How long the ResourceManager may be unreachable before the node gives up. `None` is for ever.
    pub manager_timeout: Option<Duration>,
    pub retry_pause_max: Duration,
    pub allow_root_containers: bool,
    pub limits: mohair_conf::PortSettings,
    pub acls: mohair_auth::AclSettings,
    /// The ResourceManagers' client ports, where the node asks who may view an application.
    pub managers_for_clients: Vec<Sourced<Address>>,
}

impl NetworkSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let for_nodes = conf.optional::<i64>("yarn.nodemanager.resourcemanager.connect.max-wait.ms")?;
        let manager_timeout =
            for_nodes.map_or_else(|| conf.get("yarn.resourcemanager.connect.max-wait.ms"), Ok)?;
        let web_key = "yarn.nodemanager.webapp.address";
        Ok(Self {
            managers: conf.managers(mohair_conf::Port::Tracker)?,
            address: conf.address("yarn.nodemanager.address", 0)?,
            bind_host: text(conf, "yarn.nodemanager.bind-host")?,
            web_address: conf.address(web_key, WEB_PORT)?,
            web_port_is_default: !conf.is_set(web_key),
            web_rules: mohair_web::Rules::of_node(conf)?,
            owner_only: conf.flag("mohair.security.owner-only").value,
            manager_timeout: manager_timeout.value.try_into().ok().map(Duration::from_millis),
            retry_pause_max: conf.millis("yarn.resourcemanager.connect.retry-interval.ms")?.value,
            allow_root_containers: conf.flag("mohair.security.allow-root-containers").value,
            limits: mohair_conf::PortSettings::from_conf(conf)?,
            acls: mohair_conf::acl_settings(conf)?,
            managers_for_clients: conf.managers(mohair_conf::Port::Client)?,
        })
    }
}
