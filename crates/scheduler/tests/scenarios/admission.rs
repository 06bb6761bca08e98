//! Finding a queue, being let in, moving, and reloading.

use std::time::Duration;

use mohair_model::Origin;
use mohair_scheduler::policy::{Fallback, Matcher, Mode, OnDemand, QueuePolicy, Rule, Target};
use mohair_scheduler::{Acl, Rejection, ReloadError, Submission};

use crate::rig::*;

fn parent(name: &str, capacity: f32, children: Vec<QueuePolicy>) -> QueuePolicy {
    QueuePolicy { children, ..leaf(name, capacity) }
}

/// Submits an application, and returns the path of its queue or the text of its rejection.
fn place(rig: &mut Rig, user: &str, groups: &[&str], queue: &str) -> String {
    let groups = groups.iter().map(|&group| group.to_owned()).collect();
    let submission = Submission { groups, ..rig.submission(user, queue) };
    let outcome = rig.scheduler.admit(&submission);
    rig.step();
    outcome.map_or_else(|rejection| rejection.to_string(), |admission| admission.queue.to_string())
}

#[test]
fn capacity_takes_a_path_or_a_unique_name() {
    let teams =
        ["a", "b"].map(|team| parent(team, 50.0, vec![leaf("etl", 50.0), leaf(&format!("{team}1"), 50.0)]));
    let mut rig = Rig::new(capacity(teams.into()), &[size(8, 8)]);
    let placed =
        ["root.a.etl", "b.etl", "a1", "etl", "a", "nope"].map(|queue| place(&mut rig, "ann", &[], queue));
    assert_eq!(placed[..3], ["root.a.etl", "root.b.etl", "root.a.a1"]);
    assert!(placed[3].contains("ambiguous") && placed[4].contains("not a leaf"), "{placed:?}");
    assert!(placed[5].ends_with("are root.a.a1, root.a.etl, root.b.b1, root.b.etl"), "{placed:?}");
}

#[test]
fn mappings_yield_to_the_submitter_unless_they_override() {
    for (overrides, expected) in [(false, "root.adhoc"), (true, "root.ml")] {
        let mut policy = capacity(vec![leaf("default", 40.0), leaf("ml", 30.0), leaf("adhoc", 30.0)]);
        let Mode::Capacity(rules) = &mut policy.mode else { unreachable!() };
        rules.rules_override_submitter = overrides;
        policy.rules = vec![
            Rule {
                matcher: Matcher::User("eve".into()),
                target: Target::Reject,
                ..Rule::to_queue("", false)
            },
            Rule { fallback: Fallback::PlaceDefault, ..Rule::to_queue("%secondary_group", false) },
        ];
        let mut rig = Rig::new(policy, &[size(8, 8)]);
        assert_eq!(place(&mut rig, "ann", &["adhoc", "staff", "ml"], "default"), "root.ml");
        assert_eq!(place(&mut rig, "ann", &["adhoc", "staff", "ml"], "adhoc"), expected);
        assert_eq!(place(&mut rig, "bo", &["ml"], ""), "root.default");
        assert!(place(&mut rig, "eve", &[], "").contains("rejects"));
    }
}

#[test]
fn a_queue_made_on_demand_is_limited_in_number_and_removed_when_idle() {
    let children_max = Some(set("max-queues", 1));
    let idle_max = Some(Duration::from_secs(300));
    let on_demand = Some(Box::new(OnDemand { leaf: leaf("", 50.0), parent: None, children_max, idle_max }));
    let mut policy = capacity(vec![QueuePolicy { on_demand, ..leaf("users", 100.0) }]);
    policy.rules = vec![Rule::to_queue("root.users.%user", true)];
    let mut rig = Rig::new(policy, &[size(8, 8)]);
    let app = rig.app("ann.lee", "");
    assert_eq!(rig.scheduler.queue("ann_dot_lee").unwrap().shares[0].guarantee, size(4, 4));
    assert!(place(&mut rig, "bo", &[], "root.users.bo").contains("more than 1 queues"));
    assert!(place(&mut rig, "bo", &[], "root.users.x.y").starts_with("unknown queue"));
    rig.finish(app);
    rig.wait(299_999);
    assert_eq!(rig.scheduler.queues().len(), 3);
    rig.wait(1);
    assert_eq!(rig.scheduler.queues().len(), 2);
}

