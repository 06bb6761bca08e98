//! The containers of one application.

use mohair_model::ContainerId;
use rustc_hash::FxHashMap;

use crate::container::Container;

/// A container that outlives its neighbours keeps a whole page in memory, so pages are small.
const PAGE_SLOTS: usize = 8;

/// Containers by id. Consecutive ids share a page, so the index is small and grants fill memory in order.
#[derive(Debug, Default)]
pub(crate) struct Containers {
    pages: FxHashMap<PageKey, Page>,
    len: usize,
}

/// The number of the attempt, and the number of the page within it.
type PageKey = (i32, i64);

#[derive(Debug, Default)]
struct Page {
    slots: Box<[Option<Container>; PAGE_SLOTS]>,
    /// A bit for each slot that is filled, so that an empty page is noticed without reading it.
    filled: u8,
}

impl Containers {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.slot(id)?.as_ref()
    }

    /// Finds where a container would be, without reading its page.
    pub fn slot(&self, id: ContainerId) -> Option<&Option<Container>> {
        let (key, index) = locate(id);
        Some(&self.pages.get(&key)?.slots[index])
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        let (key, index) = locate(id);
        self.pages.get_mut(&key)?.slots[index].as_mut()
    }

    pub fn insert(&mut self, container: Container) {
        let (key, index) = locate(container.allocation.id);
        let page = self.pages.entry(key).or_default();
        self.len += usize::from(page.filled & 1 << index == 0);
        page.filled |= 1 << index;
        page.slots[index] = Some(container);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Container> {
        let (key, index) = locate(id);
        let page = self.pages.get_mut(&key)?;
        let container = page.slots[index].take()?;
        self.len -= 1;
        page.filled &= !(1 << index);
        if page.filled == 0 {
            self.pages.remove(&key);
            // An application may live long after its peak, so the index gives its memory back.
            if self.pages.len() < self.pages.capacity() / 16 {
                self.pages.shrink_to(self.pages.len() * 4);
            }
        }
        Some(container)
    }

    /// Lists the containers in the order of their ids.
    #[expect(clippy::disallowed_methods, reason = "the pages are sorted before anybody sees them")]
    pub fn sorted(&self) -> impl Iterator<Item = &Container> {
        let mut pages = Vec::from_iter(self.pages.iter());
        pages.sort_unstable_by_key(|&(&key, _)| key);
        pages.into_iter().flat_map(|(_, page)| page.slots.iter().flatten())
    }

    /// Lists the containers in the order of their hashes, on which no decision may depend.
    #[expect(clippy::disallowed_methods, reason = "the name tells callers not to depend on the order")]
    pub fn unordered(&self) -> impl Iterator<Item = &Container> {
        self.pages.values().flat_map(|page| page.slots.iter().flatten())
    }

    #[expect(clippy::disallowed_methods, reason = "the name tells callers not to depend on the order")]
    pub fn unordered_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.pages.values_mut().flat_map(|page| page.slots.iter_mut().flatten())
    }
}

fn locate(id: ContainerId) -> (PageKey, usize) {
    let page = id.number.div_euclid(PAGE_SLOTS as i64);
    let index = id.number.rem_euclid(PAGE_SLOTS as i64) as usize;
    ((id.attempt.number, page), index)
}
