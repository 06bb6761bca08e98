//! Hadoop's own Java programs: DistributedShell and the classes behind the `yarn` command.

use mohair_client::proto::YarnApplicationState;

use crate::support::java::{Clients, program};
use crate::support::{Cluster, Run};

/// Two nodes whose containers find Hadoop's jars, as they would in an installation.
fn cluster_with_jars(clients: &Clients) -> Cluster {
    let class_path = format!("-Dyarn.application.classpath=$HADOOP_CONF_DIR,{}", clients.hadoop_class_path());
    Cluster::up(&format!("--nodes 2 --node-resources memory-mb=4096,vcores=4 {class_path}"))
}

#[test]
fn distributed_shell_runs_two_containers_of_three_gigabytes() {
    let Some(clients) = Clients::find() else { return };
    let cluster = cluster_with_jars(&clients);
    let mut shell = clients.java(cluster.conf_dir());
    // DistributedShell stages its jar in the home directory.
    shell.arg(format!("-Duser.home={}", cluster.path().display()));
    shell.args(["org.apache.hadoop.yarn.applications.distributedshell.Client", "-jar"]);
    shell.arg(clients.distributed_shell_jar()).args(["-shell_command", "echo $CONTAINER_ID on $NM_PORT"]);
    shell.args([
        "-container_resources",
        "memory-mb=3072,vcores=1",
        "-num_containers",
        "2",
        "-master_memory",
        "512",
    ]);
    shell.finish().success();

    let application = cluster.application_named("DistributedShell");
    let printed = cluster.logs(application, "stdout");
    assert!(printed.len() == 2 && printed.iter().all(|line| line.starts_with("container_")), "{printed:?}");
    let usage = cluster.report(application).app_resource_usage.unwrap();
    assert!(usage.memory_seconds() > 0, "{usage:?}");
}

#[test]
fn the_java_commands_list_show_and_kill() {
    let Some(clients) = Clients::find() else { return };
    let cluster = cluster_with_jars(&clients);
    let yarn = |class, args: &[&str]| clients.yarn(cluster.conf_dir(), class).args(args).finish();
    let mut job = cluster.script("--name sleeper --memory 1G", "echo started; exec sleep 600").start();
    job.wait_for_line("started");
    let application = cluster.application_named("sleeper");
    let id = application.to_string();
    let attempt = application.attempt(1).to_string();
    let has_row = |table: &str, cells: &[&str]| {
        let is_row =
            |line: &str| cells.iter().all(|cell| line.split('\t').any(|found| found.trim() == *cell));
        assert!(table.lines().any(is_row), "no row with {cells:?} in\n{table}");
    };

    has_row(
        &yarn("ApplicationCLI", &["application", "-list"]).success(),
        &[&id, "sleeper", "root.default", "RUNNING"],
    );
    let status = yarn("ApplicationCLI", &["application", "-status", &id]).success();
    for line in
        ["State : RUNNING", "Final-State : UNDEFINED", "Tracking-URL : N/A", "Unmanaged Application : true"]
    {
        has_row(&status, &[line]);
    }
    has_row(&yarn("ApplicationCLI", &["applicationattempt", "-list", &id]).success(), &[&attempt, "RUNNING"]);
    has_row(&yarn("ApplicationCLI", &["container", "-list", &attempt]).success(), &["RUNNING"]);
    let nodes = yarn("NodeCLI", &["-list"]).success();
    has_row(&nodes, &["Total Nodes:2"]);
    has_row(&nodes, &["RUNNING", "1"]);
    has_row(&yarn("QueueCLI", &["-status", "default"]).success(), &["Current Capacity : 12.50%"]);

    yarn("ApplicationCLI", &["application", "-kill", &id]).success();
    assert_eq!(cluster.report(application).yarn_application_state(), YarnApplicationState::Killed);
    job.finish().failure(&["was killed by user"]);
    let unknown = yarn("ApplicationCLI", &["application", "-status", "application_1_0001"]).failure(&[]);
    assert!(unknown.stdout.contains("doesn't exist in RM"), "{unknown:?}");
}

/// `Master.java` drives `AMRMClient` and `NMClient` through what Spark and DistributedShell leave out.
#[test]
fn a_java_master_gets_the_replies_and_exceptions_that_it_expects() {
    let Some(clients) = Clients::find() else { return };
    let cluster = cluster_with_jars(&clients);
    let printed = clients.java(cluster.conf_dir()).arg(program("Master.java")).finish().success();
    let expected = "\
        registered twice: InvalidApplicationMasterRequestException\n\
        too large: InvalidResourceRequestException\n\
        blacklisted *: InvalidResourceBlacklistRequestException\n\
        released another's: InvalidContainerReleaseException\n\
        granted at once: 3 of 128 MB\n\
        repeated: the same 3\n\
        skipped ahead: InvalidApplicationMasterRequestException\n\
        retry policy: YarnException\n\
        exited: 7\n\
        stopped: -105\n\
        grown: 512 MB, version 1\n\
        shrunk: 256 MB, version 2\n\
        stale update: INCORRECT_CONTAINER_VERSION_ERROR\n\
        released: -100\n\
        finished: FINISHED SUCCEEDED\n";
    assert_eq!(printed, expected);
}
