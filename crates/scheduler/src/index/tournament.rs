//! Finds the best-ranked member that offers or wants one of some classes.

use smallvec::SmallVec;

use super::{ClassSets, Rank};

/// A member's place in one index. It is empty while the member is not entered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot(pub(super) u32);

/// A complete binary tree over the members, in which each match knows its winner and all the classes below it.
///
/// In `winners` and `classes` the final is at 1, the matches below `n` are at `2n` and `2n + 1`, and the members
/// come last. The two are separate arrays, because a change mostly climbs far in only one of them.
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct Tournament<M, const WORDS: usize = 4> {
    winners: Vec<Rank<WORDS>>,
    classes: Vec<ClassSets>,
    /// The member in each slot. A vacant slot still names its last member.
    members: Vec<M>,
    vacant: SmallVec<[u32; 4]>,

    // Every allocation reads the fields from here on: see `prefetch`.
    len: usize,
    /// The classes of all members together.
    all_classes: ClassSets,
}

impl Default for Slot {
    fn default() -> Self {
        Self(u32::MAX)
    }
}

impl Slot {
    pub fn is_empty(self) -> bool {
        self.0 == u32::MAX
    }
}

impl<M, const WORDS: usize> Default for Tournament<M, WORDS> {
    fn default() -> Self {
        Self {
            all_classes: ClassSets::NONE,
            len: 0,
            winners: Vec::new(),
            classes: Vec::new(),
            members: Vec::new(),
            vacant: SmallVec::new(),
        }
    }
}

impl<M: Copy, const WORDS: usize> Tournament<M, WORDS> {
    pub fn classes(&self) -> ClassSets {
        self.all_classes
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn classes_at(&self, slot: Slot) -> ClassSets {
        if slot.is_empty() { ClassSets::NONE } else { self.classes[self.members.len() + slot.0 as usize] }
    }

    /// Enters a member, or updates it. `classes` must not be empty.
    pub fn enter(&mut self, slot: &mut Slot, member: M, rank: Rank<WORDS>, classes: ClassSets) {
        if slot.is_empty() {
            slot.0 = self.take_vacancy(member);
        }
        self.replay(slot.0, rank.in_slot(slot.0), classes);
    }

    /// Enters or updates a member with a rank and its classes, or with `None` takes it out.
    pub fn set(&mut self, slot: &mut Slot, member: M, entry: Option<(Rank<WORDS>, ClassSets)>) {
        match entry {
            Some((rank, classes)) => self.enter(slot, member, rank, classes),
            None => self.leave(slot),
        }
    }

    pub fn leave(&mut self, slot: &mut Slot) {
        if !slot.is_empty() {
            let Slot(slot) = std::mem::take(slot);
            self.len -= 1;
            self.vacant.push(slot);
            self.replay(slot, Rank::VACANT, ClassSets::NONE);
        }
    }

    /// The best-ranked member whose classes meet `classes`.
    pub fn best(&self, classes: ClassSets) -> Option<M> {
        if !self.all_classes.meets(classes) {
            return None;
        }
        let mut leader = self.winners[1];
        let place = self.members.len() + leader.slot();
        if !self.classes[place].meets(classes) {
            leader = Rank::VACANT;
            self.search_losers(1, place, &mut leader, classes);
        }
        Some(self.members[leader.slot()])
    }

    /// Replaces `leader` with the best member below a match whose classes meet `classes`, if that is better.
    fn search(&self, at: usize, leader: &mut Rank<WORDS>, classes: ClassSets) {
        let winner = self.winners[at];
        if !winner.precedes(*leader) || !self.classes[at].meets(classes) {
            return;
        }
        let place = self.members.len() + winner.slot();
        if self.classes[place].meets(classes) {
            *leader = winner
        } else {
            self.search_losers(at, place, leader, classes)
        }
    }

    /// Searches among those whom the member at `place` beat on its way up to a match, the latest first.
    fn search_losers(&self, at: usize, place: usize, leader: &mut Rank<WORDS>, classes: ClassSets) {
        for height in (0..place.ilog2() - at.ilog2()).rev() {
            self.search(place >> height ^ 1, leader, classes);
        }
    }

    fn replay(&mut self, slot: u32, rank: Rank<WORDS>, classes: ClassSets) {
        let at = self.members.len() + slot as usize;
        climb(&mut self.winners, at, rank, Rank::winner);
        if self.classes[at] != classes {
            climb(&mut self.classes, at, classes, ClassSets::union);
            self.all_classes = self.classes[1];
        }
    }

    fn take_vacancy(&mut self, member: M) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| self.grow(member));
        self.members[slot as usize] = member;
        self.len += 1;
        slot
    }

    /// Doubles the slots, and returns the first new one.
    fn grow(&mut self, filler: M) -> u32 {
        let old = self.members.len();
        let new = (old * 2).max(1);
        self.winners = rebuild(&self.winners[old..], new, Rank::VACANT, Rank::winner);
        self.classes = rebuild(&self.classes[old..], new, ClassSets::NONE, ClassSets::union);
        self.members.resize(new, filler);
        self.vacant.extend((old as u32 + 1..new as u32).rev());
        old as u32
    }
}

/// Sets a member's value, and plays the matches above it until one ends as it did before.
fn climb<T: Copy + PartialEq>(tree: &mut [T], mut at: usize, mut value: T, play: impl Fn(T, T) -> T) {
    while tree[at] != value {
        tree[at] = value;
        if at == 1 {
            break;
        }
        value = play(value, tree[at ^ 1]);
        at /= 2;
    }
}

fn rebuild<T: Copy>(members: &[T], slots: usize, vacant: T, play: impl Fn(T, T) -> T) -> Vec<T> {
    let mut tree = vec![vacant; 2 * slots];
    tree[slots..][..members.len()].copy_from_slice(members);
    for at in (1..slots).rev() {
        tree[at] = play(tree[2 * at], tree[2 * at + 1]);
    }
    tree
}

#[cfg(test)]
mod tests {
    use mohair_model::Resources;

    use super::*;
    use crate::index::{ClassSet, ClassTable};

    #[test]
    fn the_best_member_is_the_one_that_a_scan_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut table = ClassTable::default();
        let classes = Vec::from_iter((0..5).map(|size| table.acquire(&Resources::new(size, 0))));
        let mut tournament = Tournament::default();
        let mut members = [(Slot::default(), None); 100];
        for _ in 0..5000 {
            let member = rng.usize(..members.len());
            let class = classes[rng.usize(..classes.len())];
            let (slot, entry) = &mut members[member];
            let rank = Rank::new(rng.u64(..2), [rng.u8(..3).into(), rng.u8(..3).into()], member as u64);
            *entry = (rng.u8(..4) > 0).then_some((rank, class));
            match entry {
                Some(_) => tournament.enter(slot, member, rank, ClassSets::to_run(ClassSet::of(class))),
                None => tournament.leave(slot),
            }
            let class = classes[rng.usize(..classes.len())];
            let entries = (0..members.len()).filter_map(|member| Some((members[member].1?, member)));
            let scanned = entries.filter(|&((_, has), _)| has == class);
            let expected = scanned.map(|((rank, _), member)| (rank, member)).min().map(|(_, member)| member);
            assert_eq!(tournament.best(ClassSets::to_run(ClassSet::of(class))), expected);
        }
    }
}
