//! Any events in any order: the invariants hold after each, and nothing is left once all have ended.

use mohair_lifecycle::{AllocateCall, Health, Heartbeat, Resize};
use mohair_model::{Allocation, FinalStatus, ReportedState};
use proptest::prelude::*;

use crate::world::*;

const NODES: [&str; 3] = ["a", "b", "c"];
const KINDS: u8 = 20;

fn pick<T: Clone>(choice: usize, from: impl Iterator<Item = T>) -> Option<T> {
    let all: Vec<T> = from.collect();
    all.get(choice % all.len().max(1)).cloned()
}

/// Applies one event. Refusals are expected, so results are dropped. Gives `None` if there is nothing to act on.
fn act(world: &mut World, granted: &mut Vec<Allocation>, kind: u8, choice: usize) -> Option<()> {
    let cluster = &world.cluster;
    let name = NODES[choice % NODES.len()];
    let attempt = pick(choice, cluster.applications().filter_map(|app| Some(app.attempt()?.id)));
    let allocation = pick(
        choice,
        cluster
            .applications()
            .flat_map(|app| cluster.containers_of(app.id()))
            .map(|container| container.allocation.clone()),
    );
    let about = |reported| {
        Some(Heartbeat { containers: vec![(allocation.as_ref()?.id, reported)], ..Default::default() })
    };
    granted.extend(allocation.clone());
    let is_even = choice.is_multiple_of(2);
    match kind {
        0 => drop(world.submit(|spec| spec.submission.lifetime = is_even.then_some(20 * MINUTE))),
        1 => drop(world.submit(|spec| {
            spec.submission.master = Some(mohair_scheduler::MasterAsk { size: GIGABYTE, label: None });
            spec.keeps_containers = is_even;
        })),
        2 | 3 => drop(world.register_master(attempt?)),
        4 | 5 => drop(world.allocate(attempt?, asking(choice as u32 % 6))),
        6 => drop(
            world.allocate(attempt?, AllocateCall { releases: vec![allocation?.id], ..Default::default() }),
        ),
        7 => {
            let (container, version) = allocation.map(|allocation| (allocation.id, allocation.version))?;
            let resizes = vec![Resize {
                container,
                version,
                size: Some(GIGABYTE.with(0, if is_even { 2048 } else { 1024 })),
            }];
            drop(world.allocate(container.attempt, AllocateCall { resizes, ..Default::default() }));
        }
        8 => drop(world.try_heartbeat(&allocation.as_ref()?.node, about(ReportedState::Running(None))?)),
        9 | 10 => drop(world.try_heartbeat(&allocation.as_ref()?.node, about(exited(choice as i32 % 2))?)),
        11 => drop(attempt.map(|id| {
            world.step(|cluster| cluster.finish_master(id, FinalStatus::Succeeded, String::new(), None))
        })),
        12 if is_even => {
            drop(attempt.map(|id| world.step(|cluster| cluster.kill(id.application, String::new()))))
        }
        12 => attempt.map(|id| world.step(|cluster| cluster.master_launch_failed(id, "no")))?,
        13 => world.wait(MINUTE * (choice as u32 % 12)),
        14 => world.register(name, &Vec::from_iter(allocation.map(|allocation| allocation.id))),
        15 if is_even => world.step(|cluster| cluster.unregister_node(&node(name))),
        15 => world.step(|cluster| cluster.drain(&node(name), "old", Some(5 * MINUTE))),
        16 if is_even => world.restart(),
        17 => {
            let reported = if is_even { exited(1) } else { ReportedState::Running(None) };
            let earlier = pick(choice, granted.iter().filter(|allocation| allocation.node == node(name)));
            world.come_back(name, &Vec::from_iter(earlier.map(|allocation| (allocation, reported))));
        }
        _ => {
            let health = Some(Health { is_unhealthy: choice.is_multiple_of(5), ..Default::default() });
            drop(world.try_heartbeat(&node(name), Heartbeat { health, ..Default::default() }));
        }
    }
    Some(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_invariants_hold_and_silence_clears_everything(events in prop::collection::vec((0..KINDS, 0..1000_usize), 0..200)) {
        let mut world = World::with_nodes(&NODES);
        let mut granted = Vec::new();
        for (kind, choice) in events {
            act(&mut world, &mut granted, kind, choice);
        }
        for id in world.cluster.applications().map(|app| app.id()).collect::<Vec<_>>() {
            let _ = world.step(|cluster| cluster.kill(id, String::new()));
        }
        world.wait(60 * MINUTE);
        prop_assert_eq!(world.cluster.next_deadline(), None);
        prop_assert_eq!(world.cluster.ready_for_history().count(), world.cluster.applications().count());
    }
}
