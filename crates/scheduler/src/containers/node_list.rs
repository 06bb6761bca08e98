//! The containers on one node.

use crate::counters::adjust;
use crate::keys::AppKey;

/// The application and the serial of each container on a node, at a position that its owner remembers.
///
/// A removal only overwrites its position, so it does not wait for that memory to reach the processor's cache.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeList {
    positions: Vec<Position>,
    len: u32,
    /// The vacant positions form a chain, which ends past the last position.
    first_vacant: u32,
}

#[derive(Clone, Copy, Debug)]
enum Position {
    Taken { app: AppKey, serial: u32 },
    Vacant { next: u32 },
}

impl NodeList {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Returns the position that the container was given.
    pub fn insert(&mut self, app: AppKey, serial: u32) -> u32 {
        let position = self.first_vacant;
        if position as usize == self.positions.len() {
            self.positions.push(Position::Vacant { next: position + 1 });
        }
        let before =
            std::mem::replace(&mut self.positions[position as usize], Position::Taken { app, serial });
        let Position::Vacant { next } = before else { unreachable!("the chain holds only vacant positions") };
        self.first_vacant = next;
        self.len += 1;
        position
    }

    /// The vacant position after the first, which an insertion has to read from the first.
    pub fn second_vacant(&self) -> Option<u32> {
        match *self.positions.get(self.first_vacant as usize)? {
            Position::Vacant { next } => Some(next),
            Position::Taken { .. } => None,
        }
    }

    pub fn remove(&mut self, position: u32) {
        self.positions[position as usize] = Position::Vacant { next: self.first_vacant };
        self.first_vacant = position;
        adjust(&mut self.len, -1);
    }

    /// The position, the application and the serial of each container.
    pub fn iter(&self) -> impl Iterator<Item = (u32, AppKey, u32)> {
        (0..).zip(&self.positions).filter_map(|(position, content)| match *content {
            Position::Taken { app, serial } => Some((position, app, serial)),
            Position::Vacant { .. } => None,
        })
    }
}
