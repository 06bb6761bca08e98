//! Hadoop's beans `ClusterMetrics`, `QueueMetrics` and `RMInfo`. As in Hadoop, a queue's amounts cover only
//! the nodes without a label.

use std::collections::{HashMap, HashSet};

use mohair_lifecycle::{COUNTED_QUEUES_MAX, OutcomeCounts, QueueCounters};
use mohair_model::{ApplicationState, Histogram, ResourceTypes, Resources, Timestamp, VCORES};
use mohair_scheduler::policy::Mode;
use mohair_scheduler::{Policy, QueueView};
use serde_json::Value;

use super::Scrape;
use super::jmx::{Bean, JmxQuery};
use mohair_manager::reports::{lineage, policy_name, running_max, vcores};
use mohair_stats::{Application, Queue};

/// Running applications are counted in age groups, which start at these numbers of minutes.
const AGES_MINUTES: [i64; 4] = [0, 60, 300, 1440];

/// A bean under construction.
struct Attributes<'a> {
    list: Vec<(String, Value)>,
    types: &'a ResourceTypes,
}

pub fn role(state: &str) -> Bean {
    let attributes = vec![("State".into(), state.into()), ("SecurityEnabled".into(), false.into())];
    Bean { name: "RMInfo".to_owned(), attributes }
}

pub fn of_active(policy: &Policy, scrape: &Scrape, query: &JmxQuery) -> Vec<Bean> {
    let mut counters = HashMap::<_, QueueCounters>::new();
    let mut applications = HashMap::<_, Vec<_>>::new();
    for (path, more) in &scrape.counters.queues {
        lineage(path).for_each(|path| counters.entry(path).or_default().add(more));
    }
    for app in &scrape.snapshot.applications {
        lineage(&app.queue).for_each(|path| applications.entry(path).or_default().push(app));
    }
    counters.entry("root").or_default().outcomes.failed += scrape.counters.rejected;

    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let tagged = |tag: &str, value: &str| {
        let tags = [(tag, value), ("Context", "yarn"), ("Hostname", &host)];
        let list = tags.map(|(tag, value)| (format!("tag.{tag}"), value.into())).into();
        Attributes { list, types: &policy.types }
    };
    let mut cluster = tagged("ClusterMetrics", "ResourceManager");
    cluster.put_cluster(scrape, &counters["root"]);
    let mut beans =
        vec![role("active"), Bean { name: "ClusterMetrics".to_owned(), attributes: cluster.list }];

    let queues = scrape.snapshot.queues.iter().zip(&scrape.snapshot.queue_views);
    let wanted = queues
        .map(|(queue, view)| (bean_name(&queue.path), (queue, view)))
        .filter(|(name, _)| query.wants(name));
    for (name, (queue, view)) in wanted.take(COUNTED_QUEUES_MAX) {
        let mut bean = tagged("Queue", &queue.path);
        let counters = counters.remove(&*queue.path).unwrap_or_default();
        let applications = applications.remove(&*queue.path).unwrap_or_default();
        match policy.mode {
            Mode::Capacity(_) => bean.put_capacity(view),
            Mode::Fair(_) => bean.put_fair(view),
        }
        bean.put_applications(&applications, &counters, scrape);
        bean.put_containers(queue, view, &counters);
        beans.push(Bean { name, attributes: bean.list });
    }
    beans
}

fn bean_name(path: &str) -> String {
    let path = path.replace([',', '=', ':', '"', '*', '?', '\n'], "_");
    path.split('.')
        .enumerate()
        .fold("QueueMetrics".to_owned(), |name, (depth, part)| format!("{name},q{depth}={part}"))
}

