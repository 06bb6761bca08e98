//! Decides which containers are filling a disk, in bytes or in inodes.

use mohair_isolate::Amount;

use crate::health::Stock;

/// Containers that together hold less than this share of a disk are not why it is full.
const SHARE_MIN: f64 = 0.02;
/// A container that adds less than this share of what it holds in a second is not growing.
const GROWTH_MIN: f64 = 0.0001;

/// The indexes of the containers to stop, given what each holds of a disk that is short of room.
///
/// A disk can be full for other reasons, so none is blamed until those that are growing hold more than is left.
/// Then the fastest go, which spares a large container that merely keeps its data.
pub(super) fn culprits(disk: Stock, is_exhausted: bool, held: &[Amount]) -> Vec<usize> {
    let is_growing = |amount: &Amount| amount.pace > amount.total as f64 * GROWTH_MIN;
    let growing = || held.iter().enumerate().filter(|(_, amount)| is_growing(amount));
    let share_min = (disk.size() as f64 * SHARE_MIN) as u64;
    if growing().map(|(_, amount)| amount.total).sum::<u64>() < disk.free.max(share_min) {
        // A writer that filled the disk while the node was away has had no room to grow since.
        let holds_most = held.iter().position(|amount| amount.total > disk.used / 2);
        return Vec::from_iter(holds_most.filter(|_| is_exhausted));
    }
    let largest = growing().map(|(_, amount)| amount.total).max().unwrap_or(0);
    let large = || growing().filter(|(_, amount)| amount.total >= share_min.min(largest) / 2);
    let fastest = large().map(|(_, amount)| amount.pace).fold(0.0, f64::max);
    large().filter(|(_, amount)| amount.pace >= fastest / 2.0).map(|(index, _)| index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a disk of a million, with each container's total and pace.
    fn blamed(free: u64, held: &[(u64, f64)]) -> Vec<usize> {
        let held: Vec<_> = held.iter().map(|&(total, pace)| Amount { total, pace }).collect();
        culprits(Stock { used: 1_000_000 - free, free }, free == 0, &held)
    }

    #[test]
    fn the_writer_is_blamed_and_not_a_larger_or_a_small_neighbour() {
        assert_eq!(blamed(90_000, &[(500_000, 0.0), (400_000, 1e6), (10, 100.0)]), [1]);
        assert_eq!(blamed(90_000, &[(500_000, 1e5), (400_000, 1e6)]), [1]);
    }

    #[test]
    fn many_small_writers_are_blamed_together() {
        assert_eq!(blamed(90_000, &[(4_000, 4e4); 200]).len(), 200);
    }

    #[test]
    fn a_disk_that_others_filled_costs_no_container() {
        assert!(blamed(0, &[(300_000, 1.0), (100, 1000.0)]).is_empty());
        assert!(blamed(90_000, &[(30_000, 3e5)]).is_empty());
    }

    #[test]
    fn one_that_has_stopped_growing_is_blamed_only_for_most_of_an_exhausted_disk() {
        assert!(blamed(90_000, &[(900_000, 0.0)]).is_empty());
        assert_eq!(blamed(0, &[(100, 1000.0), (900_000, 0.0)]), [1]);
    }
}
