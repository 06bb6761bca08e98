//! ZooKeeper as the store of a lone ResourceManager.

use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mohair_client::Job;
use mohair_client::proto::*;
use mohair_conf::Port;
use mohair_model::ApplicationId;
use mohair_wire::methods::{GET_NEW_APPLICATION, SUBMIT_APPLICATION};
use mohair_wire::{Channel, Exception, Login};

use super::kill;
use crate::support::zookeeper::ZooKeeper;
use crate::support::{Run, Running, Site, own_loopback_address, repository, wait_for};

const ROOT: &str = "/rmstore/Mohair";
const LOGIN: Option<&str> = Some("yarn:secret");

fn site_on(zookeeper: &ZooKeeper, settings: &[(&str, &str)]) -> Site {
    let own = [
        (
            "yarn.resourcemanager.store.class",
            "org.apache.hadoop.yarn.server.resourcemanager.recovery.ZKRMStateStore",
        ),
        ("hadoop.zk.address", &*zookeeper.address),
        // The timeout is long, since a restart on the same port must not wait for it.
        ("hadoop.zk.timeout-ms", "40000"),
    ];
    Site::new(&[&own, settings].concat())
}

fn start(site: &Site) -> Running {
    let mut manager = site.start_manager();
    manager.wait_for_line("ResourceManager is active");
    manager
}

/// The znodes of applications and of their parts.
fn records(zookeeper: &ZooKeeper) -> BTreeMap<String, Vec<u8>> {
    let mut tree = zookeeper.tree(LOGIN, ROOT);
    tree.retain(|path, _| path.contains("/application_"));
    tree
}

/// A job that passes only if all of its 800 KB of variables arrive. Its record holds them twice.
fn submit_large(site: &Site) -> ApplicationId {
    let mut job = Job::new(["sh", "-c", "[ $(env | grep ^BIG | sed s/0123456789/x/g | wc -c) = 80048 ]"]);
    job.environment =
        (0..8).map(|number| (format!("BIG{number}").into(), "0123456789".repeat(10_000).into())).collect();
    site.query(async |client| job.submit_detached(&client).await)
}

#[test]
fn large_records_survive_and_only_their_holder_writes() {
    let Some(zookeeper) = ZooKeeper::start(&own_loopback_address()) else { return };
    let hadoops = BTreeMap::from([("/rmstore/ZKRMStateRoot".to_owned(), b"Hadoop's".to_vec())]);
    zookeeper.put(None, hadoops.clone());
    let settings = [
        ("hadoop.zk.auth", "@${hadoop.tmp.dir}/login"),
        ("hadoop.zk.acl", "auth::rwcda"),
        ("yarn.resourcemanager.state-store.max-completed-applications", "2"),
    ];
    let site = site_on(&zookeeper, &settings);
    fs::write(site.path().join("login"), "digest:yarn:secret\n").unwrap();
    let mut manager = start(&site);
    let [whole, damaged] = [(); 2].map(|()| submit_large(&site));
    let stored = records(&zookeeper);
    assert!(stored.values().map(Vec::len).sum::<usize>() > 2 << 20);

    site_on(&zookeeper, &[])
        .mohair(&["resourcemanager"])
        .finish()
        .failure(&["not authorized", "hadoop.zk.auth"]);
    let rival = site_on(&zookeeper, &[("hadoop.zk.auth", "digest:yarn:secret")]);
    rival.mohair(&["resourcemanager"]).finish().failure(&["in use by another ResourceManager"]);
    a_fenced_manager_stores_nothing(&site, &zookeeper);

    kill(&mut manager);
    let part = records(&zookeeper).into_keys().find(|path| path.contains(&format!("{damaged}."))).unwrap();
    zookeeper.session(LOGIN, async |client| client.delete(&part, None).await);
    let mut manager = start(&site);
    assert!(manager.wait_for_line("is damaged").contains(&damaged.to_string()));
    let _node = site.start_node("node");
    let report = site.wait_for_report(whole, "its end", |report| report.finish_time() > 0);
    assert_eq!(report.final_application_status(), FinalApplicationStatus::AppSucceeded, "{report:?}");

    (0..3).for_each(|_| drop(site.run("", "true").success()));
    wait_for("two results and no parts", || (records(&zookeeper).len() == 2).then_some(()));
    assert_eq!(site.report(whole).final_application_status(), FinalApplicationStatus::AppSucceeded);
    assert_eq!(zookeeper.tree(None, "/rmstore/ZKRMStateRoot"), hadoops);
}

/// The ResourceManager's leader lease is still valid, so only the fence can stop its writes.
fn a_fenced_manager_stores_nothing(site: &Site, zookeeper: &ZooKeeper) {
    let once =
        Channel::new(&site.conf().managers(Port::Client).unwrap()[0].value, Login::User("root".into()));
    let id = site.block_on(once.call(GET_NEW_APPLICATION, &Default::default())).unwrap().application_id;
    let name = mohair_wire::convert::required(&id).unwrap();
    zookeeper
        .session(LOGIN, async |client| client.set_data(&format!("{ROOT}/fence"), b"a successor", None).await);

    let context =
        ApplicationSubmissionContext { application_id: id, unmanaged_am: Some(true), ..Default::default() };
    let request = SubmitApplicationRequest { application_submission_context: Some(context) };
    assert!(site.block_on(once.call(SUBMIT_APPLICATION, &request)).unwrap_err().is_transient());
    let refusal = wait_for("a new term", || {
        site.block_on(site.client().report(name))
            .unwrap_err()
            .exception()
            .filter(|&exception| exception != Exception::Standby)
    });
    assert_eq!(refusal, Exception::ApplicationNotFound);
    assert!(!records(zookeeper).keys().any(|path| path.contains(&name.to_string())));
}

/// The sample has a line for each znode: its path, and its data in Base64.
#[test]
fn the_first_layout_still_opens_and_a_later_one_is_refused_untouched() {
    let Some(zookeeper) = ZooKeeper::start(&own_loopback_address()) else { return };
    let sample = fs::read_to_string(repository().join("tests/formats/zookeeper-1.txt")).unwrap();
    let znodes = sample.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
    zookeeper.put(None, znodes.map(|(path, data)| (path.to_owned(), BASE64_STANDARD.decode(data).unwrap())));
    let settings = [
        ("mohair.resourcemanager.history.retain-seconds", "4000000000"),
        ("hadoop.zk.auth", "digest:yarn:secret"),
        ("hadoop.zk.acl", "auth::rwcda"),
    ];
    let site = site_on(&zookeeper, &settings);
    let manager = start(&site);
    let state = |name| site.report(site.application_named(name)).yarn_application_state();
    assert_eq!(
        ["in-parts", "killed"].map(state),
        [YarnApplicationState::Accepted, YarnApplicationState::Killed]
    );
    assert!(!manager.stderr().contains("damaged"), "{}", manager.stderr());
    drop(manager);
    // The sample was open to anyone, and the ACL has come since.
    let paths = zookeeper.tree(LOGIN, ROOT).into_keys();
    zookeeper.session(None, async |stranger| {
        for path in paths {
            assert_eq!(stranger.get_data(&path).await.err(), Some(zookeeper_client::Error::NoAuth), "{path}");
        }
        Ok(())
    });

    zookeeper.put(LOGIN, [(ROOT.to_owned(), b"mohair-store 2".to_vec())]);
    let before = zookeeper.tree(LOGIN, ROOT);
    site.mohair(&["resourcemanager"]).finish().failure(&[ROOT, "mohair-store 2"]);
    assert_eq!(zookeeper.tree(LOGIN, ROOT), before);
}
