//! Output that waits for a slow reader, and output that cannot be delivered.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;

use crate::support::start_log::StartLog;
use crate::support::{Cluster, Run, Site, wait_for};

#[test]
fn output_stays_on_the_nodes_disk_while_the_reader_pauses() {
    const CONTAINERS: usize = 100;
    const BYTES: usize = 256 << 10;
    let site = Site::new(&[("yarn.scheduler.minimum-allocation-mb", "64")]);
    let _manager = site.start_manager();
    let node = site.start_node("a");
    site.wait_for_nodes(1);
    let bytes_read_by_node = || -> usize {
        let counters = fs::read_to_string(format!("/proc/{}/io", node.pid().as_raw_nonzero())).unwrap();
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    };
    let before = bytes_read_by_node();

    let script = format!("head -c {} /dev/zero; echo", BYTES - 1);
    let mut run = site.script(&format!("-n {CONTAINERS} --memory 64M --name job"), &script);
    let mut run = run.stdout(Stdio::piped()).spawn().unwrap();
    let application = site.application_named("job");
    let logs = site.path().join(format!("a/logs/userlogs/{application}"));
    site.wait_for_report(application, "its containers to end", |report| {
        let launched = fs::read_dir(&logs).map_or(0, Iterator::count);
        launched == CONTAINERS && report.app_resource_usage.as_ref().unwrap().num_used_containers() == 0
    });
    let read = bytes_read_by_node() - before;

    let mut output = Vec::new();
    run.stdout.take().unwrap().read_to_end(&mut output).unwrap();
    assert!(run.wait().unwrap().success());
    assert!(read < CONTAINERS * BYTES * 3 / 4, "the node has read {read} bytes");
    assert_eq!(
        output.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::len).collect::<Vec<_>>(),
        [BYTES; CONTAINERS]
    );
}

#[test]
fn a_long_line_that_is_written_slowly_stays_whole() {
    let cluster = Cluster::up("");
    let script = "for i in 1 2 3 4 5; do printf %09000d $i; sleep 0.06; done; echo; printf %09000d 6";
    let line: String = (1..=5).map(|number| format!("{number:09000}")).collect();
    let mut lines: Vec<_> = cluster.run("-n 2", script).success().lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, [line.clone(), line, format!("{:09000}", 6), format!("{:09000}", 6)]);
}

#[test]
fn a_log_that_is_deleted_or_cut_before_it_is_read_fails_the_job() {
    let cluster = Cluster::up("");
    cluster.run("", "echo one; rm $LOG_DIRS/stdout; echo two").failure(&["is lost", "stdout"]);

    let start_log = StartLog::new(cluster.path(), "job");
    let script = format!("echo one; {}; : > $LOG_DIRS/stdout", start_log.wait_at_gate(0));
    let mut run = cluster.script("", &script).start();
    run.wait_for_line("one");
    start_log.open_gate();
    run.finish().failure(&["is lost", "truncated"]);
}

#[test]
fn stderr_that_cannot_be_written_fails_the_job() {
    let cluster = Cluster::up("");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let mut run = cluster.script("", "echo warning >&2").stderr(full).spawn().unwrap();
    assert_eq!(wait_for("mohair run to end", || run.try_wait().unwrap()).code(), Some(1));
}
