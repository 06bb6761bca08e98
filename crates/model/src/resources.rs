//! An amount of every resource type.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::sync::Arc;

/// The index of `memory-mb`, counted in MiB.
pub const MEMORY: usize = 0;
/// The index of `vcores`, counted in thousandths.
pub const VCORES: usize = 1;
/// Thousandths in one vcore or one GPU.
pub const MILLI: i64 = 1000;

/// How many amounts are stored without an allocation on the heap.
const INLINE: usize = 4;

/// A vector of amounts, indexed as the cluster's [`ResourceTypes`](crate::ResourceTypes).
///
/// An index that was never set holds zero. Arithmetic saturates, since amounts come from peers.
/// The first four types need no heap memory. `Ord` is only for sorting: compare sizes with
/// [`fits_in`](Self::fits_in).
#[derive(Clone, Default, Eq, PartialOrd, Ord)]
pub struct Resources {
    inline: [i64; INLINE],
    /// The amounts past the inline ones. The list never ends in zero, so that equal amounts compare and hash equal.
    rest: Option<Arc<Vec<i64>>>,
}

impl Resources {
    pub const ZERO: Self = Self::new(0, 0);

    pub const fn new(memory_mb: i64, vcores_milli: i64) -> Self {
        Self { inline: [memory_mb, vcores_milli, 0, 0], rest: None }
    }

    #[inline]
    pub fn from_fn(width: usize, mut amount: impl FnMut(usize) -> i64) -> Self {
        if width > INLINE {
            return Self::wide(width, &mut amount);
        }
        let mut at = |index| if index < width { amount(index) } else { 0 };
        Self { inline: [at(0), at(1), at(2), at(3)], rest: None }
    }

    /// Builds a vector with more than the inline amounts. This is kept out of line, so that the usual case compiles
    /// to a few instructions.
    #[cold]
    fn wide(width: usize, amount: &mut dyn FnMut(usize) -> i64) -> Self {
        let inline = std::array::from_fn(&mut *amount);
        let mut rest: Vec<i64> = (INLINE..width).map(amount).collect();
        while rest.last() == Some(&0) {
            rest.pop();
        }
        Self { inline, rest: (!rest.is_empty()).then(|| Arc::new(rest)) }
    }

    #[inline]
    pub fn memory_mb(&self) -> i64 {
        self.inline[MEMORY]
    }

    #[inline]
    pub fn vcores_milli(&self) -> i64 {
        self.inline[VCORES]
    }

    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        match self.inline.get(index) {
            Some(&amount) => amount,
            None => self.rest.as_ref().and_then(|rest| rest.get(index - INLINE)).copied().unwrap_or(0),
        }
    }

    #[inline]
    pub fn set(&mut self, index: usize, amount: i64) {
        if let Some(slot) = self.inline.get_mut(index) {
            *slot = amount;
        } else {
            let width = self.width().max(index + 1);
            *self = Self::wide(width, &mut |i| if i == index { amount } else { self.get(i) });
        }
    }

    #[inline]
    #[must_use]
    pub fn with(mut self, index: usize, amount: i64) -> Self {
        self.set(index, amount);
        self
    }

    /// Every index at or past this one holds zero.
    #[inline]
    pub fn width(&self) -> usize {
        INLINE + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        *self == Self::ZERO
    }

    /// Whether no amount exceeds its counterpart in `room`.
    #[inline]
    pub fn fits_in(&self, room: &Self) -> bool {
        if self.rest.is_none() && room.rest.is_none() {
            return (0..INLINE).all(|index| self.inline[index] <= room.inline[index]);
        }
        self.first_excess(room).is_none()
    }

    /// The index of the first resource of which there is more here than in `room`.
    #[inline(never)]
    pub fn first_excess(&self, room: &Self) -> Option<usize> {
        (0..self.width().max(room.width())).find(|&index| self.get(index) > room.get(index))
    }

    /// Combines two vectors index by index. `combine(0, 0)` must be zero.
    #[inline]
    #[must_use]
    pub fn zip(&self, other: &Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        if self.rest.is_none() && other.rest.is_none() {
            let inline = std::array::from_fn(|index| combine(self.inline[index], other.inline[index]));
            return Self { inline, rest: None };
        }
        self.zip_wide(other, &combine)
    }

    /// The fast path of the arithmetic. It gives `None` on overflow and for more than the inline types. Both are
    /// rare, and saturating every time costs twice as much.
    #[inline]
    fn zip_exactly(&self, other: &Self, combine: impl Fn(i64, i64) -> Option<i64>) -> Option<[i64; INLINE]> {
        if self.rest.is_some() || other.rest.is_some() {
            return None;
        }
        let at = |index: usize| combine(self.inline[index], other.inline[index]);
        Some([at(0)?, at(1)?, at(2)?, at(3)?])
    }

    #[cold]
    fn zip_wide(&self, other: &Self, combine: &dyn Fn(i64, i64) -> i64) -> Self {
        Self::wide(self.width().max(other.width()), &mut |index| combine(self.get(index), other.get(index)))
    }

    #[cold]
    fn assign_wide(&mut self, other: &Self, combine: fn(i64, i64) -> i64) {
        *self = self.zip_wide(other, &combine);
    }

    /// Adds to a running total. Unlike the saturating `+=`, this can always be undone by adding the negation.
    #[inline]
    pub fn wrapping_add_assign(&mut self, other: &Self) {
        if other.rest.is_some() {
            return self.assign_wide(other, i64::wrapping_add);
        }
        self.inline = std::array::from_fn(|index| self.inline[index].wrapping_add(other.inline[index]));
    }

    /// Changes every amount. `change(0)` must be zero.
    #[inline]
    #[must_use]
    pub fn map(&self, change: impl Fn(i64) -> i64) -> Self {
        self.zip(self, |amount, _| change(amount))
    }

    #[inline]
    #[must_use]
    pub fn each_min(&self, other: &Self) -> Self {
        self.zip(other, i64::min)
    }

    #[inline]
    #[must_use]
    pub fn each_max(&self, other: &Self) -> Self {
        self.zip(other, i64::max)
    }

    #[inline]
    #[must_use]
    pub fn times(&self, count: i64) -> Self {
        match self.zip_exactly(self, |amount, _| amount.checked_mul(count)) {
            Some(inline) => Self { inline, rest: None },
            None => self.zip_wide(self, &move |amount, _| amount.saturating_mul(count)),
        }
    }

    #[inline]
    #[must_use]
    pub fn at_least_zero(&self) -> Self {
        self.map(|amount| amount.max(0))
    }
}

