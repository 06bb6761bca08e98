//! Opening and closing asks, together with their reservations.

use std::sync::Arc;

use mohair_model::{ContainerId, ContainerSize, Resources};
use smallvec::SmallVec;

use super::reserve;
use crate::apps::{ASKS_MAX, Ask, AskKey, AskSize};
use crate::keys::{AppKey, PartitionIndex};
use crate::sizing::SizeCache;
use crate::state::SchedulerState;
use crate::{ANY, AskError, AskRow, admission, prefetch};

/// Applies a master's rows to its application's asks: all of them, or on an error none.
pub(crate) fn update(
    state: &mut SchedulerState,
    sizes: &mut SizeCache,
    app: AppKey,
    rows: &[AskRow],
) -> Result<(), AskError> {
    prefetch::asks(state, app);
    let wanting = rows.iter().filter(|row| row.count > 0);
    if state.apps[app].asks.len() + wanting.clone().count() > ASKS_MAX {
        return Err(AskError::TooMany(ASKS_MAX));
    }
    state.apps.count_places(app, wanting.filter(|row| row.place != ANY).count())?;
    let mut vetted = SmallVec::<[_; 4]>::new();
    for row in rows {
        vetted.push(vet_row(state, sizes, app, row)?);
    }

    for (row, vetted) in rows.iter().zip(vetted) {
        let key = AskKey::of_row(row);
        if let Some((size, partition)) = vetted {
            // Only the row for any node can change the size or the label of an ask that exists.
            let is_same = |ask: &Ask| ask.partition == partition && ask.size.container == size.container;
            if state.apps[app].asks.get(&key).is_none_or(|ask| row.place == ANY && !is_same(ask)) {
                replace(state, app, key, size, partition);
            }
        }
        state.apps.edit_ask(&mut state.queues, app, key, |ask| ask.apply(row));
    }
    reserve::cancel_needless(state, app);
    for row in rows.iter().filter(|row| row.count == 0) {
        let key = AskKey::of_row(row);
        let is_spent = |ask: &Ask| ask.count == 0 && (row.place == ANY || !ask.names_places());
        if state.apps[app].asks.get(&key).is_some_and(is_spent) {
            close(state, app, key);
        }
    }
    if !rows.is_empty() {
        state.apps.unpark_gang(app);
    }
    Ok(())
}

/// A row that only withdraws needs no size, and is never refused, whatever has changed since it was first sent.
fn vet_row(
    state: &SchedulerState,
    sizes: &mut SizeCache,
    app: AppKey,
    row: &AskRow,
) -> Result<Option<(Arc<AskSize>, PartitionIndex)>, AskError> {
    if row.count == 0 {
        return Ok(None);
    }
    let app = &state.apps[app];
    let partition = admission::partition_for(state, app.leaf, row.label.as_deref().or(app.label.as_deref()))?;
    Ok(Some((sizes.worker_size(state, app, &row.size)?, partition)))
}

/// Opens an ask for one container, in place of any that has the same key.
/// `held` is what the container already has, which is zero for a new one.
pub(crate) fn open_for_one(
    state: &mut SchedulerState,
    app: AppKey,
    key: AskKey,
    size: Arc<ContainerSize>,
    held: &Resources,
    partition: PartitionIndex,
) {
    let size = Arc::new(AskSize::new(size, held, &state.config.calculator));
    replace(state, app, key, size, partition);
    state.apps.edit_ask(&mut state.queues, app, key, |ask| ask.count = 1);
}

/// Opens an ask with a count of zero. The hosts and racks of an ask that has the same key carry over.
pub(crate) fn replace(
    state: &mut SchedulerState,
    app: AppKey,
    key: AskKey,
    size: Arc<AskSize>,
    partition: PartitionIndex,
) {
    let replaced = close(state, app, key);
    state.apps.insert_ask(app, key, size, partition, replaced);
}

/// Removes an ask, if there is one, and cancels its reservations.
pub(crate) fn close(state: &mut SchedulerState, app: AppKey, key: AskKey) -> Option<Ask> {
    let &Ask { count, reserved, .. } = state.apps[app].asks.get(&key)?;
    if count > 0 {
        state.apps.edit_ask(&mut state.queues, app, key, |ask| ask.count = 0);
    }
    if reserved > 0 {
        reserve::cancel_needless(state, app);
    }
    state.apps.remove_ask(app, key)
}

/// Closes the ask to enlarge a container, if there is one.
pub(crate) fn close_increase(state: &mut SchedulerState, app: AppKey, id: ContainerId) {
    if state.apps[app].increases > 0 {
        close(state, app, AskKey::of_increase(id));
    }
}
