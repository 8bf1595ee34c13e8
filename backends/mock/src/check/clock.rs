//! Vector clocks.

use smallvec::SmallVec;

/// The point after the first `count` steps of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub queue: usize,
    pub count: u64,
}

/// For each queue, the last position that happens before this clock. Sorted by queue.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(SmallVec<Position, 4>);

impl Clock {
    pub fn covers(&self, position: Position) -> bool {
        self.find_index(position.queue).map_or(0, |index| self.0[index].count) >= position.count
    }

    pub fn include(&mut self, position: Position) {
        match self.find_index(position.queue) {
            Ok(index) => self.0[index].count = self.0[index].count.max(position.count),
            Err(index) => self.0.insert(index, position),
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&position| self.include(position));
    }

    fn find_index(&self, queue: usize) -> Result<usize, usize> {
        self.0.binary_search_by_key(&queue, |position| position.queue)
    }
}
