//! The daemons of either side, started on the same description of a cluster.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use mohair_client::proto::{GetApplicationsRequest, NodeReport, NodeState, YarnApplicationState};
use mohair_client::{Client, Error};
use rustix::process::Signal;

use crate::processes;
use crate::support::{Daemon, Outcome, Site, wait_for};

pub type Settings<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// With its defaults: recovery, tokens, cgroups and its usual log.
    Mohair,
    Tuned,
    Defaults,
}

/// What a tuned Hadoop is given for one part, beside [`ALWAYS_TUNED`].
#[derive(Clone, Copy, Debug)]
pub struct Tuning<'a> {
    pub settings: Settings<'a>,
    pub jvm: &'a str,
}

pub struct Cluster {
    /// The node comes first, and so stops first.
    daemons: Vec<Daemon>,
    pub side: Side,
    pub site: Site,
    jvm: String,
}

/// What an installation's `capacity-scheduler.xml` has to say.
const QUEUES: [(&str, &str); 2] = [
    ("yarn.scheduler.capacity.root.queues", "default"),
    ("yarn.scheduler.capacity.root.default.capacity", "100"),
];

const ALWAYS_TUNED: [(&str, &str); 6] = [
    ("yarn.scheduler.capacity.per-node-heartbeat.maximum-offswitch-assignments", "1000000"),
    ("yarn.scheduler.capacity.per-node-heartbeat.maximum-container-assignments", "-1"),
    ("yarn.scheduler.capacity.node-locality-delay", "0"),
    ("yarn.resourcemanager.connect.retry-interval.ms", "50"),
    ("ipc.client.connect.retry.interval", "50"),
    ("yarn.nodemanager.container-metrics.enable", "false"),
];

impl Side {
    pub const ALL: [Self; 3] = [Self::Mohair, Self::Tuned, Self::Defaults];
}

pub fn clients() -> PathBuf {
    repository().join(".clients")
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap_or(Path::new("/")).to_owned()
}

impl Cluster {
    /// Writes its files, and starts nothing.
    pub fn new(side: Side, settings: Settings<'_>, tuning: Tuning<'_>) -> Outcome<Self> {
        if !clients().join("daemons").is_dir() {
            return Err("Hadoop's jars are missing; tests/clients/fetch fetches them".into());
        }
        let tuned = if side == Side::Tuned { [&ALWAYS_TUNED, tuning.settings].concat() } else { Vec::new() };
        let logs = [("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/logs")];
        let site = Site::new(&[&QUEUES, &logs[..], settings, &tuned].concat())?;
        let level = if side == Side::Tuned { "ERROR" } else { "INFO" };
        let log4j = format!(
            "log4j.rootLogger={level},console\n\
             log4j.appender.console=org.apache.log4j.ConsoleAppender\n\
             log4j.appender.console.target=System.err\n\
             log4j.appender.console.layout=org.apache.log4j.PatternLayout\n\
             log4j.appender.console.layout.ConversionPattern=%d %p %c: %m%n\n"
        );
        fs::write(site.path().join("log4j.properties"), log4j)?;
        let jvm = if side == Side::Tuned { tuning.jvm } else { "" }.to_owned();
        Ok(Self { daemons: Vec::new(), side, site, jvm })
    }

    /// Returns once it answers.
    pub fn with_manager(mut self) -> Outcome<Self> {
        self.start("resourcemanager", "ResourceManager")?;
        self.wait_for_nodes(0)?;
        Ok(self)
    }

    /// Starts both at once, and returns when the node has registered.
    pub fn with_manager_and_node(mut self) -> Outcome<Self> {
        self.start("resourcemanager", "ResourceManager")?;
        self.start("nodemanager", "NodeManager")?;
        self.wait_for_nodes(1)?;
        Ok(self)
    }

