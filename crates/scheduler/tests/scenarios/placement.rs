//! Which node: packing, GPUs, locality, labels, reservations, and the `mohair.` tags.

use mohair_model::{MEMORY, Resources};
use mohair_scheduler::policy::{Placement, Policy, QueuePolicy, Share, Wait};
use mohair_scheduler::{AskRow, LabelError};

use crate::rig::*;

fn near(host: &str, rack: &str, count: u32, relax_locality: bool) -> [AskRow; 3] {
    let row = |place: &str, relax_locality| AskRow {
        place: place.into(),
        relax_locality,
        ..AskRow::anywhere(1, size(1, 1), count)
    };
    [row(host, true), row(rack, relax_locality), row("*", relax_locality)]
}

fn mixed_nodes() -> Vec<Resources> {
    [26, 26, 52].map(|gb| size(gb, 8)).into()
}

#[test]
fn packing_fills_one_node_at_a_time() {
    let mut rig = Rig::new(Policy { placement: Placement::Pack, ..one_queue() }, &vec![size(4, 4); 3]);
    let app = rig.app("ann", "");
    rig.ask(app, 6, size(1, 1));
    assert_eq!(rig.per_node(app), [4, 2, 0]);
}

#[test]
fn work_without_gpus_keeps_off_gpu_nodes_while_others_have_room() {
    let mut rig = Rig::new(one_queue(), &[with_gpus(size(64, 64), 4), size(4, 4)]);
    let app = rig.app("ann", "");
    rig.ask(app, 4, size(1, 1));
    assert_eq!(rig.per_node(app), [0, 4]);
    rig.ask(app, 1, size(1, 1));
    assert_eq!(rig.per_node(app), [1, 4]);
}

#[test]
fn locality_widens_from_host_to_rack_to_anywhere_in_bounded_time() {
    let mut policy = one_queue();
    policy.locality.rack_wait.value = Wait::Offers(3);
    let mut rig = Rig::new(policy, &[size(1, 1), size(1, 1)]);
    rig.add_node(size(8, 8), "/other", "");
    let app = rig.app("ann", "");
    rig.rows(app, &near("n1", "/rack", 3, true));
    rig.assert_why(app, &["holding out for locality", "node-locality-delay", "wait 1000 ms"]);
    for (millis, expected) in [(999, [0, 1, 0]), (1, [1, 1, 0]), (999, [1, 1, 0]), (1, [1, 1, 1])] {
        rig.wait(millis);
        assert_eq!(rig.per_node(app), expected);
    }
}

#[test]
fn containers_spread_over_a_large_rack() {
    let mut rig = Rig::new(one_queue(), &[size(64, 64)]);
    for number in 1..=130 {
        let id = node(number);
        let rack = "/large".to_owned();
        rig.scheduler.add_node(mohair_scheduler::NodeSpec {
            id,
            rack,
            capacity: size(2, 2),
            label: String::new(),
        });
    }
    let app = rig.app("ann", "");
    rig.rows(app, &near("gone", "/large", 130, true));
    let mut nodes: Vec<_> = rig.live.iter().map(|grant| &grant.node).filter(|&id| *id != node(0)).collect();
    nodes.sort();
    nodes.dedup();
    assert_eq!(nodes.len(), 130);
}

#[test]
fn nothing_waits_for_a_place_that_is_not_in_the_cluster() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    let app = rig.app("ann", "");
    rig.rows(app, &near("datanode7", "/elsewhere", 2, true));
    assert_eq!(rig.counts([app]), [2]);
}

#[test]
fn strict_locality_and_blacklists_hold_for_ever() {
    let mut rig = Rig::new(one_queue(), &[size(2, 2), size(1, 1)]);
    let [strict, blacklisting] = ["ann", "bo"].map(|user| rig.app(user, ""));
    rig.rows(strict, &near("n1", "/rack", 2, false));
    rig.scheduler.blacklist(blacklisting.attempt(1), &["n0".into()], &[]);
    rig.ask(blacklisting, 1, size(1, 1));
    rig.wait(100_000);
    rig.assert_why(strict, &["strict", "no room on n1"]);
    rig.assert_why(blacklisting, &["its blacklist rules out the 1 node with room"]);
    rig.scheduler.blacklist(blacklisting.attempt(1), &[], &["n0".into()]);
    rig.step();
    assert_eq!([rig.per_node(strict), rig.per_node(blacklisting)], [[0, 1], [1, 0]]);
}

