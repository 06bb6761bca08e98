//! Judging an ask as if it were its turn. A pass acts on the verdict, `why` reports it, and `WhatIf` tries it out.

use mohair_model::Timestamp;

use crate::keys::{NodeKey, QueueKey};
use crate::placement::{self, Goal, Request, locality};
use crate::view::View;
use crate::{limits, mode};

/// What can be done for one container of an ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Grant(NodeKey),
    Reserve(NodeKey),
    /// Keep what is left below this queue's maximum, so that smaller asks do not take it for ever.
    BlockHeadroom(QueueKey),
    Wait(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    MasterLimit,
    UserLimit,
    QueueMaximum,
    /// No node suits the ask. It will accept more of them at `widens_at`.
    NoNode {
        widens_at: Option<Timestamp>,
    },
}

pub(crate) fn judge(view: View<'_>, request: Request<'_>) -> Verdict {
    let state = view.state;
    let Request { app, key, ask, partition, .. } = request;
    let need = request.need();
    if limits::holds_back_master(state, app, key) {
        return Verdict::Wait(Obstacle::MasterLimit);
    }
    if limits::is_over_user_limit(view, app, partition) {
        return Verdict::Wait(Obstacle::UserLimit);
    }

    let locality::Allowance { level, widens_at } = locality::allowance(state, app, ask);
    let request = Request { level, ..request };
    let may_reserve = || {
        widens_at.is_none()
            && limits::may_reserve(state, app, partition)
            && mode::of(&state.config.policy).is_worth_reserving(&state.queues, app, partition, need)
    };
    let found = match placement::find_node(view, request, Goal::Run) {
        Some(node) => Some(Verdict::Grant(node)),
        None if may_reserve() => placement::find_node(view, request, Goal::Reserve).map(Verdict::Reserve),
        None => None,
    };
    let Some(found) = found else { return Verdict::Wait(Obstacle::NoNode { widens_at }) };

    let Some(full) = limits::full_queue(view, app.leaf, partition, need) else { return found };
    let would_block = state.queues.lineage(full).all(|queue| {
        queue.partitions[partition].admits(&state.config, view.load(queue.key, partition), need)
    });
    if would_block { Verdict::BlockHeadroom(full) } else { Verdict::Wait(Obstacle::QueueMaximum) }
}