impl Attributes<'_> {
    fn put(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        self.list.push((name.into(), value.into()));
    }

    fn put_size(&mut self, stem: &str, amounts: &Resources) {
        self.put(format!("{stem}MB"), amounts.memory_mb());
        self.put(format!("{stem}VCores"), vcores(amounts, self.types));
    }

    fn put_other_types(&mut self, stem: &str, amounts: &Resources) {
        for (index, kind) in self.types.iter().skip(VCORES + 1) {
            self.put(format!("{stem}.{}", kind.name()), kind.whole(amounts.get(index)));
        }
    }

    /// Hadoop's mean covers its latest interval, while this one covers the whole term.
    fn put_delay(&mut self, stem: &str, times: &Histogram) {
        self.put(format!("{stem}DelayNumOps"), times.count());
        self.put(format!("{stem}DelayAvgTime"), times.sum().as_millis() as f64 / times.count().max(1) as f64);
    }

    fn put_cluster(&mut self, Scrape { snapshot, counters, .. }: &Scrape, root: &QueueCounters) {
        let cluster = &snapshot.cluster;
        let nodes = snapshot.cluster.nodes;
        self.put_delay("AMContainerAllocation", &root.master_waits);
        self.put_delay("AMLaunch", &counters.master_launches);
        self.put_delay("AMRegister", &counters.master_registrations);
        for (name, amount) in [
            ("CapabilityMB", cluster.capacity.memory),
            ("CapabilityVirtualCores", cluster.capacity.vcores),
            ("UtilizedMB", cluster.load.memory.used.unwrap_or(0.0)),
            ("UtilizedVirtualCores", cluster.load.vcores.used.unwrap_or(0.0)),
        ] {
            self.put(name, amount.round() as i64);
        }
        for (name, &amount) in &cluster.capacity.others {
            self.put(format!("Capability.{name}"), amount as i64);
        }
        for (name, count) in [
            ("ContainerAssignedPerSecond", counters.grants_in_the_second_before(Timestamp(cluster.now))),
            ("NumActiveNMs", nodes.running),
            ("NumDecommissionedNMs", nodes.decommissioned),
            ("NumDecommissioningNMs", nodes.decommissioning),
            ("NumLostNMs", nodes.lost),
            ("NumShutdownNMs", nodes.shutdown),
            ("NumUnhealthyNMs", nodes.unhealthy),
            // Mohair has no state for rebooted nodes, and no dispatcher queues.
            ("NumRebootedNMs", 0),
            ("RmDispatcherEventQueueSize", 0),
            ("SchedulerDispatcherEventQueueSize", 0),
        ] {
            self.put(name, count);
        }
    }

    fn put_capacity(&mut self, view: &QueueView) {
        let share = &view.shares[0];
        self.put_size("AMResourceLimit", share.masters_max.as_ref().unwrap_or(&Resources::ZERO));
        self.put_size("UsedAMResource", &share.masters_used);
        self.put_size("Guaranteed", &share.guarantee);
        self.put_size("MaxCapacity", &share.maximum);
        self.put_other_types("GuaranteedCapacity", &share.guarantee);
        self.put_other_types("MaxCapacity", &share.maximum);
        for (name, fraction) in [
            ("UsedCapacity", share.used_capacity),
            ("AbsoluteUsedCapacity", share.absolute_used_capacity),
            ("GuaranteedCapacity", share.capacity),
            ("GuaranteedAbsoluteCapacity", share.absolute_capacity),
            ("MaxCapacity", share.maximum_capacity),
            ("MaxAbsoluteCapacity", share.absolute_maximum_capacity),
        ] {
            self.put(name, (f64::from(fraction) * 1e6).round() / 1e6);
        }
    }

    fn put_fair(&mut self, view: &QueueView) {
        let share = &view.shares[0];
        self.put("tag.SchedulingPolicy", policy_name(view));
        self.put_size("AmResourceUsage", &share.masters_used);
        self.put_size("MaxAMShare", share.masters_max.as_ref().unwrap_or(&Resources::ZERO));
        self.put_size("FairShare", &share.fair_share);
        self.put_size("SteadyFairShare", &share.steady_share);
        self.put_size("MinShare", &share.guarantee);
        self.put_size("MaxShare", &share.maximum);
        self.put("MaxApps", running_max(view));
    }

    fn put_applications(&mut self, live: &[&Application], counters: &QueueCounters, scrape: &Scrape) {
        let now = scrape.snapshot.cluster.now;
        let is_running =
            |app: &Application| app.state == ApplicationState::Running || app.containers.allocated > 0;
        let mut by_age = [0; AGES_MINUTES.len()];
        for app in live.iter().filter(|app| is_running(app)) {
            let minutes = (now - app.launched.unwrap_or(now)).max(0) / 60_000;
            by_age[AGES_MINUTES.partition_point(|&from| from <= minutes) - 1] += 1;
        }
        for (from, count) in AGES_MINUTES.into_iter().zip(by_age) {
            self.put(format!("running_{from}"), count);
        }
        // In Hadoop's words, an application is active while it asks for more.
        let active = || live.iter().filter(|app| is_running(app) && app.containers.pending > 0);
        self.put("ActiveApplications", active().count());
        self.put("ActiveUsers", active().map(|app| (&app.queue, &app.user)).collect::<HashSet<_>>().len());

        for (stem, outcomes, takes_all) in
            [("Apps", counters.outcomes, true), ("UnmanagedApps", counters.unmanaged_outcomes, false)]
        {
            let OutcomeCounts { succeeded, gave_up, failed, killed } = outcomes;
            let own = || live.iter().filter(|app| takes_all || scrape.snapshot.unmanaged.contains(&app.id));
            let all = own().count() as u64;
            let running = own().filter(|app| is_running(app)).count() as u64;
            for (name, count) in [
                ("Submitted", all + succeeded + gave_up + failed + killed),
                ("Pending", all - running),
                ("Running", running),
                ("Completed", succeeded + gave_up),
                ("Failed", failed),
                ("Killed", killed),
            ] {
                self.put(format!("{stem}{name}"), count);
            }
        }
    }

    fn put_containers(&mut self, queue: &Queue, view: &QueueView, counters: &QueueCounters) {
        let share = &view.shares[0];
        let available = (&(&share.fair_share - &share.used) - &share.reserved).at_least_zero();
        for (stem, amounts, containers) in [
            ("Allocated", &share.used, Some(queue.containers.allocated)),
            ("Available", &available, None),
            ("Pending", &share.pending, Some(queue.containers.pending)),
            ("Reserved", &share.reserved, Some(queue.containers.reserved)),
        ] {
            self.put_size(stem, amounts);
            self.put_other_types(&format!("{stem}Resource"), amounts);
            self.list.extend(containers.map(|count| (format!("{stem}Containers"), count.into())));
        }
        self.put_delay("AppAttemptFirstContainerAllocation", &counters.master_waits);
        self.put(
            "AggregateContainersAllocated",
            counters.master_waits.count() + counters.worker_waits.count(),
        );
        self.put(
            "AggregateContainersReleased",
            counters.exits.by_name().map(|(_, count)| count).sum::<u64>(),
        );
        self.put("AggregateContainersPreempted", counters.preempted_containers);
        self.put("AggregateMemoryMBPreempted", counters.preempted.memory_mb());
        self.put("AggregateVcoresPreempted", vcores(&counters.preempted, self.types));
        let seconds = counters.preempted_ms.map(|amount| amount / 1000);
        self.put("AggregateMemoryMBSecondsPreempted", seconds.memory_mb());
        self.put("AggregateVcoreSecondsPreempted", self.types[VCORES].whole(seconds.vcores_milli()));
        self.put_other_types("AggregatePreemptedSeconds", &seconds);
    }
}
