//! Clusters that are part Hadoop's and part ours, as they are while a site moves one node at a time.

use std::fs;

use crate::support::java::Clients;
use crate::support::{Run, Site, wait_for};

/// Hadoop's ResourceManager serves anyone, so a node of ours that runs as root must be told that this is meant.
const ACCEPT_ROOT: (&str, &str) = ("mohair.security.allow-root-containers", "true");

/// Output, arguments, variables, files and exit codes must all work as on a cluster of our own.
fn run_jobs(site: &Site) {
    let words = ["two  words", "it's \"x\"", "$HOME", "{{PWD}}", "<LOG_DIR>", "naïve"];
    fs::write(site.path().join("note.txt"), "from a file").unwrap();
    let mut job = site.mohair(&["run", "-n", "2", "--env", "V=$a b", "--file"]);
    job.arg(site.path().join("note.txt")).args([
        "--",
        "sh",
        "-c",
        r#"printf '[%s]' "$V" "$(cat note.txt)" "$@""#,
        "sh",
    ]);
    let line = format!("[$a b][from a file][{}]\n", words.join("]["));
    assert_eq!(job.args(words).finish().success(), line.repeat(2));
    assert_eq!(site.run("", "echo oops >&2; exit 9").failure(&["oops"]).code, 9);
}

#[test]
fn hadoops_node_joins_our_manager_and_keeps_its_containers_through_a_restart() {
    let Some(clients) = Clients::find() else { return };
    let site = Site::new(&[("yarn.resourcemanager.connect.retry-interval.ms", "200")]);
    let mut manager = site.start_manager();
    let _node = site.start_hadoop_node(&clients, &[]);
    site.wait_for_nodes(1);
    run_jobs(&site);

    let script =
        format!("cd {}; echo >>starts; until [ -e go ]; do sleep 0.1; done; exit 5", site.path().display());
    let mut run = site.script("--name across", &script).start();
    wait_for("its start", || site.path().join("starts").exists().then_some(()));
    manager.signal(rustix::process::Signal::KILL);
    manager.finish();
    let _manager = site.start_manager();
    site.wait_for_report(site.application_named("across"), "its container", |report| {
        report.app_resource_usage.as_ref().unwrap().num_used_containers() == 1
    });
    fs::write(site.path().join("go"), "").unwrap();
    assert_eq!((run.finish().code, fs::read(site.path().join("starts")).unwrap().len()), (5, 1));
}

#[test]
fn our_node_joins_hadoops_manager_and_run_works_with_no_daemon_of_ours() {
    let Some(clients) = Clients::find() else { return };
    let site = Site::new(&[ACCEPT_ROOT]);
    let _manager = site.start_hadoop_manager(&clients, &[]);
    let ours = site.start_node("ours");
    site.wait_for_nodes(1);
    run_jobs(&site);

    for flags in
        ["-n 2 --gang 2", "--vcores 0.5", "--ycus 360", "--node-limit containers=1", "--tag mohair.gang=2"]
    {
        site.run(flags, "true").failure(&["Hadoop's ResourceManager"]);
    }
    let application = site.run("--detach", "true").success().trim_end().parse().unwrap();
    let report = site.wait_for_report(application, "its end", |report| report.finish_time() > 0);
    assert_eq!(report.final_application_status().as_str_name(), "APP_SUCCEEDED", "{report:?}");

    drop(ours);
    site.wait_for_nodes(0);
    let _node = site.start_hadoop_node(&clients, &[]);
    site.wait_for_nodes(1);
    run_jobs(&site);
}
