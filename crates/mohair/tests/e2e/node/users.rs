//! Nodes with `LinuxContainerExecutor`, and nodes that give up root.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use mohair_model::{ApplicationId, ExitCause};
use mohair_wire::proto::LocalResourceVisibility::{Private, Public};

use super::rig::{APPLICATION, NodeRig, archive, assert_says, file, wait_until_gone};
use crate::support::{Run, Site, is_root};

const LINUX_EXECUTOR: (&str, &str) = (
    "yarn.nodemanager.container-executor.class",
    "org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor",
);
const AS_SUBMITTER: (&str, &str) =
    ("yarn.nodemanager.linux-container-executor.nonsecure-mode.limit-users", "false");

#[test]
fn container_executor_cfg_decides_who_may_run() {
    if !is_root("running containers as other users") {
        return;
    }
    let site = Site::new(&[LINUX_EXECUTOR, AS_SUBMITTER]);
    let rules = "banned.users=nobody\nmin.user.id=500\nallowed.system.users=daemon\n";
    fs::write(site.conf_dir().join("container-executor.cfg"), rules).unwrap();
    let rig = NodeRig::at(site);
    let job_of =
        |sequence, user| rig.exec(&["id", "-un"]).of(ApplicationId { sequence, ..APPLICATION }, user);
    assert_eq!(rig.output(&job_of(1, "daemon")), "daemon\n");
    for (sequence, user, why) in [
        (2, "nobody", "banned.users"),
        (3, "bin", "min.user.id"),
        (4, "root", "uid 0"),
        (5, "no-one", "no user"),
    ] {
        let exit = rig.run(&job_of(sequence, user));
        assert_eq!(exit.cause, ExitCause::LaunchFailed);
        assert_says(exit.diagnostics, &[user, why]);
    }
}

#[test]
fn files_are_fetched_with_the_users_rights_and_public_ones_are_beyond_their_reach() {
    if !is_root("running containers as other users") {
        return;
    }
    let rig = NodeRig::new(&[LINUX_EXECUTOR]);
    let open = rig.write("open", "open\n");
    let secret = rig.write("secret", "secret");
    Command::new("tar").args(["cf", "open.tar", "open"]).current_dir(rig.site.path()).finish().success();
    let tar = open.with_extension("tar");
    for (path, mode) in [(&open, 0o644), (&tar, 0o644), (&secret, 0o600)] {
        fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }
    let job = rig
        .script("cat own/open; stat -Lc %U own/open shared; echo $USER")
        .resource("own", archive(&tar, Private))
        .resource("shared", file(&open, Public));
    assert_eq!(rig.output(&job), "open\nnobody\nroot\nann\n");

    for (visibility, why) in [(Private, "Permission denied"), (Public, "not everyone may read")] {
        let exit = rig.run(&rig.script("cat data").resource("data", file(&secret, visibility)));
        assert_says(exit.diagnostics, &["secret", why]);
    }
}

#[test]
fn a_node_that_gave_up_root_serves_other_users_from_dirs_left_by_anyone() {
    if !is_root("giving up root") {
        return;
    }
    let settings =
        [LINUX_EXECUTOR, ("mohair.node.user", "daemon"), ("yarn.nodemanager.log.retain-seconds", "0")];
    let site = Site::new(&settings);
    let local = site.path().join("nm-local-dir");
    let logs = site.path().join("logs/userlogs");
    for dir in [local.join("usercache/ann/appcache"), logs.clone()] {
        fs::create_dir_all(dir).unwrap();
    }
    for dir in [local.join("usercache/ann"), local.clone(), logs] {
        chown(&dir, Some(4242), Some(4242)).unwrap();
        fs::set_permissions(dir, PermissionsExt::from_mode(0o700)).unwrap();
    }
    let rig = NodeRig::at(site);
    let daemon = fs::metadata(format!("/proc/{}/task", rig.node.pid().as_raw_nonzero())).unwrap().uid();
    assert_ne!(daemon, 0);
    assert_eq!((local.metadata().unwrap().uid(), local.metadata().unwrap().mode() & 0o777), (daemon, 0o755));

    let (id, user) = rig.start_and_read(&rig.script("mkfifo go; id -un; cat go; exec sleep 600"));
    assert_eq!(user, "nobody\n");
    fs::write(rig.work_dir(id).join("go"), "more").unwrap();
    assert_eq!(rig.wait_for_stdout(id, user.len()), "more");
    rig.stop(id.attempt, id).unwrap();
    rig.exit(id);
    assert_says(rig.run(&rig.script("echo boom >&2; exit 1")).diagnostics, &["boom"]);

    rig.end_application(APPLICATION);
    wait_until_gone(rig.work_dir(id).parent().unwrap());
    wait_until_gone(rig.log_dir(id).parent().unwrap());
}

#[test]
fn a_default_dir_that_another_user_made_first_is_refused() {
    if !is_root("giving a folder away") {
        return;
    }
    // The default is /tmp/hadoop-${user.name}.
    let taken = tempfile::Builder::new().prefix("hadoop-").tempdir_in("/tmp").unwrap();
    chown(&taken, Some(4242), None).unwrap();
    let name = taken.path().to_str().unwrap().replace("/tmp/hadoop-", "-Duser.name=");
    let site = Site::new(&[]);
    let manager = site.conf().get::<String>("yarn.resourcemanager.hostname").unwrap().value;
    site.write_settings("yarn-site.xml", &[("yarn.resourcemanager.hostname", &manager)]);
    site.mohair(&["nodemanager", &name]).finish().failure(&["uid 4242", "hadoop.tmp.dir"]);
}

#[test]
fn isolation_that_was_asked_for_and_cannot_be_given_stops_start_up() {
    for key in [
        "yarn.nodemanager.resource.memory.enabled",
        "yarn.nodemanager.resource.cpu.enabled",
        "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage",
    ] {
        let site = Site::new(&[(key, "true"), ("mohair.node.cgroups.enabled", "false")]);
        site.mohair(&["nodemanager"]).finish().failure(&[key, "yarn-site.xml:"]);
    }
}
