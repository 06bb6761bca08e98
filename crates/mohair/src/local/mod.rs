//! A ResourceManager and its nodes inside this process, for `mohair up` and for `mohair run` by itself.

mod client_files;
mod dir;
mod gpus;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use mohair_conf::{Conf, resource_types};
use mohair_manager::Manager;
use mohair_manager_web::Web;
use mohair_model::{MEMORY, Resources, Source};
use mohair_node::Node;

pub use self::dir::{ClusterDir, temporary_dir};
pub use self::gpus::withhold as withhold_gpus;

const ADDRESS_KEYS: [&str; 4] = [
    "yarn.resourcemanager.address",
    "yarn.resourcemanager.scheduler.address",
    "yarn.resourcemanager.resource-tracker.address",
    "yarn.resourcemanager.admin.address",
];
const INCLUDED_HOSTS: &str = "yarn.resourcemanager.nodes.include-path";
const FAILOVER: &str = "yarn.resourcemanager.ha.enabled";
const STORE_KEY: &str = "yarn.resourcemanager.store.class";
const WEB_KEY: &str = "yarn.resourcemanager.webapp.address";
const STATE_KEY: &str = "mohair.resourcemanager.state-dir";
const LOOPBACK_ANY_PORT: &str = "127.0.0.1:0";

/// The defaults of a local cluster that has no configuration files. It counts every resource, and lets one
/// user have it all.
const DEFAULTS_WITHOUT_FILES: [(&str, &str); 9] = [
    (
        "yarn.scheduler.capacity.resource-calculator",
        "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
    ),
    // An attached `run` takes no room, yet counts as a master of one vcore.
    ("yarn.scheduler.capacity.maximum-am-resource-percent", "1000"),
    ("yarn.scheduler.minimum-allocation-mb", "64"),
    ("yarn.scheduler.maximum-allocation-mb", "2147483584"),
    ("yarn.scheduler.maximum-allocation-vcores", "2147483647"),
    ("yarn.nodemanager.resource.count-logical-processors-as-cores", "true"),
    ("yarn.nodemanager.runtime.linux.allowed-runtimes", "default,docker"),
    // A desktop's disk is often fuller than a server's may be.
    ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100"),
    ("yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb", "16"),
];

/// The nodes that a local cluster should have, and whether other processes use it.
#[derive(Debug)]
pub struct ClusterSpec {
    pub nodes: u16,
    /// Each node's size, as `NAME=AMOUNT,...`. A resource that is left out is measured from the machine.
    pub node_resources: String,
    /// Whether other processes will connect, and so need files that say where.
    pub writes_conf: bool,
}

/// A running cluster inside this process.
///
/// Prepare the settings with [`ClusterSpec::adapt`], start it with [`LocalCluster::start`], and connect with
/// [`LocalCluster::conf`]. Call [`LocalCluster::shutdown`] at the end, which stops its containers.
#[derive(Debug)]
pub struct LocalCluster {
    conf: Conf,
    nodes: Vec<Node>,
    manager: Manager,
    dir: ClusterDir,
}

impl ClusterSpec {
    /// One node that only this process uses, as for `mohair run` without a cluster.
    pub const EMBEDDED: Self = Self { nodes: 1, node_resources: String::new(), writes_conf: false };

