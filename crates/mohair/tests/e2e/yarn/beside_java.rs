//! Each command is run by Hadoop's Java and by us on the same cluster. Stdout and exit codes must agree.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use mohair_model::ApplicationId;

use super::{cluster, first_node, sleeper};
use crate::support::java::{Clients, program};
use crate::support::{Cluster, DEADLINE, Run, Running, Site};

/// An exit code and stdout.
type Result = (i32, String);

struct Pair<'a> {
    site: &'a Site,
    zone: &'static str,
    java: TcpStream,
    _process: Running,
}

impl<'a> Pair<'a> {
    fn new(clients: &Clients, site: &'a Site) -> Self {
        let zone = if Path::new("/usr/share/zoneinfo/America").is_dir() { "America/Chicago" } else { "UTC" };
        let mut java = clients.java(site.conf_dir());
        java.env("TZ", zone).args(["-Duser.language=en", "-Duser.country=US"]);
        let mut process = java.arg(program("Commands.java")).start();
        let port = process.wait_for_line("port ").trim_start_matches("port ").parse().unwrap();
        let java = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        java.set_read_timeout(Some(DEADLINE)).unwrap();
        Self { site, zone, java, _process: process }
    }

    fn theirs(&self, line: &str) -> Result {
        let mut java = &self.java;
        let mut header = [[0; 4]; 2];
        java.write_all((line.replace(' ', "\t") + "\n").as_bytes()).unwrap();
        java.read_exact(header.as_flattened_mut()).unwrap();
        let [code, length] = header.map(i32::from_be_bytes);
        (code, std::io::read_to_string(java.take(length as u64)).unwrap())
    }

    fn ours(&self, line: &str) -> Result {
        let finished = self.site.mohair(&line.split(' ').collect::<Vec<_>>()).env("TZ", self.zone).finish();
        (finished.code, finished.stdout)
    }

    /// Checks that commands which change nothing print the same as Java's. Clocks and gauges move, so ours
    /// runs before Java's and after it, and a line that moved meanwhile is compared without its numbers. A
    /// gauge may also move and come back, so a mismatch is tried again.
    #[track_caller]
    fn agree(&self, code: i32, lines: &[&str]) {
        for line in lines {
            let compare = |_| {
                let before = self.ours(line);
                let theirs = self.theirs(line);
                let after = self.ours(line);
                let moved = before
                    .1
                    .split('\n')
                    .zip(after.1.split('\n'))
                    .map(|(a, b)| a != b)
                    .chain(std::iter::repeat(false));
                let still = |(code, text): &Result| {
                    let lines = text.split('\n').zip(moved.clone());
                    (
                        *code,
                        lines
                            .map(|(line, moved)| if moved { shape(line) } else { line.into() })
                            .collect::<Vec<_>>(),
                    )
                };
                (still(&before), still(&theirs))
            };
            let (ours, theirs) = (0..10).map(compare).find(|(a, b)| a == b).unwrap_or_else(|| compare(0));
            assert_eq!(ours, theirs, "{line}");
            assert_eq!(ours.0, code, "{line}");
        }
    }

    /// Compares only the exit codes, for commands that print the help, which is worded differently.
    #[track_caller]
    fn exit_alike(&self, code: i32, lines: &[&str]) {
        for line in lines {
            assert_eq!((self.ours(line).0, self.theirs(line).0), (code, code), "{line}");
        }
    }
}

/// The text with a `#` for each number.
fn shape(text: &str) -> String {
    let mut shape: Vec<char> = text.chars().map(|c| if c.is_ascii_digit() { '#' } else { c }).collect();
    shape.dedup_by(|a, b| (*a, *b) == ('#', '#'));
    shape.into_iter().collect()
}

