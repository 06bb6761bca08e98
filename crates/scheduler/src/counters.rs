//! Checked changes to counters. A counter below zero is a bug in the scheduler, so it panics in every build.

use std::collections::BTreeMap;

use mohair_model::Resources;

/// `amounts`, negated if `sign` is -1, to add to a running total of resources.
///
/// Those totals wrap and do not panic, because their amounts come from masters and nodes. This wraps likewise,
/// so that whatever was added can be taken back exactly.
pub(crate) fn signed(amounts: &Resources, sign: i32) -> Resources {
    if sign < 0 { amounts.map(i64::wrapping_neg) } else { amounts.clone() }
}

#[track_caller]
pub(crate) fn adjust(counter: &mut u32, by: i32) {
    *counter = counter.checked_add_signed(by).expect("a counter of the scheduler left its range");
}

/// Adjusts the counter of `key`, and removes it when it reaches zero.
#[track_caller]
pub(crate) fn adjust_entry<K: Ord + Clone>(counters: &mut BTreeMap<K, u32>, key: &K, by: i32) {
    let counter = counters.entry(key.clone()).or_default();
    adjust(counter, by);
    if *counter == 0 {
        counters.remove(key);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic = "left its range"]
    fn a_counter_cannot_go_below_zero() {
        super::adjust(&mut 0, -1);
    }
}
