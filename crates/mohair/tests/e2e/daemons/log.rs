//! A daemon whose stderr is a pipe that nobody reads.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use mohair_model::NodeId;
use mohair_wire::methods::REGISTER_NODE;
use mohair_wire::proto::RegisterNodeManagerRequest;
use mohair_wire::{Channel, Login};
use rustix::process::Signal;

use crate::support::{DEADLINE, Run, Running, Site, unconfigured};
use crate::web::Web;

/// How many calls are refused. Each logs a line of about 400 bytes, so together they overfill the pipe and
/// the daemon's queue.
const REFUSALS: usize = 4000;

/// A ResourceManager that has logged more than its stderr and its queue hold, and the pipe's reading end.
fn flooded_manager(site: &Site) -> (Running, File) {
    let fifo = site.path().join("stderr");
    Command::new("mkfifo").arg(&fifo).finish().success();
    let mut command = unconfigured("sh");
    command.args(["-c", r#"exec "$0" resourcemanager 2>"$1""#, env!("CARGO_BIN_EXE_mohair")]).arg(&fifo);
    let manager = command.env("HADOOP_CONF_DIR", site.conf_dir()).start();
    let pipe = File::open(fifo).unwrap();

    let tracker = site.conf().address("yarn.resourcemanager.resource-tracker.address", 0).unwrap().value;
    let channel = Channel::new(tracker, Login::User("root".into())).with_retry_timeout(DEADLINE);
    let too_small = RegisterNodeManagerRequest {
        node_id: Some((&NodeId::new(&"n".repeat(250), 1)).into()),
        ..Default::default()
    };
    for _ in 0..REFUSALS {
        site.block_on(channel.call(REGISTER_NODE, &too_small)).unwrap();
    }
    (manager, pipe)
}

#[test]
fn an_unread_log_stalls_nothing_and_its_lost_lines_are_counted() {
    let site = Site::new(&[("net.topology.script.file.name", "topology")]);
    let script = site.conf_dir().join("topology");
    fs::write(&script, "echo looking up $1 >&2; echo /quiet-rack\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let (_manager, pipe) = flooded_manager(&site);
    let _node = site.start_node("a");
    assert_eq!(site.run("", "echo ran").success(), "ran\n");
    assert_eq!(site.query(async |client| client.nodes().await)[0].rack_name(), "/quiet-rack");

    let lines = BufReader::new(pipe).lines().map(Result::unwrap);
    let mut written = 0;
    let mut said = 0;
    for line in lines {
        written += usize::from(line.contains("less than the smallest container"));
        if let Some((before, _)) = line.split_once(" log lines were dropped") {
            said = before.rsplit(' ').next().unwrap().parse().unwrap();
            break;
        }
    }
    assert!(said > 0 && said + written == REFUSALS, "{said} dropped, {written} written");
    let web = Web(site.conf().address("yarn.resourcemanager.webapp.address", 0).unwrap().value.to_string());
    let metrics = web.get("/metrics").body;
    let counted = metrics.lines().find_map(|line| line.strip_prefix("mohair_log_dropped_lines_total "));
    assert!(counted.unwrap().parse::<usize>().unwrap() >= said, "{metrics}");
}

#[test]
fn a_daemon_whose_log_is_unread_still_exits_and_leaves_its_last_words() {
    let site = Site::new(&[]);
    let (mut manager, mut pipe) = flooded_manager(&site);
    manager.signal(Signal::TERM);
    manager.finish().success();
    let mut log = String::new();
    pipe.read_to_string(&mut log).unwrap();
    assert!(log.contains("stopping on SIGTERM") && log.contains("log lines were dropped"));
}
