//! When folders are deleted, and that nothing else is.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use super::stage::{APPLICATION, OTHER_APPLICATION, Stage, wait_until_gone};
use crate::support::{Run, Site, wait_for};

#[test]
fn each_folder_lasts_as_long_as_what_it_belongs_to() {
    let stage = Stage::new(&[("yarn.nodemanager.log.retain-seconds", "0")]);
    let job = stage.script("mkdir -p a/b; chmod 0 a/b a; echo map > $LOCAL_DIRS/output");
    stage.output(&job);
    let (work, logs) = (stage.work_dir(job.id()), stage.log_dir(job.id()));
    wait_until_gone(&work);
    assert!(work.with_file_name("output").exists() && logs.exists());

    stage.end_application(APPLICATION);
    wait_until_gone(work.parent().unwrap());
    wait_until_gone(logs.parent().unwrap());
}

#[test]
fn a_debug_delay_keeps_working_folders() {
    let mut stage = Stage::new(&[("yarn.nodemanager.delete.debug-delay-sec", "3600")]);
    let job = stage.hadoop("true");
    stage.output(&job);
    stage.end_application(APPLICATION);
    stage.node.signal(Signal::INT);
    stage.node.finish().success();
    assert!(stage.work_dir(job.id()).join("launch_container.sh").exists());
}

#[test]
fn a_start_clears_leftovers_and_expired_logs_and_nothing_else() {
    let site = Site::new(&[]);
    let (local, logs) = (site.path().join("nm-local-dir"), site.path().join("logs/userlogs"));
    let [expired, recent] = [APPLICATION, OTHER_APPLICATION].map(|id| logs.join(id.to_string()));
    let kept = [recent, logs.join("notes"), local.join("notes"), site.path().join("elsewhere/notes")];
    let doomed = [expired, local.join("usercache/bob/appcache/old"), local.join("nmPrivate_DEL_1/old")];
    kept.iter().chain(&doomed).for_each(|folder| fs::create_dir_all(folder).unwrap());
    symlink(site.path().join("elsewhere"), local.join("filecache")).unwrap();
    File::open(&doomed[0]).unwrap().set_modified(SystemTime::now() - Duration::from_secs(4 * 3600)).unwrap();

    let stage = Stage::at(site);
    doomed.iter().for_each(|folder| wait_until_gone(folder));
    let names = || fs::read_dir(&local).unwrap().map(|entry| entry.unwrap().file_name());
    wait_for("the rest to go", || names().all(|name| name == "notes").then_some(()));
    assert!(kept.iter().all(|folder| folder.exists()));

    // A second node in the same folders would delete the first one's.
    stage.site.mohair(&["nodemanager"]).finish().failure(&["another NodeManager"]);
}

#[test]
fn links_left_by_a_container_are_never_followed() {
    let stage = Stage::new(&[("yarn.nodemanager.log.retain-seconds", "0")]);
    let secret = stage.write("outside/stderr", "secret");
    let outside = secret.parent().unwrap().to_str().unwrap();
    for script in [
        "ln -s $OUT dir; ln -sf $OUT/stderr $LOG_DIRS/stderr; ln -sf $OUT/stderr $LOG_DIRS/stdout",
        "rm $LOG_DIRS/std*; mkfifo $LOG_DIRS/stderr $LOG_DIRS/stdout",
        "rm -r $PWD $LOG_DIRS; ln -s $OUT $PWD; ln -s $OUT $LOG_DIRS",
    ] {
        let id = stage.start(&stage.script(&format!("{script}; exit 1")).variable("OUT", outside));
        assert_eq!(stage.exit(id).diagnostics, format!("Container {id} exited with code 1."));
        let reply = stage.read(id, 0, 0);
        assert!(reply.stdout().is_empty() && reply.stderr().is_empty() && reply.status.is_some());
        wait_until_gone(&stage.work_dir(id));
    }

    let (swapper, next) = (stage.script("rm -r $LOCAL_DIRS; ln -s $OUT $LOCAL_DIRS"), stage.hadoop("true"));
    stage.output(&swapper.variable("OUT", outside));
    assert!(stage.run(&next).diagnostics.contains("symbolic link"));
    stage.end_application(APPLICATION);
    wait_until_gone(stage.work_dir(next.id()).parent().unwrap());
    wait_until_gone(stage.log_dir(next.id()).parent().unwrap());
    assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&secret).unwrap(), "secret");
}
