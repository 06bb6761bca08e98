//! Capacity and Fair settings, compiled into a policy.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use mohair_conf::{Conf, FAIR_FILE, fair_allocation_file, policy, reload_policy, to_xml};
use mohair_model::{MEMORY, Resources, VCORES};
use mohair_scheduler::policy::{Amount, Amounts, Fallback, Matcher, Order, Policy, QueuePolicy, Target};

const TWO_QUEUES: &str = "root.queues=a,b;root.a.capacity=50;root.b.capacity=50";

/// Settings in the notation of `verdicts.txt`.
fn conf(settings: &str) -> Conf {
    settings.split(';').filter(|setting| !setting.is_empty()).fold(Conf::default(), |conf, setting| {
        match setting.split_once('=').filter(|_| !setting.starts_with('<')) {
            Some((key, value)) if key.starts_with("yarn.") => conf.with(key, value),
            Some((key, value)) => conf.with(&format!("yarn.scheduler.capacity.{key}"), value),
            None => conf.with(FAIR_FILE, format!("<allocations>{setting}</allocations>")),
        }
    })
}

fn compiled(settings: &str) -> Policy {
    policy(&conf(settings)).unwrap()
}

fn targets(policy: &Policy) -> Vec<&str> {
    policy.rules.iter().map(|rule| if let Target::Queue(path) = &rule.target { path } else { "-" }).collect()
}

fn guarantee(queue: &QueuePolicy) -> &Amounts {
    &queue.shares[""].guarantee.as_ref().unwrap().value
}

fn each<const N: usize>(amounts: [Amount; N]) -> Amounts {
    Amounts::Each((0..).zip(amounts).collect::<BTreeMap<_, _>>())
}