#[test]
fn our_commands_print_what_the_java_ones_print() {
    let Some(clients) = Clients::find() else { return };
    let cluster = cluster();
    let pair = Pair::new(&clients, &cluster);
    let twins = ["één 😴", "a name that is wider than its column"].map(|name| sleeper(&cluster, name));
    cluster.run("--name broken", "exit 3").failure(&[]);
    let ended = cluster.application_named("broken");
    let node = first_node(&cluster);

    queries(&pair, twins[0], ended, &node);
    mistakes(&pair, twins[0]);
    let theirs = changes(&cluster, twins[0], &node, |line| pair.theirs(line));
    let ours = changes(&cluster, twins[1], &node, |line| pair.ours(line));
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    pair.agree(0, &["application -list -appStates KILLED", &format!("application -status {}", twins[0])]);

    let admin = cluster.conf().address("yarn.resourcemanager.admin.address", 0).unwrap().value;
    let failover = format!(
        "rmadmin -Dyarn.resourcemanager.ha.enabled=true -Dyarn.resourcemanager.ha.rm-ids=a \
         -Dyarn.resourcemanager.admin.address.a={admin}"
    );
    assert_eq!(pair.theirs(&format!("{failover} -getServiceState a")), (0, "active\n".to_owned()));
    assert_eq!(pair.theirs(&format!("{failover} -checkHealth a")).0, 0);
    assert_eq!(pair.ours("rmadmin -getServiceState"), (0, "active\n".to_owned()));
}

fn queries(pair: &Pair, running: ApplicationId, ended: ApplicationId, node: &str) {
    let attempt = running.attempt(1);
    pair.agree(
        0,
        &[
            "application -list",
            "app -list -appStates all",
            "application -list -appStates running,FINISHED NEW",
            "application -list -appTypes spark,mapreduce,mohair,tez -appTags NAP,zebra,apple",
            "application -list -appTags NAP",
            &format!("application -status {running}"),
            &format!("application -status {ended}"),
            &format!("application -kill application_1_0001 {ended}"),
            &format!("application -movetoqueue {ended} -queue research"),
            &format!("applicationattempt -list {running}"),
            &format!("applicationattempt -list {ended}"),
            &format!("applicationattempt -status {attempt}"),
            &format!("container -list {attempt}"),
            &format!("container -status {}", attempt.container(0, 2)),
            "node -list",
            "node -list -all -showDetails",
            "node -list -states lost,Unhealthy",
            &format!("node -status {node}"),
            "node -status nowhere:1",
            "queue -status default",
            "queue -status root.teams",
            "queue -status research",
            "queue -list all",
            "queue -list root",
            "queue -list default",
            "cluster -lnl",
            "cluster --list-node-attributes",
            "rmadmin -getGroups",
            "rmadmin -getGroups root stranger",
        ],
    );
}

fn mistakes(pair: &Pair, running: ApplicationId) {
    pair.agree(
        255,
        &[
            "application -status application_1_0001",
            "application -kill application_1_0001",
            "application -list -appStates sleepy",
            "applicationattempt -status appattempt_1_0001_000001",
            &format!("applicationattempt -status {}", running.attempt(9)),
            "container -status container_1_0001_01_000001",
            &format!("container -status {}", running.attempt(1).container(0, 99)),
            "node -list -states sleepy",
            "queue -status nosuch",
            "rmadmin -getServiceState rm1",
            "rmadmin -replaceLabelsOnNode host=unknown",
            "rmadmin -addToClusterNodeLabels gpu(exclusive=perhaps)",
            "rmadmin -updateNodeResource nowhere:1 1024 1",
            "rmadmin -refreshServiceAcl",
        ],
    );
    pair.agree(
        1,
        &[
            "application -kill nonsense",
            "application -frobnicate",
            &format!("application -movetoqueue {running} -queue nosuch"),
            &format!("application -appId {running} -updatePriority high"),
            &format!("application -appId {running} -updateLifetime -60"),
            "applicationattempt -list application_1_0001",
            "container -list appattempt_1_0001_000001",
            &format!("container -signal {} SIGWINCH", running.attempt(1).container(0, 2)),
            "node -status nonsense",
            "queue -list nosuch",
        ],
    );
    pair.exit_alike(
        0,
        &["application -help", "application", "node", "node -help", "cluster", "rmadmin -help"],
    );
    pair.exit_alike(
        255,
        &[
            "application -status",
            "application -updatePriority 1",
            &format!("application -movetoqueue {running}"),
            "node -status",
            "queue",
            "rmadmin",
            "rmadmin -frobnicate",
            "rmadmin -refreshNodes -g 10",
            "rmadmin -refreshNodes -g -2 -server",
        ],
    );
}

