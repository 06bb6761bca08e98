//! Queues on live daemons. Their arithmetic is tested in the scheduler; this is the whole path.

use std::fs;

use mohair_model::ApplicationId;

use crate::support::java::Clients;
use crate::support::{Cluster, Run, Running, Site, wait_for};

const FOREVER: &str = "exec sleep 600";
const ONE_NODE: &str = "--node-resources memory-mb=8192,vcores=8";
const FAIR: &str = "-Dyarn.resourcemanager.scheduler.class=org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler";

/// A `mohair run` whose containers never end.
struct Job<'a> {
    site: &'a Site,
    id: ApplicationId,
    process: Running,
}

impl<'a> Job<'a> {
    fn start(site: &'a Site, name: &str, flags: &str) -> Self {
        let process = site.script(&format!("--name {name} {flags}"), FOREVER).start();
        Self { site, id: site.application_named(name), process }
    }

    #[track_caller]
    fn settles_at(&self, containers: i32) {
        let holds = |report: &mohair_client::proto::ApplicationReport| {
            report.app_resource_usage.as_ref().unwrap().num_used_containers() == containers
        };
        self.site.wait_for_report(self.id, &format!("{containers} containers"), holds);
    }

    /// The answer of `mohair why`, once it holds `text`.
    #[track_caller]
    fn waits_for(&self, text: &str) -> String {
        let why = || self.site.mohair(&["why", &self.id.to_string()]).finish().success();
        wait_for(&format!("why to say {text:?}"), || Some(why()).filter(|answer| answer.contains(text)))
    }

    fn kill(self) {
        self.site.query(async |client| client.kill(self.id, None).await);
    }
}

/// Writes a queue `a` with a quarter of the cluster and `b` with three quarters. Either may fill the cluster.
fn write_capacity(site: &Site, changes: &[(&str, &str)]) {
    let base = [
        ("root.queues", "a,b"),
        ("root.a.capacity", "25"),
        ("root.b.capacity", "75"),
        ("root.a.user-limit-factor", "4"),
        ("root.b.user-limit-factor", "4"),
        ("maximum-am-resource-percent", "1"),
    ];
    let keys: Vec<_> = base
        .iter()
        .chain(changes)
        .map(|(key, value)| (format!("yarn.scheduler.capacity.{key}"), *value))
        .collect();
    site.write_settings(
        "capacity-scheduler.xml",
        &keys.iter().map(|(key, value)| (&**key, *value)).collect::<Vec<_>>(),
    );
}

#[test]
fn two_queues_share_by_their_capacities_and_a_move_takes_the_containers_along() {
    let cluster = Cluster::up_with(ONE_NODE, |site| write_capacity(site, &[]));
    let blocker = Job::start(&cluster, "blocker", "--queue b --memory 8G");
    blocker.settles_at(1);
    let small = Job::start(&cluster, "small", "--queue a -n 20");
    let large = Job::start(&cluster, "large", "--queue b -n 20");
    for job in [&small, &large] {
        cluster.wait_for_report(job.id, "its ask", |report| {
            report.yarn_application_state().as_str_name() == "RUNNING" && !report.diagnostics().is_empty()
        });
    }
    blocker.kill();
    small.settles_at(2);
    large.settles_at(6);

    cluster.query(async |client| client.move_to_queue(small.id, "b").await);
    assert_eq!(cluster.report(small.id).queue(), "root.b");
    large.kill();
    small.settles_at(8);
}

#[test]
fn preemption_returns_a_guarantee_with_exit_102() {
    let timing = [
        "monitoring_interval=100",
        "max_wait_before_kill=300",
        "total_preemption_per_round=1",
        "natural_termination_factor=1",
    ];
    let timing =
        timing.map(|pair| format!("-Dyarn.resourcemanager.monitor.capacity.preemption.{pair}")).join(" ");
    let flags = format!("{ONE_NODE} -Dyarn.resourcemanager.scheduler.monitor.enable=true {timing}");
    let cluster = Cluster::up_with(&flags, |site| write_capacity(site, &[]));
    let mut borrower = Job::start(&cluster, "borrower", "--queue a -n 8");
    borrower.settles_at(8);
    Job::start(&cluster, "owner", "--queue b -n 3").settles_at(3);
    borrower.settles_at(5);
    assert!(borrower.process.wait_for_line("was preempted").contains("-102"));
    assert!(borrower.waits_for("-102").contains("root.b"));
}

#[test]
fn a_node_limit_evens_out_a_job_and_leaves_the_big_node_for_a_big_container() {
    let site = Site::new(&[("yarn.scheduler.maximum-allocation-mb", "53248")]);
    write_capacity(&site, &[]);
    let _manager = site.start_manager();
    let _nodes = [("a", 26624), ("b", 26624), ("big", 53248)].map(|(name, memory)| {
        let dir = format!("-Dhadoop.tmp.dir={}", site.path().join(name).display());
        site.mohair(&["nodemanager", &dir, &format!("-Dyarn.nodemanager.resource.memory-mb={memory}")])
            .start()
    });
    site.wait_for_nodes(3);
    let mappers =
        Job::start(&site, "mappers", "--queue b -n 20 --memory 8G --tag mohair.node-limit.memory-mb=26624");
    mappers.waits_for("mohair.node-limit.memory-mb");
    let counts: Vec<_> =
        site.query(async |client| client.nodes().await).iter().map(|node| node.num_containers()).collect();
    assert_eq!(counts, [3, 3, 3]);
    mappers.kill();
    site.run("--queue b --memory 50G", "true").success();
    site.run("--queue b --tag mohair.node-limt.memory-mb=1", "true").failure(&["mohair.node-limt"]);
}

