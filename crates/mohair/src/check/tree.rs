//! The queue tree with its effective limits, as the scheduler itself works them out.

use mohair_conf::unbounded_cluster;
use mohair_model::{MEMORY, ResourceType, ResourceTypes, Resources};
use mohair_scheduler::policy::{Calculator, Mode, Order};
use mohair_scheduler::{Policy, QueueView, Scheduler, ShareView};
use serde_json::{Map, Value, json};

use crate::table::text::aligned;

/// The widest that a column is padded to. `format!` panics on a huge width, and a queue's name can be any
/// length.
const COLUMN_WIDTH_MAX: usize = 200;

/// A column's heading, its JSON field, and a function that reads the limit which it shows.
type Column = (&'static str, &'static str, fn(&ShareView) -> Option<&Resources>);

const CAPACITY_COLUMNS: [Column; 4] = [
    ("GUARANTEE", "guarantee", |share| Some(&share.guarantee)),
    ("MAXIMUM", "maximum", |share| Some(&share.maximum)),
    ("ONE USER", "user_maximum", |share| share.user_max.as_ref()),
    ("MASTERS", "masters_maximum", |share| share.masters_max.as_ref()),
];
const FAIR_COLUMNS: [Column; 3] = [
    ("MINIMUM", "guarantee", |share| Some(&share.guarantee)),
    ("MAXIMUM", "maximum", |share| Some(&share.maximum)),
    ("STEADY SHARE", "steady_share", |share| Some(&share.steady_share)),
];

/// The queues of a policy with their limits, ready to print with [`Tree::text`] or [`Tree::json`].
pub struct Tree {
    types: ResourceTypes,
    columns: &'static [Column],
    rows: Vec<Row>,
}

struct Row {
    queue: QueueView,
    /// For each column, the limit on each resource that counts.
    limits: Vec<Option<Vec<Limit>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Limit {
    /// A percentage of the cluster.
    Percent(f64),
    Amount(i64),
}

impl Tree {
    /// Works out the limits for a cluster of the given size. Without a size, a limit that grows with the
    /// cluster is given in percent.
    pub fn new(policy: &Policy, cluster: Option<Resources>) -> Self {
        let (columns, resources): (&[Column], _) = match &policy.mode {
            Mode::Capacity(rules) if rules.calculator == Calculator::MemoryOnly => (&CAPACITY_COLUMNS, 1),
            Mode::Capacity(_) => (&CAPACITY_COLUMNS, policy.types.count()),
            Mode::Fair(_) => (&FAIR_COLUMNS, policy.types.count()),
        };
        // Previewing the policy on two sizes shows which limits grow with the cluster. For a given size both
        // previews are the same, so every limit comes out as an amount.
        let vast = unbounded_cluster(&policy.types);
        let (size, doubled) = cluster.map_or((vast.clone(), vast.times(2)), |size| (size.clone(), size));
        let [queues, when_doubled] = [&size, &doubled].map(|size| Scheduler::preview(policy.clone(), size));
        let limits = |queue: &QueueView, when_doubled: &QueueView, (_, _, limit_of): &Column| {
            let amounts = limit_of(queue.shares.first()?)?;
            let grown = limit_of(when_doubled.shares.first()?)?;
            let limit = |index| Limit::new(amounts.get(index), grown.get(index), size.get(index));
            Some((0..resources).map(limit).collect())
        };
        let rows = queues.into_iter().zip(when_doubled).map(|(queue, when_doubled)| Row {
            limits: columns.iter().map(|column| limits(&queue, &when_doubled, column)).collect(),
            queue,
        });
        Self { types: policy.types.clone(), columns, rows: rows.collect() }
    }

