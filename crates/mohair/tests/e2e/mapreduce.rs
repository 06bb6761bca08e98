//! Hadoop's example jobs, on two nodes under the Fair scheduler, with a real HDFS.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use mohair_model::{ApplicationId, ContainerId, NodeId};
use mohair_wire::convert::required;
use mohair_wire::methods::GET_CONTAINERS;
use mohair_wire::proto::GetContainersRequest;
use mohair_wire::{Channel, Login};

use crate::support::hdfs::Hdfs;
use crate::support::java::{Clients, QUICK_START};
use crate::support::network::with_only_loopback;
use crate::support::{Cluster, Run, unconfigured, wait_for};

const ROWS: usize = 6000;
const ROW_BYTES: usize = 100;
const KEY_BYTES: usize = 10;

struct Installation {
    clients: Clients,
    cluster: Cluster,
    _hdfs: Hdfs,
}

/// The most tasks of a job that held a container at one time.
#[derive(Debug, Default, PartialEq, Eq)]
struct Peak {
    in_all: usize,
    on_one_node: usize,
}

impl Installation {
    fn start(clients: Clients) -> Self {
        let hdfs = Hdfs::start(&clients, &["only"], |root| {
            fs::create_dir(root.join("text")).unwrap();
            for (name, text) in [("1", "to be or not to be"), ("2", "not to be"), ("3", "let it be")] {
                fs::write(root.join("text").join(name), text).unwrap();
            }
        });
        let jars = format!("{}/*", clients.dir("mapreduce").display());
        let flags = format!(
            "--nodes 2 --node-resources memory-mb=8192,vcores=4 \
             -Dyarn.resourcemanager.scheduler.class=org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler \
             -Dyarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage=100 \
             -Dyarn.application.classpath=$HADOOP_CONF_DIR,{jars}"
        );
        let cluster = Cluster::up_with(&flags, |site| {
            hdfs.configure(site.conf_dir(), &[]);
            let queues =
                "<allocations><defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy></allocations>";
            fs::write(site.conf_dir().join("fair-scheduler.xml"), queues).unwrap();
            let small_jvm = format!("-Xmx400m {QUICK_START}");
            let settings = [
                ("mapreduce.framework.name", "yarn"),
                ("mapreduce.application.classpath", &jars),
                ("yarn.app.mapreduce.am.resource.mb", "1024"),
                ("yarn.app.mapreduce.am.command-opts", &small_jvm),
                ("mapreduce.map.java.opts", &small_jvm),
                ("mapreduce.reduce.java.opts", &small_jvm),
                ("mapreduce.task.io.sort.mb", "4"),
                ("mapreduce.client.submit.file.replication", "1"),
                ("mapreduce.client.completion.pollinterval", "200"),
                ("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "200"),
                // No task is run twice, so a fault cannot hide and the counts of containers are exact.
                ("mapreduce.am.max-attempts", "1"),
                ("mapreduce.map.maxattempts", "1"),
                ("mapreduce.reduce.maxattempts", "1"),
                ("mapreduce.map.speculative", "false"),
                ("mapreduce.reduce.speculative", "false"),
                ("mapreduce.job.reduce.slowstart.completedmaps", "1"),
            ];
            site.write_settings("mapred-site.xml", &settings);
            let to_console = "log4j.rootLogger=INFO,console\n\
                              log4j.appender.console=org.apache.log4j.ConsoleAppender\n\
                              log4j.appender.console.layout=org.apache.log4j.SimpleLayout\n";
            fs::write(site.conf_dir().join("log4j.properties"), to_console).unwrap();
        });
        Self { clients, cluster, _hdfs: hdfs }
    }

    fn hadoop(&self, class: &str) -> Command {
        let conf_dir = self.cluster.conf_dir();
        let jars = self.clients.dir("mapreduce");
        let mut java = unconfigured("java");
        java.args(QUICK_START.split(' ')).arg("-cp").arg(format!(
            "{}:{}/*",
            conf_dir.display(),
            jars.display()
        ));
        java.arg(format!("org.apache.hadoop.{class}")).current_dir(self.cluster.path());
        java
    }

    /// `hadoop jar examples.jar EXAMPLE ARGS`, which must succeed. It submits its job under `name`.
    fn run(&self, example: &str, name: &str, args: &str) -> (ApplicationId, Peak) {
        let mut job = self.hadoop("util.RunJar");
        // Without a history server, the client takes the ResourceManager's word for how the job ended.
        job.arg(self.clients.examples_jar()).args([example, "-Dmapreduce.jobhistory.address="]);
        let mut job = job.args(args.split_whitespace()).start();
        job.wait_for_line("Running job");
        let application = self.cluster.application_named(name);
        let mut peak = Peak::default();
        wait_for(&format!("the end of {name}"), || {
            let tasks = self.tasks_by_node(application);
            peak.in_all = peak.in_all.max(tasks.values().sum());
            peak.on_one_node = tasks.into_values().fold(peak.on_one_node, usize::max);
            (self.cluster.report(application).finish_time() > 0).then_some(())
        });
        let finished = job.finish();
        assert_eq!(finished.code, 0, "{finished:?}\n{}", self.cluster.logs(application, "syslog").join("\n"));
        // The job's master lingers, and would take a vcore from the next job.
        let is_idle = |node: &mohair_wire::proto::NodeReport| node.num_containers() == 0;
        let nodes = || self.cluster.query(async |client| client.nodes().await);
        wait_for("idle nodes", || nodes().iter().all(is_idle).then_some(()));
        (application, peak)
    }

    fn tasks_by_node(&self, application: ApplicationId) -> HashMap<NodeId, usize> {
        let manager = self.cluster.conf().address("yarn.resourcemanager.address", 0).unwrap().value;
        let channel = Channel::new(manager, Login::User("root".to_owned()));
        let request = GetContainersRequest { application_attempt_id: Some(application.attempt(1).into()) };
        let mut tasks = HashMap::new();
        for container in self.cluster.block_on(channel.call(GET_CONTAINERS, &request)).unwrap().containers {
            let id: ContainerId = required(&container.container_id).unwrap();
            if id != id.attempt.container(0, 1) {
                *tasks.entry(required(&container.node_id).unwrap()).or_default() += 1;
            }
        }
        tasks
    }

    /// The parts of a job's output in order, from the copy of `/out` on the disk.
    fn output(&self, name: &str) -> Vec<u8> {
        let files = fs::read_dir(self.cluster.path().join("out").join(name)).unwrap();
        let mut parts: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        parts.retain(|path| path.file_name().unwrap().to_string_lossy().starts_with("part-"));
        parts.sort();
        parts.into_iter().flat_map(|part| fs::read(part).unwrap()).collect()
    }
}

/// Each job has three maps, which one node could run at once but for the limit that the job is given.
#[test]
fn word_count_and_terasort_are_right_and_keep_to_their_limits() {
    let Some(clients) = Clients::find() else { return };
    with_only_loopback(|| {
        let site = Installation::start(clients);
        let one_on_each_node = Peak { in_all: 2, on_one_node: 1 };

        let args = "-Dmapreduce.job.tags=nightly,mohair.node-limit.memory-mb=1024 /text /out/words";
        let (word_count, peak) = site.run("wordcount", "word count", args);
        assert_eq!(peak, one_on_each_node);
        let logs = site.cluster.logs(word_count, "syslog");
        assert!(logs.iter().any(|log| log.contains("MRAppMaster")), "{logs:?}");
        let logs = site.cluster.logs(word_count, "syslog.shuffle");
        assert!(logs.iter().any(|log| log.contains("about to shuffle output of map")), "{logs:?}");

        let args = format!("-Dmapreduce.job.maps=3 -Dmapreduce.map.memory.mb=5120 {ROWS} /out/rows");
        assert_eq!(site.run("teragen", "TeraGen", &args).1, one_on_each_node);
        let args = "-Dmapreduce.map.cpu.vcores=3 -Dmapreduce.job.reduces=2 -Dmapreduce.reduce.cpu.vcores=3 \
                    /out/rows /out/sorted";
        assert_eq!(site.run("terasort", "TeraSort", args).1, one_on_each_node);
        site.run("teravalidate", "TeraValidate", "/out/sorted /out/verdict");

        site.hadoop("fs.FsShell").args(["-get", "/out", "out"]).finish().success();
        let text = |name| String::from_utf8(site.output(name)).unwrap();
        assert_eq!(text("words"), "be\t4\nit\t1\nlet\t1\nnot\t2\nor\t1\nto\t3\n");
        let rows = site.output("rows");
        let mut expected: Vec<_> = rows.chunks(ROW_BYTES).collect();
        expected.sort_by_key(|row| &row[..KEY_BYTES]);
        assert!(expected.len() == ROWS && site.output("sorted") == expected.concat(), "not sorted");
        let checksum: u64 = expected.iter().map(|row| u64::from(crc32fast::hash(row))).sum();
        assert_eq!(text("verdict"), format!("checksum\t{checksum:x}\n"));
    });
}
