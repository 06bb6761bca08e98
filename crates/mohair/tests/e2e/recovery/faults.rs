//! A store that is damaged, or whose disk is full.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use mohair_client::proto::YarnApplicationState;

use super::{crash, idle, kill, listed, restart, state_dir, submit};
use crate::support::{Run, Site, is_root, mohair, unconfigured, wait_for};

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Changes a bit in every copy of `text`, as a failing disk might.
fn damage(file: &Path, text: &str) {
    let mut bytes = fs::read(file).unwrap();
    let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(text.as_bytes())).collect();
    assert!(!places.is_empty(), "{} lacks {text}", file.display());
    places.into_iter().for_each(|at| bytes[at] ^= 1);
    fs::write(file, bytes).unwrap();
}

#[test]
fn one_damaged_record_is_set_aside_by_name_and_the_rest_load() {
    let site = Site::new(&[("yarn.resourcemanager.max-completed-applications", "0")]);
    let mut manager = site.start_manager();
    let [live, spoilt, past, spoilt_past] =
        ["live", "spoilt-live", "past", "spoilt-past"].map(|name| submit(&site, name));
    [past, spoilt_past].into_iter().for_each(|id| kill(&site, id));
    wait_for("the move to the history", || (listed(&site, Default::default()).len() == 2).then_some(()));
    // The commit of this submission also deletes those two from the live records.
    let latest = submit(&site, "latest");
    crash(&mut manager);
    damage(&state_dir(&site).join("live.redb"), "spoilt-live");
    damage(&state_dir(&site).join("history.redb"), "spoilt-past");

    manager = site.start_manager();
    assert!(manager.wait_for_line("set aside").contains(&spoilt.to_string()));
    let everything = || mohair_client::proto::GetApplicationsRequest { limit: Some(9), ..Default::default() };
    assert_eq!(listed(&site, everything()), [live, past, latest]);
    site.mohair(&["why", &spoilt_past.to_string()]).finish().failure(&[&spoilt_past.to_string(), "damaged"]);
    restart(&site, &mut manager);
    assert!(!manager.stderr().contains("set aside"), "{}", manager.stderr());
}

#[test]
fn a_store_that_is_held_newer_or_ruined_is_refused_untouched() {
    let site = Site::new(&[]);
    let mut manager = site.start_manager();
    let id = submit(&site, "precious");
    let dir = state_dir(&site);
    let refused = |texts: &[&str]| {
        let before = contents(&dir);
        let elsewhere = format!("-Dyarn.resourcemanager.hostname={}", crate::support::own_loopback_address());
        site.mohair(&["resourcemanager", &elsewhere])
            .finish()
            .failure(texts)
            .failure(&[dir.to_str().unwrap()]);
        assert!(contents(&dir) == before, "it was changed");
    };
    refused(&["another ResourceManager"]);
    crash(&mut manager);

    for (file, written, texts) in
        [("format", "99\n", ["format 99", "newer"]), ("live.redb", "nonsense", ["damaged", "move it away"])]
    {
        let real = fs::read(dir.join(file)).unwrap();
        fs::write(dir.join(file), written).unwrap();
        refused(&texts);
        fs::write(dir.join(file), real).unwrap();
    }
    let _manager = site.start_manager();
    assert_eq!(site.report(id).name(), "precious");
}

#[test]
fn a_full_disk_refuses_new_applications_and_loses_no_old_ones() {
    if !is_root("mounting a small disk") {
        return;
    }
    // The disk exists only in the mount namespace of this process, and is reached through it.
    let point = crate::support::public_dir();
    let mount = r#"mount -t tmpfs -o size=12m small "$0" && echo mounted && exec sleep 900"#;
    let mut holder = unconfigured("unshare").args(["--mount", "sh", "-c", mount]).arg(point.path()).start();
    holder.wait_for_line("mounted");
    let disk = format!("/proc/{}/root{}", holder.pid().as_raw_nonzero(), point.path().display());
    let site = Site::new(&[("mohair.resourcemanager.state-dir", &disk)]);
    let mut manager = site.start_manager();
    let old: Vec<_> = (0..20).map(|_| submit(&site, "old")).collect();
    let filler = Path::new(&disk).join("filler");
    let mut hog = fs::File::create(&filler).unwrap();
    let mut fill = move || hog.write_all(&vec![1; 16 << 20]).unwrap_err();
    let refusal = || site.block_on(site.client().submit(idle("new"))).unwrap_err().to_string();

    fill();
    assert!(refusal().contains("is full"), "{}", refusal());
    // Long reasons need room that the file has never had.
    let reason = "x".repeat(20_000);
    old[..10].iter().for_each(|&id| site.query(async |client| client.kill(id, Some(&reason)).await));
    manager.wait_for_line("The space in reserve is now in use");
    restart(&site, &mut manager);
    let is_killed = |&id: &_| site.report(id).yarn_application_state() == YarnApplicationState::Killed;
    assert_eq!(Vec::from_iter(old.iter().map(is_killed)), [[true; 10], [false; 10]].concat());

    // With the reserve gone too, nothing can be stored, but queries are still answered.
    fill();
    let try_kill = |id| site.block_on(site.client().kill(id, Some(&reason.repeat(3))));
    let failure = old[10..].iter().find_map(|&id| try_kill(id).err()).unwrap().to_string();
    assert!(failure.contains("No space left") && refusal().contains("cannot be stored"), "{failure}");
    assert_eq!(site.report(old[0]).name(), "old");

    fs::write(&filler, "").unwrap();
    old[10..].iter().for_each(|&id| wait_for("room", || try_kill(id).ok()));
    let new = submit(&site, "new");
    restart(&site, &mut manager);
    assert!(old.iter().all(is_killed));
    assert_eq!(listed(&site, Default::default()), [&old[..], &[new]].concat());
}

#[test]
fn check_warns_of_state_that_a_reboot_would_take() {
    let check = |setting: &str| mohair().args(["check", "-D", setting]).finish().success();
    let warning = "ResourceManager's state in";
    assert!(
        check("hadoop.tmp.dir=/tmp/hadoop")
            .contains(&format!("{warning} /tmp/hadoop/mohair-manager will not survive a reboot"))
    );
    assert!(check("yarn.resourcemanager.fs.state-store.uri=hdfs://nn/rmstore").contains("not a local path"));
    assert!(!check("yarn.resourcemanager.fs.state-store.uri=file:///var/lib/yarn").contains(warning));
}
