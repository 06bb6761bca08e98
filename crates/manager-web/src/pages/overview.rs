//! `/cluster`: the whole cluster at a glance.

use askama::Template;

use super::applications::{Table, latest_applications};
use super::badge::Badge;
use super::chart::Chart;
use super::layout::{Layout, render};
use super::widgets::{Gauge, gauges};
use crate::access::{Answer, Call};
use crate::samples::Samples;
use mohair_model::Count;
use mohair_stats::{Cluster, Node};

const APPLICATIONS_SHOWN: usize = 8;
const RESOURCE_LINES: [(&str, &str); 4] =
    [("Asked", "asked"), ("Charged", "charged"), ("Used", "used"), ("Capacity", "capacity")];
const WORK_LINES: [(&str, &str); 2] = [("Running", "charged"), ("Waiting", "asked")];

#[derive(Template)]
#[template(path = "overview.html")]
struct Page<'a> {
    cluster: &'a Cluster,
    samples: &'a Samples,
    /// How many nodes should take work and do not.
    troubled: usize,
    latest: Table<'a>,
}

pub async fn page(call: Call) -> Answer {
    let snapshot = call.snapshot().await?;
    let latest = latest_applications(&call, &snapshot, APPLICATIONS_SHOWN).await?;
    let mut samples = call.site.samples().clone();
    let draw = move |layout: Layout| {
        let cluster = &snapshot.cluster;
        samples.add(cluster);
        let is_troubled = |node: &&Node| matches!(Badge::of_node(node).tone, "warn" | "bad");
        let troubled = snapshot.nodes.iter().filter(is_troubled).count();
        let latest = Table::new(&latest, cluster, None);
        layout.show("Overview", true, Page { cluster, samples: &samples, troubled, latest })
    };
    render(&call, draw).await
}

impl Page<'_> {
    fn resources(&self) -> Vec<(Gauge<'_>, Chart<'_>)> {
        let Cluster { load, capacity, .. } = self.cluster;
        let chart = |resource| {
            let index = load.iter().position(|(name, _)| name == resource).unwrap_or(0);
            Chart::new(self.samples, resource, &RESOURCE_LINES, |sample| &sample.resources[index])
        };
        let gauges = gauges(load, Some(capacity));
        let charts: Vec<_> = gauges.iter().map(|gauge| chart(gauge.meter.resource)).collect();
        gauges.into_iter().zip(charts).collect()
    }

    fn work(&self) -> [(&str, Chart<'_>); 2] {
        [
            ("Containers", Chart::new(self.samples, "", &WORK_LINES, |sample| &sample.containers)),
            ("Applications", Chart::new(self.samples, "", &WORK_LINES, |sample| &sample.applications)),
        ]
    }
}
