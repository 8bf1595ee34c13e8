//! Shuffles and votes: which lanes of a wave meet, and what each of them gets.

use super::abi::WaveOp;

/// One lane's part in a wave operation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exchange {
    pub op: WaveOp,
    /// The lanes that must take part. Zero means whichever come here, as in HIP's `__shfl`.
    pub mask: u64,
    pub value: u64,
    /// The lane that a shuffle reads.
    pub lane: u32,
    pub line: u32,
}

pub(super) struct Wave {
    /// Lanes that have not ended.
    pub live: u64,
    /// Lanes that wait in an exchange.
    pub waiting: u64,
    /// Lanes that wait at a barrier.
    pub parked: u64,
    pub exchanges: [Exchange; 64],
}

impl Wave {
    pub fn new() -> Self {
        let none = Exchange { op: WaveOp::Ballot, mask: 0, value: 0, lane: 0, line: 0 };
        Self { live: 0, waiting: 0, parked: 0, exchanges: [none; 64] }
    }

    /// Takes a group of waiting lanes whose exchange can happen now.
    pub fn take_group(&mut self) -> Option<u64> {
        let mut unseen = self.waiting;
        let mut earliest: Option<(u32, u64)> = None;
        while let Some(first) = lanes(unseen).next() {
            let Exchange { op, mask, line, .. } = self.exchanges[first];
            let group = self.select(unseen, |other| {
                other.op == op && other.mask == mask && (mask != 0 || other.line == line)
            });
            unseen &= !group;
            if mask != 0 && mask & self.live == group {
                self.waiting &= !group;
                return Some(group);
            }
            if mask == 0 && earliest.is_none_or(|(earliest, _)| line < earliest) {
                earliest = Some((line, group));
            }
        }
        // Without a mask, lanes go once no more can join them. Those earliest in the source go
        // first, so that a branch catches up with the lanes that wait after it.
        let (_, group) = earliest.filter(|_| self.waiting | self.parked == self.live)?;
        self.waiting &= !group;
        Some(group)
    }

    /// Each lane of `group`, with what it gets. A shuffle from outside the group gives zero.
    pub fn results(&self, group: u64) -> impl Iterator<Item = (usize, u64)> {
        let mut ballot = None;
        lanes(group).map(move |lane| {
            let own = &self.exchanges[lane];
            let source = own.lane as usize % 64;
            let result = match own.op {
                WaveOp::Shuffle if group >> source & 1 == 0 => 0,
                WaveOp::Shuffle => self.exchanges[source].value,
                WaveOp::Ballot => {
                    *ballot.get_or_insert_with(|| self.select(group, |e| e.value != 0))
                }
                WaveOp::Match => self.select(group, |other| other.value == own.value),
            };
            (lane, result)
        })
    }

    fn select(&self, among: u64, keep: impl Fn(&Exchange) -> bool) -> u64 {
        lanes(among)
            .filter(|&lane| keep(&self.exchanges[lane]))
            .fold(0, |set, lane| set | 1 << lane)
    }
}

/// The set bits of `mask`, lowest first.
pub(super) fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
