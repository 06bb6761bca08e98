//! Pairs of ResourceManagers on a real ZooKeeper, and jobs that outlast any daemon.

mod partition;
mod roles;
mod store;
mod survival;

use std::fs;

use mohair_wire::methods::GET_SERVICE_STATUS;
use mohair_wire::proto::HaServiceState;
use rustix::process::Signal;

use crate::support::zookeeper::ZooKeeper;
use crate::support::{Run, Running, Site, own_loopback_address, wait_for};

const IDS: [&str; 2] = ["rm1", "rm2"];
/// A session timeout that is long enough that a loaded machine does not cost a ResourceManager its leader
/// lease.
const SESSION_MS: &str = "8000";
/// Settings that leave room for several masters at once, and keep Java clients from pausing for half a
/// minute.
const ROOMY: [(&str, &str); 3] = [
    ("yarn.resourcemanager.connect.retry-interval.ms", "500"),
    ("yarn.nodemanager.resource.memory-mb", "16384"),
    ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
];

struct Pair {
    site: Site,
    zookeeper: ZooKeeper,
}

impl Pair {
    /// Starts ZooKeeper but no ResourceManager yet, or skips the test and returns `None`.
    #[track_caller]
    fn new(settings: &[(&str, &str)]) -> Option<Self> {
        let second = own_loopback_address();
        let zookeeper = ZooKeeper::start(&second)?;
        let site = pair_site(["${yarn.resourcemanager.hostname}", &second], &zookeeper.address, settings);
        Some(Self { site, zookeeper })
    }

    fn start(&self, id: &str) -> Running {
        let mut manager =
            self.site.mohair(&["resourcemanager", &format!("-Dyarn.resourcemanager.ha.id={id}")]).start();
        manager.wait_for_line("ResourceManager is listening");
        manager
    }

    /// Starts both ResourceManagers, of which the first is active.
    fn start_both(&self) -> [Running; 2] {
        let first = self.start("rm1");
        wait_until_active(&self.site, "rm1");
        let mut second = self.start("rm2");
        second.wait_for_line("is a standby");
        [first, second]
    }
}

fn pair_site(hosts: [&str; 2], zookeeper: &str, settings: &[(&str, &str)]) -> Site {
    let own = [
        ("yarn.resourcemanager.ha.enabled", "true"),
        ("yarn.resourcemanager.ha.rm-ids", "rm1,rm2"),
        ("yarn.resourcemanager.cluster-id", "pair"),
        ("yarn.resourcemanager.hostname.rm1", hosts[0]),
        ("yarn.resourcemanager.hostname.rm2", hosts[1]),
        ("yarn.resourcemanager.zk-address", zookeeper),
        ("yarn.resourcemanager.zk-timeout-ms", SESSION_MS),
    ];
    Site::new(&[&own[..], &ROOMY, settings].concat())
}

fn state_of(site: &Site, id: &str) -> HaServiceState {
    site.query(async |client| client.administering(id)?.call(GET_SERVICE_STATUS, Default::default()).await)
        .state()
}

#[track_caller]
fn wait_until_active(site: &Site, id: &str) {
    wait_for(&format!("{id} to be active"), || (state_of(site, id) == HaServiceState::Active).then_some(()));
}

fn kill(daemon: &mut Running) {
    daemon.signal(Signal::KILL);
    daemon.finish();
}

/// A shell command that waits for [`open_gate`], or for the end of the test.
fn gate(site: &Site, name: &str) -> String {
    let dir = site.path().display();
    format!("until [ -e {dir}/{name} ] || [ ! -e {dir} ]; do sleep 0.1; done")
}

fn open_gate(site: &Site, name: &str) {
    fs::write(site.path().join(name), "").unwrap();
}
