//! The `yarn` command.

mod beside_java;
mod linked;
mod own;

use mohair_client::proto::YarnApplicationState;
use mohair_model::ApplicationId;

use crate::support::{Cluster, Run, Site, wait_for};

const CAPACITY: [(&str, &str); 9] = [
    (
        "yarn.scheduler.capacity.resource-calculator",
        "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
    ),
    ("yarn.scheduler.capacity.root.queues", "default,teams"),
    ("yarn.scheduler.capacity.root.default.capacity", "62.5"),
    ("yarn.scheduler.capacity.root.teams.capacity", "37.5"),
    ("yarn.scheduler.capacity.root.teams.queues", "research"),
    ("yarn.scheduler.capacity.root.teams.research.capacity", "100"),
    ("yarn.scheduler.capacity.root.teams.research.maximum-application-lifetime", "100000"),
    ("yarn.scheduler.capacity.root.teams.research.user-limit-factor", "4"),
    ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
];

/// Starts a cluster with two nodes, nested queues, labels and priorities.
fn cluster() -> Cluster {
    let flags = "--nodes 2 --node-resources memory-mb=4096,vcores=4,scratch=10 -Dyarn.resource-types=scratch \
                 -Dyarn.resource-types.scratch.units=Gi -Dyarn.node-labels.enabled=true \
                 -Dyarn.cluster.max-application-priority=5";
    Cluster::up_with(flags, |site| site.write_settings("capacity-scheduler.xml", &CAPACITY))
}

/// Starts a job that sleeps, and returns once its master and its one other container are granted.
fn sleeper(site: &Site, name: &str) -> ApplicationId {
    let id = site
        .mohair(&["run", "--detach", "--name", name, "--tag", "nap", "--", "sleep", "3000"])
        .finish()
        .success();
    let id = id.trim().parse().unwrap();
    site.wait_for_report(id, "two containers", |report| {
        report.yarn_application_state() == YarnApplicationState::Running
            && report.app_resource_usage.as_ref().unwrap().num_used_containers() == 2
    });
    id
}

/// The result of a command that must succeed. `line` is split at spaces.
#[track_caller]
fn json(site: &Site, line: &str) -> serde_json::Value {
    let stdout = site.mohair(&line.split(' ').collect::<Vec<_>>()).arg("--json").finish().success();
    serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{line}: {error} in {stdout}"))
}

fn first_node(site: &Site) -> String {
    wait_for("a node", || Some(json(site, "node -list")[0]["id"].as_str()?.to_owned()))
}
