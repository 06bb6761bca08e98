//! Copies long lists from the core without keeping it from scheduling.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mohair_lifecycle::{Application, Cluster, Node};
use mohair_model::{ApplicationId, NodeId};
use mohair_scheduler::QueueView;

use super::{Activity, Core, CoreState, WaitFor};
use crate::error::Result;
use crate::store::CommitId;

/// A slice ends at whichever of these two limits comes first.
const SLICE_ITEMS_MAX: usize = 256;
const SLICE_TIME_MAX: Duration = Duration::from_micros(100);
/// Once another call is queued, a slice ends after this many items, or this long, so that both make progress.
const CONTENDED_ITEMS_MAX: usize = 16;
const CONTENDED_TIME_MAX: Duration = Duration::from_micros(25);
/// Readers pause after this much of the core's time. Otherwise they keep the core's thread and their own busy
/// without a break, and the kernel makes a thread that serves a master wait for a processor.
const WORK_BETWEEN_PAUSES: Duration = Duration::from_micros(200);
/// The timer rounds a pause up to its next millisecond.
const PAUSE: Duration = Duration::from_micros(200);

/// Copies from the core a slice at a time. Other calls run between the slices, so what it finds is only
/// roughly of one moment. A reader whose result goes to a client ends with
/// [`until_stored`](Self::until_stored).
#[derive(Debug)]
pub struct Reader<'a> {
    core: &'a Core,
    /// The commit that covers everything read so far.
    commit: Option<CommitId>,
    /// How much of the core's time this reader has taken.
    pub spent: Duration,
    spent_at_last_pause: Duration,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(core: &'a Core) -> Self {
        Self { core, commit: None, spent: Duration::ZERO, spent_at_last_pause: Duration::ZERO }
    }

    /// Calls `copy` in a slice of its own.
    pub async fn once<T: Send + 'static>(
        &mut self,
        copy: impl FnOnce(&Cluster) -> T + Send + 'static,
    ) -> Result<T> {
        self.slice(|state| copy(&state.cluster)).await
    }

    pub async fn activity(&mut self) -> Result<Activity> {
        self.slice(CoreState::activity).await
    }

    /// Runs one slice. However many readers there are, only one slice is queued at a time.
    async fn slice<T: Send + 'static>(
        &mut self,
        copy: impl FnOnce(&CoreState) -> T + Send + 'static,
    ) -> Result<T> {
        let timed = |state: &mut CoreState| {
            let start = Instant::now();
            (copy(state), start.elapsed())
        };
        let _turn = self.core.reader_turn.acquire().await;

        // The pause is taken within the turn, so that other readers do not fill it.
        if self.spent - self.spent_at_last_pause >= WORK_BETWEEN_PAUSES {
            self.spent_at_last_pause = self.spent;
            tokio::time::sleep(PAUSE).await;
        }

        let ((found, took), commit) = self.core.execute(timed).await?;
        self.commit = Some(commit);
        self.spent += took;
        Ok(found)
    }

    /// Waits until a crash can no longer undo what was read.
    pub async fn until_stored(self) -> Result<()> {
        match self.commit {
            Some(commit) => self.core.hold_back(Ok(()), commit, WaitFor::CommitOrOutage).await,
            None => Ok(()),
        }
    }

    /// Calls `copy` with each key in order, and leaves out those for which it returns `None`.
    pub async fn each<Key: Send + 'static, T: Send + 'static>(
        &mut self,
        keys: Vec<Key>,
        mut copy: impl FnMut(&Cluster, Key) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        self.walk(keys, Duration::MAX, move |cluster, key, _| copy(cluster, key)).await
    }

    /// Calls `copy` with each application in the core, in the order of their ids.
    pub async fn applications<T: Send + 'static>(
        &mut self,
        copy: impl FnMut(&Application, &Cluster) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        self.first_applications(usize::MAX, copy).await
    }

    /// As [`applications`](Self::applications), but it stops once `wanted` have been found.
    pub async fn first_applications<T: Send + 'static>(
        &mut self,
        mut wanted: usize,
        mut copy: impl FnMut(&Application, &Cluster) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let step = move |cluster: &Cluster, first, next: &mut Vec<_>| {
            let mut rest = cluster.applications_from(first);
            let found = copy(rest.next().filter(|_| wanted > 0)?, cluster);
            wanted -= usize::from(found.is_some());
            next.extend(rest.next().map(Application::id));
            found
        };
        self.walk(vec![ApplicationId { cluster_timestamp: 0, sequence: 0 }], Duration::MAX, step).await
    }

    /// Calls `copy` with each node, in the order of their ids.
    pub async fn nodes<T: Send + 'static>(
        &mut self,
        mut copy: impl FnMut(&NodeId, &Node, &Cluster) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let step = move |cluster: &Cluster, first, next: &mut Vec<_>| {
            let mut rest = cluster.nodes_from(first);
            let (id, node) = rest.next()?;
            next.extend(rest.next().map(|(id, _)| id.clone()));
            copy(id, node, cluster)
        };
        self.walk(vec![NodeId::new("", 0)], Duration::MAX, step).await
    }

    /// Returns the queue called `top` and its subtree, each queue before its children.
    pub async fn queues(&mut self, top: &str) -> Result<Vec<QueueView>> {
        let step = |cluster: &Cluster, path: Arc<str>, next: &mut Vec<_>| {
            let queue = cluster.scheduler().queue(&path)?;
            next.extend(queue.children.iter().rev().cloned());
            Some(queue)
        };
        self.walk(vec![top.into()], Duration::MAX, step).await
    }

    /// As [`each`](Self::each), but `copy` may push keys to be taken next, and the rest are dropped once
    /// `budget` is spent.
    pub async fn walk<Key: Send + 'static, T: Send + 'static>(
        &mut self,
        mut keys: Vec<Key>,
        budget: Duration,
        mut copy: impl FnMut(&Cluster, Key, &mut Vec<Key>) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let mut all = Vec::with_capacity(keys.len());
        let spent_max = self.spent.saturating_add(budget);
        keys.reverse();
        while !keys.is_empty() && self.spent < spent_max {
            // The list grows here, because growing a long one would take too much of the core's time.
            all.reserve(SLICE_ITEMS_MAX);
            let queued = self.core.queued.clone();
            let slice = move |state: &CoreState| {
                let start = Instant::now();
                let mut items = 0;
                while let Some(key) = keys.pop() {
                    all.extend(copy(&state.cluster, key, &mut keys));
                    items += 1;
                    if is_slice_over(items, start.elapsed(), queued.load(Relaxed) > 0) {
                        break;
                    }
                }
                (keys, all, copy)
            };
            (keys, all, copy) = self.slice(slice).await?;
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

    use super::*;
    use crate::core::tests::start_core;
    use crate::store::NullBackend;

    #[tokio::test]
    async fn a_task_that_is_queued_during_a_long_read_waits_for_only_a_few_items() {
        let core = Arc::new(start_core(NullBackend).0);

        let items_read = Arc::new(AtomicUsize::new(0));
        let (report, waits) = std::sync::mpsc::channel();
        let same_core = core.clone();
        let copy = move |_: &Cluster, key: usize| {
            items_read.store(key, Relaxed);
            if key.is_multiple_of(1000) {
                let items_read = items_read.clone();
                let report = report.clone();
                same_core.send(Box::new(move |_| report.send(items_read.load(Relaxed) - key).unwrap()));
            }
            Some(key)
        };
        let keys = Vec::from_iter(0..10_000);
        assert_eq!(Reader::new(&core).each(keys.clone(), copy).await.unwrap(), keys);
        let waits = Vec::from_iter(waits);
        assert!(waits.len() == 10 && waits.iter().all(|&items| items < CONTENDED_ITEMS_MAX), "{waits:?}");
    }
}