    fn start(&mut self, name: &str, class: &str) -> Outcome<()> {
        let log = File::create(self.site.path().join(format!("{name}.log")))?;
        let daemon = if self.side == Side::Mohair {
            Daemon::start(self.site.mohair(&[name]).stderr(log), Signal::INT)?
        } else {
            let mut java = self.java("daemons");
            java.args(self.jvm.split_whitespace())
                .arg(format!("org.apache.hadoop.yarn.server.{name}.{class}"));
            Daemon::start(java.stdout(log.try_clone()?).stderr(log), Signal::KILL)?
        };
        self.daemons.insert(0, daemon);
        Ok(())
    }

    /// With the cluster's files and one folder of fetched jars on its class path.
    pub fn java(&self, jars: &str) -> Command {
        let mut java = self.site.command("java");
        let class_path = format!("{}:{}/*", self.site.path().display(), clients().join(jars).display());
        java.args(["-cp", &class_path, "--add-opens=java.base/java.lang=ALL-UNNAMED"]);
        java
    }

    /// Puts one of the benchmark's own Java programs on that class path.
    pub fn compile(&self, class: &str) -> Outcome<()> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/hadoop/{class}.java"));
        let jars = clients().join("daemons/*");
        processes::output(self.site.command("javac").args(["-d", ".", "-cp"]).args([jars, source])).map(drop)
    }

    pub fn wait_for_nodes(&mut self, count: usize) -> Outcome<()> {
        let conf = self.site.conf()?;
        let ports = [("address", 8032), ("scheduler.address", 8030), ("resource-tracker.address", 8031)];
        let address =
            |(key, port)| Ok(conf.address(&format!("yarn.resourcemanager.{key}"), port)?.value.to_string());
        let addresses = ports.into_iter().map(address).collect::<Outcome<Vec<_>>>()?;
        wait_for(&format!("a ResourceManager with {count} nodes"), || {
            self.require_running()?;
            // A client would pause between its tries, and the pause would be counted.
            let is_open = addresses.iter().all(|address| TcpStream::connect(address).is_ok());
            Ok((is_open && self.nodes()?.len() == count).then_some(()))
        })
    }

    fn require_running(&mut self) -> Outcome<()> {
        for (daemon, name) in self.daemons.iter_mut().rev().zip(["resourcemanager", "nodemanager"]) {
            if let Some(status) = daemon.child().try_wait()? {
                let log = fs::read_to_string(self.site.path().join(format!("{name}.log")))?;
                return Err(format!("the {name} has ended, {status}:\n{log}").into());
            }
        }
        Ok(())
    }

    /// After a heavy load, Hadoop may still be ending the applications when `mohair load` stops waiting.
    pub fn wait_until_unused(&mut self) -> Outcome<()> {
        let states = [YarnApplicationState::Accepted, YarnApplicationState::Running].map(Into::into);
        let live = GetApplicationsRequest { application_states: states.into(), ..Default::default() };
        wait_for("the applications to end", || {
            Ok(self.ask(async |client| client.applications(live.clone()).await)?.is_empty().then_some(()))
        })?;
        self.wait_for_nodes(0)
    }

    fn ask<T>(&self, question: impl AsyncFnOnce(Client) -> Result<T, Error>) -> Outcome<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(question(Client::new(&self.site.conf()?)?))?)
    }

    /// Those that are running.
    pub fn nodes(&self) -> Outcome<Vec<NodeReport>> {
        let mut nodes = self.ask(async |client| client.nodes().await)?;
        nodes.retain(|node| node.node_state() == NodeState::NsRunning);
        Ok(nodes)
    }

    pub fn containers(&self) -> Outcome<i32> {
        Ok(self.nodes()?.iter().map(NodeReport::num_containers).sum())
    }

    /// The daemons, and the helpers that they keep.
    pub fn pids(&self) -> Vec<u32> {
        self.daemons.iter().map(Daemon::pid).flat_map(processes::family).collect()
    }

    /// The same, less the supervisors of containers, which come and go.
    pub fn lasting_pids(&self) -> Vec<u32> {
        let daemons = self.daemons.iter().map(Daemon::pid);
        let launchers = daemons.clone().filter(|_| self.side == Side::Mohair).flat_map(processes::children);
        daemons.chain(launchers).collect()
    }
}
