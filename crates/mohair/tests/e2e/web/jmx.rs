//! With the same jobs on it, our `/jmx` says what Hadoop's does.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use serde_json::Value;

use super::Web;
use crate::support::java::Clients;
use crate::support::{DEADLINE, Run, Running, Site, wait_for};

pub const FAIR: (&str, &str) = (
    "yarn.resourcemanager.scheduler.class",
    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler",
);
const ALLOW_ROOT: (&str, &str) = ("mohair.security.allow-root-containers", "true");
const CAPACITY: [(&str, &str); 6] = [
    ("yarn.scheduler.capacity.root.queues", "default,team"),
    ("yarn.scheduler.capacity.root.default.capacity", "75"),
    ("yarn.scheduler.capacity.root.team.capacity", "25"),
    ("yarn.scheduler.capacity.root.team.maximum-capacity", "50"),
    ("yarn.scheduler.capacity.root.team.user-limit-factor", "4"),
    ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
];
const FAIR_QUEUES: &str = r#"<allocations>
  <queue name="default"/><queue name="team"><maxResources>4096 mb, 4 vcores</maxResources></queue>
</allocations>"#;

/// Parts of the names of the beans and attributes that Mohair leaves out.
const ABSENT: [&str; 4] = [",user=", "LocalContainersAllocated", "OffSwitchContainersAllocated", "ProcCPU"];
/// The attributes of which only the type is compared. They depend on timing, or differ as docs/monitoring.md
/// says.
const UNLIKE: [&str; 12] = [
    "Delay",
    "Utilized",
    "PerSecond",
    "EventQueueSize",
    "Hostname",
    "AMResourceLimit",
    "MaxAMShare",
    "MaxShare",
    "GuaranteedVCores",
    "MaxCapacityVCores",
    "q0=root UsedAMResource",
    "q0=root ActiveUsers",
];

type Beans = BTreeMap<String, Value>;

fn read(site: &Site) -> Beans {
    let mut all = Beans::new();
    for query in ["name=QueueMetrics,*", "name=ClusterMetrics"] {
        let reply =
            Web::of(site).get(&format!("/jmx?qry=Hadoop:service=ResourceManager,{query}")).expect(200);
        for bean in reply.json()["beans"].as_array().unwrap() {
            for (name, value) in bean.as_object().unwrap() {
                let key = format!("{} {name}", bean["name"].as_str().unwrap());
                let is_among = |parts: &[&str]| parts.iter().any(|part| key.contains(part));
                let is_fairs_activity =
                    bean.get("tag.SchedulingPolicy").is_some() && name.starts_with("Active");
                let value = if is_among(&UNLIKE) || is_fairs_activity {
                    value.is_f64().into()
                } else {
                    value.clone()
                };
                if !is_among(&ABSENT) {
                    all.insert(key, value);
                }
            }
        }
    }
    all
}

/// Runs one job to its end, and starts another that holds as much as its queue allows and wants more.
fn start_jobs(site: &Site) -> [Running; 2] {
    let node = site.start_node("node");
    site.wait_for_nodes(1);
    site.run("--queue root.default --memory 1G", "true").success();
    [site.script("--queue team -n 3 --memory 2G", "sleep 1000").start(), node]
}

fn compare(settings: &[(&str, &str)]) {
    let Some(clients) = Clients::find() else { return };
    let [ours, hadoops] = [(); 2].map(|()| Site::new(&[settings, &[ALLOW_ROOT]].concat()));
    for site in [&ours, &hadoops] {
        fs::write(site.conf_dir().join("fair-scheduler.xml"), FAIR_QUEUES).unwrap();
        fs::write(site.conf_dir().join("hadoop-metrics2.properties"), "*.period=1").unwrap();
    }
    let _managers = (ours.start_manager(), hadoops.start_hadoop_manager(&clients, settings));
    let _work = [start_jobs(&ours), start_jobs(&hadoops)];

    let start = Instant::now();
    wait_for("the same beans", || {
        let ours = read(&ours);
        let hadoops = read(&hadoops);
        let differs = |key: &&String| ours.get(*key) != hadoops.get(*key);
        let differences: BTreeMap<_, _> = ours
            .keys()
            .chain(hadoops.keys())
            .filter(differs)
            .map(|key| (key, (ours.get(key), hadoops.get(key))))
            .collect();
        assert!(start.elapsed() < DEADLINE / 2, "ours, and Hadoop's: {differences:?}");
        let is_staged =
            ours["Hadoop:service=ResourceManager,name=QueueMetrics,q0=root,q1=team AllocatedMB"] == 4096;
        (is_staged && differences.is_empty()).then_some(())
    });
}

#[test]
fn capacitys_beans_are_hadoops() {
    compare(&CAPACITY);
}

#[test]
fn fairs_beans_are_hadoops() {
    compare(&[FAIR]);
}

#[test]
fn a_query_can_name_one_attribute() {
    let site = Site::new(&[]);
    let _manager = site.start_manager();
    let web = Web::of(&site);
    let get = |what: &str| web.get(&format!("/jmx?get=Hadoop:service=ResourceManager,name={what}"));
    let expected = r#"{
  "beans" : [ {
    "name" : "Hadoop:service=ResourceManager,name=ClusterMetrics",
    "modelerType" : "ClusterMetrics",
    "NumActiveNMs" : 0
  } ]
}"#;
    assert_eq!(get("ClusterMetrics::NumActiveNMs").expect(200).body, expected);
    assert_eq!(get("RMInfo::State").json()["beans"][0]["State"], "active");
    assert_eq!(get("Unknown::State").expect(200).json()["beans"], serde_json::json!([]));
    get("ClusterMetrics::Unknown").refusal(404, "no attribute Unknown");
    get("ClusterMetrics").refusal(400, "names no beans");
}
