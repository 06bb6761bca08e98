//! The cluster's totals over the last hour, for the charts. They are kept in memory only.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::Context;
use crate::figures::Cluster;

const INTERVAL: Duration = Duration::from_secs(5);
const KEPT: usize = (3600 / INTERVAL.as_secs()) as usize;

#[derive(Clone, Debug, Default)]
pub struct Samples(pub VecDeque<Sample>);

#[derive(Clone, Debug)]
pub struct Sample {
    pub time: i64,
    /// For each type in order: asked, charged, used and capacity. What is not known is NaN.
    pub resources: Box<[[f32; 4]]>,
    /// Running and waiting.
    pub containers: [f32; 2],
    pub applications: [f32; 2],
}

impl Samples {
    pub fn add(&mut self, cluster: &Cluster) {
        let resources =
            cluster.load.iter().zip(cluster.capacity.iter()).map(|((_, figure), (_, &capacity))| {
                [figure.asked, figure.charged, figure.used.unwrap_or(f64::NAN), capacity].map(|it| it as f32)
            });
        // The clock may have been set back.
        self.0.retain(|sample| sample.time <= cluster.now);
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Sample {
            time: cluster.now,
            resources: resources.collect(),
            containers: [cluster.containers.allocated, cluster.containers.pending].map(|it| it as f32),
            applications: [cluster.applications.running, cluster.applications.pending].map(|it| it as f32),
        });
    }
}

/// Never ends.
pub async fn keep_sampling(context: Arc<Context>) {
    loop {
        if let Ok(snapshot) = context.snapshot().await {
            context.pages.samples().add(&snapshot.cluster);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_hour_is_kept() {
        let mut samples = Samples::default();
        (0..2000).for_each(|step| samples.add(&Cluster { now: step * 5000, ..Cluster::default() }));
        assert_eq!(samples.0.back().unwrap().time - samples.0[0].time, 3_595_000);
    }
}
