//! Reads that change nothing, and only bring into the processor's cache what a batch is about to need.
//!
//! In a short loop, the processor waits for many reads at once. The work itself would wait for each in turn.

use std::hint::black_box;

use mohair_model::ContainerId;
use mohair_scheduler::Decision;

use crate::{Cluster, Container, ContainerNews, Node, Spending};

/// Fewer gain nothing.
const BATCH_MIN: usize = 4;

impl Cluster {
    pub(crate) fn look_ahead_to_exits(&self, news: &[(ContainerId, ContainerNews)]) {
        let ended = news.iter().filter(|(_, news)| matches!(news, ContainerNews::Ended(_)));
        let (count, ids) = (ended.clone().count(), ended.map(|&(id, _)| id));
        if count < BATCH_MIN {
            return;
        }
        let mut found = Vec::with_capacity(count);
        found.extend(ids.clone().filter_map(|id| {
            let app = self.applications.get(&id.application())?;
            Some((app.containers.line(id)?, &app.spending))
        }));
        for (line, Spending { runs, sizes, .. }) in found {
            black_box(
                line.as_ref()
                    .map(|Container { allocation, phase, .. }| (*phase, allocation.id, allocation.is_master)),
            );
            black_box(runs.front().map(|run| (run.node.port, run.asked.width(), run.charged.width())));
            black_box(sizes.first().map(|size| (size.is_master, size.asked.width())));
        }
        self.scheduler.look_ahead_to_releases(ids);
    }

    pub(crate) fn look_ahead_to_grants(&self, decisions: &[Decision]) {
        if decisions.len() < BATCH_MIN {
            return;
        }
        let mut found = Vec::with_capacity(decisions.len());
        found.extend(decisions.iter().filter_map(|decision| match decision {
            Decision::Granted(grant, _) => self.nodes.get(&grant.node),
            _ => None,
        }));
        for Node { details, stay, load, .. } in found {
            black_box((details.http_port, *stay, load.containers, load.asked.width(), load.charged.width()));
        }
    }
}
