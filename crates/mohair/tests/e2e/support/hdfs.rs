//! Hadoop's own HDFS, in one JVM on loopback.

mod busy;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mohair_conf::{Conf, to_xml};
use mohair_storage::{StorePath, Stores};
use tempfile::TempDir;

pub use self::busy::BusyNameNode;
use super::java::{Clients, program};
use super::{Run, Running, own_loopback_address, public_dir};

/// Settings for a small HDFS: few handlers, small blocks, and fixed ports only for the NameNodes.
const SERVER_SETTINGS: [(&str, &str); 13] = [
    ("dfs.datanode.address", "127.0.0.1:0"),
    ("dfs.datanode.ipc.address", "127.0.0.1:0"),
    ("dfs.datanode.http.address", "127.0.0.1:0"),
    ("dfs.datanode.hostname", "127.0.0.1"),
    ("dfs.datanode.handler.count", "2"),
    ("dfs.namenode.handler.count", "4"),
    ("dfs.namenode.datanode.registration.ip-hostname-check", "false"),
    ("dfs.namenode.redundancy.considerLoad", "false"),
    ("dfs.ha.standby.checkpoints", "false"),
    ("dfs.ha.log-roll.period", "-1"),
    ("dfs.heartbeat.interval", "1"),
    ("dfs.blocksize", "1048576"),
    ("dfs.replication", "1"),
];

/// A running HDFS, stopped when dropped. Whoever runs the tests is its superuser, and everyone may write in
/// `/`.
pub struct Hdfs {
    /// The default file system, such as `hdfs://127.1.2.3:8020`.
    pub url: String,
    /// What clients need in `hdfs-site.xml`.
    settings: Vec<(String, String)>,
    _process: Running,
    _dir: TempDir,
}

impl Hdfs {
    /// Starts HDFS. One name gives a NameNode at its own address. More give the name service `service`, in
    /// which all but the last are on standby. What `seed` puts in the directory that it is given appears in
    /// `/`, with its modes.
    pub fn start(clients: &Clients, name_nodes: &[&str], seed: impl FnOnce(&Path)) -> Self {
        let (url, mut settings) = addresses(name_nodes);
        let dir = public_dir();
        let path = dir.path();
        let seeds = dir.path().join("seed");
        fs::create_dir(&seeds).unwrap();
        fs::set_permissions(&seeds, Permissions::from_mode(0o777)).unwrap();
        seed(&seeds);
        settings.push(("dfs.replication".to_owned(), "1".to_owned()));

        let shared_edits = format!("file://{}/edits", path.display());
        let mut all = vec![("fs.defaultFS", &*url), ("hadoop.tmp.dir", path.to_str().unwrap())];
        all.extend((name_nodes.len() > 1).then_some(("dfs.namenode.shared.edits.dir", &*shared_edits)));
        all.extend(settings.iter().map(|(key, value)| (&**key, &**value)).chain(SERVER_SETTINGS));
        fs::write(path.join("hdfs-site.xml"), to_xml(all)).unwrap();

        let mut java = clients.java_with_servers(path);
        java.arg("-Xmx384m").arg(format!("-Djava.io.tmpdir={}", path.display()));
        let mut process = java.arg(program("Hdfs.java")).arg(path).arg(name_nodes.join(",")).start();
        process.wait_for_line("HDFS is up");
        Self { url, settings, _process: process, _dir: dir }
    }

    /// Makes this the default file system of a configuration directory. `core` also goes in `core-site.xml`.
    pub fn configure(&self, conf_dir: &Path, core: &[(&str, &str)]) {
        let core = [("fs.defaultFS", &*self.url)].into_iter().chain(core.iter().copied());
        fs::write(conf_dir.join("core-site.xml"), to_xml(core)).unwrap();
        let own = self.settings.iter().map(|(key, value)| (&**key, &**value));
        fs::write(conf_dir.join("hdfs-site.xml"), to_xml(own)).unwrap();
    }

    /// Opens a file or a directory as the superuser.
    pub fn place(&self, path: &str) -> StorePath {
        let stores = Stores::from_conf(&Conf::from_pairs(self.settings.iter().cloned())).unwrap();
        stores.place(&stores.locate(&format!("{}{path}", self.url))).unwrap()
    }
}

/// The URL of the file system, and the settings that give it a meaning.
fn addresses(name_nodes: &[&str]) -> (String, Vec<(String, String)>) {
    let host = own_loopback_address();
    if name_nodes.len() == 1 {
        let settings = vec![("dfs.namenode.http-address".into(), format!("{host}:9870"))];
        return (format!("hdfs://{host}:8020"), settings);
    }
    let provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
    let mut settings = vec![
        ("dfs.nameservices".into(), "service".into()),
        ("dfs.ha.namenodes.service".into(), name_nodes.join(", ")),
        ("dfs.client.failover.proxy.provider.service".into(), provider.into()),
    ];
    for (index, name) in name_nodes.iter().enumerate() {
        settings
            .push((format!("dfs.namenode.rpc-address.service.{name}"), format!("{host}:{}", 8020 + index)));
        settings
            .push((format!("dfs.namenode.http-address.service.{name}"), format!("{host}:{}", 9870 + index)));
    }
    ("hdfs://service".to_owned(), settings)
}