#[test]
fn fair_makes_the_queue_that_is_named_and_refuses_a_bad_name() {
    let mut rig = Rig::new(fair(vec![QueuePolicy::fair("etl")]), &[size(8, 8)]);
    assert_eq!(place(&mut rig, "ann", &[], "team.x"), "root.team.x");
    assert!(place(&mut rig, "ann", &[], "etl.x").starts_with("unknown queue"));
    assert!(place(&mut rig, "ann", &[], "a..b").contains("cannot name a queue"));
    assert_eq!(rig.scheduler.queues().len(), 4);
}

#[test]
fn a_leafs_acl_counts_only_once_the_root_is_closed() {
    let mut policy =
        capacity(vec![QueuePolicy { submit_acl: Some(set("acl", Acl::parse(" ml"))), ..leaf("a", 100.0) }]);
    policy.acls_enabled = true;
    let mut rig = Rig::new(policy.clone(), &[size(8, 8)]);
    rig.app("bo", "a");
    policy.root.submit_acl = Some(set("root acl", Acl::default()));
    policy.root.administer_acl = Some(set("root acl", Acl::parse("boss")));
    rig.scheduler.reconfigure(policy).unwrap();
    assert!(place(&mut rig, "bo", &[], "a").contains("does not have permission"));
    assert_eq!([place(&mut rig, "cy", &["ml"], "a"), place(&mut rig, "boss", &[], "a")], ["root.a"; 2]);
    let rights = |user, groups: &[String]| rig.scheduler.queue_rights(user, groups, "a").unwrap();
    assert_eq!(rights("bo", &[]), (false, false));
    assert_eq!(rights("boss", &[]), (false, true));
    assert_eq!(rights("cy", &["ml".to_owned()]), (true, false));
}

#[test]
fn a_stopped_subtree_a_full_queue_and_a_misspelt_tag_reject() {
    let stopped = QueuePolicy {
        stopped: Some(Origin::default_of("state")),
        ..parent("old", 50.0, vec![leaf("x", 100.0)])
    };
    let small = QueuePolicy { applications_max: Some(set("maximum-applications", 1)), ..leaf("small", 50.0) };
    let mut rig = Rig::new(capacity(vec![stopped, small]), &[size(8, 8)]);
    let misspelt = Submission { tags: vec!["mohair.gnag=2".into()], ..rig.submission("ann", "small") };
    assert!(matches!(rig.scheduler.admit(&misspelt), Err(Rejection::Tag(_))));
    let placed = ["x", "small", "small"].map(|queue| place(&mut rig, "ann", &[], queue));
    assert!(
        placed[0].contains("STOPPED") && placed[1] == "root.small" && placed[2].contains("limit of 1"),
        "{placed:?}"
    );
}

#[test]
fn lifetimes_and_priorities_are_defaulted_and_capped() {
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    let mut policy = capacity(vec![QueuePolicy { priority_default: 1, ..leaf("default", 100.0) }]);
    policy.root.lifetime_default = Some(seconds(10));
    policy.root.lifetime_max = Some(seconds(60));
    policy.priority_max = 5;
    let mut rig = Rig::new(policy, &[]);
    let admitted = [(None, None), (Some(9), seconds(99))].map(|(priority, lifetime)| {
        let submission = Submission { priority, lifetime, ..rig.submission("ann", "") };
        rig.scheduler.admit(&submission).map(|admission| (admission.priority, admission.lifetime)).unwrap()
    });
    assert_eq!(admitted, [(1, seconds(10)), (5, seconds(60))]);
}

