//! What a ResourceManager still knows after a restart.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use mohair_client::proto::{FinalApplicationStatus, YarnApplicationState};
use mohair_model::{ApplicationId, ContainerId};

use super::{crash, idle, kill, listed, restart, state_dir, submit};
use crate::support::{Run, Site, is_alive, repository, wait_for};

#[test]
fn a_detached_job_runs_on_and_its_master_hears_of_an_exit_that_came_meanwhile() {
    let site = Site::new(&[
        (
            "yarn.resourcemanager.store.class",
            "org.apache.hadoop.yarn.server.resourcemanager.recovery.LeveldbRMStateStore",
        ),
        ("yarn.resourcemanager.leveldb-state-store.path", "${hadoop.tmp.dir}/rmstore"),
        ("yarn.node-labels.enabled", "true"),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
    ]);
    let hadoops = site.path().join("rmstore/yarn-rm-state/CURRENT");
    fs::create_dir_all(hadoops.parent().unwrap()).unwrap();
    fs::write(&hadoops, "Hadoop's").unwrap();
    let mut manager = site.start_manager();
    let _node = site.start_node("a");
    site.mohair(&["rmadmin", "-addToClusterNodeLabels", "ssd(exclusive=false)"]).finish().success();

    let script = format!(
        "cd {}; echo $$ >$CONTAINER_ID.new; mv $CONTAINER_ID.new $CONTAINER_ID.pid; until [ -e go$$ ]; do sleep 0.05; done; exit $(cat go$$)",
        site.path().display()
    );
    let id: ApplicationId = site.run("--detach -n 2", &script).success().trim_end().parse().unwrap();
    let pids = || {
        let files = fs::read_dir(site.path()).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "pid"));
        files.map(|path| fs::read_to_string(path).unwrap().trim().to_owned()).collect::<Vec<_>>()
    };
    let [first, second]: [String; 2] = wait_for("two containers", || pids().try_into().ok());
    let end = |pid: &str, code: &str| {
        fs::write(site.path().join("code"), code).unwrap();
        fs::rename(site.path().join("code"), site.path().join(format!("go{pid}"))).unwrap();
        wait_for("its end", || (!is_alive(pid)).then_some(()));
    };

    crash(&mut manager);
    end(&first, "0");
    manager = site.start_manager();
    let held = |report: &mohair_client::proto::ApplicationReport| {
        report.app_resource_usage.as_ref().unwrap().num_used_containers()
    };
    site.wait_for_report(id, "its master and one container", |report| held(report) == 2);
    let fresh: ContainerId = site.run("", "echo $CONTAINER_ID").success().trim_end().parse().unwrap();
    assert!(fresh.epoch() == 1 && fresh.application() > id, "{fresh}");

    restart(&site, &mut manager);
    end(&second, "7");
    let report = site.wait_for_report(id, "its end", |report| report.finish_time() > 0);
    assert_eq!(report.final_application_status(), FinalApplicationStatus::AppFailed, "{report:?}");
    assert_eq!((report.current_application_attempt_id.unwrap().attempt_id(), pids().len()), (1, 2));
    assert!(report.diagnostics().contains('7'), "{report:?}");

    assert!(
        site.mohair(&["cluster", "--list-node-labels"])
            .finish()
            .success()
            .contains("<ssd:exclusivity=false>")
    );
    assert_eq!(state_dir(&site).parent(), Some(&*site.path().join("rmstore")));
    assert_eq!(fs::metadata(state_dir(&site)).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_to_string(hadoops).unwrap(), "Hadoop's");
}

#[test]
fn whatever_was_acknowledged_survives_a_crash_in_the_middle_of_a_flood() {
    let site = Site::new(&[]);
    let mut submitted = BTreeSet::new();
    let mut killed = BTreeSet::new();
    for round in 1..=4 {
        let mut manager = site.start_manager();
        let acknowledged = RefCell::new(Vec::new());
        site.block_on(async {
            let flood = async || {
                let client = site.client();
                while let Ok(id) = client.submit(idle("flood")).await {
                    acknowledged.borrow_mut().push((id, false));
                    if id.sequence % 2 == 0 && client.kill(id, None).await.is_ok() {
                        acknowledged.borrow_mut().push((id, true));
                    }
                }
            };
            let enough = async {
                while acknowledged.borrow().len() < 25 * round {
                    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                }
                crash(&mut manager);
            };
            tokio::select! {
                _ = async { tokio::join!(flood(), flood(), flood(), flood()) } => panic!("a submission was refused"),
                () = enough => {}
            }
        });
        for (id, is_killed) in acknowledged.take() {
            assert!(
                if is_killed { killed.insert(id) } else { submitted.insert(id) },
                "{id} was issued twice"
            );
        }
    }
    let _manager = site.start_manager();
    assert!(submitted.is_subset(&listed(&site, Default::default()).into_iter().collect()));
    for id in killed {
        assert_eq!(site.report(id).yarn_application_state(), YarnApplicationState::Killed);
    }
}

