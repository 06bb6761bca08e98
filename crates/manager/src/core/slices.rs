//! Reading much from the core without keeping it from scheduling.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mohair_lifecycle::{Application, Cluster, Node};
use mohair_model::{ApplicationId, NodeId};
use mohair_scheduler::QueueView;
use mohair_wire::RemoteError;

use super::{Core, State, Wait};
use crate::store::Mark;

/// A slice ends at whichever of these two limits comes first.
const SLICE_ITEMS_MAX: usize = 256;
const SLICE_TIME_MAX: Duration = Duration::from_micros(100);
/// Once another task is queued, a slice ends after this many items, or this long, so that both make progress.
const CONTENDED_ITEMS_MAX: usize = 16;
const CONTENDED_TIME_MAX: Duration = Duration::from_micros(25);
/// Readers pause after this much of the core's time. Otherwise they keep the core's thread and their own busy
/// without a break, and the kernel makes a thread that serves a master wait for a processor.
const WORK_BETWEEN_PAUSES: Duration = Duration::from_micros(200);
/// The timer rounds a pause up to its next millisecond.
const PAUSE: Duration = Duration::from_micros(200);

/// Copies from the core a slice at a time. What it finds is of about one moment, since other tasks run in between.
#[derive(Debug)]
pub struct Reader<'a> {
    core: &'a Core,
    /// How far the store must get before what was read may be told.
    mark: Option<Mark>,
    /// How much of the core's time it has taken.
    pub spent: Duration,
    spent_at_last_pause: Duration,
}

impl<'a> Reader<'a> {
    pub fn new(core: &'a Core) -> Self {
        Self { core, mark: None, spent: Duration::ZERO, spent_at_last_pause: Duration::ZERO }
    }

    /// One slice. However many readers there are, only one slice is queued at a time.
    pub async fn once<T: Send + 'static>(
        &mut self,
        look: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, RemoteError> {
        let timed = |state: &mut State| {
            let start = Instant::now();
            (look(state), start.elapsed())
        };
        let _turn = self.core.reader_turn.acquire().await;
        // The pause is taken within the turn, so that other readers do not fill it.
        if self.spent - self.spent_at_last_pause >= WORK_BETWEEN_PAUSES {
            self.spent_at_last_pause = self.spent;
            tokio::time::sleep(PAUSE).await;
        }
        let ((found, took), mark) = self.core.run(timed).await?;
        self.mark = Some(mark);
        self.spent += took;
        Ok(found)
    }

    /// Waits until a crash can no longer undo what was read.
    pub async fn until_stored(self) -> Result<(), RemoteError> {
        match self.mark {
            Some(mark) => self.core.after(mark, Wait::ToTell, Ok(())).await,
            None => Ok(()),
        }
    }

    /// Looks up each key, in order. What has gone in the meantime is left out.
    pub async fn each<Key: Send + 'static, T: Send + 'static>(
        &mut self,
        keys: Vec<Key>,
        mut look: impl FnMut(&Cluster, Key) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        self.walk(keys, Duration::MAX, move |cluster, key, _| look(cluster, key)).await
    }

