//! A count of durations by size.

use std::time::Duration;

/// All histograms share these bounds, so any two can be added. They range from the length of a call to the core
/// to that of a long wait in a queue.
const BOUNDS_US: [u64; 15] = [
    100,
    500,
    1_000,
    5_000,
    10_000,
    50_000,
    100_000,
    500_000,
    1_000_000,
    5_000_000,
    15_000_000,
    60_000_000,
    300_000_000,
    900_000_000,
    3_600_000_000,
];

/// Durations counted into fixed buckets, with their sum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// There is a count for each bound, and a last one for durations above every bound.
    counts: [u64; BOUNDS_US.len() + 1],
    sum: Duration,
}

impl Histogram {
    pub fn observe(&mut self, time: Duration) {
        let nanoseconds = time.as_nanos();
        self.counts[BOUNDS_US.partition_point(|&bound| u128::from(bound * 1000) < nanoseconds)] += 1;
        self.sum = self.sum.saturating_add(time);
    }

    pub fn add(&mut self, more: &Self) {
        self.counts.iter_mut().zip(more.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.saturating_add(more.sum);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Lists each bound with the number of durations at or below it, as Prometheus's cumulative buckets do.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_US.iter().zip(self.counts).scan(0, |total, (&bound, count)| {
            *total += count;
            Some((Duration::from_micros(bound), *total))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket() {
        let mut histogram = Histogram::default();
        for micros in [0, 100, 101, 4_000_000_000] {
            histogram.observe(Duration::from_micros(micros));
        }
        let counts: Vec<_> = histogram.buckets().map(|(_, count)| count).collect();
        assert_eq!((counts[0], counts[1], counts[14], histogram.count()), (2, 3, 3, 4));
        assert_eq!(histogram.sum(), Duration::from_micros(4_000_000_201));
    }
}
