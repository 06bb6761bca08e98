//! The usage lines and examples of Hadoop's commands, for `-help` and the man pages.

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
