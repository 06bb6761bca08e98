//! What `-help`, the man pages and the completions say of Hadoop's commands.

use clap::Command;

use super::options::Parser;
use super::{application, attempt, cluster, container, node, queue, rmadmin, version};

pub const JAR_USAGE: &str = "jar JAR [MAIN_CLASS] [ARGUMENTS...]";
pub const CLASSPATH_USAGE: &str = "classpath [--glob | --jar FILE | --json]";

pub fn examples(command: &str) -> String {
    let lines: &[&str] = match command {
        "application" => &[
            "-list -appStates FAILED,KILLED",
            "-status application_1700000000000_0001 --json",
            "-kill application_1700000000000_0001",
        ],
        "applicationattempt" => {
            &["-list application_1700000000000_0001", "-status appattempt_1700000000000_0001_000001"]
        }
        "container" => &[
            "-list appattempt_1700000000000_0001_000001",
            "-signal container_1700000000000_0001_01_000002 OUTPUT_THREAD_DUMP",
        ],
        "node" => &["-list -all", "-status worker1:45454"],
        "queue" => &["-list all", "-status root.default --json"],
        "logs" => &[
            "application_1700000000000_0001 -log_files stderr -size -4096",
            "-containerId container_1700000000000_0001_01_000002 -follow",
        ],
        "cluster" => &["-list-node-labels"],
        "rmadmin" => &["-refreshQueues", "-refreshNodes -g 600 -client", "-replaceLabelsOnNode worker1=gpu"],
        "jar" => &["hadoop-mapreduce-examples.jar pi 4 1000"],
        _ => &["--json"],
    };
    lines.iter().fold("Examples:".to_owned(), |text, line| format!("{text}\n  mohair {command} {line}"))
}

/// A command with its real options, which the first parse sees only as words. `None` if it is not one of Hadoop's.
pub fn in_full(command: &str) -> Option<Command> {
    let passed_on =
        |name, usage| Command::new(name).override_usage(format!("mohair {usage}")).after_help(examples(name));
    Some(match command {
        "application" => Parser::<application::Args>::new("application").into_command(),
        "applicationattempt" => Parser::<attempt::Args>::new("applicationattempt").into_command(),
        "container" => Parser::<container::Args>::new("container").into_command(),
        "node" => Parser::<node::Args>::new("node").into_command(),
        "queue" => Parser::<queue::Args>::new("queue").into_command(),
        "logs" => Parser::<crate::logs::Args>::new("logs").into_command(),
        "cluster" => Parser::<cluster::Args>::new("cluster").into_command(),
        "rmadmin" => Parser::<rmadmin::Args>::new("rmadmin").into_command(),
        "version" => Parser::<version::Args>::new("version").into_command(),
        "jar" => passed_on("jar", JAR_USAGE),
        "classpath" => passed_on("classpath", CLASSPATH_USAGE),
        _ => return None,
    })
}