#[test]
fn an_exclusive_label_is_only_for_those_who_name_it_and_another_lends() {
    let mut ml = leaf("ml", 50.0);
    ml.shares.insert("gpu".into(), Share { guarantee: percent("capacity", 100.0), ..Share::default() });
    let plain = QueuePolicy { labels: Some(set("accessible-node-labels", [].into())), ..leaf("plain", 50.0) };
    let mut rig = Rig::new(Policy { labels_enabled: true, ..capacity(vec![ml, plain]) }, &[size(1, 1)]);
    for (label, exclusive) in [("gpu", true), ("spare", false)] {
        rig.scheduler.add_label(label, exclusive).unwrap();
        rig.add_node(size(2, 2), "/rack", label);
    }
    let [plain, ml] = ["plain", "ml"].map(|queue| rig.app("ann", queue));
    let labelled = [AskRow { label: Some("gpu".into()), ..AskRow::anywhere(1, size(1, 1), 3) }];
    assert!(
        rig.scheduler
            .ask(plain.attempt(1), &labelled)
            .unwrap_err()
            .to_string()
            .contains("may not use label gpu")
    );
    rig.ask(plain, 9, size(1, 1));
    rig.rows(ml, &labelled);
    assert_eq!([rig.per_node(plain), rig.per_node(ml)], [[1, 0, 2], [0, 2, 0]]);
    rig.assert_why(ml, &["nodes with label gpu are full"]);
    assert!(matches!(rig.scheduler.remove_label("gpu"), Err(LabelError::InUse { .. })));
    rig.scheduler.remove_label("spare").unwrap();
    rig.step();
    assert_eq!(rig.scheduler.labels()[0].used, size(3, 3));
}

#[test]
fn a_reservation_keeps_a_large_container_from_starving() {
    for policy in [one_queue(), fair(vec![])] {
        let mut rig = Rig::new(policy, &[size(8, 8)]);
        let [large, small] = ["ann", "bo"].map(|user| rig.app(user, ""));
        rig.ask(small, 99, size(1, 1));
        rig.ask(large, 1, size(4, 1));
        rig.release_some(small, 3);
        rig.assert_why(large, &["has reserved n0:1, which still lacks 1 GB"]);
        rig.assert_why(small, &["reserved for", &large.to_string()]);
        rig.release_some(small, 1);
        assert_eq!(rig.counts([large, small]), [1, 4]);
    }
}

#[test]
fn a_reservation_is_traded_for_a_node_with_room() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    let app = rig.app("ann", "");
    rig.ask(app, 2, size(3, 1));
    assert_eq!(rig.scheduler.application(app).unwrap().reserved_containers, 1);
    rig.add_node(size(4, 4), "/rack", "");
    assert_eq!(
        (rig.per_node(app), rig.scheduler.application(app).unwrap().reserved_containers),
        (vec![1, 1], 0)
    );
}

#[test]
fn a_reservation_leaves_a_node_where_nothing_ever_ends() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    let [large, service, batch] = ["ann", "bo", "cy"].map(|user| rig.app(user, ""));
    rig.ask(service, 1, size(3, 1));
    rig.ask(large, 1, size(4, 1));
    rig.scheduler.blacklist(large.attempt(1), &["n1".into()], &[]);
    rig.add_node(size(4, 4), "/rack", "");
    rig.ask(batch, 99, size(1, 1));
    rig.scheduler.blacklist(large.attempt(1), &[], &["n1".into()]);
    for _ in 0..16 {
        let oldest = rig.of(batch).into_iter().find(|grant| grant.node == node(1));
        oldest.into_iter().for_each(|grant| rig.release(grant.id));
        rig.wait(10_000);
    }
    assert_eq!(rig.per_node(large), [0, 1]);
}

#[test]
fn fragmentation_names_the_closest_node() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4), size(4, 4)]);
    let app = rig.app("ann", "");
    rig.ask(app, 2, size(2, 1));
    rig.ask(app, 2, size(3, 1));
    rig.assert_why(app, &["fragmented", "4 GB and 6 vcores free in all", "lacks 1 GB", "ask for 1 GB less"]);
}

