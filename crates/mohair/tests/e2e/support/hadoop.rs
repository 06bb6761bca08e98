//! Hadoop's own ResourceManager and NodeManager, on a site's loopback address.

use std::net::TcpStream;
use std::process::Command;

use super::java::Clients;
use super::{Run, Running, Site, wait_for};

const SERVER_PACKAGE: &str = "org.apache.hadoop.yarn.server";

/// Settings that keep the daemons on loopback, since Hadoop's defaults listen on every interface. The
/// ResourceManager's addresses all follow the site's host.
const SETTINGS: [(&str, &str); 10] = [
    ("yarn.nodemanager.hostname", "localhost"),
    ("yarn.nodemanager.bind-host", "127.0.0.1"),
    ("yarn.nodemanager.localizer.address", "localhost:0"),
    ("yarn.nodemanager.webapp.address", "localhost:0"),
    ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/hadoop-logs"),
    ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/hadoop-local"),
    ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "100"),
    ("yarn.scheduler.capacity.root.queues", "default"),
    ("yarn.scheduler.capacity.root.default.capacity", "100"),
    ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
];

impl Site {
    /// Starts Hadoop's ResourceManager, and returns once it answers clients. `settings` override the site's.
    pub fn start_hadoop_manager(&self, clients: &Clients, settings: &[(&str, &str)]) -> Running {
        let mut manager = self.hadoop_daemon(clients, "resourcemanager.ResourceManager", settings).start();
        for key in ["yarn.resourcemanager.address", "yarn.resourcemanager.resource-tracker.address"] {
            let address = self.conf().address(key, 0).unwrap().value.to_string();
            wait_for("Hadoop's ResourceManager", || {
                manager.assert_running();
                TcpStream::connect(&address).ok()
            });
        }
        manager
    }

    /// Starts Hadoop's NodeManager, which may not have registered yet. Its logs are in `hadoop-logs` in the
    /// site's directory.
    pub fn start_hadoop_node(&self, clients: &Clients, settings: &[(&str, &str)]) -> Running {
        self.hadoop_daemon(clients, "nodemanager.NodeManager", settings).start()
    }

    fn hadoop_daemon(&self, clients: &Clients, class: &str, settings: &[(&str, &str)]) -> Command {
        let mut java = clients.java_with_servers(self.conf_dir());
        java.args(["--add-opens=java.base/java.lang=ALL-UNNAMED", &format!("{SERVER_PACKAGE}.{class}")]);
        java.args(SETTINGS.iter().chain(settings).map(|(key, value)| format!("-D{key}={value}")));
        java
    }
}
