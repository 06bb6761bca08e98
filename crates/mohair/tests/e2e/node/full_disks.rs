//! A full disk loses no output in silence, and costs only the container that filled it.

use std::fs;
use std::path::PathBuf;

use mohair_client::proto::NodeState;
use mohair_model::ExitCause;
use mohair_wire::proto::LocalResourceVisibility::Application;
use rustix::process::Signal;

use super::health::wait_for_health;
use super::restart::Waiter;
use super::rig::{
    APPLICATION, NodeRig, OTHER_APPLICATION, TestContainer, assert_says, file, wait_until_gone,
};
use super::small_disk::SmallDisk;
use crate::support::{Run, Site, wait_for};

const DEFAULT_LIMIT: (&str, &str) =
    ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "90");

/// A site whose local and log directories are both in `disk`.
fn site_on_one_disk() -> Site {
    Site::new(&[
        DEFAULT_LIMIT,
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/disk/local"),
        ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/disk/logs"),
    ])
}

#[test]
fn a_node_with_a_full_disk_says_so_turns_containers_away_and_keeps_those_it_runs() {
    for (dir, reason) in [
        ("logs", "log-dirs are bad"),
        ("nm-local-dir", "local-dirs are bad"),
        ("yarn-nm-recovery", "No space left"),
    ] {
        let site = Site::new(&[]);
        let Some(disk) = SmallDisk::mount(&site, dir, "size=2m") else { return };
        let rig = disk.rig(site);
        let running = Waiter::start(&rig, "exit 3");
        disk.fill();

        let trace = rig.site.path().join("ran");
        let refused = rig.script(&format!("touch {}", trace.display()));
        let exit = rig.run(&refused);
        assert_eq!((exit.status, exit.cause), (-100, ExitCause::NeverStarted), "{dir}: {exit:?}");
        assert_says(exit.diagnostics, &[dir, reason]);
        let health = rig.manager.state().heartbeats.last().unwrap().node_health_status.clone().unwrap();
        assert!(!health.is_node_healthy() && health.keeps_containers(), "{health:?}");
        assert_says(health.health_report(), &[dir, reason]);

        disk.make_room();
        wait_for_health(&rig, true, "");
        rig.try_start(refused.id().attempt, rig.sign(&refused.grant), &refused).unwrap_err();
        assert_eq!(rig.run(&rig.script("echo ran")).status, 0);
        running.release();
        assert_eq!((rig.exit(running.id).status, trace.exists()), (3, false));
    }
}

#[test]
fn a_job_runs_on_while_its_node_is_unhealthy_for_a_full_state_disk() {
    let site = Site::new(&[]);
    let Some(disk) = SmallDisk::mount(&site, "yarn-nm-recovery", "size=2m") else { return };
    let _manager = site.start_manager();
    let _node = disk.node().start();
    let gate = site.path().join("gate");
    let script = format!("echo before; until [ -e {} ]; do sleep 0.05; done; echo after", gate.display());
    let mut job = site.script("", &script).start();
    job.wait_for_line("before");

    disk.fill();
    let node = wait_for("the node to be unhealthy", || {
        site.query(async |client| client.nodes().await)
            .pop()
            .filter(|node| node.node_state() == NodeState::NsUnhealthy)
    });
    assert_says(node.health_report(), &["mohair-node", "No space left"]);
    disk.make_room();
    site.wait_for_nodes(1);
    fs::write(gate, "").unwrap();
    assert_eq!(job.finish().success(), "before\nafter\n");
}

#[test]
fn output_that_finds_no_room_fails_its_container_even_across_a_restart() {
    let site = Site::new(&[]);
    let Some(disk) = SmallDisk::mount(&site, "logs", "size=1m") else { return };
    let mut rig = disk.rig(site);
    let [succeeded, failed] = ["echo hello >&2", "seq 2000; exit 3"].map(|then| Waiter::start(&rig, then));
    let record = |waiter: &Waiter| {
        rig.site.path().join(format!("yarn-nm-recovery/mohair-node/containers/{}", waiter.id))
    };
    let records = [record(&succeeded), record(&failed)];
    rig.stop_node(Signal::KILL);
    disk.fill();
    succeeded.release();
    failed.release();
    for record in records {
        wait_for("its exit", || fs::read_to_string(&record).unwrap().contains("Exited").then_some(()));
    }
    rig.start_node_with(disk.node());

    for (waiter, status, log) in [(succeeded, -101, "stderr"), (failed, 3, "stdout")] {
        let exit = rig.exit(waiter.id);
        assert_eq!((exit.status, exit.cause), (status, ExitCause::OutputLost));
        assert_says(exit.diagnostics, &[&format!("{}/{log}: No space left", waiter.id)]);
    }
}

