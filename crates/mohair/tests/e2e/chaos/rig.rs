//! The cluster under test: a ResourceManager and three nodes, each with a host, small disks and a clock of its own.

use std::fs;
use std::path::PathBuf;

use mohair_client::proto::NodeState;

use crate::support::clock::FakeClock;
use crate::support::network::hosts::Host;
use crate::support::{Run, Running, Site, wait_for};

#[derive(Clone, Copy, Debug)]
pub enum Disk {
    State,
    Logs,
    Local,
}

pub struct Rig<'a> {
    /// The host on which the attached jobs run.
    pub client: &'a Host,
    /// The ResourceManager, and then the nodes.
    pub daemons: Vec<Daemon<'a>>,
    pub site: Site,
}

pub struct Daemon<'a> {
    pub host: &'a Host,
    pub clock: FakeClock,
    pub process: Running,
    subcommand: &'static str,
    dir: PathBuf,
}

impl<'a> Rig<'a> {
    /// Starts the cluster, or skips the test and returns `None`.
    pub fn start(manager: &'a Host, client: &'a Host, nodes: &'a [Host]) -> Option<Self> {
        let site = Site::new(&[
            ("yarn.resourcemanager.hostname", manager.name()),
            ("mohair.security.allow-root-containers", "true"),
            ("yarn.nodemanager.resource.memory-mb", "4096"),
            ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
            ("mohair.resourcemanager.state-dir", "${hadoop.tmp.dir}/State"),
            ("yarn.nodemanager.recovery.dir", "${hadoop.tmp.dir}/State"),
            ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/Logs/logs"),
            ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/Local/local"),
            // A master that is killed uses up an attempt.
            ("yarn.resourcemanager.am.max-attempts", "10"),
        ]);
        let roles =
            [(manager, "resourcemanager")].into_iter().chain(nodes.iter().map(|node| (node, "nodemanager")));
        let daemons = roles.map(|(host, subcommand)| Daemon::start(&site, host, subcommand));
        let rig = Self { client, daemons: daemons.collect::<Option<_>>()?, site };
        rig.wait_until_whole();
        Some(rig)
    }

    pub fn nodes(&self) -> &[Daemon<'a>] {
        &self.daemons[1..]
    }

    /// Waits until every node is healthy, which needs nobody's help once the faults have passed.
    pub fn wait_until_whole(&self) {
        wait_for("every node to be healthy", || {
            let nodes = self.site.block_on(self.site.client().nodes()).ok()?;
            let running = nodes.iter().filter(|node| node.node_state() == NodeState::NsRunning).count();
            (running == self.nodes().len()).then_some(())
        });
    }
}

impl<'a> Daemon<'a> {
    fn start(site: &Site, host: &'a Host, subcommand: &'static str) -> Option<Self> {
        let dir = site.path().join(host.name());
        for disk in [Disk::State, Disk::Logs, Disk::Local] {
            let path = dir.join(format!("{disk:?}"));
            fs::create_dir_all(&path).unwrap();
            let mut mount = host.command("mount");
            mount.args(["-t", "tmpfs", "-o", "size=64m,mode=755", "small"]).arg(path).finish().success();
        }
        let clock = FakeClock::new(&dir)?;
        let process = Self::spawn(site, host, subcommand, &clock);
        Some(Self { host, clock, process, subcommand, dir })
    }

    fn spawn(site: &Site, host: &Host, subcommand: &str, clock: &FakeClock) -> Running {
        let dir = format!("-Dhadoop.tmp.dir={}", site.path().join(host.name()).display());
        host.enter(clock.apply_to(&mut site.mohair(&[subcommand, &dir]))).start()
    }

    /// Starts the daemon again after it has been killed.
    pub fn restart(&mut self, site: &Site) {
        println!("---- {} on {}\n{}", self.subcommand, self.host.name(), self.process.finish().stderr);
        self.process = Self::spawn(site, self.host, self.subcommand, &self.clock);
    }

    /// The path, on the daemon's own host, at which the disk is mounted.
    pub fn disk(&self, disk: Disk) -> PathBuf {
        self.dir.join(format!("{disk:?}"))
    }
}
