//! `/cluster`: the whole cluster at a glance.

use askama::Template;
use mohair_web::pages::Count;

use super::applications::Table;
use super::badge::Badge;
use super::chart::Chart;
use super::samples::Samples;
use super::widgets::{Gauge, Span, gauges};
use super::{Answer, Visit};
use crate::figures::{Cluster, Node};

const APPLICATIONS_SHOWN: usize = 8;
const RESOURCE_LINES: [(&str, &str); 4] =
    [("Asked", "asked"), ("Charged", "charged"), ("Used", "used"), ("Capacity", "capacity")];
const WORK_LINES: [(&str, &str); 2] = [("Running", "charged"), ("Waiting", "asked")];

#[derive(Template)]
#[template(path = "overview.html")]
struct Page<'a> {
    cluster: &'a Cluster,
    samples: &'a Samples,
    /// Nodes that should take work and do not.
    troubled: usize,
    latest: Table<'a>,
}

impl Visit {
    pub(super) async fn overview(&self) -> Answer {
        let snapshot = self.context.snapshot().await?;
        let latest = self.latest_applications(&snapshot, APPLICATIONS_SHOWN).await?;
        let mut samples = self.context.pages.samples().clone();
        let draw = move |sheet: super::Sheet| {
            let cluster = &snapshot.cluster;
            samples.add(cluster);
            let is_troubled = |node: &&Node| matches!(Badge::of_node(node).tone, "warn" | "bad");
            let troubled = snapshot.nodes.iter().filter(is_troubled).count();
            let latest = Table::new(&latest, cluster, None);
            sheet.show("Overview", true, Page { cluster, samples: &samples, troubled, latest })
        };
        self.render(draw).await
    }
}

impl Page<'_> {
    fn resources(&self) -> Vec<(Gauge<'_>, Chart<'_>)> {
        let Cluster { load, capacity, .. } = self.cluster;
        let chart = |resource| {
            let index = load.iter().position(|(name, _)| name == resource).unwrap_or(0);
            Chart::new(self.samples, resource, &RESOURCE_LINES, |it| &it.resources[index])
        };
        let gauges = gauges(load, Some(capacity));
        let charts: Vec<_> = gauges.iter().map(|gauge| chart(gauge.meter.resource)).collect();
        gauges.into_iter().zip(charts).collect()
    }

    fn work(&self) -> [(&str, Chart<'_>); 2] {
        [
            ("Containers", Chart::new(self.samples, "", &WORK_LINES, |it| &it.containers)),
            ("Applications", Chart::new(self.samples, "", &WORK_LINES, |it| &it.applications)),
        ]
    }
}