    /// Returns `conf` as this cluster will use it. Only `-D` can move the cluster off loopback, whatever a
    /// site's files say.
    pub fn adapt(&self, mut conf: Conf) -> anyhow::Result<Conf> {
        if !conf.dir().is_some_and(has_settings) {
            conf =
                DEFAULTS_WITHOUT_FILES.iter().fold(conf, |conf, (key, value)| conf.with_fallback(key, value));
        }
        for key in ADDRESS_KEYS.into_iter().chain([
            WEB_KEY,
            "yarn.nodemanager.address",
            "yarn.nodemanager.webapp.address",
        ]) {
            conf = set_unless_overridden(conf, key, LOOPBACK_ANY_PORT);
        }
        for key in ["yarn.resourcemanager.bind-host", "yarn.nodemanager.bind-host"] {
            if conf.is_set(key) {
                conf = set_unless_overridden(conf, key, "127.0.0.1");
            }
        }
        if conf.is_set(INCLUDED_HOSTS) {
            conf = set_unless_overridden(conf, INCLUDED_HOSTS, "");
        }
        conf = set_unless_overridden(conf, "yarn.resourcemanager.hostname", "127.0.0.1");
        if conf.is_set(FAILOVER) {
            conf = conf.with(FAILOVER, false);
        }
        // Clients give up early, since a local cluster that has stopped is unlikely to come back.
        conf = conf.with_fallback("yarn.resourcemanager.connect.max-wait.ms", 30_000);
        if conf.is_set("yarn.web-proxy.address") {
            conf = set_unless_overridden(conf, "yarn.web-proxy.address", "");
        }
        conf = set_unless_overridden(conf, "mohair.security.owner-only", "true");
        if self.writes_conf {
            conf = conf.with_fallback("yarn.nodemanager.aux-services", mohair_conf::SHUFFLE_SERVICE);
            conf = set_unless_overridden(conf, "mapreduce.shuffle.port", "0");
        }
        // Every node is there from the start, so a size that none can hold is refused without a wait.
        conf = conf.with_fallback("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", 0);
        gpus::offer(self.declare_resources(conf).context("--node-resources")?)
    }

    fn declare_resources(&self, mut conf: Conf) -> anyhow::Result<Conf> {
        let names = || self.node_resources.split(',').filter_map(|pair| Some(pair.split_once('=')?.0.trim()));
        for name in names() {
            if resource_types(&conf)?.index_of(name).is_none() {
                let mut listed = conf.list("yarn.resource-types")?.value;
                listed.push(name.to_owned());
                conf = conf.with("yarn.resource-types", listed.join(","));
            }
        }
        let types = resource_types(&conf)?;
        let mut size = Resources::ZERO;
        types.parse_into(&self.node_resources, &mut size)?;
        for index in names().filter_map(|name| types.index_of(name)) {
            let resource_type = &types[index];
            let amount = size.get(index);
            anyhow::ensure!(
                amount % resource_type.scale() == 0,
                "a node has a whole number of {}",
                resource_type.name()
            );
            anyhow::ensure!(
                amount > 0 || index > mohair_model::VCORES,
                "a node needs some {}",
                resource_type.name()
            );
            conf = conf.with(
                &format!("yarn.nodemanager.resource-type.{}", resource_type.name()),
                resource_type.whole(amount),
            );
        }
        Ok(conf)
    }
}

impl LocalCluster {
    /// Starts the cluster, and returns once every node has registered. `conf` must come from
    /// [`ClusterSpec::adapt`].
    pub async fn start(conf: Conf, spec: &ClusterSpec, dir: ClusterDir) -> anyhow::Result<Self> {
        // A site's files may name the store of its real ResourceManager, which a local cluster must not
        // touch.
        let conf = set_unless_overridden(conf, STATE_KEY, &dir.path().to_string_lossy());
        let uses_zookeeper = conf.zookeeper_origin()?.is_some();
        let conf = if uses_zookeeper { conf.with(STORE_KEY, "LeveldbRMStateStore") } else { conf };
        let settings = mohair_manager::Settings::from_conf(&conf)?;
        let settings = if spec.writes_conf { settings } else { settings.embedded() };
        let manager = Manager::start(settings, Web::new(crate::check::full_report)).await?;
        let mohair_manager::Addresses { client, scheduler, tracker, admin, web } = manager.addresses();
        let bound = ADDRESS_KEYS
            .into_iter()
            .zip([client, scheduler, tracker, admin])
            .chain(web.map(|address| (WEB_KEY, address)));
        let conf = bound.fold(conf, |conf, (key, address)| conf.with(key, address));
        let mut cluster = Self { conf, nodes: Vec::new(), manager, dir };
        match cluster.start_nodes(spec).await {
            Ok(()) => Ok(cluster),
            Err(error) => {
                cluster.shutdown().await;
                Err(error)
            }
        }
    }