#[test]
fn changes_are_kept_and_an_application_outlives_its_queue() {
    let site = Site::new(&[("yarn.cluster.max-application-priority", "9")]);
    let queues = |names: &[&str]| {
        let prefix = "yarn.scheduler.capacity.root";
        let mut settings = vec![(format!("{prefix}.queues"), names.join(","))];
        settings.extend(names.iter().map(|name| (format!("{prefix}.{name}.capacity"), "1w".to_owned())));
        site.write_settings(
            "capacity-scheduler.xml",
            &Vec::from_iter(settings.iter().map(|(key, value)| (&**key, &**value))),
        );
    };
    queues(&["default", "stays", "goes"]);
    let mut manager = site.start_manager();
    let ids = ["stays", "goes"].map(|queue| {
        let id = submit(&site, queue);
        site.query(async |client| {
            client.move_to_queue(id, queue).await.and(client.set_priority(id, 5).await)
        });
        id
    });
    queues(&["default", "stays"]);
    restart(&site, &mut manager);
    let found = ids
        .map(|id| site.report(id))
        .map(|report| (report.queue().to_owned(), report.priority.unwrap().priority(), report.finish_time()));
    assert_eq!(found, [("root.stays".to_owned(), 5, 0), ("root.default".to_owned(), 5, 0)]);
    ids.into_iter().for_each(|id| kill(&site, id));
}

#[test]
fn a_draining_node_goes_on_draining() {
    let site = Site::new(&[("yarn.resourcemanager.nodes.exclude-path", "${hadoop.tmp.dir}/excluded")]);
    let mut manager = site.start_manager();
    let mut node = site.start_node("a");
    let mut run = site
        .script("", &format!("echo started; until [ -e {}/go ]; do sleep 0.05; done", site.path().display()))
        .start();
    run.wait_for_line("started");
    let nodes = || site.query(async |client| client.nodes().await);
    fs::write(site.path().join("excluded"), nodes()[0].node_id.as_ref().unwrap().host()).unwrap();
    site.mohair(&["rmadmin", "-refreshNodes", "-g", "-server"]).finish().success();

    restart(&site, &mut manager);
    wait_for("the drain", || {
        nodes().pop().filter(|node| node.node_state().as_str_name() == "NS_DECOMMISSIONING")
    });
    fs::write(site.path().join("go"), "").unwrap();
    run.finish().success();
    node.finish().failure(&["decommissioned"]);
}

/// Every release must open what every earlier one wrote. The sample is the directory of a daemon that was killed
/// in its second run, with a label, two applications in the history, and one that waits for a node.
#[test]
fn the_sample_of_format_1_opens_whole() {
    let site = Site::new(&[
        ("mohair.resourcemanager.history.retain-seconds", "9000000000"),
        ("yarn.node-labels.enabled", "true"),
    ]);
    let sample = repository().join("crates/mohair/tests/samples/manager-1.tar.gz");
    std::process::Command::new("tar")
        .arg("-xzf")
        .arg(sample)
        .arg("--no-same-owner")
        .current_dir(site.path())
        .finish()
        .success();
    let manager = site.start_manager();

    let reports = site.query(async |client| client.applications(Default::default()).await);
    let found: Vec<_> =
        reports.iter().map(|report| (report.name(), report.yarn_application_state().as_str_name())).collect();
    assert_eq!(found, [("failed", "FINISHED"), ("killed", "KILLED"), ("waiting", "ACCEPTED")]);
    assert!(reports[0].app_resource_usage.as_ref().unwrap().memory_seconds() > 0);
    let why = site.mohair(&["why", &site.application_named("failed").to_string()]).finish().success();
    assert!(why.contains("sample complaint"), "{why}");
    assert!(
        site.mohair(&["cluster", "--list-node-labels"])
            .finish()
            .success()
            .contains("<ssd:exclusivity=false>")
    );
    assert!(
        manager.stderr().contains("epoch=2") && !manager.stderr().contains("damaged"),
        "{}",
        manager.stderr()
    );

    // The launch context of its master was stored too.
    let _node = site.start_node("a");
    let report = site
        .wait_for_report(site.application_named("waiting"), "its launch", |report| report.launch_time() > 0);
    assert_eq!(report.application_tags, ["sample"]);
}