#[test]
fn a_raised_priority_goes_first() {
    let mut rig = Rig::new(mohair_scheduler::Policy { priority_max: 5, ..one_queue() }, &[size(2, 2)]);
    let [first, second] = ["ann", "ann"].map(|user| rig.app(user, ""));
    rig.ask(first, 9, size(1, 1));
    rig.ask(second, 9, size(1, 1));
    assert_eq!(rig.scheduler.set_priority(second, 3), Ok(3));
    rig.release_some(first, 2);
    assert_eq!(rig.counts([first, second]), [0, 2]);
}

#[test]
fn a_move_takes_the_charges_along() {
    let mut capped = leaf("a", 25.0);
    capped.default_share().maximum = percent("maximum-capacity", 25.0);
    let mut rig = Rig::new(capacity(vec![capped, leaf("b", 75.0)]), &[size(8, 8)]);
    let app = rig.app("ann", "a");
    rig.ask(app, 5, size(1, 1));
    assert_eq!(rig.counts([app]), [2]);
    assert_eq!(&*rig.scheduler.move_application(app, "b").unwrap(), "root.b");
    rig.step();
    let used = ["a", "b"].map(|queue| rig.scheduler.queue(queue).unwrap().shares[0].used.clone());
    assert_eq!(used, [size(0, 0), size(5, 5)]);
}

#[test]
fn fair_refuses_a_move_past_a_maximum() {
    let mut capped = QueuePolicy::fair("small");
    capped.default_share().maximum = percent("maxResources", 25.0);
    let mut rig = Rig::new(fair(vec![capped]), &[size(8, 8)]);
    let app = rig.app("ann", "");
    rig.ask(app, 3, size(1, 1));
    assert!(matches!(rig.scheduler.move_application(app, "small"), Err(Rejection::MoveOverLimit { .. })));
    rig.release_some(app, 1);
    assert_eq!(&*rig.scheduler.move_application(app, "small").unwrap(), "root.small");
}

#[test]
fn a_reload_that_would_lose_an_application_changes_nothing() {
    let policy = capacity(vec![leaf("a", 50.0), leaf("b", 50.0)]);
    let mut rig = Rig::new(policy.clone(), &[size(8, 8)]);
    rig.app("ann", "a");
    let refused = [
        (capacity(vec![leaf("b", 100.0)]), ReloadError::QueueInUse("root.a".into())),
        (
            capacity(vec![parent("a", 100.0, vec![leaf("x", 100.0)])]),
            ReloadError::KindChanged("root.a".into()),
        ),
        (fair(vec![]), ReloadError::NeedsRestart("the scheduler")),
    ];
    for (bad, error) in refused {
        assert_eq!((rig.scheduler.reconfigure(bad), rig.scheduler.policy()), (Err(error), &policy));
    }
    rig.scheduler.reconfigure(capacity(vec![leaf("c", 75.0), leaf("a", 25.0)])).unwrap();
    rig.step();
    let queues = rig.scheduler.queues();
    let tree: Vec<_> =
        queues.iter().map(|queue| (&*queue.path, queue.shares[0].guarantee.memory_mb())).collect();
    assert_eq!(tree, [("root", 8192), ("root.c", 6144), ("root.a", 2048)]);
}

#[test]
fn fair_keeps_a_queue_that_left_the_file_while_it_has_applications() {
    let mut rig = Rig::new(fair(vec![QueuePolicy::fair("a"), QueuePolicy::fair("b")]), &[size(8, 8)]);
    let app = rig.app("ann", "a");
    rig.scheduler.reconfigure(fair(vec![])).unwrap();
    rig.ask(app, 1, size(1, 1));
    assert_eq!((rig.counts([app]), rig.scheduler.queues().len()), ([1], 2));
}
