//! `/cluster/scheduler`, the tree of queues, and a page for each of them.

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_model::{ResourceTypes, Resources};
use mohair_scheduler::QueueView;
use mohair_scheduler::policy::{Mode, Order};
use mohair_web::pages::Count;
use mohair_web::{Error, segment};

use super::query::{Pager, Query};
use super::widgets::{self, Meter, bare, counted, percent};
use super::{Answer, Sheet, Visit};
use crate::figures::{Amounts, Cluster, Queue, Snapshot, show};

const ROWS: usize = 100;
const INDENTS_MAX: usize = 8;

#[derive(Template)]
#[template(path = "queues.html")]
struct TreePage<'a> {
    cluster: &'a Cluster,
    is_fair: bool,
    query: &'a Query,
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

impl Visit {
    pub(super) async fn queues(&self) -> Answer {
        let (snapshot, query) =
            (self.context.snapshot().await?, Query::of(&self.request, "/cluster/scheduler", &["q"])?);
        let is_fair = matches!(self.context.settings.policy.mode, Mode::Fair(_));
        let draw = move |sheet: Sheet| {
            let found: Vec<_> =
                with_views(&snapshot).filter(|(queue, _)| query.finds([&*queue.path])).collect();
            let (cluster, pager) = (&snapshot.cluster, &query.pager(found.len(), ROWS));
            sheet.show(
                "Queues",
                true,
                TreePage { cluster, is_fair, query: &query, pager, queues: pager.of(&found) },
            )
        };
        self.render(draw).await
    }

    pub(super) async fn queue(&self, path: &str) -> Answer {
        let (snapshot, types) = (self.context.snapshot().await?, self.context.types.clone());
        let query = Query::of(&self.request, format!("/cluster/queue/{}", segment(path)), &[])?;
        let path = path.to_owned();
        let draw = move |sheet: Sheet| {
            let found = with_views(&snapshot).find(|(queue, _)| queue.path == path);
            let (queue, view) =
                found.ok_or_else(|| Error::not_found(format!("There is no queue {path:?} now")))?;
            let pager = query.pager(view.shares.first().map_or(0, |share| share.users.len()), ROWS);
            sheet.show(&path, true, QueuePage { queue, view, types: &types, pager })
        };
        self.render(draw).await
    }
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

    /// Its indents and its name. Where its parents may be missing from the list, that is its whole path.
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
        self.meter.figure.charged + self.meter.figure.pending
    }
}

impl QueuePage<'_> {
    fn facts(&self) -> Vec<(&'static str, String)> {
        let (view, share) = (self.view, self.view.shares.first());
        let order = match view.settings.order {
            Order::Utilization => "Least use of its guarantee",
            Order::PriorityUtilization => "Priority, then least use",
            Order::Fifo => "Priority, then first come",
            Order::Fair => "Fair by memory",
            Order::Drf => "Fair by dominant resource",
        };
        let labels: Vec<_> = view.shares.iter().map(|it| &*it.label).filter(|it| !it.is_empty()).collect();
        let facts = [
            ("Guarantee", Some(widgets::amounts(&self.queue.guarantee))),
            ("Limit", Some(widgets::amounts(&self.queue.maximum))),
            ("Limit for one user", share.and_then(|it| it.user_max.as_ref()).map(|it| self.amounts(it))),
            ("Limit for masters", share.and_then(|it| it.masters_max.as_ref()).map(|it| self.amounts(it))),
            ("Applications at most", view.applications_max.map(|it| Count(it).to_string())),
            ("Running at most", view.settings.running_max.as_ref().map(|it| Count(it.value).to_string())),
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
