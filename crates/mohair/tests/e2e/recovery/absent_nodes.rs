//! A node that dies for good while the ResourceManager is down.

use mohair_client::proto::{
    AllocateRequest, ApplicationSubmissionContext, GetApplicationAttemptReportRequest, NodeState,
};
use mohair_model::ApplicationId;
use mohair_wire::{Channel, Exception, Login, methods};
use rustix::process::Signal;

use super::{crash, idle, submit};
use crate::support::{Run, Site, wait_for};

#[test]
fn it_is_listed_and_then_lost_its_masters_attempt_ends_and_other_masters_hear_of_it() {
    let site = Site::new(&[
        ("yarn.nm.liveness-monitor.expiry-interval-ms", "6000"),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
    ]);
    let (mut manager, node) = (site.start_manager(), site.start_node("a"));
    let id: ApplicationId = site.run("--detach", "sleep 600").success().trim_end().parse().unwrap();
    site.wait_for_report(id, "its master", |report| {
        report.yarn_application_state().as_str_name() == "RUNNING"
    });
    let bystander = submit(&site, "bystander");
    let mut master = site.ask(async |client| client.unmanaged_master(bystander).await);
    site.block_on(master.register()).unwrap();

    node.signal(Signal::STOP);
    // A planned stop, which stores that the bystander has registered.
    manager.signal(Signal::TERM);
    manager.finish();
    manager = site.start_manager();
    let states =
        || Vec::from_iter(site.ask(async |client| client.nodes().await).iter().map(|it| it.node_state()));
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
fn the_attempt_of_a_rejected_application_is_not_found() {
    let site = Site::new(&[]);
    let _manager = site.start_manager();
    let submission = ApplicationSubmissionContext { queue: Some("nowhere".to_owned()), ..idle("rejected") };
    let _ = site.block_on(site.client().submit(submission));
    let current = site.report(site.application_named("rejected")).current_application_attempt_id;
    assert_eq!(current.map(|it| it.attempt_id()), Some(-1));

    let address = site.conf().address("yarn.resourcemanager.address", 8032).unwrap().value;
    let channel = Channel::new(address, Login::User("livy".into()));
    for application_attempt_id in [current, None] {
        let request = GetApplicationAttemptReportRequest { application_attempt_id };
        let refusal = site.block_on(channel.call(methods::GET_ATTEMPT_REPORT, &request)).unwrap_err();
        assert_eq!(refusal.exception(), Some(Exception::AttemptNotFound));
    }
}