/// This and `Hash` go word by word, because the derived forms call slower routines for bytes.
impl PartialEq for Resources {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (0..INLINE).all(|index| self.inline[index] == other.inline[index]) && self.rest == other.rest
    }
}

impl Hash for Resources {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inline.iter().for_each(|amount| amount.hash(state));
        if let Some(rest) = &self.rest {
            rest.hash(state);
        }
    }
}

impl Add for &Resources {
    type Output = Resources;

    #[inline]
    fn add(self, other: Self) -> Resources {
        match self.zip_exactly(other, i64::checked_add) {
            Some(inline) => Resources { inline, rest: None },
            None => self.zip_wide(other, &i64::saturating_add),
        }
    }
}

impl Sub for &Resources {
    type Output = Resources;

    #[inline]
    fn sub(self, other: Self) -> Resources {
        match self.zip_exactly(other, i64::checked_sub) {
            Some(inline) => Resources { inline, rest: None },
            None => self.zip_wide(other, &i64::saturating_sub),
        }
    }
}

impl AddAssign<&Self> for Resources {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        match self.zip_exactly(other, i64::checked_add) {
            Some(inline) => self.inline = inline,
            None => self.assign_wide(other, i64::saturating_add),
        }
    }
}

impl SubAssign<&Self> for Resources {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        match self.zip_exactly(other, i64::checked_sub) {
            Some(inline) => self.inline = inline,
            None => self.assign_wide(other, i64::saturating_sub),
        }
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last = (0..self.width()).rfind(|&index| self.get(index) != 0).unwrap_or(0);
        f.debug_list().entries((0..=last.max(VCORES)).map(|index| self.get(index))).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_types_take_part_in_arithmetic() {
        let ask = Resources::new(1024, MILLI).with(40, 2);
        let node = Resources::new(8192, 8 * MILLI).with(40, 3);
        assert!(ask.fits_in(&node));
        assert_eq!(ask.first_excess(&(&node - &ask)), Some(40));
        assert_eq!(ask.first_excess(&Resources::new(8192, 8 * MILLI)), Some(40));
    }

    #[test]
    fn amounts_that_return_to_zero_equal_those_never_set() {
        let wide = Resources::new(1, 1).with(9, 5);
        assert_eq!(&wide - &Resources::ZERO.with(9, 5), Resources::new(1, 1));
        assert_eq!(wide.with(9, 0), Resources::new(1, 1));
    }

    #[test]
    fn a_running_total_survives_overflow() {
        let huge = Resources::new(i64::MAX, 0).with(9, i64::MAX);
        let start = Resources::new(1, 1).with(7, 1);
        let mut total = start.clone();
        [1, 1, -1, -1].into_iter().for_each(|sign| total.wrapping_add_assign(&huge.times(sign)));
        assert_eq!(total, start);
    }

    #[test]
    fn arithmetic_saturates() {
        let huge = Resources::new(i64::MAX, 0);
        assert_eq!(&huge + &huge, huge);
        assert_eq!(huge.times(3), huge);
        let mut total = huge.times(-1);
        total -= &huge;
        assert_eq!((total.memory_mb(), &total - &huge), (i64::MIN, total.clone()));
        total += &total.clone();
        assert_eq!(total.memory_mb(), i64::MIN);
    }
}
