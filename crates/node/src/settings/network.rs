//! A node's ports, and its way to the ResourceManager.

use std::time::Duration;

use mohair_conf::{Address, Conf, Finding};
use mohair_model::Sourced;

use super::text;
use crate::recovery::EarlierPorts;

const WEB_PORT: u16 = 8042;

#[derive(Clone, Debug)]
pub(crate) struct NetworkSettings {
    /// At least one.
    pub managers: Vec<Sourced<Address>>,
    pub address: Sourced<Address>,
    pub bind_host: Option<Sourced<String>>,
    pub web_address: Sourced<Address>,
    /// Nobody chose the web port, so any other will do when it is taken.
    pub web_port_is_default: bool,
    /// The web port once it is open, and zero without one.
    pub http_port: u16,
    pub earlier: EarlierPorts,
    pub web_rules: mohair_web::Rules,
    pub owner_only: bool,
    /// How long the ResourceManager may be away. `None` is for ever.
    pub patience: Option<Duration>,
    pub retry_pause_max: Duration,
    pub allow_root_containers: bool,
    pub limits: mohair_conf::PortSettings,
    pub acls: mohair_auth::AclSettings,
    /// Where the node asks who may view an application.
    pub managers_for_clients: Vec<Sourced<Address>>,
}

impl NetworkSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let for_nodes = conf.optional::<i64>("yarn.nodemanager.resourcemanager.connect.max-wait.ms")?;
        let patience = for_nodes.map_or_else(|| conf.get("yarn.resourcemanager.connect.max-wait.ms"), Ok)?;
        let web_key = "yarn.nodemanager.webapp.address";
        Ok(Self {
            managers: conf.managers(mohair_conf::Port::Tracker)?,
            address: conf.address("yarn.nodemanager.address", 0)?,
            bind_host: text(conf, "yarn.nodemanager.bind-host")?,
            web_address: conf.address(web_key, WEB_PORT)?,
            web_port_is_default: !conf.is_set(web_key),
            http_port: 0,
            earlier: EarlierPorts::default(),
            web_rules: mohair_web::Rules::of_node(conf)?,
            owner_only: conf.flag("mohair.security.owner-only").value,
            patience: patience.value.try_into().ok().map(Duration::from_millis),
            retry_pause_max: conf.millis("yarn.resourcemanager.connect.retry-interval.ms")?.value,
            allow_root_containers: conf.flag("mohair.security.allow-root-containers").value,
            limits: mohair_conf::PortSettings::from_conf(conf)?,
            acls: mohair_conf::acl_settings(conf)?,
            managers_for_clients: conf.managers(mohair_conf::Port::Client)?,
        })
    }
}