    pub fn text(&self) -> String {
        let headings = self.columns.iter().map(|(heading, ..)| *heading);
        let mut lines: Vec<Vec<String>> =
            vec![["QUEUE"].into_iter().chain(headings).chain(["ORDER", ""]).map(String::from).collect()];
        for Row { queue, limits } in &self.rows {
            let name = format!("{}{}", "  ".repeat(queue.depth), queue.path);
            let cells =
                limits.iter().map(|limits| limits.as_ref().map_or("-".into(), |limits| self.cell(limits)));
            lines
                .push([name].into_iter().chain(cells).chain([order(queue).into(), remarks(queue)]).collect());
        }
        aligned(&lines, COLUMN_WIDTH_MAX)
    }

    fn cell(&self, limits: &[Limit]) -> String {
        match limits[MEMORY] {
            Limit::Percent(percent) if limits.iter().all(|limit| *limit == limits[MEMORY]) => {
                format!("{percent}%")
            }
            _ if limits.iter().all(|limit| *limit == Limit::Amount(0)) => "0".into(),
            _ => {
                let nonzero =
                    limits.iter().zip(self.types.iter()).filter(|(limit, _)| **limit != Limit::Amount(0));
                nonzero
                    .map(|(limit, (_, resource_type))| limit.text(resource_type))
                    .collect::<Vec<_>>()
                    .join(", ")
            }
        }
    }

    pub fn json(&self) -> Vec<Value> {
        let by_resource = |limits: &Vec<Limit>| -> Map<_, _> {
            limits
                .iter()
                .zip(self.types.iter())
                .map(|(limit, (_, resource_type))| (resource_type.name().into(), limit.json(resource_type)))
                .collect()
        };
        let objects = self.rows.iter().map(|Row { queue, limits }| {
            let mut object = json!({
                "path": *queue.path,
                "leaf": queue.is_leaf,
                "order": order(queue),
                "stopped": queue.settings.stopped.is_some(),
            });
            for ((_, field, _), limits) in self.columns.iter().zip(limits) {
                object[field] = limits.as_ref().map(by_resource).into();
            }
            object
        });
        objects.collect()
    }
}

impl Limit {
    /// Tells a percentage from a fixed amount by comparing `amount` with `grown`, the same limit on a cluster
    /// twice the size.
    fn new(amount: i64, grown: i64, cluster: i64) -> Self {
        if amount > 0 && grown / 3 > amount / 2 {
            Self::Percent((amount as f64 / cluster as f64 * 10_000.0).round() / 100.0)
        } else {
            Self::Amount(amount)
        }
    }

    fn text(self, resource_type: &ResourceType) -> String {
        match self {
            Self::Percent(percent) => format!("{percent}% of {}", resource_type.name()),
            Self::Amount(amount) => resource_type.describe(amount),
        }
    }

    fn json(self, resource_type: &ResourceType) -> Value {
        match self {
            Self::Percent(percent) => json!({ "percent": percent }),
            Self::Amount(amount) if amount % resource_type.scale() == 0 => {
                json!({ "amount": amount / resource_type.scale() })
            }
            Self::Amount(amount) => json!({ "amount": amount as f64 / resource_type.scale() as f64 }),
        }
    }
}

fn order(queue: &QueueView) -> &'static str {
    match queue.settings.order {
        Order::Utilization => "utilization",
        Order::PriorityUtilization => "priority-utilization",
        Order::Fifo => "fifo",
        Order::Fair => "fair",
        Order::Drf => "drf",
    }
}

fn remarks(queue: &QueueView) -> String {
    let settings = &queue.settings;
    let labelled =
        settings.shares.iter().filter(|(label, share)| !label.is_empty() && share.guarantee.is_some());
    let labels: Vec<_> = labelled.map(|(label, _)| label.as_str()).collect();
    let remarks = [
        settings.stopped.as_ref().map(|_| "stopped".to_owned()),
        settings.running_max.as_ref().map(|limit| format!("runs {} at once", limit.value)),
        settings.on_demand.as_ref().map(|_| "makes queues on demand".to_owned()),
        (!labels.is_empty()).then(|| format!("also has a share of {}", labels.join(", "))),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