/// What `run` prints for each change, and what the change did. It leaves the nodes and labels as they were.
fn changes(site: &Site, app: ApplicationId, node: &str, run: impl Fn(&str) -> Result) -> Vec<String> {
    let attempt = app.attempt(1);
    let host = node.split(':').next().unwrap();
    let lines = [
        &format!("application -appId {app} -updatePriority 3"),
        &format!("application -appId {app} -updatePriority 9"),
        &format!("application -appId {app} -updateLifetime 200000"),
        &format!("application -movetoqueue {app} -queue research"),
        &format!("application -appId {app} -updateLifetime 200000"),
        &format!("application -appId {app} -changeQueue default"),
        "rmadmin -addToClusterNodeLabels fast,shared(exclusive=false)",
        "cluster -lnl",
        &format!("rmadmin -replaceLabelsOnNode {node}=fast -failOnUnknownNodes"),
        &format!("rmadmin -replaceLabelsOnNode {host}=shared"),
        &format!("rmadmin -replaceLabelsOnNode {host}"),
        "rmadmin -removeFromClusterNodeLabels fast,shared",
        // Java takes 6Gi, or a bare 4096, for zero here.
        &format!("rmadmin -updateNodeResource {node} memory-mb=6144Mi,vcores=6,scratch=20Gi"),
        &format!("rmadmin -updateNodeResource {node} 5000 5"),
        &format!("rmadmin -updateNodeResource {node} memory-mb=4096Mi,vcores=4,scratch=10Gi"),
        "rmadmin -refreshQueues",
        "rmadmin -refreshNodes",
        "rmadmin -refreshNodes -g 10 -server",
        "rmadmin -refreshNodes -g -client",
        "rmadmin -refreshAdminAcls",
        "rmadmin -refreshUserToGroupsMappings",
        "rmadmin -refreshClusterMaxPriority",
        &format!("application -kill {app}"),
        &format!("applicationattempt -fail {attempt}"),
    ];
    let step = |line: &str| {
        let (code, stdout) = run(line);
        assert_eq!(code, 0, "{line}: {stdout}");
        let report = site.report(app);
        let node = super::json(site, &format!("node -status {node}"));
        let state = (report.queue(), report.priority, &node["nodeLabels"], &node["capacity"]);
        format!("{}\n{}\n{state:?}", shape(line), shape(&stdout))
    };
    lines.map(step).into()
}

#[test]
fn fair_queues_are_shown_as_java_shows_them() {
    let Some(clients) = Clients::find() else { return };
    let allocations = "<allocations><queue name='default'/><queue name='nightly'><weight>0.5</weight>\
        <minResources>1024 mb, 1 vcores</minResources><maxResources>3072 mb, 9 vcores</maxResources>\
        <allowPreemptionFrom>false</allowPreemptionFrom></queue></allocations>";
    let flags = "--node-resources memory-mb=6144,vcores=4 -Dyarn.resourcemanager.scheduler.class=\
                 org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler";
    let write =
        |site: &Site| std::fs::write(site.conf_dir().join("fair-scheduler.xml"), allocations).unwrap();
    let cluster = Cluster::up_with(flags, write);
    let pair = Pair::new(&clients, &cluster);
    pair.agree(0, &["queue -list all"]);

    // Java's `QueueInfoPBImpl.getMinResourceMemory` reads the field of the maximum vcores.
    let mistaken = |text: String| text.replace("MinResource : <memory : 1024", "MinResource : <memory : 4");
    let nightly = pair.ours("queue -status root.nightly").1;
    assert_eq!(mistaken(nightly.clone()), mistaken(pair.theirs("queue -status root.nightly").1));
    assert!(pair.theirs("queue -status root.default").1.contains("Queue Preemption : enabled"));
    for line in [
        "MinResource : <memory : 1024, vCores:1>",
        "MaxResource : <memory : 3072, vCores:4>",
        "SteadyFairShare : <memory : 2048,",
        "Queue Preemption : disabled",
    ] {
        assert!(nightly.contains(line), "{nightly}");
    }
}
