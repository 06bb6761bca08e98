//! A node whose state, port or disk is not as it left them.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use mohair_model::ExitCause;
use rustix::process::Signal;

use super::restart::Waiter;
use super::rig::{NodeRig, assert_says};
use super::small_disk::SmallDisk;
use crate::support::{Run, Site, is_alive, mohair, wait_for};

fn dir(rig: &NodeRig) -> PathBuf {
    rig.site.path().join("yarn-nm-recovery/mohair-node")
}

fn edit(path: &Path, change: impl FnOnce(String) -> String) {
    fs::write(path, change(fs::read_to_string(path).unwrap())).unwrap();
}

/// Lists every file beneath `dir`, with its time and its checksum.
fn listing(dir: &Path) -> String {
    let mut find = Command::new("find");
    find.arg(dir).args(["-printf", "%p %T@\n", "-type", "f", "-exec", "cksum", "{}", ";"]).finish().success()
}

#[test]
fn a_damaged_record_is_set_aside_by_name_and_the_rest_are_adopted() {
    let mut rig = NodeRig::new(&[]);
    let [sound, unknown, ended] = [(); 3].map(|()| Waiter::start(&rig, "exit 4"));
    let id = rig.id();
    rig.stop_node(Signal::KILL);
    ended.release();
    let record = dir(&rig).join(format!("containers/{}", ended.id));
    wait_for("its exit", || fs::read_to_string(&record).unwrap().contains("Exited").then_some(()));
    edit(&record, |text| text.replace(r#""Code":4"#, r#""Code":0"#));
    edit(&dir(&rig).join("journal-a"), |text| {
        text.replace(&format!("{} {{", unknown.id), &format!("{} [", unknown.id))
            .replace(" node {", " node [")
    });
    rig.start_node_again();

    assert_eq!(rig.id(), id);
    for (lost, story) in [(&unknown, "its record is damaged"), (&ended, ".damaged, is damaged")] {
        let exit = rig.exit(lost.id);
        assert_eq!((exit.status, exit.cause, is_alive(&lost.pid)), (-100, ExitCause::NodeLost, false));
        assert_says(exit.diagnostics, &[story]);
        rig.start(&lost.job);
    }
    assert_says(rig.node.stderr(), &[&format!("\"{}\" is damaged", unknown.id), "\"node\" is damaged"]);
    assert_says(listing(&dir(&rig)), &[&format!("{}.damaged", ended.id), "/journal-1"]);
    sound.release();
    assert_eq!(rig.exit(sound.id).status, 4);
    assert_eq!(fs::read_to_string(rig.log_dir(unknown.id).join("stdout")).unwrap(), unknown.pid);
}

#[test]
fn state_that_is_held_or_newer_and_a_port_that_is_taken_are_refused_untouched() {
    let site = Site::new(&[("yarn.nodemanager.recovery.dir", "${hadoop.tmp.dir}/yarn-nm-recovery")]);
    let hadoops = site.path().join("yarn-nm-recovery/yarn-nm-state");
    fs::create_dir_all(&hadoops).unwrap();
    fs::write(hadoops.join("CURRENT"), "MANIFEST-000002\n").unwrap();
    let untouched = listing(&hadoops);
    let mut rig = NodeRig::at(site);
    let waiter = Waiter::start(&rig, "");
    let state = dir(&rig);
    assert_eq!(fs::metadata(&state).unwrap().mode() & 0o777, 0o700);
    let refused = |rig: &NodeRig, flags: &[&str], words: &[&str]| {
        let before = listing(&state);
        rig.site.mohair(&["nodemanager"]).args(flags).finish().failure(words);
        assert_eq!(listing(&state), before);
        assert!(is_alive(&waiter.pid) && rig.work_dir(waiter.id).exists());
    };
    let elsewhere = "-Dyarn.nodemanager.local-dirs=${hadoop.tmp.dir}/elsewhere";
    refused(&rig, &[elsewhere], &["another NodeManager", "mohair-node", "yarn.nodemanager.recovery.dir"]);
    let elsewhere = "-Dyarn.nodemanager.recovery.dir=${hadoop.tmp.dir}/elsewhere";
    refused(&rig, &[elsewhere], &["another NodeManager", "yarn.nodemanager.local-dirs"]);

    rig.stop_node(Signal::TERM).success();
    for name in ["label.json".to_owned(), format!("containers/{}", waiter.id)] {
        let path = state.join(name);
        edit(&path, |text| text.replacen(r#""version":"#, r#""version":9"#, 1));
        refused(&rig, &[], &["has format 9", "newer"]);
        edit(&path, |text| text.replace(r#""version":9"#, r#""version":"#));
    }
    let earlier = rig.id();
    let _squatter = wait_for("the port", || TcpListener::bind(earlier.to_string()).ok());
    refused(&rig, &[], &[&earlier.to_string(), "containers keep running", "yarn.nodemanager.address"]);

    let other_address =
        format!("-Dyarn.nodemanager.address={}:18041", crate::support::own_loopback_address());
    rig.start_node_with(rig.site.mohair(&["nodemanager", &other_address]));
    assert_says(rig.exit(waiter.id).diagnostics, &[&earlier.to_string(), "came back as"]);
    assert_eq!((is_alive(&waiter.pid), listing(&hadoops)), (false, untouched));
}

#[test]
fn after_a_reboot_containers_are_reported_lost_and_never_started_again() {
    let mut rig = NodeRig::new(&[]);
    let waiter = Waiter::start(&rig, "");
    rig.stop_node(Signal::KILL);
    let record = dir(&rig).join(format!("containers/{}", waiter.id));
    let boot = mohair_isolate::boot_id();
    let opening = fs::read_to_string(&record).unwrap();
    waiter.release();
    wait_for("its exit", || fs::read_to_string(&record).unwrap().contains("Exited").then_some(()));

    // The records are written as a power cut would leave them.
    let sum = |text: &str| format!("{:08x}", crc32fast::hash(text.as_bytes()));
    let opening = opening.rsplit_once(' ').unwrap().0.replace(&boot, "earlier");
    fs::write(&record, format!("{opening} {}\n", sum(&opening))).unwrap();
    edit(&dir(&rig).join("journal-a"), |text| {
        let lines = text.lines().map(|line| line.split_once(' ').unwrap().1.replace(&boot, "earlier"));
        lines.map(|line| format!("{} {line}\n", sum(&line))).collect()
    });
    rig.start_node_again();
    let exit = rig.exit(waiter.id);
    assert_eq!((exit.status, exit.cause), (-100, ExitCause::NodeLost));
    assert_says(exit.diagnostics, &["machine was restarted"]);
    rig.start(&waiter.job);
    assert_eq!(rig.read(waiter.id, 0, 0).stdout(), waiter.pid.as_bytes());
}

#[test]
fn check_warns_of_a_dir_that_a_reboot_empties() {
    let warns = |dir: &str| {
        let setting = format!("-Dyarn.nodemanager.recovery.dir={dir}");
        mohair().args(["check", &setting]).finish().success().contains("a node's state in")
    };
    assert_eq!(["/tmp/state", "file:///tmp/state", "/var/lib/mohair"].map(warns), [true, true, false]);
}

#[test]
fn a_full_disk_turns_new_containers_away_and_loses_no_old_one() {
    let site = Site::new(&[]);
    let Some(disk) = SmallDisk::mount(&site, "yarn-nm-recovery", "size=2m") else { return };
    let mut rig = disk.rig(site);
    let [early, meanwhile, late] = [3, 4, 5].map(|code| Waiter::start(&rig, &format!("exit {code}")));
    disk.fill();

    let refused = rig.run(&rig.script("true"));
    assert_ne!(refused.status, 0);
    assert_says(refused.diagnostics, &["could not be launched", "No space left", "mohair-node"]);
    early.release();
    rig.exit(early.id);
    rig.stop_node(Signal::KILL);
    meanwhile.release();
    meanwhile.wait_until_dead();
    rig.start_node_with(disk.node());
    late.release();
    assert_eq!([&meanwhile, &late].map(|waiter| rig.exit(waiter.id).status), [4, 5]);
    let listed = rig.registration().container_statuses;
    assert!(
        listed.iter().any(|status| (status.container_id, status.container_exit_status()) == (Some(early.id.into()), 3))
    );

    disk.make_room();
    wait_for("the node to take containers", || (rig.run(&rig.script("true")).status == 0).then_some(()));
}
