//! Unmodified `flink run`, in application mode.

use std::fs;
use std::process::Command;

use mohair_client::proto::FinalApplicationStatus;

use crate::support::java::{Clients, QUICK_START, program};
use crate::support::network::with_only_loopback;
use crate::support::{Cluster, Run, unconfigured};

#[test]
fn a_job_with_an_exchange_finishes() {
    let Some(clients) = Clients::find() else { return };
    with_only_loopback(|| {
        let home = clients.dir("flink/pyflink");
        let hadoop = clients.hadoop_class_path();
        let cluster = Cluster::up(&format!(
            "--nodes 2 --node-resources memory-mb=4096,vcores=2 -Dyarn.application.classpath=$HADOOP_CONF_DIR,{hadoop}"
        ));
        let dir = cluster.path();
        let mut javac = Command::new("javac");
        javac.arg("-proc:none").arg("-cp").arg(home.join("lib/*")).arg("-d").arg(dir.join("classes"));
        javac.arg(program("Sums.java")).finish().success();
        Command::new("jar")
            .args(["cfe", "sums.jar", "Sums", "-C", "classes", "."])
            .current_dir(dir)
            .finish()
            .success();
        fs::create_dir(dir.join("flink-logs")).unwrap();

        let mut flink = unconfigured(home.join("bin/flink"));
        flink.env("HADOOP_CONF_DIR", cluster.conf_dir()).env("HADOOP_CLASSPATH", hadoop);
        flink
            .env("FLINK_HOME", &home)
            .env("FLINK_LOG_DIR", dir.join("flink-logs"))
            .env("JVM_ARGS", QUICK_START);
        let settings = [
            "yarn.application.name=sums",
            &format!("yarn.staging-directory=file://{}/staging", dir.display()),
            &format!("env.java.opts.jobmanager={QUICK_START}"),
            &format!("env.java.opts.taskmanager={QUICK_START}"),
            "taskmanager.numberOfTaskSlots=2",
            // The timeout is long enough for a busy machine.
            "pekko.ask.timeout=280s",
            "heartbeat.timeout=280s",
        ];
        flink.args(["run", "--target", "yarn-application", "--parallelism", "2"]);
        flink.args(settings.map(|setting| format!("-D{setting}"))).arg(dir.join("sums.jar"));
        flink.current_dir(dir).finish().success();

        let application = cluster.application_named("sums");
        let report = cluster.wait_for_report(application, "its end", |report| report.finish_time() > 0);
        let log = cluster.logs(application, "jobmanager.log").concat();
        assert_eq!(report.final_application_status(), FinalApplicationStatus::AppSucceeded, "{log}");
        let printed = cluster.logs(application, "taskmanager.out").concat();
        let mut totals: Vec<_> = printed.lines().filter_map(|line| Some(line.split_once("> ")?.1)).collect();
        totals.sort_unstable();
        assert_eq!(totals, ["2500", "2550"], "{printed}");
    });
}