#[test]
fn verdicts_agree_with_hadoops() {
    let mut given = "";
    let mut disagreements = Vec::new();
    for row in include_str!("verdicts.txt").lines().filter(|row| !row.is_empty() && !row.starts_with('#')) {
        let (verdict, settings) = row.split_once(' ').unwrap_or((row, ""));
        if verdict == "given" {
            given = settings;
            continue;
        }
        let result = policy(&conf(&format!("{given};{settings}")));
        if result.is_ok() != (verdict == "accepts") {
            disagreements.push(format!("Hadoop {row}: {:?}", result.err().map(|errors| errors.to_string())));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn with_no_file_there_is_one_queue() {
    let policy = compiled("");
    assert_eq!(policy.root.children[0].name, "default");
    assert_eq!(guarantee(&policy.root.children[0]), &Amounts::Uniform(Amount::Percent(100.0)));
    assert_eq!(policy.sizing.step, Resources::new(1024, 1000));
    assert_eq!((policy.sizing.maximum[&MEMORY].value, policy.sizing.maximum[&VCORES].value), (8192, 4000));
}

#[test]
fn a_wrong_sum_is_printed_in_percent() {
    let error = policy(&conf(&format!("{TWO_QUEUES};root.b.capacity=40.5"))).unwrap_err().to_string();
    assert!(error.contains("add up to 90.5%, not 100% (a 50%, b 40.5%); add 9.5%"), "{error}");
}

#[test]
fn global_settings_fill_in_for_a_queues_own() {
    let policy = compiled(&format!(
        "{TWO_QUEUES};user-limit-factor=3;root.a.user-limit-factor=2;maximum-am-resource-percent=0.5;\
         user.max-parallel-apps=4;user.ann.lee.max-parallel-apps=9;root.ordering-policy=priority-utilization"
    ));
    let factors: Vec<_> =
        policy.root.children.iter().map(|queue| queue.users.as_ref().unwrap().factor.value).collect();
    assert_eq!(factors, [2.0, 3.0]);
    let fraction = policy.root.children[1].master_fraction.as_ref().unwrap();
    assert_eq!(
        (fraction.value, &*fraction.origin.key),
        (0.5, "yarn.scheduler.capacity.maximum-am-resource-percent")
    );
    assert_eq!(
        (policy.running_max_per_user.unwrap().value, policy.running_max_by_user["ann.lee"].value),
        (4, 9)
    );
    assert_eq!(policy.root.order, Order::PriorityUtilization);
}

#[test]
fn vectors_mix_forms_and_units_outside_legacy_mode() {
    let policy = compiled(&format!(
        "{TWO_QUEUES};legacy-queue-mode.enabled=false;root.a.capacity=[memory=4Gi, vcores=2w]"
    ));
    assert_eq!(guarantee(&policy.root.children[0]), &each([Amount::Absolute(4096), Amount::Weight(2.0)]));
}

#[test]
fn templates_take_the_most_exact_path() {
    let v2 = "auto-queue-creation-v2";
    let policy = compiled(&format!(
        "root.queues=a;root.a.capacity=1w;root.a.{v2}.enabled=true;root.*.{v2}.template.capacity=3w;\
         root.a.{v2}.leaf-template.capacity=2w;root.a.*.{v2}.template.ordering-policy=fair"
    ));
    let first = policy.root.children[0].on_demand.as_ref().unwrap();
    let parent = first.parent.as_ref().unwrap();
    let second = parent.on_demand.as_ref().unwrap();
    let weights = [&first.leaf, parent, &second.leaf].map(|queue| guarantee(queue).clone());
    assert_eq!(weights, [2.0, 3.0, 1.0].map(|weight| Amounts::Uniform(Amount::Weight(weight))));
    assert_eq!((first.leaf.order, second.leaf.order), (Order::Fifo, Order::Fair));
    assert_eq!(
        (first.leaf.users.as_ref().unwrap().factor.value, first.idle_max),
        (-1.0, Some(Duration::from_secs(300)))
    );
    assert!(second.parent.is_none());
}

#[test]
fn what_hadoop_starts_with_is_no_error() {
    let v2 = "root.a.auto-queue-creation-v2";
    let shared = compiled(&format!(
        "{TWO_QUEUES};{v2}.enabled=true;{v2}.template.ordering-policy=fair;{v2}.template.state=x"
    ));
    assert_eq!(shared.root.children[0].on_demand.as_ref().unwrap().leaf.order, Order::Fair);
    let idle = compiled(
        "root.queues=a;root.a.capacity=[memory=9,vcores=1];root.a.queues=x;root.a.x.capacity=[memory=0,vcores=0]",
    );
    assert_eq!(guarantee(&idle.root.children[0].children[0]), &each([Amount::Absolute(0); 2]));
}

#[test]
fn a_queue_gives_defaults_for_our_tags() {
    let capacity = format!("{TWO_QUEUES};root.a.mohair.node-limit.memory-mb=26G");
    for settings in
        [&capacity, "<queue name='a'><mohair.node-limit>memory-mb=26624</mohair.node-limit></queue>"]
    {
        assert_eq!(compiled(settings).root.children[0].job_options.node_limit[&MEMORY].value, 26624);
    }
    let error = policy(&conf(&format!("{TWO_QUEUES};root.a.mohair.gnag=6"))).unwrap_err().to_string();
    assert!(error.contains("mohair.gang"), "{error}");
}

#[test]
fn mappings_lead_to_whole_paths() {
    let tree = format!("{TWO_QUEUES};root.a.queues=x;root.a.x.capacity=100");
    let old = compiled(&format!("{tree};queue-mappings=g:ops:x,u:%user:a.%user"));
    assert_eq!(targets(&old), ["root.a.x", "root.a.%user"]);
    assert_eq!(
        (&old.rules[0].matcher, old.rules[0].fallback),
        (&Matcher::Group("ops".into()), Fallback::PlaceDefault)
    );
    let rule =
        r#"{"type":"user","matches":"*","policy":"primaryGroupUser","parentQueue":"a","create":false}"#;
    let json =
        compiled(&format!(r#"{tree};mapping-rule-format=json;mapping-rule-json={{"rules":[{rule}]}}"#));
    assert_eq!((targets(&json), json.rules[0].create), (vec!["root.a.%primary_group.%user"], false));
}

#[test]
fn fair_amounts_read_in_every_spelling() {
    let absolute = each([Amount::Absolute(1024), Amount::Absolute(2000)]);
    let percent = each([Amount::Percent(25.0), Amount::Percent(50.0)]);
    for (text, expected) in [
        ("1024 mb, 2 vcores", &absolute),
        ("2VCORES1024MB", &absolute),
        (" vcores=2, memory-mb = 1024\n", &absolute),
        ("50% cpu, 25.0 % Memory", &percent),
        ("memory-mb=25%, vcores=50%", &percent),
        ("50%", &Amounts::Uniform(Amount::Percent(50.0))),
    ] {
        let policy = compiled(&format!("<pool name='a'><maxResources>{text}</maxResources></pool>"));
        assert_eq!(&policy.root.children[0].shares[""].maximum.as_ref().unwrap().value, expected, "{text}");
    }
}

#[test]
fn fair_defaults_apply_wherever_they_stand_in_the_file() {
    let policy = compiled(
        "<queue name='a'><maxAMShare>-1</maxAMShare></queue><queue name='b'/><queueMaxAppsDefault>3</queueMaxAppsDefault>\
         <defaultQueueSchedulingPolicy>DRF</defaultQueueSchedulingPolicy>\
         <defaultMinSharePreemptionTimeout>5</defaultMinSharePreemptionTimeout>",
    );
    let [a, b, default] = &policy.root.children[..] else { panic!("{:?}", policy.root.children) };
    assert_eq!((&a.master_fraction, b.master_fraction.as_ref().unwrap().value), (&None, 0.5));
    assert_eq!((default.order, default.running_max.as_ref().unwrap().value), (Order::Drf, 3));
    assert_eq!(policy.root.fair_preemption.below_minimum_for, Some(Duration::from_secs(5)));
    assert_eq!(targets(&policy), ["%specified", "root.%user"]);
}

#[test]
fn fair_rules_nest() {
    let policy = compiled(
        "<queuePlacementPolicy><rule name='nestedUserQueue'><rule name='primaryGroup' create='false'/></rule>\
         <rule name='default' queue='a' create='false'/><rule name='reject'/></queuePlacementPolicy>",
    );
    assert_eq!(targets(&policy), ["root.%primary_group.%user", "root.a", "-"]);
    assert_eq!((policy.rules[0].create, policy.rules[0].create_parents), (true, false));
    assert!(policy.root.children.is_empty());
}

#[test]
fn a_broken_or_vanished_queue_file_fails_the_reload_and_stops_no_client() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("capacity-scheduler.xml");
    let queue = |name| {
        to_xml([
            ("yarn.scheduler.capacity.root.queues".into(), name),
            (format!("yarn.scheduler.capacity.root.{name}.capacity"), "100"),
        ])
    };
    fs::write(&file, queue("a")).unwrap();
    let conf = Conf::load(Some(dir.path()), &[]).unwrap();
    let first = policy(&conf).unwrap();
    fs::write(&file, queue("b")).unwrap();
    assert_eq!(reload_policy(&conf, &first).unwrap().root.children[0].name, "b");
    fs::write(&file, "<configuration>").unwrap();
    assert_eq!(reload_policy(&conf, &first).unwrap_err().iter().count(), 1);
    assert_eq!(fair_allocation_file(&conf.reload().unwrap()), None);
    fs::remove_file(&file).unwrap();
    assert!(reload_policy(&conf, &first).unwrap_err().to_string().contains("the queue file is gone"));
}

#[test]
fn a_tree_that_is_too_deep_is_refused() {
    let settings: Vec<_> = (0..200).map(|depth| format!("root{}.queues=q", ".q".repeat(depth))).collect();
    assert!(policy(&conf(&settings.join(";"))).unwrap_err().to_string().contains("depth limit"));
}
