//! Each ResourceManager on a host of its own, with one cable to ZooKeeper and another to the cluster.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use mohair_client::Master;
use mohair_client::model::{MILLI, ResourceTypes, Resources};
use mohair_client::proto::*;
use rustix::process::Signal;

use super::{pair_site, state_of, wait_until_active};
use crate::support::network::with_only_loopback;
use crate::support::zookeeper::ZooKeeper;
use crate::support::{Run, Running, Site, unconfigured, wait_for};

const HOSTS: [&str; 2] = ["10.1.0.2", "10.1.1.2"];
/// The test's own address, which both reach over their cable to ZooKeeper.
const ZOOKEEPER: &str = "10.9.9.9";

/// A network namespace, which lasts as long as its process.
struct Host {
    number: usize,
    holder: Running,
}

/// One call that was answered with a container.
#[derive(Clone, Copy, Debug)]
struct Grant {
    asked: Instant,
    answered: Instant,
}

/// A master that asks one ResourceManager for container after container, whatever its role.
struct Asker(Arc<Mutex<Vec<Grant>>>);

fn ip(line: &str) {
    Command::new("ip").args(line.split(' ')).finish().success();
}

impl Host {
    fn new(number: usize) -> Self {
        let mut holder =
            Command::new("unshare").args(["--net", "sh", "-c", "echo ready; exec sleep 900"]).start();
        holder.wait_for_line("ready");
        let host = Self { number, holder };
        for (cable, network) in [("work", 1), ("zk", 2)] {
            ip(&format!("link add {cable}{number} type veth peer name {cable} netns {}", host.pid()));
            ip(&format!("address add 10.{network}.{number}.1/24 dev {cable}{number}"));
            ip(&format!("link set {cable}{number} up"));
            host.ip(&format!("address add 10.{network}.{number}.2/24 dev {cable}"));
            host.ip(&format!("link set {cable} up"));
        }
        host.ip(&format!("route add {ZOOKEEPER} via 10.2.{number}.1"));
        host
    }

    fn pid(&self) -> String {
        self.holder.pid().as_raw_nonzero().to_string()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = unconfigured("nsenter");
        command.args(["--net", "--target", &self.pid(), program]);
        command
    }

    fn ip(&self, line: &str) {
        self.command("ip").args(line.split(' ')).finish().success();
    }

    /// Starts this host's ResourceManager, which finds out by itself which of the pair it is.
    fn start_manager(&self, site: &Site) -> Running {
        let mut command = self.command(env!("CARGO_BIN_EXE_mohair"));
        let mut manager = command.arg("resourcemanager").env("HADOOP_CONF_DIR", site.conf_dir()).start();
        manager.wait_for_line("ResourceManager is listening");
        manager
    }

    /// A node that knows only this host's ResourceManager, so that each always has room to grant.
    fn start_node(&self, site: &Site) -> Running {
        let dir = site.path().join(format!("node{}", self.number));
        fs::create_dir(&dir).unwrap();
        let mut command = site.mohair(&["nodemanager", "-Dyarn.resourcemanager.ha.enabled=false"]);
        command.arg(format!("-Dyarn.resourcemanager.hostname={}", HOSTS[self.number]));
        command.arg(format!("-Dhadoop.tmp.dir={}", dir.display())).start()
    }
}

impl Asker {
    fn start(host: &str, token: Token) -> Self {
        let grants = Arc::<Mutex<Vec<Grant>>>::default();
        let record = Arc::downgrade(&grants);
        let address = format!("{host}:8030");
        let ask_on = async move {
            let mut master = Master::new(&address, token).patience(Duration::ZERO);
            let mut release = Vec::new();
            let ask = ResourceRequest {
                resource_name: Some("*".to_owned()),
                capability: Some(Resource::new(&Resources::new(1024, MILLI), &ResourceTypes::default())),
                num_containers: Some(1),
                ..Default::default()
            };
            while let Some(grants) = record.upgrade() {
                let request = AllocateRequest {
                    ask: vec![ask.clone()],
                    release: release.clone(),
                    ..Default::default()
                };
                let asked = Instant::now();
                // A frozen ResourceManager is called again and again, so that some of its calls were sent
                // after its successor took over.
                if let Ok(Ok(reply)) =
                    tokio::time::timeout(Duration::from_secs(1), master.allocate(request)).await
                {
                    release =
                        reply.allocated_containers.iter().filter_map(|container| container.id).collect();
                    grants
                        .lock()
                        .unwrap()
                        .extend(release.first().map(|_| Grant { asked, answered: Instant::now() }));
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(ask_on)
        });
        Self(grants)
    }

    fn asked_since(&self, start: Instant) -> Vec<Grant> {
        self.0.lock().unwrap().iter().copied().filter(|grant| grant.asked > start).collect()
    }

    /// Waits for fifty grants, which take a second or more, and returns the first.
    fn keeps_granting(&self, since: Instant) -> Grant {
        wait_for("grants", || Some(self.asked_since(since)).filter(|all| all.len() >= 50))[0]
    }
}

#[test]
fn a_manager_that_is_cut_off_or_frozen_stops_granting_before_the_other_begins() {
    with_only_loopback(|| {
        ip(&format!("address add {ZOOKEEPER}/32 dev lo"));
        let (hosts, Some(zookeeper)) = ([0, 1].map(Host::new), ZooKeeper::start(ZOOKEEPER)) else { return };
        let settings = [
            ("mohair.security.allow-root-containers", "true"),
            // The wait for nodes is off, since waiting for the other's node would hide an overlap.
            ("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", "0"),
        ];
        let site = pair_site(HOSTS, &zookeeper.address, &settings);
        let _first = hosts[0].start_manager(&site);
        wait_until_active(&site, "rm1");
        let second = hosts[1].start_manager(&site);
        let _nodes = hosts.each_ref().map(|host| host.start_node(&site));
        let unmanaged = ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() };
        let id = site.query(async |client| client.submit(unmanaged).await);
        let token = wait_for("a token", || site.report(id).am_rm_token);
        let [one, two] = HOSTS.map(|host| Asker::start(host, token.clone()));
        let start = Instant::now();
        one.keeps_granting(start);

        ip("link set zk0 down");
        let cut = Instant::now();
        let takeover = two.keeps_granting(start).answered;
        assert!(
            takeover > cut && !one.asked_since(cut).is_empty(),
            "the cut must leave the first within reach"
        );
        assert_eq!(one.asked_since(takeover).len(), 0, "grants after the takeover");
        assert_eq!(state_of(&site, "rm1"), HaServiceState::Standby);
        site.mohair(&["rmadmin", "-checkHealth", "rm2"]).finish().success();

        ip("link set zk0 up");
        second.signal(Signal::STOP);
        let return_of_first = one.keeps_granting(takeover).answered;
        second.signal(Signal::CONT);
        one.keeps_granting(Instant::now());
        assert_eq!(two.asked_since(return_of_first).len(), 0, "grants after the thaw");
        assert_eq!(state_of(&site, "rm2"), HaServiceState::Standby);
    });
}
