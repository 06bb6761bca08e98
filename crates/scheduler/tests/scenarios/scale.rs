//! What is done differently where there are many nodes, many waiting applications, or huge amounts.

use std::sync::Arc;

use mohair_model::{Allocation, ContainerSize, Resources, Timestamp};
use mohair_scheduler::AskRow;

use crate::rig::{Rig, capacity, leaf, node, one_queue, percent, set, size};

#[test]
fn nodes_that_join_a_large_cluster_together_are_counted_and_used_50_ms_later() {
    let mut half = leaf("default", 50.0);
    half.default_share().maximum = percent("maximum-capacity", 50.0);
    let mut rig = Rig::new(capacity(vec![half]), &vec![size(1, 1); 100]);
    let app = rig.app("ann", "default");
    rig.ask(app, 200, size(1, 1));
    for _ in 0..4 {
        rig.add_node(size(1, 1), "/rack", "");
    }
    assert_eq!(rig.scheduler.labels()[0].nodes, 104);
    assert_eq!((rig.counts([app]), rig.scheduler.next_deadline()), ([50], Some(Timestamp(50))));
    rig.wait(50);
    assert_eq!(rig.counts([app]), [52]);

    // After a quiet spell, a node counts at once.
    rig.wait(50);
    rig.add_node(size(2, 2), "/rack", "");
    assert_eq!(rig.counts([app]), [53]);
}

#[test]
fn a_node_takes_nothing_until_the_limits_count_it() {
    let mut rig = Rig::new(one_queue(), &vec![size(1, 1); 100]);
    let app = rig.app("ann", "default");
    rig.add_node(size(8, 8), "/rack", "");
    rig.ask(app, 1, size(8, 8));
    assert_eq!(rig.counts([app]), [0]);
    rig.wait(50);
    assert_eq!(rig.counts([app]), [1]);
}

#[test]
fn a_long_line_of_masters_moves_in_order_and_lets_by_one_that_fits() {
    let mut queue = leaf("default", 100.0);
    queue.master_fraction = Some(set("maximum-am-resource-percent", 0.05));
    let mut rig = Rig::new(capacity(vec![queue]), &[size(100, 100)]);
    let line: Vec<_> = (0..50).map(|_| rig.managed("ann", "default", size(4, 1))).collect();
    let small = rig.managed("bob", "default", size(1, 1));
    assert_eq!(rig.counts([line[0], line[1], small]), [1, 0, 1]);
    rig.finish(line[0]);
    assert_eq!(rig.counts([line[1], line[2]]), [1, 0]);
}

#[test]
fn totals_that_overflow_raise_no_alarm_and_come_back_to_zero() {
    let mut rig = Rig::new(capacity(vec![leaf("a", 50.0), leaf("b", 50.0)]), &[size(8, 8)]);
    let app = rig.app("ann", "a");
    // The containers add up to exactly 2^63 MB, and so do the asks.
    let huge = Arc::new(ContainerSize::exactly(Resources::new(1 << 62, 1 << 62)));
    let restored = [7, 8].map(|number| app.attempt(1).container(0, number));
    for id in restored {
        rig.scheduler.restore(&Allocation {
            is_master: true,
            ..Allocation::new(id, node(0), "ann".into(), huge.clone())
        });
    }
    let rows = Vec::from_iter((0..1 << 19).map(|priority| AskRow::anywhere(priority, size(8, 1), 1 << 31)));
    rig.scheduler.ask(app.attempt(1), &rows).unwrap();
    rig.scheduler.move_application(app, "b").unwrap();
    rig.scheduler.set_node_unusable(&node(0), Some("unhealthy".into()));
    rig.scheduler.audit(usize::MAX).unwrap();

    rig.scheduler.remove_application(app);
    restored.into_iter().for_each(|id| rig.scheduler.release(id));
    rig.step();
    let root = &rig.scheduler.queue("root").unwrap().shares[0];
    assert!(root.used.is_zero() && root.pending.is_zero(), "{root:?}");
}
