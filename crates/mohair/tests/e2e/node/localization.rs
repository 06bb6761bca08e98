//! The caches of fetched files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use mohair_model::{ApplicationId, ExitCause};
use mohair_wire::proto::LocalResourceVisibility::{self, Application, Private, Public};

use super::rig::{
    APPLICATION, NodeRig, OTHER_APPLICATION, TestContainer, archive, assert_says, file, wait_until_gone,
};
use crate::support::{Run, wait_for};

/// A container that prints where the cached copy of `source` is.
fn locate(rig: &NodeRig, source: &Path, visibility: LocalResourceVisibility) -> TestContainer {
    rig.exec(&["readlink", "-n", "data"]).resource("data", file(source, visibility))
}

#[test]
fn visibility_decides_who_shares_a_copy() {
    let rig = NodeRig::new(&[]);
    let source = rig.write("data", "contents");
    fs::set_permissions(&source, PermissionsExt::from_mode(0o644)).unwrap();
    let third = ApplicationId { sequence: 3, ..APPLICATION };
    let askers = [(APPLICATION, "ann"), (APPLICATION, "ann"), (OTHER_APPLICATION, "ann"), (third, "bob")];
    let copies = |visibility| {
        askers.map(|(id, user)| PathBuf::from(rig.output(&locate(&rig, &source, visibility).of(id, user))))
    };
    let like_first = |copies: &[PathBuf; 4]| copies.each_ref().map(|copy| *copy == copies[0]);

    let public = copies(Public);
    let private = copies(Private);
    let own = copies(Application);
    assert_eq!(like_first(&public), [true, true, true, true]);
    assert_eq!(like_first(&private), [true, true, true, false]);
    assert_eq!(like_first(&own), [true, true, false, false]);
    assert!(public[0].starts_with(rig.local("filecache")));
    assert!(private[0].starts_with(rig.local("usercache/ann/filecache")));

    rig.end_application(APPLICATION);
    wait_until_gone(&own[0]);
    assert!(public[0].exists() && private[0].exists() && own[2].exists());
}

#[test]
fn containers_that_start_together_share_one_fetch() {
    let rig = NodeRig::new(&[]);
    let source = rig.write("large", vec![7; 32 << 20]);
    let ids: Vec<_> = (0..8).map(|_| rig.start(&locate(&rig, &source, Private))).collect();
    ids.iter().for_each(|&id| assert_eq!(rig.exit(id).status, 0));
    assert_eq!(fs::read_dir(rig.local("usercache/ann/filecache")).unwrap().count(), 1);
}

#[test]
fn the_cache_drops_what_is_unused_and_oldest() {
    let rig = NodeRig::new(&[("yarn.nodemanager.localizer.cache.target-size-mb", "1")]);
    let [held, old, recent, new] =
        ["held", "old", "recent", "new"].map(|name| rig.write(name, vec![0; 300 << 10]));
    let cached = |source| PathBuf::from(rig.output(&locate(&rig, source, Private)));
    let holder = rig.script("readlink -n data; exec sleep 600").resource("data", file(&held, Private));
    let (holder, held_copy) = rig.start_and_read(&holder);

    let recent_copy = cached(&recent);
    let old_copy = cached(&old);
    assert_eq!(cached(&recent), recent_copy);
    let new_copy = cached(&new);
    wait_until_gone(&old_copy);
    assert!(Path::new(&held_copy).exists() && recent_copy.exists() && new_copy.exists());

    // A file larger than the whole cache serves its container, and then goes.
    let huge = rig.write("huge", vec![0; 2 << 20]);
    let user =
        rig.script("readlink -n data; test $(wc -c < data) -gt 0").resource("data", file(&huge, Private));
    wait_until_gone(Path::new(&rig.output(&user)));
    assert!(rig.work_dir(holder).join("data").exists());
}

#[test]
fn a_failure_or_a_deleted_copy_poisons_nothing() {
    let rig = NodeRig::new(&[]);
    let source = rig.write("data", "contents");
    let hidden = rig.site.path().join("hidden");
    let resource = file(&source, Private);
    let reader = || rig.script("cat data; rm -f $(readlink data)").resource("data", resource.clone());

    fs::rename(&source, &hidden).unwrap();
    let exit = rig.run(&reader());
    assert_eq!((exit.status, exit.cause), (-1000, ExitCause::LaunchFailed));
    assert_says(exit.diagnostics, &[source.to_str().unwrap(), "does not exist"]);

    fs::rename(&hidden, &source).unwrap();
    assert_eq!(rig.output(&reader()), "contents");
    assert_eq!(rig.output(&reader()), "contents");
}

#[test]
fn archives_dirs_and_wildcards_are_linked_where_asked() {
    let rig = NodeRig::new(&[]);
    rig.write("tree/bin/tool", "#!/bin/sh\necho tool\n");
    let libraries = rig.write("libjars/a.jar", "jar\n").parent().unwrap().to_owned();
    Command::new("tar")
        .args(["czf", "env.tgz", "-C", "tree", "."])
        .current_dir(rig.site.path())
        .finish()
        .success();
    let job = rig
        .script("deep/er/env/bin/tool; cat a.jar .hidden/a.jar")
        .resource("deep/er/env", archive(&rig.site.path().join("env.tgz"), Private))
        .resource("libjars/*", file(&libraries, Application))
        .resource("./.hidden", file(&libraries, Application));
    assert_eq!(rig.output(&job), "tool\njar\njar\n");
}

#[test]
fn bad_resources_fail_by_name_and_write_nothing_outside() {
    let rig = NodeRig::new(&[("mohair.node.unpacked-size-limit-mb", "1")]);
    let data = rig.write("data", vec![0; 2 << 20]);
    let damaged = rig.write("damaged.zip", "no zip");
    let dir = rig.write("folder/file", "").parent().unwrap().to_owned();
    Command::new("tar").args(["czf", "large.tgz", "data"]).current_dir(rig.site.path()).finish().success();
    let outside = rig.site.path().join("outside");
    let mut remote = file(&data, Private);
    remote.resource.as_mut().unwrap().scheme = Some("gopher".into());
    let job = |link: &str, resource| rig.script("true").resource(link, resource);
    for (job, named) in [
        (job("../escape", file(&data, Private)), "../escape"),
        (job(outside.to_str().unwrap(), file(&data, Private)), "outside"),
        (job("link", file(&dir, Private)).resource("link/inner", file(&data, Private)), "link/inner"),
        (job("zip", archive(&damaged, Private)), "damaged.zip"),
        (job("large", archive(&rig.site.path().join("large.tgz"), Private)), "unpacked-size-limit-mb"),
        (job("remote", remote), "gopher://"),
    ] {
        let exit = rig.run(&job);
        assert_eq!(exit.cause, ExitCause::LaunchFailed, "{exit:?}");
        assert_says(exit.diagnostics, &[named]);
    }
    assert!(outside.symlink_metadata().is_err());
    // What the failed fetches began is deleted; the directory and the data stay cached.
    let cached = || fs::read_dir(rig.local("usercache/ann/filecache")).unwrap().count();
    wait_for("the remains to be deleted", || (cached() == 2).then_some(()));
}
