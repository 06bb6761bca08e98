//! Unmodified `spark-submit --master yarn`.

use std::fs;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use mohair_client::proto::FinalApplicationStatus;
use serde_json::{Value, json};

use crate::support::hdfs::Hdfs;
use crate::support::java::{Clients, QUICK_START, program};
use crate::support::{Cluster, Run, Site, unconfigured};

/// Held by each test of Spark. They start several JVMs each, so more than one at a time would starve the
/// other tests.
pub static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub fn spark_submit(clients: &Clients, cluster: &Site, mode: &str) -> Command {
    let mut command = unconfigured(clients.spark_home().join("bin/spark-submit"));
    command.env("SPARK_HOME", clients.spark_home()).env("HADOOP_CONF_DIR", cluster.conf_dir());
    command.env("SPARK_LOCAL_IP", "127.0.0.1").current_dir(cluster.path());
    command.args([
        "--master",
        "yarn",
        "--deploy-mode",
        mode,
        "--name",
        mode,
        "--driver-java-options",
        QUICK_START,
    ]);
    let settings = [
        &format!("spark.yarn.stagingDir=file://{}/staging", cluster.path().display()),
        &format!("spark.executor.extraJavaOptions={QUICK_START}"),
        &format!("spark.yarn.am.extraJavaOptions={QUICK_START}"),
        "spark.yarn.appMasterEnv.SPARK_LOCAL_IP=127.0.0.1",
        "spark.executorEnv.SPARK_LOCAL_IP=127.0.0.1",
        "spark.ui.enabled=false",
        "spark.yarn.maxAppAttempts=1",
        "spark.yarn.am.waitTime=280s",
        "spark.scheduler.minRegisteredResourcesRatio=1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime=280s",
    ];
    command.args(settings.into_iter().flat_map(|setting| ["--conf", setting]));
    command
}

/// Options that use Spark's jars where they are, which saves zipping and unzipping 400 MB for each run.
pub fn jars_in_place(clients: &Clients) -> [String; 2] {
    ["--conf".to_owned(), format!("spark.yarn.jars=local:{}/jars/*", clients.spark_home().display())]
}

fn count_words(mode: &str, ships_jars: bool) {
    let Some(clients) = Clients::find() else { return };
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // An executor takes two of a node's three vcores, so two executors need both nodes.
    let cluster = Cluster::up("--nodes 2 --node-resources memory-mb=4096,vcores=3");
    fs::write(cluster.path().join("words.txt"), "to be or not to be").unwrap();
    Command::new("tar")
        .args(["czf", "corpus.tar.gz", "words.txt"])
        .current_dir(cluster.path())
        .finish()
        .success();

    let answer = cluster.path().join("answer.json");
    let mut submit = spark_submit(&clients, &cluster, mode);
    submit.args(["--num-executors", "2", "--executor-cores", "2", "--archives", "corpus.tar.gz#corpus"]);
    if !ships_jars {
        submit.args(jars_in_place(&clients));
    }
    submit.arg(program("word_count.py")).arg(&answer).finish().success();

    let answer: Value = serde_json::from_slice(&fs::read(answer).unwrap()).unwrap();
    assert_eq!(answer, json!({"counts": {"to": 16, "be": 16, "or": 8, "not": 8}, "nodes": 2}));
    let report = cluster
        .wait_for_report(cluster.application_named(mode), "its end", |report| report.finish_time() > 0);
    assert_eq!(report.final_application_status(), FinalApplicationStatus::AppSucceeded);
}

#[test]
fn a_shuffle_with_an_archive_in_client_mode() {
    count_words("client", false);
}

#[test]
fn a_shuffle_with_an_archive_in_cluster_mode() {
    count_words("cluster", true);
}

#[test]
fn spark_reports_an_executors_memory_kill_as_one() {
    let Some(clients) = Clients::find() else { return };
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let cluster = Cluster::up("--node-resources memory-mb=4096,vcores=2");
    let mut submit = spark_submit(&clients, &cluster, "client");
    submit.args(jars_in_place(&clients)).args(["--num-executors", "1", "--executor-memory", "512m"]);
    submit.args(["--conf", "spark.task.maxFailures=1"]).arg(program("memory_hog.py"));
    let finished =
        submit.finish().failure(&["Container killed by YARN for exceeding physical memory limits"]);
    assert!(finished.stderr.contains("896 MB"), "{finished:?}");
}

#[test]
fn staged_on_hdfs_with_executors_that_come_and_go() {
    let Some(clients) = Clients::find() else { return };
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let hdfs = Hdfs::start(&clients, &["only"], |_| {});
    let flags = "--nodes 2 --node-resources memory-mb=4096,vcores=2";
    let cluster = Cluster::up_with(flags, |site| hdfs.configure(site.conf_dir(), &[]));
    let answer = cluster.path().join("answer.json");
    let mut submit = spark_submit(&clients, &cluster, "client");
    let settings = [
        &format!("spark.yarn.stagingDir={}/staging", hdfs.url),
        "spark.dynamicAllocation.enabled=true",
        "spark.dynamicAllocation.maxExecutors=1",
        "spark.dynamicAllocation.executorIdleTimeout=1s",
        "spark.dynamicAllocation.shuffleTracking.enabled=true",
        "spark.dynamicAllocation.shuffleTracking.timeout=1s",
    ];
    submit.args(jars_in_place(&clients)).args(settings.into_iter().flat_map(|setting| ["--conf", setting]));
    let finished = submit.arg(program("come_and_go.py")).arg(&answer).finish();
    assert!(finished.stderr.contains(&format!("-> {}/staging/", hdfs.url)), "{finished:?}");
    finished.success();

    assert_eq!(fs::read_to_string(answer).unwrap(), "[[2500, 2550], [2500, 2550]]");
    let logs = cluster.logs(cluster.application_named("client"), "stderr");
    let executors_that_worked = logs.iter().filter(|log| log.contains("Finished task")).count();
    assert!(executors_that_worked >= 2, "{logs:?}");
}
