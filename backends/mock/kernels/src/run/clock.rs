//! The order that barriers and wave operations put a block's threads in.

use super::wave::lanes;

/// A logical clock that advances at each synchronisation. Each time that it keeps orders the
/// accesses stamped before it.
pub(super) struct Clock {
    pub wave_width: u32,
    pub now: u64,
    pub block_start: u64,
    pub barrier: u64,
    waves: Vec<u64>,
    /// For each thread, a time for each lane of its wave. Empty until part of a wave synchronises.
    pairs: Vec<u64>,
}

impl Clock {
    pub fn new(threads: u32, wave_width: u32) -> Self {
        let waves = vec![0; threads.div_ceil(wave_width) as usize];
        Self { wave_width, now: 0, block_start: 0, barrier: 0, waves, pairs: Vec::new() }
    }

    pub fn advance(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    pub fn begin_block(&mut self) {
        self.pass_barrier();
        self.block_start = self.barrier;
    }

    pub fn pass_barrier(&mut self) {
        self.barrier = self.advance();
    }

    /// The lanes of `group` have met. It is `whole` if no other lane of the wave is still running.
    pub fn meet(&mut self, wave: usize, group: u64, whole: bool) {
        let now = self.advance();
        if whole {
            self.waves[wave] = now;
            return;
        }
        let width = self.wave_width as usize;
        self.pairs.resize(self.waves.len() * width * width, 0);
        let row = |lane: usize| (wave * width + lane) * width..(wave * width + lane + 1) * width;
        let mut known = [0; 64];
        for lane in lanes(group) {
            known.iter_mut().zip(&self.pairs[row(lane)]).for_each(|(a, &b)| *a = b.max(*a));
            known[lane] = now;
        }
        lanes(group).for_each(|lane| self.pairs[row(lane)].copy_from_slice(&known[..width]));
    }

    pub fn wave_of(&self, thread: u32) -> u32 {
        thread >> self.wave_width.trailing_zeros()
    }

    /// When `thread` last met `other`, which is in its wave.
    pub fn met(&self, thread: u32, other: u32) -> u64 {
        let pair = thread * self.wave_width + (other & (self.wave_width - 1));
        let pair = self.pairs.get(pair as usize).copied();
        self.waves[self.wave_of(thread) as usize].max(pair.unwrap_or(0))
    }

    /// Whether what `other` did at `time` comes before what `thread` does now.
    #[inline]
    pub fn orders(&self, time: u64, other: u32, thread: u32) -> bool {
        time < self.barrier
            || other == thread
            || (other ^ thread) < self.wave_width && time < self.met(thread, other)
    }

    /// `time`, counted from the start of the block.
    pub fn in_block(&self, time: u64) -> u32 {
        (time - self.block_start).try_into().unwrap_or(u32::MAX)
    }
}
