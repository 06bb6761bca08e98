//! Resource-hours and waste over a period, by user and queue.

use std::collections::{BTreeMap, HashSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use mohair_lifecycle::{Application, Cluster as Books, Spending};
use mohair_model::{ApplicationId, ResourceTypes, Resources, Timestamp, Usage, VCORES};
use mohair_wire::{Exception, RemoteError};

use super::amounts::Tally;
use super::application::{Live, over_its_life};
use super::{ByResource, Hours, Period, Spent};
use crate::Context;
use crate::access::Rights;
use crate::core::{Reader, State, Wait, in_background};

const HOUR_MS: f64 = 3_600_000.0;
const DAY_MS: i64 = 86_400_000;
/// Containers can outlast their application by as long as it takes to give up on their node.
const STOPPING_MS: i64 = 3_600_000;
/// How many applications are copied before they are added up.
const BATCH: usize = 200;

#[derive(Debug)]
enum Entry {
    Open(Account),
    /// The reader may not view it.
    Hidden,
    Outside,
}

/// What is needed of one application.
#[derive(Debug)]
struct Account {
    user: String,
    queue: Arc<str>,
    life: Range<i64>,
    spending: Box<Spending>,
    live: Vec<Live>,
}

/// Amounts multiplied by milliseconds, for each resource. A large cluster's year would overflow integers.
#[derive(Clone, Debug)]
struct Sum {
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
struct Ledger {
    period: Range<i64>,
    now: i64,
    types: ResourceTypes,
    pairs: BTreeMap<(String, Arc<str>), Sum>,
    hidden: u64,
}

impl Context {
    /// Without ends, the period is the day up to now.
    pub(crate) async fn usage(
        &self,
        from: Option<i64>,
        to: Option<i64>,
        rights: Rights,
    ) -> Result<Period, RemoteError> {
        let mut reader = Reader::new(&self.core);
        let now = reader.once(|state| state.cluster.now().0).await?;
        let in_core = reader.applications(|app, _| Some(app.id())).await?;
        let to = to.unwrap_or(now);
        let period = from.unwrap_or(to.saturating_sub(DAY_MS))..to;
        if period.start > period.end {
            return Err(Exception::Yarn
                .with(format!("The period ends at {to}, before it starts at {}", period.start)));
        }
        let ended = Timestamp(period.start.saturating_sub(STOPPING_MS).max(0))..=Timestamp(i64::MAX);
        let mut ledger = Ledger::new(period, now, self.types.clone());

        let (rights, mut counted) = (Arc::new(rights), HashSet::new());
        for ids in in_core.chunks(BATCH) {
            let (rights, period) = (rights.clone(), ledger.period.clone());
            let copy = move |books: &Books, id| {
                Some((id, Entry::of(books.application(id).ok()?, books, &rights, &period)))
            };
            for (id, account) in reader.each(ids.to_vec(), copy).await? {
                counted.insert(id);
                ledger.enter(account);
            }
        }
        let is_administrator = rights.is_administrator;
        let gather = move |(ledger, unsettled): &mut (Ledger, Vec<ApplicationId>), app: Application| {
            let (life, period) = (life_of(&app, now), &ledger.period);
            if !counted.contains(&app.id()) && overlaps(&life, period) {
                // A scan leaves out the single containers, and knows nothing of queues' administrators.
                if is_administrator && period.start <= life.start && life.end <= period.end {
                    ledger.enter(Entry::Open(Account::new(&app, Vec::new(), now)));
                } else {
                    unsettled.push(app.id());
                }
            }
            ControlFlow::Continue(())
        };
        let (mut ledger, unsettled) = self.fold_history(ended, (ledger, Vec::new()), gather).await?;
        for id in unsettled {
            let (rights, period) = (rights.clone(), ledger.period.clone());
            let copy = move |State { cluster, .. }: &mut State| {
                Ok(cluster
                    .application(id)
                    .map_or(Entry::Outside, |app| Entry::of(app, cluster, &rights, &period)))
            };
            ledger.enter(self.with_application(id, Wait::ToTell, copy).await?);
        }
        in_background(ledger.pairs.len(), move || ledger.close()).await
    }
}

/// From its submission until its last container had gone.
fn life_of(app: &Application, now: i64) -> Range<i64> {
    let end = app
        .ended
        .filter(|_| app.load.containers == 0)
        .map_or(now, |ended| ended.max(app.spending.counted_until).0);
    app.submitted.0..end
}

fn overlaps(one: &Range<i64>, other: &Range<i64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Entry {
    fn of(app: &Application, books: &Books, rights: &Rights, period: &Range<i64>) -> Self {
        if !overlaps(&life_of(app, books.now().0), period) {
            return Self::Outside;
        }
        if !rights.may_view(app, books) {
            return Self::Hidden;
        }
        Self::Open(Account::new(app, books.containers_of(app.id()).map(Live::from).collect(), books.now().0))
    }
}

impl Account {
    fn new(app: &Application, live: Vec<Live>, now: i64) -> Self {
        let (user, queue, spending) = (app.user().to_owned(), app.queue.clone(), app.spending.clone().into());
        let first_grant = app.launched.unwrap_or(app.submitted).0;
        Self { user, queue, life: first_grant..life_of(app, now).end, spending, live }
    }

    /// Exact for live containers and the latest that ended. Of earlier ones only the totals are kept, which are
    /// spread evenly over the time in which they ran.
    fn within(&self, period: &Range<i64>, now: i64, width: usize) -> Sum {
        let (mut sum, mut earlier) = (Sum::new(width), Sum::new(width));
        let overlap =
            |from: i64, to: i64| to.min(period.end).saturating_sub(from.max(period.start)).max(0) as f64;
        let tally = |asked: &Resources, charged: &Resources, usage: Option<Usage>, held_ms| {
            Tally::of_one(asked, charged, usage.map(|usage| over_its_life(usage, held_ms)))
        };
        for Live { allocation, usage, .. } in &self.live {
            let tally = tally(
                &allocation.size.asked,
                &allocation.size.charged,
                *usage,
                now.saturating_sub(allocation.created.0),
            );
            sum.count(&tally, overlap(allocation.created.0, now));
        }
        for run in &self.spending.runs {
            let held_ms = run.ended.0.saturating_sub(run.created.0).max(0);
            let tally = tally(&run.asked, &run.charged, run.usage, held_ms);
            sum.count(&tally, overlap(run.created.0, run.ended.0));
            earlier.count(&tally, -(held_ms as f64));
        }
        let sizes = &self.spending.sizes;
        if sizes.iter().map(|size| size.containers).sum::<u64>() > self.spending.runs.len() as u64 {
            for size in sizes {
                earlier.count(&Tally::of_one(&size.asked, &size.charged, None), size.held_ms as f64);
                let (measured, used) = (size.measured_ms.clone(), size.used_ms.clone());
                earlier.count(&Tally { measured, used, ..Tally::default() }, 1.0);
            }
            let to = self.spending.runs.front().map_or(self.life.end, |oldest_kept| oldest_kept.ended.0);
            let from = self.life.start.min(to.saturating_sub(1));
            sum.add(&earlier, overlap(from, to) / to.saturating_sub(from) as f64);
        }
        sum.resources.iter_mut().for_each(|it| it.wasted = (it.measured - it.used).max(0.0));
        Sum { applications: 1, ..sum }
    }
}

impl Sum {
    fn new(width: usize) -> Self {
        Self { applications: 0, resources: vec![Columns::default(); width] }
    }

    fn count(&mut self, tally: &Tally, ms: f64) {
        for (index, columns) in self.resources.iter_mut().enumerate() {
            columns.asked += tally.asked.get(index) as f64 * ms;
            columns.charged += tally.charged.get(index) as f64 * ms;
            columns.measured += tally.measured.get(index) as f64 * ms;
            columns.used += tally.used.get(index) as f64 * ms;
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

    fn spent(&self, user: Option<&str>, queue: Option<&str>, types: &ResourceTypes) -> Spent {
        let hours = ByResource::from_fn(types, |index, scale| {
            let (columns, hours) = (self.resources[index], |unit_ms: f64| unit_ms / scale / HOUR_MS);
            let is_known = index <= VCORES && (columns.measured > 0.0 || columns.charged == 0.0);
            Hours {
                asked: hours(columns.asked),
                charged: hours(columns.charged),
                used: is_known.then(|| hours(columns.used)),
                wasted: is_known.then(|| hours(columns.wasted)),
                measured: if is_known { hours(columns.measured) } else { 0.0 },
            }
        });
        let (user, queue) = (user.map(str::to_owned), queue.map(str::to_owned));
        Spent { user, queue, applications: self.applications, hours }
    }
}

impl Ledger {
    fn new(period: Range<i64>, now: i64, types: ResourceTypes) -> Self {
        Self { period, now, types, pairs: BTreeMap::new(), hidden: 0 }
    }

    fn enter(&mut self, entry: Entry) {
        self.hidden += u64::from(matches!(entry, Entry::Hidden));
        let Entry::Open(account) = entry else { return };
        let width = self.types.count();
        let sum = account.within(&self.period, self.now, width);
        if sum.resources.iter().any(|columns| columns.charged > 0.0) {
            self.pairs.entry((account.user, account.queue)).or_insert_with(|| Sum::new(width)).add(&sum, 1.0);
        }
    }

    fn close(self) -> Period {
        let (types, none) = (&self.types, || Sum::new(self.types.count()));
        let (mut total, mut users, mut queues) = (none(), BTreeMap::new(), BTreeMap::new());
        for ((user, queue), sum) in &self.pairs {
            total.add(sum, 1.0);
            users.entry(&**user).or_insert_with(none).add(sum, 1.0);
            queues.entry(&**queue).or_insert_with(none).add(sum, 1.0);
        }
        let largest_first = |mut rows: Vec<Spent>| {
            rows.sort_by(|one, other| other.hours.memory.charged.total_cmp(&one.hours.memory.charged));
            rows
        };
        let pairs = self.pairs.iter().map(|((user, queue), sum)| sum.spent(Some(user), Some(queue), types));
        Period {
            from: self.period.start,
            to: self.period.end,
            total: total.spent(None, None, types),
            users: largest_first(
                users.iter().map(|(user, sum)| sum.spent(Some(user), None, types)).collect(),
            ),
            queues: largest_first(
                queues.iter().map(|(queue, sum)| sum.spent(None, Some(queue), types)).collect(),
            ),
            pairs: largest_first(pairs.collect()),
            hidden: self.hidden,
        }
    }
}

#[cfg(test)]
mod tests {
    use mohair_lifecycle::{Run, SizeUse};
    use mohair_model::{ExitCause, MILLI, NodeId};

    use super::*;

    const HOUR: i64 = HOUR_MS as i64;
    const SIZE: Resources = Resources::new(1000, 2 * MILLI);

    /// A quarter of its memory at its peak, and one core.
    fn run(hours: Range<i64>, is_measured: bool) -> Run {
        let cpu_ms = ((hours.end - hours.start) * HOUR).cast_unsigned();
        Run {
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

    fn total(spending: &Spending, hours: Range<i64>) -> Spent {
        let (period, types) = (hours.start * HOUR..hours.end * HOUR, ResourceTypes::default());
        let mut ledger = Ledger::new(period, 100 * HOUR, types);
        let (user, queue, spending) = ("ann".to_owned(), "root.a".into(), spending.clone().into());
        ledger.enter(Entry::Open(Account { user, queue, life: 0..10 * HOUR, spending, live: Vec::new() }));
        ledger.close().total
    }

    #[test]
    fn only_the_part_inside_the_period_counts() {
        let spending = Spending { runs: [run(0..10, true), run(8..9, true)].into(), ..Spending::default() };
        let ByResource { memory, vcores, .. } = total(&spending, 6..20).hours;
        assert_eq!((memory.charged, memory.used, memory.wasted), (5000.0, Some(1250.0), Some(3750.0)));
        assert_eq!((vcores.charged, vcores.wasted), (10.0, Some(5.0)));
        assert_eq!(total(&spending, 10..20).applications, 0);
    }

    #[test]
    fn what_was_not_measured_is_not_waste() {
        let spending = Spending { runs: [run(0..1, false)].into(), ..Spending::default() };
        let memory = total(&spending, 0..1).hours.memory;
        assert_eq!((memory.charged, memory.wasted), (1000.0, None));
        let spending = Spending { runs: [run(0..1, false), run(0..1, true)].into(), ..Spending::default() };
        let memory = total(&spending, 0..1).hours.memory;
        assert_eq!((memory.charged, memory.measured, memory.wasted), (2000.0, 1000.0, Some(750.0)));
    }

    #[test]
    fn containers_that_are_no_longer_listed_still_add_up() {
        let held_ms = (42 * HOUR).cast_unsigned();
        let all = SizeUse { asked: SIZE, charged: SIZE, containers: 500, held_ms, ..SizeUse::default() };
        let spending = Spending { runs: [run(8..10, false)].into(), sizes: vec![all], ..Spending::default() };
        let charged = |hours| total(&spending, hours).hours.memory.charged;
        assert_eq!([charged(0..5), charged(5..50), charged(0..50)], [20_000.0, 22_000.0, 42_000.0]);
    }
}