#[test]
fn run_fails_when_its_output_cannot_be_stored() {
    let site = Site::new(&[("yarn.nodemanager.disk-health-checker.enable", "false")]);
    let Some(disk) = SmallDisk::mount(&site, "logs", "size=1m") else { return };
    disk.fill();
    let _manager = site.start_manager();
    let _node = disk.node().start();
    site.run("", "echo hello").failure(&["lost some of its output", "stdout", "No space left"]);
}

#[test]
fn run_fails_when_the_only_nodes_log_disk_is_full_from_the_start() {
    let site = Site::new(&[]);
    let Some(disk) = SmallDisk::mount(&site, "logs", "size=1m") else { return };
    let _manager = site.start_manager();
    let _node = disk.node().start();
    site.wait_for_nodes(1);
    disk.fill();
    site.run("", "echo hello").failure(&["no node can start a container", "userlogs is full"]);
}

#[test]
fn output_waits_for_a_disk_that_is_full_for_a_moment() {
    let site = Site::new(&[]);
    let Some(disk) = SmallDisk::mount(&site, "logs", "size=4m") else { return };
    let rig = disk.rig(site);
    let writer = Waiter::start(&rig, "seq 5000");
    disk.fill();
    writer.release();
    writer.wait_until_dead();
    disk.make_room();
    assert_eq!(rig.exit(writer.id).status, 0);
    let numbers: String = (1..=5000).map(|number| format!("{number}\n")).collect();
    assert!(rig.read(writer.id, writer.pid.len(), 0).stdout() == numbers.as_bytes());
}

fn assert_stopped_for_filling(rig: &NodeRig, job: &TestContainer, words: &[&str]) {
    let exit = rig.run(job);
    assert_eq!((exit.status, exit.cause), (-109, ExitCause::FilledDisk), "{exit:?}");
    assert_says(exit.diagnostics, words);
    wait_for("the node to take containers", || (rig.run(&rig.script("true")).status == 0).then_some(()));
    wait_for_health(rig, true, "");
}

#[test]
fn whoever_fills_a_disk_is_stopped_and_its_space_given_back() {
    let site = site_on_one_disk();
    let Some(disk) = SmallDisk::mount(&site, "disk", "size=16m,nr_inodes=2000") else { return };
    let rig = disk.rig(site);
    let talker =
        Waiter::start(&rig, "i=0; until [ -e stop ]; do i=$((i+1)); echo $i; sleep 0.01; done; echo $i >&2");
    talker.release();

    let endless_files = "i=0; while :; do i=$((i+1)); true > $i || sleep 0.1; done";
    for (job, words) in [
        (rig.exec(&["yes"]), ["MB in", "disk/logs"]),
        (rig.hadoop("yes > <LOG_DIR>/syslog"), ["MB in", "disk/logs"]),
        (rig.script("yes > data; exec sleep 600"), ["MB in", "disk/local"]),
        (rig.script(endless_files), ["files in", "disk/local"]),
        (rig.script(&format!("cd $LOG_DIRS; {endless_files}")), ["files in", "disk/logs"]),
    ] {
        assert_stopped_for_filling(&rig, &job, &words);
    }

    let work_dir = format!("disk/local/usercache/ann/appcache/{}/{}", talker.id.application(), talker.id);
    fs::write(disk.reach(&rig.site.path().join(work_dir).join("stop")), "").unwrap();
    assert_eq!(rig.exit(talker.id).status, 0);
    let output = rig.read(talker.id, talker.pid.len(), 0);
    let count: u32 = str::from_utf8(output.stderr()).unwrap().trim().parse().unwrap();
    assert!(
        output.stdout() == (1..=count).map(|number| format!("{number}\n")).collect::<String>().as_bytes()
    );
}

#[test]
fn one_yes_takes_neither_its_node_out_nor_its_neighbour_along() {
    let site = site_on_one_disk();
    let Some(disk) = SmallDisk::mount(&site, "disk", "size=16m") else { return };
    let _manager = site.start_manager();
    let _node = disk.node().start();
    let gate = site.path().join("gate");
    let script = format!("echo before; until [ -e {} ]; do sleep 0.05; done; echo after", gate.display());
    let mut neighbour = site.script("", &script).start();
    neighbour.wait_for_line("before");

    let mut flood = site.script("", "yes").finish();
    flood.stdout.clear();
    flood.failure(&["filling a disk"]);
    assert_eq!(site.run("", "echo next").success(), "next\n");
    fs::write(gate, "").unwrap();
    assert_eq!(neighbour.finish().success(), "before\nafter\n");
}