    async fn start_nodes(&mut self, spec: &ClusterSpec) -> anyhow::Result<()> {
        for number in 1..=spec.nodes {
            let mut settings = mohair_node::Settings::from_conf(&self.node_conf(number, spec)?)?;
            settings.scratch = self.dir.is_temporary().then(|| self.dir.path().to_owned());
            settings.conf_dir = spec.writes_conf.then(|| self.dir.conf_dir());
            settings.serves_web = spec.writes_conf;
            settings.recovery = None;
            settings.share_gpus(number - 1, spec.nodes);
            settings.shuffle_port.take_if(|_| !spec.writes_conf);
            self.nodes.push(Node::start(settings).await?);
        }
        for node in &self.nodes {
            node.registered().await?;
        }
        if spec.writes_conf {
            client_files::write(&self.conf, &self.dir.conf_dir())?;
        }
        Ok(())
    }

    fn node_conf(&self, number: u16, spec: &ClusterSpec) -> anyhow::Result<Conf> {
        let mut conf = self.conf.clone();
        let name = format!("node{number}");
        for (key, subdir) in [("yarn.nodemanager.local-dirs", "local"), ("yarn.nodemanager.log-dirs", "logs")]
        {
            let dirs: Vec<PathBuf> = match (is_from_command_line(&conf, key), spec.nodes) {
                (true, 1) => continue,
                (true, _) => conf.list(key)?.value.iter().map(|dir| Path::new(dir).join(&name)).collect(),
                (false, _) => vec![self.dir.path().join(&name).join(subdir)],
            };
            conf = conf.with(key, dirs.iter().map(|dir| dir.to_string_lossy()).collect::<Vec<_>>().join(","));
        }
        // The nodes share one machine's memory. They all offer its cores, which weights divide safely.
        let memory_key = "yarn.nodemanager.resource.memory-mb";
        if spec.nodes > 1
            && !conf.is_set(memory_key)
            && !conf.is_set("yarn.nodemanager.resource-type.memory-mb")
        {
            let machine = mohair_node::Settings::from_conf(&conf)?.measure()?;
            conf = conf.with(memory_key, (machine.get(MEMORY) / i64::from(spec.nodes)).max(1));
        }
        Ok(conf)
    }

    /// The settings by which a client reaches this cluster.
    pub fn conf(&self) -> &Conf {
        &self.conf
    }

    pub fn web_address(&self) -> Option<SocketAddr> {
        self.manager.addresses().web
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Says in one line what the nodes cannot enforce. The first node speaks for all, since they share a
    /// machine.
    pub fn shortfall(&self) -> Option<String> {
        self.nodes.first()?.shortfall()
    }

    pub async fn crashed(&mut self) -> mohair_manager::Crashed {
        self.manager.crashed().await
    }

    /// Ends every container and application, and removes the cluster's directory if it is a temporary one.
    pub async fn shutdown(self) {
        self.nodes.into_iter().map(Node::shutdown).collect::<tokio::task::JoinSet<()>>().join_all().await;
        self.manager.kill_all("Its cluster was stopped.").await;
        self.manager.stop().await;
    }
}

fn has_settings(dir: &Path) -> bool {
    ["yarn-site.xml", "capacity-scheduler.xml", "fair-scheduler.xml"]
        .iter()
        .any(|name| dir.join(name).exists())
}

fn is_from_command_line(conf: &Conf, key: &str) -> bool {
    conf.origin(key).source == Source::CommandLine
}

/// Sets `key` over what the files say, unless the user gave it with `-D`.
fn set_unless_overridden(conf: Conf, key: &str, value: &str) -> Conf {
    if is_from_command_line(&conf, key) { conf } else { conf.with(key, value) }
}
