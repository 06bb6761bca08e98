//! Resource-hours and waste over a period, by user and queue.

use std::collections::{BTreeMap, HashSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use mohair_auth::{Operation, Rights};
use mohair_lifecycle::{AccumulatedUsage, Application, Cluster, Refusal};
use mohair_manager::{ApplicationRights, ClientService, Error, Result, in_background};
use mohair_model::{ApplicationId, ResourceTypes, Resources, Timestamp, Usage, VCORES};
use mohair_stats::{ByResource, ResourceHours, UsageReport, UsageRow};

use super::application::{ContainerCopy, lifetime_use};
use super::load::ExactLoad;

const HOUR_MS: f64 = 3_600_000.0;
const DAY_MS: i64 = 86_400_000;
/// Containers can outlast their application by as long as it takes to give up on their node.
const STOPPING_MS: i64 = 3_600_000;
/// How many applications are copied before they are added up.
const BATCH: usize = 200;

/// How one application enters the report.
#[derive(Debug)]
enum Entry {
    Visible(UsageCopy),
    /// The caller may not view the application.
    Hidden,
    /// The application held nothing during the period.
    Outside,
}

/// What the report needs to know about one application.
#[derive(Debug)]
struct UsageCopy {
    user: String,
    queue: Arc<str>,
    life: Range<i64>,
    accumulated: Box<AccumulatedUsage>,
    live: Vec<ContainerCopy>,
}

/// Amounts multiplied by milliseconds, for each resource type. They are floats, because a year of a large
/// cluster would overflow an integer.
#[derive(Clone, Debug)]
struct UsageSum {
    applications: u64,
    resources: Vec<Columns>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Columns {
    asked: f64,
    charged: f64,
    measured: f64,
    used: f64,
    wasted: f64,
}

#[derive(Debug)]
struct ReportBuilder {
    period: Range<i64>,
    now: i64,
    types: ResourceTypes,
    pairs: BTreeMap<(String, Arc<str>), UsageSum>,
    hidden: u64,
}

/// Adds up what was held between `from` and `to`. By default the period is the last 24 hours.
pub async fn report(
    service: &ClientService,
    from: Option<i64>,
    to: Option<i64>,
    rights: Rights,
) -> Result<UsageReport> {
    let mut reader = service.reader();
    let now = reader.once(|cluster| cluster.now().0).await?;
    let in_core = reader.applications(|app, _| Some(app.id())).await?;
    let to = to.unwrap_or(now);
    let period = from.unwrap_or(to.saturating_sub(DAY_MS))..to;
    if period.start > period.end {
        return Err(Error::InvalidStatsQuery(format!(
            "The period ends at {to}, before it starts at {}",
            period.start
        )));
    }
    let ended = Timestamp(period.start.saturating_sub(STOPPING_MS).max(0))..=Timestamp(i64::MAX);
    let mut builder = ReportBuilder::new(period, now, service.settings.types().clone());

    let rights = Arc::new(rights);
    let mut counted = HashSet::new();
    for ids in in_core.chunks(BATCH) {
        let rights = rights.clone();
        let period = builder.period.clone();
        let copy = move |cluster: &Cluster, id| {
            Some((id, Entry::of(cluster.application(id).ok()?, cluster, &rights, &period)))
        };
        for (id, entry) in reader.each(ids.to_vec(), copy).await? {
            counted.insert(id);
            builder.add(entry);
        }
    }
    let is_administrator = rights.is_administrator;
    let gather = move |(builder, to_reread): &mut (ReportBuilder, Vec<ApplicationId>), app: Application| {
        let life = life_of(&app, now);
        let period = &builder.period;
        if !counted.contains(&app.id()) && overlaps(&life, period) {
            // A scanned application lacks its single containers, and queues' ACLs are only in the core. It
            // must be read again if the period cuts it, or if the caller's right to view it is in doubt.
            if is_administrator && period.start <= life.start && life.end <= period.end {
                builder.add(Entry::Visible(UsageCopy::new(&app, Vec::new(), now)));
            } else {
                to_reread.push(app.id());
            }
        }
        ControlFlow::Continue(())
    };
    let (mut builder, to_reread) =
        service.applications.fold_history(ended, (builder, Vec::new()), gather).await?;
    for id in to_reread {
        let rights = rights.clone();
        let period = builder.period.clone();
        let copy = move |app: &Application, cluster: &Cluster| Ok(Entry::of(app, cluster, &rights, &period));
        match service.applications.read(id, copy).await {
            // The application has expired from the history since the scan.
            Err(Error::Refused(Refusal::UnknownApplication(_))) => {}
            entry => builder.add(entry?),
        }
    }
    in_background(builder.pairs.len(), move || builder.finish()).await
}

/// The time from an application's submission until its last container had gone.
fn life_of(app: &Application, now: i64) -> Range<i64> {
    let end = app
        .ended
        .filter(|_| app.load.containers == 0)
        .map_or(now, |ended| ended.max(app.accumulated.counted_until).0);
    app.submitted.0..end
}

fn overlaps(one: &Range<i64>, other: &Range<i64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Entry {
    fn of(app: &Application, cluster: &Cluster, rights: &Rights, period: &Range<i64>) -> Self {
        if !overlaps(&life_of(app, cluster.now().0), period) {
            return Self::Outside;
        }
        if !rights.may(Operation::View, app, cluster) {
            return Self::Hidden;
        }
        Self::Visible(UsageCopy::new(
            app,
            cluster.containers_of(app.id()).map(ContainerCopy::from).collect(),
            cluster.now().0,
        ))
    }
}

impl UsageCopy {
    fn new(app: &Application, live: Vec<ContainerCopy>, now: i64) -> Self {
        let user = app.user().to_owned();
        let queue = app.queue.clone();
        let accumulated = app.accumulated.clone().into();
        let first_grant = app.launched.unwrap_or(app.submitted).0;
        Self { user, queue, life: first_grant..life_of(app, now).end, accumulated, live }
    }

    /// What the application held during `period`. That is exact for live containers and the latest that
    /// ended. Of earlier ones only the totals are kept, and those are spread evenly over the time in which
    /// they ran.
    fn within(&self, period: &Range<i64>, now: i64, width: usize) -> UsageSum {
        let mut sum = UsageSum::new(width);
        let mut earlier = UsageSum::new(width);
        let overlap =
            |from: i64, to: i64| to.min(period.end).saturating_sub(from.max(period.start)).max(0) as f64;
        let load_of = |asked: &Resources, charged: &Resources, usage: Option<Usage>, held_ms| {
            ExactLoad::of_one(asked, charged, usage.map(|usage| lifetime_use(usage, held_ms)))
        };
        for ContainerCopy { allocation, usage, .. } in &self.live {
            let exact = load_of(
                &allocation.size.asked,
                &allocation.size.charged,
                *usage,
                now.saturating_sub(allocation.created.0),
            );
            sum.count(&exact, overlap(allocation.created.0, now));
        }
        for run in &self.accumulated.recently_ended {
            let held_ms = run.ended.0.saturating_sub(run.created.0).max(0);
            let exact = load_of(&run.asked, &run.charged, run.usage, held_ms);
            sum.count(&exact, overlap(run.created.0, run.ended.0));
            earlier.count(&exact, -(held_ms as f64));
        }
        let sizes = &self.accumulated.sizes;
        if sizes.iter().map(|size| size.containers).sum::<u64>()
            > self.accumulated.recently_ended.len() as u64
        {
            for size in sizes {
                earlier.count(&ExactLoad::of_one(&size.asked, &size.charged, None), size.held_ms as f64);
                let measured = size.measured_ms.clone();
                let used = size.used_ms.clone();
                earlier.count(&ExactLoad { measured, used, ..ExactLoad::default() }, 1.0);
            }
            let to = self
                .accumulated
                .recently_ended
                .front()
                .map_or(self.life.end, |oldest_kept| oldest_kept.ended.0);
            let from = self.life.start.min(to.saturating_sub(1));
            sum.add(&earlier, overlap(from, to) / to.saturating_sub(from) as f64);
        }
        for columns in &mut sum.resources {
            columns.wasted = (columns.measured - columns.used).max(0.0);
        }
        UsageSum { applications: 1, ..sum }
    }
}

impl UsageSum {
    fn new(width: usize) -> Self {
        Self { applications: 0, resources: vec![Columns::default(); width] }
    }

    fn count(&mut self, exact: &ExactLoad, ms: f64) {
        for (index, columns) in self.resources.iter_mut().enumerate() {
            columns.asked += exact.asked.get(index) as f64 * ms;
            columns.charged += exact.charged.get(index) as f64 * ms;
            columns.measured += exact.measured.get(index) as f64 * ms;
            columns.used += exact.used.get(index) as f64 * ms;
        }
    }

    fn add(&mut self, more: &Self, fraction: f64) {
        self.applications += more.applications;
        for (columns, more) in self.resources.iter_mut().zip(&more.resources) {
            columns.asked += more.asked.max(0.0) * fraction;
            columns.charged += more.charged.max(0.0) * fraction;
            columns.measured += more.measured.max(0.0) * fraction;
            columns.used += more.used.max(0.0) * fraction;
            columns.wasted += more.wasted * fraction;
        }
    }

    fn row(&self, user: Option<&str>, queue: Option<&str>, types: &ResourceTypes) -> UsageRow {
        let hours = ByResource::from_fn(types, |index, scale| {
            let columns = self.resources[index];
            let hours = |unit_ms: f64| unit_ms / scale / HOUR_MS;
            let is_known = index <= VCORES && (columns.measured > 0.0 || columns.charged == 0.0);
            ResourceHours {
                asked: hours(columns.asked),
                charged: hours(columns.charged),
                used: is_known.then(|| hours(columns.used)),
                wasted: is_known.then(|| hours(columns.wasted)),
                measured: if is_known { hours(columns.measured) } else { 0.0 },
            }
        });
        let user = user.map(str::to_owned);
        let queue = queue.map(str::to_owned);
        UsageRow { user, queue, applications: self.applications, hours }
    }
}

impl ReportBuilder {
    fn new(period: Range<i64>, now: i64, types: ResourceTypes) -> Self {
        Self { period, now, types, pairs: BTreeMap::new(), hidden: 0 }
    }

    fn add(&mut self, entry: Entry) {
        self.hidden += u64::from(matches!(entry, Entry::Hidden));
        let Entry::Visible(copy) = entry else { return };
        let width = self.types.count();
        let sum = copy.within(&self.period, self.now, width);
        if sum.resources.iter().any(|columns| columns.charged > 0.0) {
            self.pairs.entry((copy.user, copy.queue)).or_insert_with(|| UsageSum::new(width)).add(&sum, 1.0);
        }
    }

    fn finish(self) -> UsageReport {
        let types = &self.types;
        let none = || UsageSum::new(self.types.count());
        let mut total = none();
        let mut users = BTreeMap::new();
        let mut queues = BTreeMap::new();
        for ((user, queue), sum) in &self.pairs {
            total.add(sum, 1.0);
            users.entry(&**user).or_insert_with(none).add(sum, 1.0);
            queues.entry(&**queue).or_insert_with(none).add(sum, 1.0);
        }
        let largest_first = |mut rows: Vec<UsageRow>| {
            rows.sort_by(|one, other| other.hours.memory.charged.total_cmp(&one.hours.memory.charged));
            rows
        };
        let pairs = self.pairs.iter().map(|((user, queue), sum)| sum.row(Some(user), Some(queue), types));
        UsageReport {
            from: self.period.start,
            to: self.period.end,
            total: total.row(None, None, types),
            users: largest_first(users.iter().map(|(user, sum)| sum.row(Some(user), None, types)).collect()),
            queues: largest_first(
                queues.iter().map(|(queue, sum)| sum.row(None, Some(queue), types)).collect(),
            ),
            pairs: largest_first(pairs.collect()),
            hidden: self.hidden,
        }
    }
}

#[cfg(test)]
mod tests {
    use mohair_lifecycle::{EndedContainer, UsageBySize};
    use mohair_model::{ExitCause, MILLI, NodeId};

    use super::*;

    const HOUR: i64 = HOUR_MS as i64;
    const SIZE: Resources = Resources::new(1000, 2 * MILLI);

    /// A container that uses a quarter of its memory at its peak, and one core.
    fn run(hours: Range<i64>, is_measured: bool) -> EndedContainer {
        let cpu_ms = ((hours.end - hours.start) * HOUR).cast_unsigned();
        EndedContainer {
            id: "container_1_0001_01_000002".parse().unwrap(),
            node: NodeId::new("worker", 1),
            is_master: false,
            asked: SIZE,
            charged: SIZE,
            created: Timestamp(hours.start * HOUR),
            ended: Timestamp(hours.end * HOUR),
            status: 0,
            cause: ExitCause::Exited,
            usage: is_measured.then_some(Usage { cpu_ms, peak_memory_bytes: 250 << 20, ..Usage::default() }),
        }
    }

    fn total(accumulated: &AccumulatedUsage, hours: Range<i64>) -> UsageRow {
        let period = hours.start * HOUR..hours.end * HOUR;
        let types = ResourceTypes::default();
        let mut builder = ReportBuilder::new(period, 100 * HOUR, types);
        let user = "ann".to_owned();
        let queue = "root.a".into();
        let accumulated = accumulated.clone().into();
        builder.add(Entry::Visible(UsageCopy {
            user,
            queue,
            life: 0..10 * HOUR,
            accumulated,
            live: Vec::new(),
        }));
        builder.finish().total
    }

    #[test]
    fn only_the_part_inside_the_period_counts() {
        let accumulated = AccumulatedUsage {
            recently_ended: [run(0..10, true), run(8..9, true)].into(),
            ..AccumulatedUsage::default()
        };
        let ByResource { memory, vcores, .. } = total(&accumulated, 6..20).hours;
        assert_eq!((memory.charged, memory.used, memory.wasted), (5000.0, Some(1250.0), Some(3750.0)));
        assert_eq!((vcores.charged, vcores.wasted), (10.0, Some(5.0)));
        assert_eq!(total(&accumulated, 10..20).applications, 0);
    }

    #[test]
    fn what_was_not_measured_is_not_waste() {
        let accumulated =
            AccumulatedUsage { recently_ended: [run(0..1, false)].into(), ..AccumulatedUsage::default() };
        let memory = total(&accumulated, 0..1).hours.memory;
        assert_eq!((memory.charged, memory.wasted), (1000.0, None));
        let accumulated = AccumulatedUsage {
            recently_ended: [run(0..1, false), run(0..1, true)].into(),
            ..AccumulatedUsage::default()
        };
        let memory = total(&accumulated, 0..1).hours.memory;
        assert_eq!((memory.charged, memory.measured, memory.wasted), (2000.0, 1000.0, Some(750.0)));
    }

    #[test]
    fn containers_that_are_no_longer_listed_still_add_up() {
        let held_ms = (42 * HOUR).cast_unsigned();
        let all =
            UsageBySize { asked: SIZE, charged: SIZE, containers: 500, held_ms, ..UsageBySize::default() };
        let accumulated = AccumulatedUsage {
            recently_ended: [run(8..10, false)].into(),
            sizes: vec![all],
            ..AccumulatedUsage::default()
        };
        let charged = |hours| total(&accumulated, hours).hours.memory.charged;
        assert_eq!([charged(0..5), charged(5..50), charged(0..50)], [20_000.0, 22_000.0, 42_000.0]);
    }
}
