//! The audit that checks the running totals in production.

use std::time::Duration;

use mohair_lifecycle::Drift;
use mohair_model::{Allocation, ContainerSize, ExitCause, Resources};

use crate::recovery::{RUNNING, busy};
use crate::world::*;

/// Runs `slices` slices of the audit. It does not go through `World::step`, whose full check would fail first.
fn audit(world: &mut World, slices: usize) -> Result<(), Drift> {
    (0..slices).try_for_each(|_| {
        world.cluster.advance(world.cluster.now() + Duration::from_millis(100));
        world.cluster.audit()
    })
}

#[test]
fn a_container_that_the_scheduler_has_lost_is_a_drift_of_its_node() {
    let (mut world, _, allocations) = busy(3);
    assert_eq!(audit(&mut world, 3), Ok(()));
    world.cluster.change_scheduler(|scheduler| scheduler.release(allocations[0].id));
    let drift = audit(&mut world, 1).unwrap_err().to_string();
    assert!(drift.contains("the usage of node a:1 is kept as Load { containers: 3"), "{drift}");
}

#[test]
fn a_charge_that_no_container_explains_is_a_drift() {
    let (mut world, master, allocations) = busy(1);
    let unknown = Allocation { id: master.container(0, 99), ..allocations[0].clone() };
    world.cluster.change_scheduler(|scheduler| scheduler.restore(&unknown));
    let drift = audit(&mut world, 1).unwrap_err().to_string();
    assert_eq!(drift, "node a:1 holds [1024, 1000], but the scheduler charges it [2048, 2000]");
}

#[test]
fn a_large_cluster_is_audited_a_slice_at_a_time_and_at_a_limited_rate() {
    let (mut world, _, allocations) = busy(1);
    // These come before node `a` in the order of ids.
    for number in 0..2500 {
        let details =
            mohair_lifecycle::NodeDetails { capacity: GIGABYTE, rack: "/r".into(), ..Default::default() };
        let id = node(&number.to_string());
        world.cluster.register_node(id, details, String::new(), Default::default(), &Default::default());
    }
    world.cluster.change_scheduler(|scheduler| scheduler.release(allocations[0].id));
    assert_eq!(audit(&mut world, 2), Ok(()));
    assert_eq!(world.cluster.audit(), Ok(()));
    audit(&mut world, 1).unwrap_err();
}

#[test]
fn a_container_that_two_nodes_report_is_no_drift() {
    let mut world = World::with_nodes(&["a"]);
    world.submit_managed(|_| {});
    let master = world.launch();
    world.restart();
    let on_wrong_node = Allocation { node: node("b"), ..master.clone() };
    world.come_back("b", &[(&on_wrong_node, RUNNING)]);
    world.come_back("a", &[(&master, RUNNING)]);
    assert_eq!(causes(&world.heartbeat("b").stops), [(-106, ExitCause::StoppedByManager)]);
    world.report(&on_wrong_node, exited(143));
    assert_eq!(world.cluster.node_view(&node("a")).unwrap().used, GIGABYTE);
    assert_eq!(audit(&mut world, 3), Ok(()));
}

#[test]
fn absurd_sizes_in_a_registration_are_no_drift() {
    let (mut world, _, mut allocations) = busy(3);
    world.restart();
    for allocation in &mut allocations {
        allocation.size =
            ContainerSize { asked: Resources::new(i64::MAX, i64::MAX), ..(*allocation.size).clone() }.into();
    }
    world.come_back("a", &Vec::from_iter(allocations.iter().map(|allocation| (allocation, RUNNING))));
    world.report(&allocations[0], exited(0));
    assert_eq!(audit(&mut world, 3), Ok(()));
}