#[test]
fn a_node_limit_evens_out_mappers_on_mixed_nodes() {
    let mut rig = Rig::new(one_queue(), &mixed_nodes());
    let app = rig.tagged("ann", "", &["mohair.node-limit.memory-mb=26624"]);
    rig.ask(app, 99, size(8, 1));
    assert_eq!(rig.per_node(app), [3, 3, 3]);
    rig.assert_why(app, &["node limit of 26 GB", "raise mohair.node-limit.memory-mb to 32 GB"]);
    let error = rig.scheduler.check_size(app, &size(50, 1)).unwrap_err().to_string();
    assert!(error.contains("26 GB, set by mohair.node-limit.memory-mb (application tag)"), "{error}");
}

#[test]
fn a_queues_node_limit_still_lets_the_rare_large_container_run() {
    let mut policy = one_queue();
    policy.root.job_options.node_limit.insert(MEMORY, set("node-limit", 26624));
    let mut rig = Rig::new(policy, &mixed_nodes());
    let [reducer, mappers] = ["ann", "bo"].map(|user| rig.app(user, ""));
    rig.ask(mappers, 10, size(8, 1));
    rig.ask(reducer, 1, size(50, 1));
    assert_eq!(rig.per_node(mappers), [3, 3, 3]);
    rig.finish(mappers);
    assert_eq!(rig.per_node(reducer), [0, 0, 1]);
}

#[test]
fn the_master_does_not_count_against_a_node_limit() {
    let mut policy = one_queue();
    policy.root.job_options.node_containers_max = Some(set("containers", 2));
    let mut rig = Rig::new(policy, &[size(8, 8)]);
    let app = rig.managed("ann", "", size(1, 1));
    rig.ask(app, 9, size(1, 1));
    assert_eq!(rig.counts([app]), [3]);
}

#[test]
fn eight_half_cores_fit_in_four() {
    for policy in [one_queue(), fair(vec![])] {
        for (tags, vcores) in [(&["mohair.vcores=0.5"][..], 3000), (&["mohair.ycus=360"], 1000), (&[], 500)] {
            let mut rig = Rig::new(policy.clone(), &[size(64, 4)]);
            let app = rig.tagged("ann", "", tags);
            rig.ask(app, 99, Resources::new(1024, vcores));
            assert_eq!((rig.counts([app]), rig.live[0].size.cpu_weight_milli), ([8], 500));
            assert_eq!(rig.live[0].size.ycus, (vcores == 1000).then_some(360));
        }
    }
}

#[test]
fn two_gangs_of_six_take_eight_gpus_in_turn() {
    let worker = with_gpus(size(1, 1), 1);
    let mut rig = Rig::new(fair(vec![]), &vec![with_gpus(size(64, 64), 4); 2]);
    let gangs = ["ann", "bo"].map(|user| rig.tagged(user, "", &["mohair.gang=6"]));
    gangs.into_iter().for_each(|gang| rig.ask(gang, 4, worker.clone()));
    rig.assert_why(gangs[0], &["gang of 6", "it has asked for 4", "ask for 2 more"]);
    gangs.into_iter().for_each(|gang| rig.ask(gang, 6, worker.clone()));
    assert_eq!(rig.counts(gangs), [6, 0]);
    rig.assert_why(gangs[1], &["only 2 could", "0 yarn.io/gpu free of 8 yarn.io/gpu"]);
    rig.release_some(gangs[0], 3);
    assert_eq!(rig.counts(gangs), [3, 0]);
    rig.release_some(gangs[0], 1);
    assert_eq!(
        rig.of(gangs[1]).iter().map(|grant| grant.id.sequence()).collect::<Vec<_>>(),
        [1, 2, 3, 4, 5, 6]
    );
}

#[test]
fn a_gang_is_no_way_around_the_user_limit() {
    let mut queue = leaf("a", 25.0);
    queue.users.as_mut().unwrap().factor.value = 1.0;
    let mut rig = Rig::new(capacity(vec![queue, leaf("b", 75.0)]), &[size(16, 16)]);
    let app = rig.tagged("ann", "a", &["mohair.gang=8"]);
    rig.ask(app, 8, size(1, 1));
    rig.assert_why(app, &["only 5 could", "user limit"]);
}
