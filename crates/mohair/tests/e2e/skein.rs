//! Unmodified skein, the Python library through which Dask runs on YARN.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::hdfs::Hdfs;
use crate::support::java::{Clients, program};
use crate::support::network::with_only_loopback;
use crate::support::{Cluster, Run, unconfigured};

#[test]
fn a_service_runs_with_files_staged_on_hdfs() {
    let Some(clients) = Clients::find() else { return };
    with_only_loopback(|| {
        let hdfs = Hdfs::start(&clients, &["only"], |_| {});
        let jars = format!("{}/*", clients.dir("mapreduce").display());
        let flags = format!("--nodes 2 -Dyarn.application.classpath=$HADOOP_CONF_DIR,{jars}");
        let cluster = Cluster::up_with(&flags, |site| hdfs.configure(site.conf_dir(), &[]));

        // skein finds Hadoop's jars by running `yarn classpath`.
        let dir = cluster.path();
        let conf_dir = cluster.conf_dir();
        fs::write(dir.join("yarn"), format!("#!/bin/sh\necho '{}:{jars}'\n", conf_dir.display())).unwrap();
        fs::set_permissions(dir.join("yarn"), Permissions::from_mode(0o755)).unwrap();
        let mut python = unconfigured("python3");
        python.env("PATH", format!("{}:{}", dir.display(), std::env::var("PATH").unwrap()));
        python.env("PYTHONPATH", clients.dir("skein")).env("SKEIN_CONFIG", dir.join("skein"));
        let finished = python.arg(program("skein_job.py")).current_dir(dir).finish();

        let printed = finished.success();
        let application = cluster.application_named("greeter");
        let log = cluster.logs(application, "application.master.log").concat();
        assert!(printed.ends_with("SUCCEEDED on 2 nodes\n"), "{printed}\n{log}");
        assert_eq!(cluster.logs(application, "greeter.log"), ["hello from skein\n"; 2]);
    });
}
