//! Running clusters: all in one process with `mohair up`, or as separate daemons.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mohair_client::proto::{ApplicationReport, GetApplicationAttemptsRequest, GetApplicationsRequest};
use mohair_client::{Client, Conf};
use mohair_model::{ApplicationId, ContainerId};
use mohair_wire::convert::required;
use mohair_wire::methods;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Finished, Run, Running, mohair, public_dir, wait_for};

/// A configuration directory, and the ways to act on the cluster that it describes.
///
/// A test that needs separate daemons makes one with [`Site::new`], and then calls [`Site::start_manager`]
/// and [`Site::start_node`]. Any other test starts a [`Cluster`], which dereferences to its site.
pub struct Site {
    dir: TempDir,
    conf_dir: PathBuf,
    runtime: Runtime,
}

/// A `mohair up`, stopped when dropped.
pub struct Cluster {
    pub process: Running,
    site: Site,
}

impl Site {
    fn empty(conf_dir: &str) -> Self {
        let dir = public_dir();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { conf_dir: dir.path().join(conf_dir), dir, runtime }
    }

    /// Writes the files for separate daemons, with Hadoop's defaults except for `settings`. Each site has a
    /// loopback address of its own, so its ports are known before any daemon starts and clash with no other
    /// site's.
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let host = super::own_loopback_address();
        let site = Self::empty("conf");
        let own = [
            ("yarn.resourcemanager.hostname", &*host),
            ("hadoop.tmp.dir", site.path().to_str().unwrap()),
            ("yarn.nodemanager.resource.memory-mb", "8192"),
            ("yarn.nodemanager.resource.cpu-vcores", "8"),
            ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100"),
        ];
        fs::create_dir(site.conf_dir()).unwrap();
        site.write_settings("yarn-site.xml", &[&own, settings].concat());
        site
    }

    /// A temporary directory for the test's own files.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn conf_dir(&self) -> &Path {
        &self.conf_dir
    }

    pub fn conf(&self) -> Conf {
        Conf::load(Some(self.conf_dir()), &[]).unwrap()
    }

    pub fn write_settings(&self, file: &str, settings: &[(&str, &str)]) {
        fs::write(self.conf_dir.join(file), mohair_conf::to_xml(settings.iter().copied())).unwrap();
    }

    /// The binary, configured for this site.
    pub fn mohair(&self, args: &[&str]) -> Command {
        let mut command = mohair();
        command.env("HADOOP_CONF_DIR", &self.conf_dir).args(args);
        command
    }

    /// `mohair run FLAGS -- sh -c SCRIPT`, with `flags` split at spaces.
    pub fn script(&self, flags: &str, script: &str) -> Command {
        let mut command = self.mohair(&["run"]);
        command.args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
        command
    }

    #[track_caller]
    pub fn run(&self, flags: &str, script: &str) -> Finished {
        self.script(flags, script).finish()
    }

    /// Starts a ResourceManager, and returns once its ports are open.
    pub fn start_manager(&self) -> Running {
        let mut manager = self.mohair(&["resourcemanager"]).start();
        manager.wait_for_line("ResourceManager is listening");
        manager
    }

    /// Starts a node with directories of its own. It may not have registered yet.
    pub fn start_node(&self, name: &str) -> Running {
        let dir = format!("-Dhadoop.tmp.dir={}", self.path().join(name).display());
        self.mohair(&["nodemanager", &dir]).start()
    }

    pub fn wait_for_nodes(&self, count: usize) {
        let is_running =
            |node: &_| mohair_client::proto::NodeReport::node_state(node).as_str_name() == "NS_RUNNING";
        let running =
            || self.query(async |client| client.nodes().await).into_iter().filter(is_running).count();
        wait_for(&format!("{count} running nodes"), || (running() == count).then_some(()));
    }

    /// Runs a future to its end. Connections made on the way work only inside these calls.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime
            .block_on(async { tokio::time::timeout(super::DEADLINE, future).await.expect("no answer") })
    }

    pub fn client(&self) -> Client {
        Client::new(&self.conf()).unwrap()
    }

    /// Makes a call through the client library, which must succeed.
    #[track_caller]
    pub fn query<T>(&self, call: impl AsyncFnOnce(Client) -> Result<T, mohair_client::Error>) -> T {
        self.block_on(call(self.client())).unwrap()
    }

    pub fn report(&self, application: ApplicationId) -> ApplicationReport {
        self.query(async |client| client.report(application).await)
    }

    #[track_caller]
    pub fn wait_for_report(
        &self,
        application: ApplicationId,
        what: &str,
        holds: impl Fn(&ApplicationReport) -> bool,
    ) -> ApplicationReport {
        wait_for(&format!("{application}: {what}"), || Some(self.report(application)).filter(&holds))
    }

    /// The container of the application's present master, once it has one.
    pub fn master_of(&self, application: ApplicationId) -> Option<ContainerId> {
        let request = GetApplicationAttemptsRequest { application_id: Some(application.into()) };
        let reply = self.block_on(self.client().call(methods::GET_ATTEMPTS, request)).ok()?;
        required(&reply.application_attempts.last()?.am_container_id).ok()
    }

    /// The application submitted under `name`, once there is one.
    pub fn application_named(&self, name: &str) -> ApplicationId {
        let filter = || GetApplicationsRequest { name: Some(name.to_owned()), ..Default::default() };
        let report = wait_for(name, || self.query(async |client| client.applications(filter()).await).pop());
        required(&report.application_id).unwrap()
    }
}

impl Cluster {
    /// `mohair up FLAGS`, with `flags` split at spaces.
    pub fn up(flags: &str) -> Self {
        Self::up_with(flags, |_| {})
    }

    /// Like [`Cluster::up`], but `prepare` can first put files in the site's directories.
    pub fn up_with(flags: &str, prepare: impl FnOnce(&Site)) -> Self {
        let site = Site::empty("cluster/conf");
        fs::create_dir_all(site.conf_dir()).unwrap();
        prepare(&site);
        let mut command = mohair();
        command.arg("up").arg("--dir").arg(site.path().join("cluster")).args(flags.split_whitespace());
        let mut process = command.start();
        process.wait_for_line("Mohair is up");
        Self { process, site }
    }

    /// The directory in which node `number`, counted from 1, keeps `local` and `logs`.
    pub fn node_dir(&self, number: u16) -> PathBuf {
        self.path().join(format!("cluster/node{number}"))
    }

    /// What every container of `application` wrote to its logs, on whichever node.
    pub fn logs(&self, application: ApplicationId, file: &str) -> Vec<String> {
        let nodes = (1..).map(|number| self.node_dir(number)).take_while(|node| node.exists());
        let containers = nodes.filter_map(|node| fs::read_dir(node.join(format!("logs/{application}"))).ok());
        containers
            .flatten()
            .filter_map(|entry| fs::read_to_string(entry.unwrap().path().join(file)).ok())
            .collect()
    }
}

impl std::ops::Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}
