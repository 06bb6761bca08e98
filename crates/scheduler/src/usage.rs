//! The running totals that an application, a user or a queue has in one partition.

use std::ops::Index;

use mohair_model::Resources;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UsageKind {
    /// What containers are charged, whatever they really use. Hadoop's reports call this "used".
    Charged,
    /// What reservations wait for.
    Reserved,
    /// The part of `Reserved` for which preemption is clearing room.
    Claimed,
    /// What counts against the limit on masters.
    Masters,
    /// The part of `Charged` that preemption is taking back.
    Preempting,
}

/// An amount of each [`UsageKind`], read by indexing: `usage[UsageKind::Charged]`. Hadoop's `ResourceUsage`.
///
/// Only `Charged` changes with every container, and mostly nothing is reserved, so that it equals
/// [`taken`](Self::taken). The other kinds therefore live on the heap, and only once they are needed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    taken: Resources,
    has_reserved: bool,
    /// The entry for `Charged` is up to date only while something is reserved.
    by_kind: Option<Box<[Resources; UsageKind::ALL.len()]>>,
}

impl UsageKind {
    pub const ALL: [Self; 5] =
        [Self::Charged, Self::Reserved, Self::Claimed, Self::Masters, Self::Preempting];

    /// Whether this kind counts toward [`Usage::taken`].
    pub fn is_taken(self) -> bool {
        matches!(self, Self::Charged | Self::Reserved)
    }
}

impl Usage {
    /// Adds `amount`, which may be negative. The sum wraps, so that a charge can always be taken back exactly.
    #[inline(always)]
    pub fn add(&mut self, kind: UsageKind, amount: &Resources) {
        if kind == UsageKind::Charged && !self.has_reserved {
            self.taken.wrapping_add_assign(amount);
        } else {
            self.add_by_kind(kind, amount);
        }
    }

    #[cold]
    fn add_by_kind(&mut self, kind: UsageKind, amount: &Resources) {
        let by_kind = self.by_kind.get_or_insert_default();
        if !self.has_reserved {
            by_kind[UsageKind::Charged as usize] = self.taken.clone();
        }
        by_kind[kind as usize].wrapping_add_assign(amount);
        if kind.is_taken() {
            self.taken.wrapping_add_assign(amount);
        }
        self.has_reserved = !by_kind[UsageKind::Reserved as usize].is_zero();
    }

    /// What is charged or reserved.
    pub fn taken(&self) -> &Resources {
        &self.taken
    }

    /// What will be charged once the preemptions under way are done.
    pub fn after_preemption(&self) -> Resources {
        &(&self[UsageKind::Charged] + &self[UsageKind::Claimed]) - &self[UsageKind::Preempting]
    }
}

impl Index<UsageKind> for Usage {
    type Output = Resources;

    fn index(&self, kind: UsageKind) -> &Resources {
        static ZERO: Resources = Resources::ZERO;
        match &self.by_kind {
            _ if kind == UsageKind::Charged && !self.has_reserved => &self.taken,
            Some(by_kind) => &by_kind[kind as usize],
            None => &ZERO,
        }
    }
}
