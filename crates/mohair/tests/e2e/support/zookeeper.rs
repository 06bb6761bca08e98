//! Debian's ZooKeeper, and a session on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tokio::runtime::Runtime;
use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::java::QUICK_START;
use super::{Run, Running, skip, unconfigured, wait_for};

const JARS: [&str; 2] = ["/usr/share/java/zookeeper.jar", "/usr/share/java/slf4j-nop.jar"];

/// A running server, stopped when dropped.
pub struct ZooKeeper {
    pub address: String,
    pub process: Running,
    dir: tempfile::TempDir,
    runtime: Runtime,
}

impl ZooKeeper {
    /// Starts a server on port 2181 of `host`, or skips the test and returns `None`.
    #[track_caller]
    pub fn start(host: &str) -> Option<Self> {
        if !JARS.iter().all(|jar| Path::new(jar).exists()) {
            skip("ZooKeeper is missing; install Debian's libzookeeper-java");
            return None;
        }
        let dir = tempfile::tempdir().unwrap();
        let settings = format!(
            "tickTime=500\nmaxSessionTimeout=60000\ndataDir={}\nclientPortAddress={host}\nclientPort=2181\n\
             admin.enableServer=false\nforceSync=no\npreAllocSize=1024\n",
            dir.path().display()
        );
        fs::write(dir.path().join("zoo.cfg"), settings).unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let server = Self { address: format!("{host}:2181"), process: launch(dir.path()), dir, runtime };
        server.session(None, async |_| Ok(()));
        Some(server)
    }

    /// Starts the server again with the same data, after its process has been killed.
    pub fn start_again(&mut self) {
        self.process = launch(self.dir.path());
    }

    /// Runs `work` in a new session. `login` is `user:password`.
    #[track_caller]
    pub fn session<T>(&self, login: Option<&str>, work: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> T {
        let client = wait_for("ZooKeeper", || {
            let connector = Client::connector().with_session_timeout(std::time::Duration::from_secs(60));
            let connector = login
                .iter()
                .fold(connector, |connector, login| connector.with_auth("digest", login.as_bytes()));
            self.runtime.block_on(connector.with_fail_eagerly().connect(&self.address)).ok()
        });
        self.runtime.block_on(work(&client)).unwrap()
    }

    /// Every znode beneath `top`, with its data.
    pub fn tree(&self, login: Option<&str>, top: &str) -> BTreeMap<String, Vec<u8>> {
        self.session(login, async |client| {
            let mut found = BTreeMap::new();
            let mut paths = vec![top.to_owned()];
            while let Some(path) = paths.pop() {
                match tokio::try_join!(client.get_data(&path), client.get_children(&path)) {
                    Err(Error::NoNode) => {}
                    node => {
                        let ((data, _), (children, _)) = node?;
                        paths.extend(children.iter().map(|name| format!("{path}/{name}")));
                        found.insert(path, data);
                    }
                }
            }
            Ok(found)
        })
    }

    /// Makes znodes that anyone may change, or rewrites them.
    pub fn put(&self, login: Option<&str>, znodes: impl IntoIterator<Item = (String, Vec<u8>)>) {
        self.session(login, async |client| {
            for (path, data) in znodes {
                client.mkdir(&path, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
                client.set_data(&path, &data, None).await?;
            }
            Ok(())
        });
    }
}

fn launch(dir: &Path) -> Running {
    let mut java = unconfigured("java");
    java.args(QUICK_START.split(' ')).args(["-Xmx256m", "-cp", &JARS.join(":")]);
    java.arg("org.apache.zookeeper.server.ZooKeeperServerMain").arg(dir.join("zoo.cfg")).start()
}
