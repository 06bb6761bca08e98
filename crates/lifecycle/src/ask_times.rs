//! When a master asked for its containers, so that the wait for each grant can be measured.

use std::collections::{BTreeMap, VecDeque};

use mohair_model::Uptime;
use mohair_scheduler::{ANY, AskRow};

/// Beyond this many batches of one ask, further containers join the newest batch.
const BATCHES_MAX: usize = 64;

/// The containers that an attempt still wants, by priority and request id, in batches from oldest to newest.
#[derive(Debug, Default)]
pub(crate) struct AskTimes(BTreeMap<(i32, i64), VecDeque<Batch>>);

#[derive(Debug)]
struct Batch {
    asked_at: Uptime,
    count: u32,
}

impl AskTimes {
    /// A row gives the total that is wanted. A higher total adds a batch, and a lower one shrinks the newest.
    pub fn record(&mut self, rows: &[AskRow], now: Uptime) {
        for row in rows.iter().filter(|row| row.place == ANY) {
            let key = (row.priority, row.request_id);
            if row.count == 0 {
                self.0.remove(&key);
                continue;
            }
            let batches = self.0.entry(key).or_default();
            let mut left = row.count;
            batches.retain_mut(|batch| {
                batch.count = left.min(batch.count);
                left -= batch.count;
                batch.count > 0
            });
            if batches.len() == BATCHES_MAX {
                batches[BATCHES_MAX - 1].count += left;
            } else if left > 0 {
                batches.push_back(Batch { asked_at: now, count: left });
            }
        }
    }

    /// Counts off one granted container, and returns when it was asked for.
    pub fn take_oldest(&mut self, priority: i32, request_id: i64) -> Option<Uptime> {
        let batches = self.0.get_mut(&(priority, request_id))?;
        let Batch { asked_at, count } = batches.pop_front()?;
        if count > 1 {
            batches.push_front(Batch { asked_at, count: count - 1 });
        } else if batches.is_empty() {
            self.0.remove(&(priority, request_id));
        }
        Some(asked_at)
    }
}

#[cfg(test)]
mod tests {
    use mohair_model::Resources;

    use super::*;

    #[test]
    fn each_grant_answers_the_oldest_ask_that_was_not_withdrawn() {
        let mut times = AskTimes::default();
        for (now, count) in [(10, 2), (20, 2), (30, 5), (40, 3), (50, 4)] {
            times.record(&[AskRow::anywhere(1, Resources::new(1, 1), count)], Uptime(now));
        }
        assert_eq!(times.take_oldest(2, 0), None);
        let asked: Vec<_> = std::iter::from_fn(|| times.take_oldest(1, 0)).map(|uptime| uptime.0).collect();
        assert_eq!(asked, [10, 10, 30, 50]);
        assert!(times.0.is_empty());
    }
}
