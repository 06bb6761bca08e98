//! `/cluster/scheduler`, the tree of queues, and a page for each of them.

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_model::{Count, ResourceTypes, Resources};
use mohair_scheduler::QueueView;
use mohair_scheduler::policy::{Mode, Order};
use mohair_web::{Error, segment};

use super::layout::{Layout, render};
use super::list::{ListQuery, Pager};
use super::widgets::{self, Meter, bare, percent};
use crate::access::{Answer, Call};
use crate::stats::Snapshot;
use mohair_stats::{Amounts, Cluster, Queue, show};

const ROWS: usize = 100;
const INDENTS_MAX: usize = 8;

#[derive(Template)]
#[template(path = "queues.html")]
struct TreePage<'a> {
    cluster: &'a Cluster,
    is_fair: bool,
    query: &'a ListQuery,
    pager: &'a Pager,
    queues: &'a [(&'a Queue, &'a QueueView)],
}

#[derive(Template)]
#[template(path = "queue.html")]
struct QueuePage<'a> {
    queue: &'a Queue,
    view: &'a QueueView,
    types: &'a ResourceTypes,
    pager: Pager,
}

/// A queue's guarantee, limit, use and demand of one resource, against the whole cluster.
#[derive(Template)]
#[template(path = "parts/share.html")]
struct Share<'a> {
    meter: Meter<'a>,
    guarantee: f64,
    limit: f64,
    whole: f64,
}

impl HtmlSafe for Share<'_> {}

pub async fn tree_page(call: Call) -> Answer {
    let snapshot = call.snapshot().await?;
    let query = ListQuery::of(&call.request, "/cluster/scheduler", &["q"])?;
    let is_fair = matches!(call.site.service.settings.policy.mode, Mode::Fair(_));
    let draw = move |layout: Layout| {
        let found: Vec<_> = with_views(&snapshot).filter(|(queue, _)| query.finds([&*queue.path])).collect();
        let cluster = &snapshot.cluster;
        let pager = &query.pager(found.len(), ROWS);
        layout.show(
            "Queues",
            true,
            TreePage { cluster, is_fair, query: &query, pager, queues: pager.of(&found) },
        )
    };
    render(&call, draw).await
}

pub async fn queue_page(call: Call) -> Answer {
    let path = call.request.path_param("queue");
    let snapshot = call.snapshot().await?;
    let types = call.site.service.settings.types().clone();
    let query = ListQuery::of(&call.request, format!("/cluster/queue/{}", segment(path)), &[])?;
    let path = path.to_owned();
    let draw = move |layout: Layout| {
        let found = with_views(&snapshot).find(|(queue, _)| queue.path == path);
        let (queue, view) =
            found.ok_or_else(|| Error::not_found(format!("There is no queue {path:?} now")))?;
        let pager = query.pager(view.shares.first().map_or(0, |share| share.users.len()), ROWS);
        layout.show(&path, true, QueuePage { queue, view, types: &types, pager })
    };
    render(&call, draw).await
}

fn with_views(snapshot: &Snapshot) -> impl Iterator<Item = (&Queue, &QueueView)> {
    snapshot.queues.iter().zip(&snapshot.queue_views)
}

impl TreePage<'_> {
    fn share<'a>(&self, queue: &Queue, resource: &'a str) -> Share<'a> {
        let of = |amounts: &Amounts| amounts.get(resource).copied().unwrap_or(0.0);
        let whole = of(&self.cluster.capacity);
        let meter = widgets::meter(resource, &queue.load, None);
        Share { meter, guarantee: of(&queue.guarantee), limit: of(&queue.maximum).min(whole), whole }
    }

    /// How far a queue is indented, and its name. If its parents may be missing from the list, the name is
    /// its whole path.
    fn place<'a>(&self, queue: &'a Queue) -> (usize, &'a str) {
        let is_whole_tree = self.query.filters.is_empty() && self.pager.total <= ROWS;
        let name = queue.path.rsplit('.').next().filter(|_| is_whole_tree && queue.depth <= INDENTS_MAX);
        (queue.depth.min(INDENTS_MAX), name.unwrap_or(&queue.path))
    }
}

impl Share<'_> {
    fn length(&self, amount: f64) -> String {
        percent(amount, self.whole)
    }

    fn demand(&self) -> f64 {
        self.meter.load.charged + self.meter.load.pending
    }
}

impl QueuePage<'_> {
    fn facts(&self) -> Vec<(&'static str, String)> {
        let view = self.view;
        let share = self.view.shares.first();
        let order = match view.settings.order {
            Order::Utilization => "Least use of its guarantee",
            Order::PriorityUtilization => "Priority, then least use",
            Order::Fifo => "Priority, then first come",
            Order::Fair => "Fair by memory",
            Order::Drf => "Fair by dominant resource",
        };
        let labels: Vec<_> =
            view.shares.iter().map(|share| &*share.label).filter(|label| !label.is_empty()).collect();
        let facts = [
            ("Guarantee", Some(widgets::amounts(&self.queue.guarantee))),
            ("Limit", Some(widgets::amounts(&self.queue.maximum))),
            (
                "Limit for one user",
                share.and_then(|share| share.user_max.as_ref()).map(|limit| self.amounts(limit)),
            ),
            (
                "Limit for masters",
                share.and_then(|share| share.masters_max.as_ref()).map(|limit| self.amounts(limit)),
            ),
            ("Applications at most", view.applications_max.map(|limit| Count(limit).to_string())),
            (
                "Running at most",
                view.settings.running_max.as_ref().map(|limit| Count(limit.value).to_string()),
            ),
            ("Order", Some(order.to_owned())),
            ("Labels", (!labels.is_empty()).then(|| labels.join(", "))),
            ("Defined by", Some(view.settings.origin.source.to_string())),
        ];
        facts.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
    }

    fn amounts(&self, amounts: &Resources) -> String {
        widgets::amounts(&Amounts::of(amounts, self.types))
    }
}
