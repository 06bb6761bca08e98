//! A detached job whose master ends, and whose next attempt carries on.

use mohair_client::proto::{ApplicationReport, FinalApplicationStatus, MohairReadTasksRequest};
use mohair_client::{Job, Master};
use mohair_model::ApplicationId;
use mohair_wire::{Channel, Login, methods};
use rustix::process::{Signal, kill_process};

use crate::support::start_log::StartLog;
use crate::support::{Run, Running, Site, processes_with, wait_for};

/// Every container takes 1 GB, so a node's memory is its number of containers.
fn site() -> Site {
    Site::new(&[("yarn.scheduler.capacity.maximum-am-resource-percent", "1")])
}

fn start_node(site: &Site, name: &str, containers: u32) -> Running {
    let dir = format!("-Dhadoop.tmp.dir={}", site.path().join(name).display());
    let memory = format!("-Dyarn.nodemanager.resource.memory-mb={}", containers * 1024);
    site.mohair(&["nodemanager", &dir, &memory]).start()
}

fn submit(site: &Site, flags: &str, script: &str) -> ApplicationId {
    site.run(&format!("--detach {flags}"), script).success().trim_end().parse().unwrap()
}

fn kill_master(site: &Site, application: ApplicationId) {
    let master = site.master_of(application).unwrap();
    kill_process(processes_with(&format!("CONTAINER_ID={master}"))[0], Signal::KILL).unwrap();
}

fn wait_for_new_attempt(site: &Site, application: ApplicationId) {
    let is_new = |report: &ApplicationReport| report.current_application_attempt_id.unwrap().attempt_id() > 1;
    site.wait_for_report(application, "a new attempt", is_new);
}

#[track_caller]
fn wait_for_result(site: &Site, application: ApplicationId, result: FinalApplicationStatus) -> String {
    let report = site.wait_for_report(application, "its end", |report| report.finish_time() > 0);
    assert_eq!(report.final_application_status(), result, "{}", report.diagnostics());
    report.diagnostics().to_owned()
}

#[test]
fn when_the_masters_node_stops_no_task_runs_again() {
    let site = site();
    let start_log = StartLog::new(site.path(), "job");
    let _manager = site.start_manager();
    let mut masters_node = start_node(&site, "a", 1);
    site.wait_for_nodes(1);
    let application =
        submit(&site, "-n 10", &format!("{}; {}", start_log.record(), start_log.wait_at_gate(5)));
    let _workers_node = start_node(&site, "b", 3);
    start_log.wait_for_starts(7);

    masters_node.signal(Signal::INT);
    masters_node.finish();
    wait_for_new_attempt(&site, application);
    // The running tasks fill the other node, so the new master starts only after one of them has ended.
    start_log.open_gate();
    wait_for_result(&site, application, FinalApplicationStatus::AppSucceeded);
    assert_eq!(start_log.starts().len(), 10);
}

#[test]
fn a_new_master_knows_of_earlier_failures_even_after_a_restart_of_the_manager() {
    let site = site();
    let start_log = StartLog::new(site.path(), "job");
    let mut manager = site.start_manager();
    let _node = start_node(&site, "a", 4);
    site.wait_for_nodes(1);
    let fail = "case $CONTAINER_ID in *_01_000003) echo oops >&2; exit 7;; esac";
    let application =
        submit(&site, "-n 80", &format!("{}; {fail}; {}", start_log.record(), start_log.wait_at_gate(71)));
    start_log.wait_for_starts(73);

    let master = site.master_of(application).unwrap();
    manager.signal(Signal::KILL);
    manager.finish();
    kill_process(processes_with(&format!("CONTAINER_ID={master}"))[0], Signal::KILL).unwrap();
    start_log.open_gate();
    let _manager = site.start_manager();
    let diagnostics = wait_for_result(&site, application, FinalApplicationStatus::AppFailed);
    assert!(
        diagnostics.starts_with("1 of 80 containers failed") && diagnostics.contains("oops"),
        "{diagnostics}"
    );
    assert_eq!(start_log.starts().len(), 80);
}

#[test]
fn a_gang_that_has_run_is_not_waited_for_again() {
    let site = site();
    let start_log = StartLog::new(site.path(), "job");
    let _manager = site.start_manager();
    let _node = start_node(&site, "a", 4);
    site.wait_for_nodes(1);
    let application =
        submit(&site, "-n 5 --gang 3", &format!("{}; {}", start_log.record(), start_log.wait_at_gate(2)));
    start_log.wait_for_starts(4);

    kill_master(&site, application);
    wait_for_new_attempt(&site, application);
    start_log.open_gate();
    wait_for_result(&site, application, FinalApplicationStatus::AppSucceeded);
    assert_eq!(start_log.starts().len(), 5);
}

#[test]
fn a_master_is_told_when_its_predecessor_kept_no_record() {
    let site = site();
    let _manager = site.start_manager();
    let _node = start_node(&site, "a", 1);
    let application = site.query(async |client| Job::new(["true"]).submit_attached(&client).await);
    let token = wait_for("a token", || site.report(application).am_rm_token);
    let address = site.client().scheduler_address().to_owned();
    site.block_on(Master::new(&address, token.clone()).register()).unwrap();

    let channel = Channel::new(address, Login::Token(token));
    let refusal = site.block_on(channel.call(methods::READ_TASKS, &MohairReadTasksRequest::default()));
    assert!(refusal.unwrap_err().to_string().contains("There is no record of the tasks"));
}

#[test]
fn a_job_too_large_to_record_is_refused() {
    let site = site();
    let _manager = site.start_manager();
    site.run("--detach -n 1000001", "true").failure(&["at most 1000000 containers"]);
}