/// Where the test finds the shared directory of `APPLICATION`, on a site with one disk.
fn shared_dir(rig: &NodeRig, disk: &SmallDisk) -> PathBuf {
    disk.reach(&rig.site.path().join(format!("disk/local/usercache/ann/appcache/{APPLICATION}")))
}

#[test]
fn a_container_that_rewrites_a_large_file_in_place_is_not_blamed_for_what_others_write() {
    let site = site_on_one_disk();
    let Some(disk) = SmallDisk::mount(&site, "disk", "size=16m") else { return };
    let rig = disk.rig(site);
    let rewrite = "dd if=/dev/zero of=data bs=4k count=1 conv=notrunc status=none";
    let script =
        format!("head -c 9M /dev/zero > data; echo full; until [ -e stop ]; do {rewrite}; sleep 0.05; done");
    let (rewriter, _) = rig.start_and_read(&rig.script(&script));

    let writer = rig.script("while :; do head -c 128K /dev/zero >> data; sleep 0.05; done");
    assert_stopped_for_filling(&rig, &writer, &["MB in", &writer.id().to_string()]);

    let bystander = Waiter::start(&rig, "true");
    let outsider = disk.reach(&rig.site.path().join("disk/outsider"));
    fs::write(outsider, vec![1; 6 << 20]).unwrap();
    wait_for_health(&rig, false, "are bad");
    disk.fill();
    // The node searches for a culprit before it reports an exit on a full disk.
    bystander.release();
    assert_eq!(rig.exit(bystander.id).status, 0);

    fs::write(shared_dir(&rig, &disk).join(format!("{rewriter}/stop")), "").unwrap();
    assert_eq!(rig.exit(rewriter).status, 0);
}

#[test]
fn whoever_fills_its_applications_shared_dir_is_stopped_and_the_space_given_back() {
    let site = site_on_one_disk();
    let Some(disk) = SmallDisk::mount(&site, "disk", "size=16m,nr_inodes=2000") else { return };
    let rig = disk.rig(site);
    let shared = shared_dir(&rig, &disk);
    let resource = file(&rig.write("cached", "contents"), Application);
    let locate = rig.script("echo spilt > $LOCAL_DIRS/spill; readlink -f data; exec sleep 600");
    let (sibling, cached) = rig.start_and_read(&locate.resource("data", resource));
    let stranger = rig.script("echo kept > $LOCAL_DIRS/spill; echo written; exec sleep 600");
    let (stranger, _) = rig.start_and_read(&stranger.of(OTHER_APPLICATION, "ann"));
    let is_running = |id| rig.statuses(id).iter().all(|status| status.exit().is_none());

    // An open file shows who the writer is.
    let one_file = rig.script("exec > $LOCAL_DIRS/flood; yes; exec sleep 600");
    assert_stopped_for_filling(&rig, &one_file, &["its application had written", "MB in"]);
    assert!(is_running(sibling) && shared.join("spill").exists() && !shared.join("flood").exists());

    // Nothing shows who wrote files that are closed.
    for (write, unit) in [("head -c 1M /dev/zero", "MB in"), ("true", "files in")] {
        let script = format!("cd $LOCAL_DIRS; i=0; while :; do i=$((i+1)); {write} > $i || sleep 0.1; done");
        assert_stopped_for_filling(&rig, &rig.script(&script), &["its application had written", unit]);
        assert_eq!(rig.exit(sibling).cause, ExitCause::FilledDisk);
        assert!(!shared.join("1").exists());
    }
    assert_eq!(fs::read_to_string(disk.reach(cached.trim().as_ref())).unwrap(), "contents");
    assert!(
        is_running(stranger) && shared.with_file_name(format!("{OTHER_APPLICATION}")).join("spill").exists()
    );
}

#[test]
fn the_record_of_an_exit_stays_until_a_full_state_disk_has_room_for_it_in_the_journal() {
    let site = Site::new(&[("yarn.nodemanager.container.stderr.tail.bytes", "16384")]);
    let Some(disk) = SmallDisk::mount(&site, "yarn-nm-recovery", "size=2m") else { return };
    let rig = disk.rig(site);
    let failing = Waiter::start(&rig, "printf %16000s boom | tr ' ' x >&2; exit 3");
    let state = disk.reach(&rig.site.path().join("yarn-nm-recovery/mohair-node"));
    // This frees the room that the journal has set aside, which some file systems never give it.
    let journal = fs::File::options().write(true).open(state.join("journal-a")).unwrap();
    journal.set_len(journal.metadata().unwrap().len()).unwrap();
    disk.fill();

    failing.release();
    assert_eq!(rig.exit(failing.id).status, 3);
    wait_for_health(&rig, false, "cannot write the node's state");
    let record = state.join(format!("containers/{}", failing.id));
    assert!(record.exists());
    disk.make_room();
    wait_until_gone(&record);
}