#[test]
fn gangs_run_one_after_the_other_and_fractions_are_not_rounded_up() {
    let cluster = Cluster::up("--node-resources memory-mb=8192,vcores=4,example.com/slot=8");
    let gang = "-n 6 --gang 6 --vcores 0.1 --memory 64M --resources example.com/slot=1";
    let first = Job::start(&cluster, "first", gang);
    first.settles_at(6);
    let second = Job::start(&cluster, "second", gang);
    second.waits_for("gang");
    second.settles_at(0);
    first.kill();
    second.settles_at(6);
    second.kill();

    for (name, flags) in
        [("flag", "--vcores 0.5"), ("tag", "--tag mohair.vcores=0.5"), ("ycus", "--ycus 360")]
    {
        let halves = Job::start(&cluster, name, &format!("-n 9 {flags}"));
        halves.settles_at(8);
        halves.waits_for("vcores");
        halves.kill();
    }
}

#[test]
fn a_reload_takes_effect_and_a_bad_one_changes_nothing() {
    let cluster =
        Cluster::up_with(ONE_NODE, |site| write_capacity(site, &[("root.a.maximum-capacity", "25")]));
    let mut job = Job::start(&cluster, "capped", "--queue a -n 8");
    job.settles_at(2);
    assert!(job.waits_for("root.a.maximum-capacity").contains("capacity-scheduler.xml:"));
    let refresh = || cluster.mohair(&["rmadmin", "-refreshQueues"]).finish();

    write_capacity(&cluster, &[("root.a.capacity", "50")]);
    refresh().failure(&["125", "capacity-scheduler.xml:"]);
    fs::write(cluster.conf_dir().join("capacity-scheduler.xml"), "<configuration>").unwrap();
    refresh().failure(&["capacity-scheduler.xml:1"]);
    job.settles_at(2);

    write_capacity(&cluster, &[("root.a.maximum-capacity", "50")]);
    refresh().success();
    job.settles_at(4);
    job.process.assert_running();
}

#[test]
fn fair_reloads_its_file_by_itself() {
    let write = |site: &Site, maximum: &str| {
        let queue = format!(
            "<allocations><queue name='q'><maxResources>{maximum}</maxResources></queue></allocations>"
        );
        fs::write(site.conf_dir().join("fair-scheduler.xml"), queue).unwrap();
    };
    let mut cluster =
        Cluster::up_with(&format!("{ONE_NODE} {FAIR}"), |site| write(site, "8192 mb, 2 vcores"));
    let process = cluster.script("--name capped --queue q -n 8", FOREVER).start();
    write(&cluster, "plenty");
    cluster.process.wait_for_line("The queues stay as they were");
    let job = Job { site: &cluster, id: cluster.application_named("capped"), process };
    job.settles_at(2);
    write(&cluster, "8192 mb, 5 vcores");
    job.settles_at(5);
}

#[test]
fn the_java_command_prints_the_am_limit_sentence() {
    let Some(clients) = Clients::find() else { return };
    let cluster =
        Cluster::up_with(ONE_NODE, |site| write_capacity(site, &[("maximum-am-resource-percent", "0.1")]));
    let first = Job::start(&cluster, "first", "--queue b");
    first.settles_at(1);
    let mut second = Job::start(&cluster, "second", "--queue b");
    let sentence = second.waits_for("maximum-am-resource-percent").lines().last().unwrap().to_owned();
    let status = clients
        .yarn(cluster.conf_dir(), "ApplicationCLI")
        .args(["application", "-status", &second.id.to_string()])
        .finish();
    let status = status.success();
    assert!(status.contains("State : ACCEPTED") && status.contains(&sentence), "{status}");
    second.process.wait_for_line("maximum-am-resource-percent");
    first.kill();
    second.settles_at(1);
}

#[test]
fn with_acls_on_only_those_named_may_submit_or_kill() {
    let acls = [
        ("root.acl_submit_applications", " "),
        ("root.acl_administer_queue", " "),
        ("root.a.acl_submit_applications", "ann"),
    ];
    let flags = format!("{ONE_NODE} -Dyarn.acl.enable=true -Dyarn.admin.acl=boss");
    let cluster = Cluster::up_with(&flags, |site| write_capacity(site, &acls));
    let submit_as =
        |user| cluster.script("--queue a --name guarded", FOREVER).env("HADOOP_USER_NAME", user).start();
    submit_as("bob").finish().failure(&["bob", "acl_submit_applications"]);
    let _job = submit_as("ann");
    let id = cluster.application_named("guarded");
    let kill_as = |user| {
        cluster.block_on(mohair_client::Client::as_user(&cluster.conf(), user).unwrap().kill(id, None))
    };
    assert!(kill_as("bob").unwrap_err().to_string().contains("MODIFY_APP"));
    kill_as("boss").unwrap();
}
