//! A ResourceManager and its nodes inside this process, for `mohair up` and for `mohair run` by itself.

mod client_files;
mod folder;
mod gpus;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use mohair_conf::{Conf, resource_types};
use mohair_manager::Manager;
use mohair_manager_web::Web;
use mohair_model::{MEMORY, Resources, Source};
use mohair_node::Node;

pub use self::folder::Folder;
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

/// Without files of its own, a local cluster counts every resource and lets one user have it all.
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

#[derive(Debug)]
pub struct Plan {
    pub nodes: u16,
    /// Each node's size, as `NAME=AMOUNT,...`. What it leaves out is measured.
    pub node_resources: String,
    /// Whether other processes will connect, and so need files that say where.
    pub writes_conf: bool,
}

#[derive(Debug)]
pub struct LocalCluster {
    conf: Conf,
    nodes: Vec<Node>,
    manager: Manager,
    folder: Folder,
}

impl Plan {
    pub const EMBEDDED: Self = Self { nodes: 1, node_resources: String::new(), writes_conf: false };

    /// `conf` as this cluster will use it. Only `-D` can take it off loopback, whatever a site's files say.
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
            conf = unless_typed(conf, key, LOOPBACK_ANY_PORT);
        }
        for key in ["yarn.resourcemanager.bind-host", "yarn.nodemanager.bind-host"] {
            if conf.is_set(key) {
                conf = unless_typed(conf, key, "127.0.0.1");
            }
        }
        if conf.is_set(INCLUDED_HOSTS) {
            conf = unless_typed(conf, INCLUDED_HOSTS, "");
        }
        conf = unless_typed(conf, "yarn.resourcemanager.hostname", "127.0.0.1");
        if conf.is_set(FAILOVER) {
            conf = conf.with(FAILOVER, false);
        }
        // A cluster that has gone from a desktop is not about to come back.
        conf = conf.with_fallback("yarn.resourcemanager.connect.max-wait.ms", 30_000);
        if conf.is_set("yarn.web-proxy.address") {
            conf = unless_typed(conf, "yarn.web-proxy.address", "");
        }
        conf = unless_typed(conf, "mohair.security.owner-only", "true");
        if self.writes_conf {
            conf = conf.with_fallback("yarn.nodemanager.aux-services", mohair_conf::SHUFFLE_SERVICE);
            conf = unless_typed(conf, "mapreduce.shuffle.port", "0");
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
        let (types, mut size) = (resource_types(&conf)?, Resources::ZERO);
        types.parse_into(&self.node_resources, &mut size)?;
        for index in names().filter_map(|name| types.index_of(name)) {
            let (kind, amount) = (&types[index], size.get(index));
            anyhow::ensure!(amount % kind.scale() == 0, "a node has a whole number of {}", kind.name());
            anyhow::ensure!(amount > 0 || index > mohair_model::VCORES, "a node needs some {}", kind.name());
            conf = conf.with(&format!("yarn.nodemanager.resource-type.{}", kind.name()), kind.whole(amount));
        }
        Ok(conf)
    }
}

impl LocalCluster {
    /// `conf` comes from [`Plan::adapt`]. Returns once every node has registered.
    pub async fn start(conf: Conf, plan: &Plan, folder: Folder) -> anyhow::Result<Self> {
        // A site's files may name the state of its real ResourceManager.
        let conf = unless_typed(conf, STATE_KEY, &folder.path().to_string_lossy());
        let conf = conf
            .zookeeper_user()?
            .into_iter()
            .fold(conf, |conf, _| conf.with(STORE_KEY, "LeveldbRMStateStore"));
        let settings = mohair_manager::Settings::from_conf(&conf)?;
        let settings = if plan.writes_conf { settings } else { settings.embedded() };
        let manager = Manager::start(settings, Web::new(crate::check::fully)).await?;
        let mohair_manager::Addresses { client, scheduler, tracker, admin, web } = manager.addresses();
        let bound = ADDRESS_KEYS
            .into_iter()
            .zip([client, scheduler, tracker, admin])
            .chain(web.map(|it| (WEB_KEY, it)));
        let conf = bound.fold(conf, |conf, (key, address)| conf.with(key, address));
        let mut cluster = Self { conf, nodes: Vec::new(), manager, folder };
        match cluster.start_nodes(plan).await {
            Ok(()) => Ok(cluster),
            Err(error) => {
                cluster.shutdown().await;
                Err(error)
            }
        }
    }

    async fn start_nodes(&mut self, plan: &Plan) -> anyhow::Result<()> {
        for number in 1..=plan.nodes {
            let mut settings = mohair_node::Settings::from_conf(&self.node_conf(number, plan)?)?;
            settings.scratch = self.folder.is_temporary().then(|| self.folder.path().to_owned());
            settings.conf_dir = plan.writes_conf.then(|| self.folder.conf_dir());
            settings.serves_web = plan.writes_conf;
            settings.recovery = None;
            settings.share_gpus(number - 1, plan.nodes);
            settings.shuffle_port.take_if(|_| !plan.writes_conf);
            self.nodes.push(Node::start(settings).await?);
        }
        for node in &self.nodes {
            node.registered().await?;
        }
        if plan.writes_conf {
            client_files::write(&self.conf, &self.folder.conf_dir())?;
        }
        Ok(())
    }

    fn node_conf(&self, number: u16, plan: &Plan) -> anyhow::Result<Conf> {
        let (mut conf, name) = (self.conf.clone(), format!("node{number}"));
        for (key, kind) in [("yarn.nodemanager.local-dirs", "local"), ("yarn.nodemanager.log-dirs", "logs")] {
            let folders: Vec<PathBuf> = match (is_typed(&conf, key), plan.nodes) {
                (true, 1) => continue,
                (true, _) => {
                    conf.list(key)?.value.iter().map(|folder| Path::new(folder).join(&name)).collect()
                }
                (false, _) => vec![self.folder.path().join(&name).join(kind)],
            };
            conf = conf.with(
                key,
                folders.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>().join(","),
            );
        }
        // The nodes share one machine's memory. They all offer its cores, which weights divide safely.
        let memory_key = "yarn.nodemanager.resource.memory-mb";
        if plan.nodes > 1
            && !conf.is_set(memory_key)
            && !conf.is_set("yarn.nodemanager.resource-type.memory-mb")
        {
            let machine = mohair_node::Settings::from_conf(&conf)?.measure()?;
            conf = conf.with(memory_key, (machine.get(MEMORY) / i64::from(plan.nodes)).max(1));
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

    /// One line on what the nodes cannot enforce. They are all alike.
    pub fn shortfall(&self) -> Option<String> {
        self.nodes.first()?.shortfall()
    }

    pub async fn crashed(&mut self) -> mohair_manager::Crashed {
        self.manager.crashed().await
    }

    /// Ends every container and application, and removes the folder if it is a temporary one.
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

fn is_typed(conf: &Conf, key: &str) -> bool {
    conf.origin(key).source == Source::CommandLine
}

fn unless_typed(conf: Conf, key: &str, value: &str) -> Conf {
    if is_typed(&conf, key) { conf } else { conf.with(key, value) }
}
