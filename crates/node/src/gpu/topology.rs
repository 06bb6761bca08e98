//! Chooses GPUs that are close to each other.

use std::path::PathBuf;

use super::card::{BusAddress, Card};

// The distance between two cards has three terms, each of which outweighs any amount of the next: the lack of
// an NVLink, the PCI bridges between them, and the difference of their bus numbers.
const UNLINKED: u64 = 1 << 40;
const BRIDGE: u64 = 1 << 24;

/// The indexes in `free` of the `count` cards to give out. There must be that many.
pub(super) fn choose(free: &[&Card], count: usize) -> Vec<usize> {
    let routes: Vec<PathBuf> = free.iter().map(|card| card.bus.map(route).unwrap_or_default()).collect();
    closest(free.len(), count, |one, other| {
        distance((free[one], &routes[one]), (free[other], &routes[other]))
    })
}

/// The bridges from the card's root complex down to it. The path is empty if the kernel does not show them.
fn route(BusAddress { domain, bus, device }: BusAddress) -> PathBuf {
    std::fs::canonicalize(format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.0"))
        .unwrap_or_default()
}

fn distance((one, one_route): (&Card, &PathBuf), (other, other_route): (&Card, &PathBuf)) -> u64 {
    let (Some(here), Some(there)) = (one.bus, other.bus) else { return UNLINKED * 2 };
    // Two cards are linked directly, or through a switch.
    let is_linked = one.linked_to.iter().any(|end| *end == there || other.linked_to.contains(end));
    let shared = one_route.iter().zip(other_route).take_while(|(one, other)| one == other).count();
    let bridges = one_route.iter().count() + other_route.iter().count() - 2 * shared;
    // Buses are numbered socket by socket and switch by switch.
    let steps = if here.domain == there.domain { here.bus.abs_diff(there.bus).min(255) } else { 256 };
    u64::from(!is_linked) * UNLINKED + bridges as u64 * BRIDGE + u64::from(steps)
}

/// Chooses `count` of the `cards`. It grows a set greedily from each card in turn, and takes the tightest
/// set.
fn closest(cards: usize, count: usize, distance: impl Fn(usize, usize) -> u64) -> Vec<usize> {
    let others = |chosen: &[usize]| (0..cards).filter(|card| !chosen.contains(card)).collect::<Vec<_>>();
    if count == 1 {
        // A single card is the one farthest from any other, which leaves neighbours for containers that need
        // two.
        let nearest = |card| others(&[card]).into_iter().map(|other| distance(card, other)).min();
        return (0..cards).min_by_key(|&card| std::cmp::Reverse(nearest(card))).into_iter().collect();
    }
    let grow_from = |seed| {
        let mut chosen = vec![seed];
        let mut total = 0;
        let cost = |chosen: &[usize], card| chosen.iter().map(|&other| distance(other, card)).sum::<u64>();
        while chosen.len() < count
            && let Some((added, card)) =
                others(&chosen).into_iter().map(|other| (cost(&chosen, other), other)).min()
        {
            chosen.push(card);
            total += added;
        }
        chosen.sort_unstable();
        (total, chosen)
    };
    (0..cards).map(grow_from).min().unwrap_or_default().1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_buses(buses: &[u32]) -> Vec<Card> {
        let card =
            |&bus| Card { bus: Some(BusAddress { domain: 0xfffe, bus, device: 0 }), ..Card::default() };
        buses.iter().map(card).collect()
    }

    #[test]
    fn neighbours_go_together_and_singles_take_the_odd_one() {
        let mut cards = on_buses(&[0x04, 0x82, 0x05, 0xc1, 0x84]);
        assert_eq!(choose(&Vec::from_iter(&cards), 2), [0, 2]);
        assert_eq!(choose(&Vec::from_iter(&cards), 3), [1, 3, 4]);
        assert_eq!(choose(&Vec::from_iter(&cards), 1), [3]);
        cards[0].linked_to = vec![cards[3].bus.unwrap()];
        cards[3].linked_to = vec![cards[0].bus.unwrap()];
        assert_eq!(choose(&Vec::from_iter(&cards), 2), [0, 3]);
        assert_eq!(choose(&[&Card::default(); 4], 2), [0, 1]);
    }

    #[test]
    fn a_shared_switch_beats_a_near_bus_number() {
        let cards = on_buses(&[1, 2, 9]);
        let routes = ["/root0/a/1", "/root1/b/2", "/root0/a/9"].map(PathBuf::from);
        assert_eq!(closest(3, 2, |a, b| distance((&cards[a], &routes[a]), (&cards[b], &routes[b]))), [0, 2]);
    }
}
