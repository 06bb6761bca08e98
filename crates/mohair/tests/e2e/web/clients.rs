//! Other people's REST clients, unmodified.

use serde_json::json;

use super::Web;
use crate::support::java::{Clients, program};
use crate::support::{Cluster, Run, repository, unconfigured};

#[test]
fn yarn_api_client_submits_lists_and_kills() {
    let Some(_) = Clients::find() else { return };
    let cluster = Cluster::up("--node-resources memory-mb=2048,vcores=2");
    let mut python = unconfigured("python3");
    python.env("PYTHONPATH", repository().join(".clients/rest")).env("HADOOP_CONF_DIR", cluster.conf_dir());
    let printed = python.env("no_proxy", "*").arg(program("rest_client.py")).finish().success();
    assert_eq!(printed, "cluster: STARTED 2048\nlisted: from python\non its node: 512\nended: KILLED\n");
}

#[test]
fn hadoops_top_and_logs_read_a_running_application() {
    let Some(clients) = Clients::find() else { return };
    let cluster = Cluster::up("");
    let web = Web::of(&cluster);
    let command = "cd <LOG_DIR>; echo from the master >stdout; touch up; exec sleep 600";
    let id = web.submit(command, &json!({"application-name": "watched"}));
    web.master_with_log(id, "up");
    let yarn = |class: &str| {
        let mut java = clients.java_with_servers(cluster.conf_dir());
        java.env("TERM", "xterm").arg(format!("org.apache.hadoop.yarn.client.cli.{class}"));
        java
    };

    let mut top = yarn("TopCLI").args(["-cols", "200", "-rows", "30"]).start();
    assert!(top.wait_for_line(&id.to_string()).contains("watched"));
    // Without the start time from REST, Hadoop's `top` would count the uptime from 1970.
    assert!(top.wait_for_line("YARN top").contains("up 0d, 0:"), "{}", top.stdout());
    drop(top);

    let printed =
        yarn("LogsCLI").args(["-applicationId", &id.to_string(), "-log_files", "stdout"]).finish().success();
    assert!(printed.contains("LogContents:\nfrom the master\n"), "{printed}");
}
