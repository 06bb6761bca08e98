//! Finished applications, which leave the core for the history on disk.

use mohair_client::proto::{GetApplicationsRequest, SubmitApplicationRequest, YarnApplicationState};
use mohair_wire::methods::SUBMIT_APPLICATION;

use super::{idle, kill, listed, restart, state_dir, submit};
use crate::support::{Cluster, Run, Site, wait_for};

#[test]
fn finished_applications_answer_the_same_calls_from_the_history_alone() {
    let site = Site::new(&[("yarn.resourcemanager.max-completed-applications", "2")]);
    let mut manager = site.start_manager();
    let _node = site.start_node("a");
    site.run("--name failing", "echo it broke >&2; sleep 1; exit 3").failure(&["it broke"]);
    let failed = site.application_named("failing");
    let killed = ["a", "b", "c"].map(|name| submit(&site, name)).map(|id| {
        kill(&site, id);
        let ended = site.report(id).finish_time();
        wait_for("another millisecond", || (jiff::Timestamp::now().as_millisecond() > ended).then_some(id))
    });
    // Only the history is limited in what it lists.
    wait_for("all to move to the history", || {
        (listed(&site, Default::default()) == killed[1..]).then_some(())
    });
    let tell = || {
        [&["why"][..], &["application", "-status"], &["applicationattempt", "-list"]]
            .map(|command| site.mohair(command).arg(failed.to_string()).finish().success())
    };
    let before = (tell(), site.report(failed));
    assert!(before.0[0].contains("it broke"), "{before:?}");
    assert!(before.1.app_resource_usage.as_ref().unwrap().memory_seconds() >= 512, "{before:?}");

    super::crash(&mut manager);
    std::fs::remove_file(state_dir(&site).join("live.redb")).unwrap();
    manager = site.start_manager();
    assert_eq!((tell(), site.report(failed)), before);
    assert_eq!(listed(&site, GetApplicationsRequest { limit: Some(3), ..Default::default() }), killed);
    assert_eq!(site.application_named("a"), killed[0]);

    // A client that repeats its submission, however late, does not run the job twice.
    let again = mohair_client::proto::ApplicationSubmissionContext {
        application_id: Some(killed[0].into()),
        ..idle("a")
    };
    let again = SubmitApplicationRequest { application_submission_context: Some(again) };
    site.query(async |client| client.call(SUBMIT_APPLICATION, again).await);
    kill(&site, killed[0]);
    restart(&site, &mut manager);
    assert_eq!(site.report(killed[0]).yarn_application_state(), YarnApplicationState::Killed);
}

#[test]
fn they_are_forgotten_after_their_time() {
    let site = Site::new(&[("mohair.resourcemanager.history.retain-seconds", "2")]);
    let _manager = site.start_manager();
    let [ended, live] = ["ended", "live"].map(|name| submit(&site, name));
    kill(&site, ended);
    wait_for("its time to pass", || site.block_on(site.client().report(ended)).err());
    assert_eq!(listed(&site, Default::default()), [live]);
}

#[test]
fn stopping_a_local_cluster_ends_its_applications_and_keeps_their_history() {
    let mut cluster = Cluster::up("");
    let id = cluster.run("--detach", "sleep 600").success().trim_end().parse().unwrap();
    cluster.wait_for_report(id, "its start", |report| {
        report.yarn_application_state() == YarnApplicationState::Running
    });
    cluster.process.signal(rustix::process::Signal::INT);
    cluster.process.finish().success();

    cluster.process =
        crate::support::mohair().arg("up").arg("--dir").arg(cluster.path().join("cluster")).start();
    cluster.process.wait_for_line("Mohair is up");
    assert!(cluster.report(id).finish_time() > 0);
}