    /// What `look` finds among the applications in the core, in the order of their ids.
    pub async fn applications<T: Send + 'static>(
        &mut self,
        look: impl FnMut(&Application, &Cluster) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        self.first_applications(usize::MAX, look).await
    }

    /// As [`applications`](Self::applications), but it stops once `wanted` have been found.
    pub async fn first_applications<T: Send + 'static>(
        &mut self,
        mut wanted: usize,
        mut look: impl FnMut(&Application, &Cluster) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        let step = move |cluster: &Cluster, first, next: &mut Vec<_>| {
            let mut rest = cluster.applications_from(first);
            let found = look(rest.next().filter(|_| wanted > 0)?, cluster);
            wanted -= usize::from(found.is_some());
            next.extend(rest.next().map(Application::id));
            found
        };
        self.walk(vec![ApplicationId { cluster_timestamp: 0, sequence: 0 }], Duration::MAX, step).await
    }

    /// What `look` finds among the nodes, in the order of their ids.
    pub async fn nodes<T: Send + 'static>(
        &mut self,
        mut look: impl FnMut(&NodeId, &Node, &Cluster) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        let step = move |cluster: &Cluster, first, next: &mut Vec<_>| {
            let mut rest = cluster.nodes_from(first);
            let (id, node) = rest.next()?;
            next.extend(rest.next().map(|(id, _)| id.clone()));
            look(id, node, cluster)
        };
        self.walk(vec![NodeId::new("", 0)], Duration::MAX, step).await
    }

    /// The queue called `top` and its subtree, each before its children.
    pub async fn queues(&mut self, top: &str) -> Result<Vec<QueueView>, RemoteError> {
        let step = |cluster: &Cluster, path: Arc<str>, next: &mut Vec<_>| {
            let queue = cluster.scheduler().queue(&path)?;
            next.extend(queue.children.iter().rev().cloned());
            Some(queue)
        };
        self.walk(vec![top.into()], Duration::MAX, step).await
    }

    /// As [`each`](Self::each), but `look` may push keys to be taken next, and the rest are dropped once
    /// `budget` is spent.
    pub async fn walk<Key: Send + 'static, T: Send + 'static>(
        &mut self,
        mut keys: Vec<Key>,
        budget: Duration,
        mut look: impl FnMut(&Cluster, Key, &mut Vec<Key>) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        let (mut all, spent_max) = (Vec::with_capacity(keys.len()), self.spent.saturating_add(budget));
        keys.reverse();
        while !keys.is_empty() && self.spent < spent_max {
            // Room is made here, since growing a long list is too slow for the core's thread.
            all.reserve(SLICE_ITEMS_MAX);
            let queued = self.core.queued.clone();
            let slice = move |state: &State| {
                let (start, mut items) = (Instant::now(), 0);
                while let Some(key) = keys.pop() {
                    all.extend(look(&state.cluster, key, &mut keys));
                    items += 1;
                    if is_slice_over(items, start.elapsed(), queued.load(Relaxed) > 0) {
                        break;
                    }
                }
                (keys, all, look)
            };
            (keys, all, look) = self.once(slice).await?;
        }
        Ok(all)
    }
}

fn is_slice_over(items: usize, time: Duration, is_contended: bool) -> bool {
    if is_contended {
        items >= CONTENDED_ITEMS_MAX || time >= CONTENDED_TIME_MAX
    } else {
        items >= SLICE_ITEMS_MAX || time >= SLICE_TIME_MAX
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use mohair_conf::Conf;

    use super::*;
    use crate::Settings;
    use crate::core::UptimeOffset;
    use crate::failover::Lease;
    use crate::store::{Forgetful, Loaded, Store};

    #[tokio::test]
    async fn a_task_that_is_queued_during_a_long_read_waits_for_only_a_few_items() {
        let settings = Settings::from_conf(&Conf::from_pairs([("hadoop.tmp.dir", "/nowhere")])).unwrap();
        let (store, launches) =
            (Store::start(Box::new(Forgetful)).unwrap(), tokio::sync::mpsc::unbounded_channel().0);
        let state = State::recover(&settings, Loaded::default(), store, launches);
        let core = Arc::new(Core::start(state, Lease::endless(), UptimeOffset::default()).unwrap());

        let (items_read, (report, waits)) = (Arc::new(AtomicUsize::new(0)), std::sync::mpsc::channel());
        let same_core = core.clone();
        let look = move |_: &Cluster, key: usize| {
            items_read.store(key, Relaxed);
            if key.is_multiple_of(1000) {
                let (items_read, report) = (items_read.clone(), report.clone());
                same_core.send(Box::new(move |_| report.send(items_read.load(Relaxed) - key).unwrap()));
            }
            Some(key)
        };
        let keys = Vec::from_iter(0..10_000);
        assert_eq!(Reader::new(&core).each(keys.clone(), look).await.unwrap(), keys);
        let waits = Vec::from_iter(waits);
        assert!(waits.len() == 10 && waits.iter().all(|&items| items < CONTENDED_ITEMS_MAX), "{waits:?}");
    }
}
