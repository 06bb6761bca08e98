//! Applications that wait to start, in their turn.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use mohair_model::Resources;

use super::{App, AppKey, Part, UserKey};

/// A queue's limit treats all of one kind `K` alike, so one refusal answers for the rest of them.
#[derive(Clone, Debug)]
pub(crate) struct Line<K> {
    by_kind: BTreeMap<K, BTreeSet<Turn>>,
    len: usize,
}

/// The partition of a master, and its size if it is managed.
pub(crate) type MasterKind = (Part, Option<Resources>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    priority: Reverse<i32>,
    arrival: u64,
    pub app: AppKey,
    pub user: UserKey,
}

impl Turn {
    pub fn of(key: AppKey, app: &App) -> Self {
        Self { priority: Reverse(app.priority), arrival: app.arrival, app: key, user: app.user }
    }
}

impl<K> Default for Line<K> {
    fn default() -> Self {
        Self { by_kind: BTreeMap::new(), len: 0 }
    }
}

impl<K: Clone + Ord> Line<K> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Counts an application in or out.
    pub fn count(&mut self, kind: K, turn: Turn, sign: i32) {
        let turns = self.by_kind.entry(kind.clone()).or_default();
        if sign > 0 {
            self.len += usize::from(turns.insert(turn));
        } else {
            self.len -= usize::from(turns.remove(&turn));
        }
        if turns.is_empty() {
            self.by_kind.remove(&kind);
        }
    }

    /// The first of each kind.
    pub fn heads(&self) -> BTreeMap<Turn, K> {
        self.by_kind.iter().filter_map(|(kind, turns)| Some((*turns.first()?, kind.clone()))).collect()
    }

    /// Those of a kind who come after `turn`.
    pub fn behind(&self, kind: &K, turn: Turn) -> impl Iterator<Item = Turn> {
        self.by_kind
            .get(kind)
            .into_iter()
            .flat_map(move |turns| turns.range((Excluded(turn), Unbounded)))
            .copied()
    }
}
