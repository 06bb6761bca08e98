//! The cluster's totals over the last hour, for the charts. They are kept in memory only.

use std::collections::VecDeque;

use std::time::Duration;

use mohair_stats::Cluster;

pub const INTERVAL: Duration = Duration::from_secs(5);
const KEPT: usize = (3600 / INTERVAL.as_secs()) as usize;

#[derive(Clone, Debug, Default)]
pub struct Samples(pub VecDeque<Sample>);

#[derive(Clone, Debug)]
pub struct Sample {
    pub time: i64,
    /// For each resource type in order: asked, charged, used and capacity. An unknown amount is NaN.
    pub resources: Box<[[f32; 4]]>,
    /// How many containers are running, and how many are waiting.
    pub containers: [f32; 2],
    /// How many applications are running, and how many are waiting.
    pub applications: [f32; 2],
}

impl Samples {
    pub fn add(&mut self, cluster: &Cluster) {
        let resources =
            cluster.load.iter().zip(cluster.capacity.iter()).map(|((_, load), (_, &capacity))| {
                [load.asked, load.charged, load.used.unwrap_or(f64::NAN), capacity]
                    .map(|number| number as f32)
            });
        // The clock may have been set back.
        self.0.retain(|sample| sample.time <= cluster.now);
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Sample {
            time: cluster.now,
            resources: resources.collect(),
            containers: [cluster.containers.allocated, cluster.containers.pending]
                .map(|number| number as f32),
            applications: [cluster.applications.running, cluster.applications.pending]
                .map(|number| number as f32),
        });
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
