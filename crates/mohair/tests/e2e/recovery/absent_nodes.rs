//! A node that dies for good while the ResourceManager is down.

use mohair_client::proto::{
    AllocateRequest, ApplicationSubmissionContext, ContainerLaunchContext,
    GetApplicationAttemptReportRequest, NodeState, Resource,
};
use mohair_wire::{Channel, Exception, Login, methods};
use rustix::process::Signal;

use super::{crash, idle, restart, submit};
use crate::support::{Run, Site, wait_for};

#[test]
fn it_is_listed_and_then_lost_its_masters_attempt_ends_and_other_masters_hear_of_it() {
    let site = Site::new(&[
        ("yarn.nm.liveness-monitor.expiry-interval-ms", "6000"),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
    ]);
    let mut manager = site.start_manager();
    let node = site.start_node("a");
    let managed = ApplicationSubmissionContext {
        am_container_spec: Some(ContainerLaunchContext {
            command: vec!["sleep 600".to_owned()],
            ..Default::default()
        }),
        resource: Some(Resource { memory: Some(128), virtual_cores: Some(1), ..Default::default() }),
        max_app_attempts: Some(1),
        ..Default::default()
    };
    let id = site.query(async |client| client.submit(managed).await);
    site.wait_for_report(id, "its launch", |report| report.launch_time() > 0);
    let bystander = submit(&site, "bystander");
    let mut master = site.query(async |client| client.unmanaged_master(bystander).await);
    site.block_on(master.register()).unwrap();

    node.signal(Signal::STOP);
    // This is a planned stop, which stores that the bystander has registered.
    manager.signal(Signal::TERM);
    manager.finish();
    manager = site.start_manager();
    let states = || {
        Vec::from_iter(site.query(async |client| client.nodes().await).iter().map(|node| node.node_state()))
    };
    assert!(matches!(states()[..], [NodeState::NsNew | NodeState::NsLost]), "{:?}", states());
    let why = site.mohair(&["why", &id.to_string()]).finish().success();
    assert!(!why.contains("waiting for nothing"), "{why}");

    let heard = wait_for("news of the node", || {
        site.block_on(master.allocate(AllocateRequest::default())).unwrap().updated_nodes.pop()
    });
    assert_eq!((heard.node_state(), states()), (NodeState::NsLost, vec![NodeState::NsLost]));
    assert_eq!(site.report(id).current_application_attempt_id.unwrap().attempt_id(), 2);
    crash(&mut manager);
}

#[test]
fn its_tasks_are_not_taken_for_lost_while_it_may_still_return() {
    let site = Site::new(&[("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", "4000")]);
    let mut manager = site.start_manager();
    let node = site.start_node("a");
    let script = format!("echo started; until [ -e {}/go ]; do sleep 0.05; done", site.path().display());
    let mut run = site.script("", &script).start();
    run.wait_for_line("started");
    let bystander = submit(&site, "bystander");

    node.signal(Signal::STOP);
    restart(&site, &mut manager);
    // By the end of the wait for the node, `run` has asked the ResourceManager about its task.
    let is_held =
        || site.query(async |client| client.explain(bystander).await).waiting().contains("has restarted");
    wait_for("the end of the wait for nodes", || (!is_held()).then_some(()));
    node.signal(Signal::CONT);
    std::fs::write(site.path().join("go"), "").unwrap();
    run.finish().success();
}

#[test]
fn the_attempt_of_a_rejected_application_is_not_found() {
    let site = Site::new(&[]);
    let _manager = site.start_manager();
    let submission = ApplicationSubmissionContext { queue: Some("nowhere".to_owned()), ..idle("rejected") };
    let _ = site.block_on(site.client().submit(submission));
    let current = site.report(site.application_named("rejected")).current_application_attempt_id;
    assert_eq!(current.map(|attempt| attempt.attempt_id()), Some(-1));

    let address = site.conf().address("yarn.resourcemanager.address", 8032).unwrap().value;
    let channel = Channel::new(address, Login::User("livy".into()));
    for application_attempt_id in [current, None] {
        let request = GetApplicationAttemptReportRequest { application_attempt_id };
        let refusal = site.block_on(channel.call(methods::GET_ATTEMPT_REPORT, &request)).unwrap_err();
        assert_eq!(refusal.exception(), Some(Exception::AttemptNotFound));
    }
}
