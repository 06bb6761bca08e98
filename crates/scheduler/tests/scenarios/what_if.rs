//! Asking what would fit. The answers agree with what a pass then does, and asking changes nothing.

use mohair_model::{ApplicationId, Resources};
use mohair_scheduler::policy::{Placement, Policy};
use mohair_scheduler::{AskError, Fit, WhatIf};

use crate::rig::*;

/// Places containers until one does not fit, and returns how many did, with the reason for the next.
fn fill(what_if: &mut WhatIf<'_>, app: ApplicationId, size: &Resources) -> (usize, String) {
    let mut placed = 0;
    loop {
        match what_if.place(app, size, None).unwrap() {
            Fit::Yes(_) => placed += 1,
            Fit::No(why) => return (placed, why.unwrap().to_string()),
        }
    }
}

#[test]
fn containers_would_go_where_a_pass_then_puts_them() {
    for placement in [Placement::Spread, Placement::Pack] {
        let mut rig = Rig::new(Policy { placement, ..one_queue() }, &[size(4, 4), size(8, 8), size(4, 4)]);
        let app = rig.app("ann", "");
        let before = format!("{:?}", rig.scheduler);
        let mut what_if = rig.scheduler.what_if();
        let foreseen = Vec::from_iter((0..7).map(|_| what_if.place(app, &size(2, 1), None).unwrap()));
        assert_eq!(format!("{:?}", rig.scheduler), before);
        rig.ask(app, 7, size(2, 1));
        assert_eq!(Vec::from_iter(rig.live.iter().map(|granted| Fit::Yes(granted.node.clone()))), foreseen);
    }
}

#[test]
fn a_container_would_fit_if_enough_others_ended_on_one_node() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4), size(4, 4)]);
    let [running, waiting] = ["ann", "bo"].map(|user| rig.app(user, ""));
    rig.ask(running, 4, size(2, 1));
    let on = |number| Vec::from_iter(rig.live.iter().filter(|granted| granted.node == node(number)));
    let mut what_if = rig.scheduler.what_if();
    assert!(fill(&mut what_if, waiting, &size(3, 1)).1.contains("full"));

    // To name a container twice frees its room only once.
    for granted in [on(0)[0], on(1)[0], on(1)[0]] {
        what_if.release(granted.id);
    }
    let (placed, why) = fill(&mut what_if, waiting, &size(3, 1));
    assert!(placed == 0 && why.contains("fragmented"), "{why}");
    what_if.release(on(1)[1].id);
    assert_eq!(what_if.place(waiting, &size(3, 1), None), Ok(Fit::Yes(node(1))));
}

#[test]
fn what_another_application_places_first_counts_against_a_shared_maximum() {
    let mut capped = leaf("a", 25.0);
    capped.default_share().maximum = percent("maximum-capacity", 25.0);
    let mut rig = Rig::new(capacity(vec![capped, leaf("b", 75.0)]), &[size(16, 16)]);
    let [first, second] = ["ann", "bo"].map(|user| rig.app(user, "a"));
    let mut what_if = rig.scheduler.what_if();
    what_if.place(first, &size(3, 1), None).unwrap();
    let (placed, why) = fill(&mut what_if, second, &size(1, 1));
    assert!(placed == 1 && why.contains("root.a holds 4 GB of its maximum of 4 GB"), "{placed}: {why}");
}

#[test]
fn a_user_who_has_not_asked_yet_gets_the_limit_that_asking_would_give() {
    let mut queue = leaf("default", 100.0);
    queue.users.as_mut().unwrap().percent_min.value = 25.0;
    let mut rig = Rig::new(capacity(vec![queue]), &[size(16, 16)]);
    let app = rig.app("ann", "");
    let (placed, _) = fill(&mut rig.scheduler.what_if(), app, &size(1, 1));
    rig.ask(app, 99, size(1, 1));
    assert_eq!([placed], rig.counts([app]));
}

#[test]
fn the_user_limit_and_the_node_limit_apply() {
    let mut queue = leaf("a", 25.0);
    queue.users.as_mut().unwrap().factor.value = 1.0;
    let mut rig = Rig::new(capacity(vec![queue, leaf("b", 75.0)]), &[size(16, 16)]);
    let limited_user = rig.app("ann", "a");
    let (placed, why) = fill(&mut rig.scheduler.what_if(), limited_user, &size(1, 1));
    assert!(placed == 5 && why.contains("user limit"), "{placed}: {why}");

    let limited_per_node = rig.tagged("bo", "b", &["mohair.node-limit.containers=2"]);
    rig.ask(limited_per_node, 2, size(1, 1));
    let mut what_if = rig.scheduler.what_if();
    what_if.release(rig.live[0].id);
    let (placed, why) = fill(&mut what_if, limited_per_node, &size(1, 1));
    assert!(placed == 1 && why.contains("node limit of 2 containers"), "{placed}: {why}");
}

#[test]
fn a_size_that_could_not_be_asked_for_is_an_error() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    let app = rig.app("ann", "");
    let answer = rig.scheduler.what_if().place(app, &size(5, 1), None);
    assert!(matches!(answer, Err(AskError::NoNodeCouldHold { .. })), "{answer:?}");
}
