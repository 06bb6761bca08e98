//! When a node deletes directories, and that it deletes nothing else.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use super::rig::{APPLICATION, NodeRig, OTHER_APPLICATION, wait_until_gone};
use crate::support::{Run, Site, wait_for};

#[test]
fn each_dir_lasts_as_long_as_what_it_belongs_to() {
    let rig = NodeRig::new(&[("yarn.nodemanager.log.retain-seconds", "0")]);
    let job = rig.script("mkdir -p a/b; chmod 0 a/b a; echo map > $LOCAL_DIRS/output");
    rig.output(&job);
    let work = rig.work_dir(job.id());
    let logs = rig.log_dir(job.id());
    wait_until_gone(&work);
    assert!(work.with_file_name("output").exists() && logs.exists());

    rig.end_application(APPLICATION);
    wait_until_gone(work.parent().unwrap());
    wait_until_gone(logs.parent().unwrap());
}

#[test]
fn a_debug_delay_keeps_working_dirs() {
    let mut rig = NodeRig::new(&[("yarn.nodemanager.delete.debug-delay-sec", "3600")]);
    let job = rig.hadoop("true");
    rig.output(&job);
    rig.end_application(APPLICATION);
    rig.node.signal(Signal::INT);
    rig.node.finish().success();
    assert!(rig.work_dir(job.id()).join("launch_container.sh").exists());
}

#[test]
fn a_start_clears_leftovers_and_expired_logs_and_nothing_else() {
    let site = Site::new(&[]);
    let local = site.path().join("nm-local-dir");
    let logs = site.path().join("logs/userlogs");
    let [expired, recent] = [APPLICATION, OTHER_APPLICATION].map(|id| logs.join(id.to_string()));
    let kept = [recent, logs.join("notes"), local.join("notes"), site.path().join("elsewhere/notes")];
    let doomed = [expired, local.join("usercache/bob/appcache/old"), local.join("nmPrivate_DEL_1/old")];
    kept.iter().chain(&doomed).for_each(|dir| fs::create_dir_all(dir).unwrap());
    symlink(site.path().join("elsewhere"), local.join("filecache")).unwrap();
    File::open(&doomed[0]).unwrap().set_modified(SystemTime::now() - Duration::from_secs(4 * 3600)).unwrap();

    let rig = NodeRig::at(site);
    doomed.iter().for_each(|dir| wait_until_gone(dir));
    let names = || fs::read_dir(&local).unwrap().map(|entry| entry.unwrap().file_name());
    wait_for("the rest to go", || names().all(|name| name == "notes").then_some(()));
    assert!(kept.iter().all(|dir| dir.exists()));

    // A second node in the same directories would delete the first one's files.
    rig.site.mohair(&["nodemanager"]).finish().failure(&["another NodeManager"]);
}

#[test]
fn links_left_by_a_container_are_never_followed() {
    let rig = NodeRig::new(&[("yarn.nodemanager.log.retain-seconds", "0")]);
    let secret = rig.write("outside/stderr", "secret");
    let outside = secret.parent().unwrap().to_str().unwrap();
    for script in [
        "ln -s $OUT dir; ln -sf $OUT/stderr $LOG_DIRS/stderr; ln -sf $OUT/stderr $LOG_DIRS/stdout",
        "rm $LOG_DIRS/std*; mkfifo $LOG_DIRS/stderr $LOG_DIRS/stdout",
        "rm -r $PWD $LOG_DIRS; ln -s $OUT $PWD; ln -s $OUT $LOG_DIRS",
    ] {
        let id = rig.start(&rig.script(&format!("{script}; exit 1")).variable("OUT", outside));
        assert_eq!(rig.exit(id).diagnostics, format!("Container {id} exited with code 1."));
        let reply = rig.read(id, 0, 0);
        assert!(reply.stdout().is_empty() && reply.stderr().is_empty() && reply.status.is_some());
        wait_until_gone(&rig.work_dir(id));
    }

    let swapper = rig.script("rm -r $LOCAL_DIRS; ln -s $OUT $LOCAL_DIRS");
    let next = rig.hadoop("true");
    rig.output(&swapper.variable("OUT", outside));
    assert!(rig.run(&next).diagnostics.contains("symbolic link"));
    rig.end_application(APPLICATION);
    wait_until_gone(rig.work_dir(next.id()).parent().unwrap());
    wait_until_gone(rig.log_dir(next.id()).parent().unwrap());
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&secret).unwrap(), "secret");
}
