//! The exact bytes that one operand covers.

use corral_core::backend::Region;

/// Runs of bytes: a plain range, the rows of a pitched copy, or the columns of a batch of matrices.
#[derive(Clone, Debug)]
pub(crate) enum Footprint {
    /// `first`, repeated along two axes.
    Strided { first: Region, axes: [Axis; 2] },
    /// Runs in rising order.
    Listed(Vec<Region>),
}

/// `count` repeats, `step` bytes apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub count: usize,
    pub step: usize,
}

impl Axis {
    pub const ONCE: Self = Self { count: 1, step: 0 };
}

impl From<Region> for Footprint {
    fn from(first: Region) -> Self {
        Self::Strided { first, axes: [Axis::ONCE; 2] }
    }
}

impl Footprint {
    /// Folds repeats that touch into one longer run, so that packed operands cost one lookup.
    pub fn strided(mut first: Region, mut axes: [Axis; 2]) -> Self {
        axes.sort_by_key(|axis| axis.step);
        for axis in &mut axes {
            if axis.step <= first.len {
                first.len += (axis.count - 1) * axis.step;
                *axis = Axis::ONCE;
            }
        }
        Self::Strided { first, axes }
    }

    pub fn run_count(&self) -> usize {
        match self {
            Self::Strided { axes: [inner, outer], .. } => inner.count * outer.count,
            Self::Listed(runs) => runs.len(),
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = Region> {
        (0..self.run_count()).map(move |index| match self {
            Self::Strided { first, axes: [inner, outer] } => {
                let offset = index % inner.count * inner.step + index / inner.count * outer.step;
                Region::new(first.address + offset as u64, first.len)
            }
            Self::Listed(runs) => runs[index],
        })
    }

    /// The smallest range that holds every run.
    pub fn get_bounding_region(&self) -> Region {
        match self {
            Self::Strided { first, axes } => {
                let extent: usize = axes.iter().map(|axis| (axis.count - 1) * axis.step).sum();
                Region::new(first.address, first.len + extent)
            }
            Self::Listed(runs) => match (runs.first(), runs.last()) {
                (Some(first), Some(last)) => make_region(first.address, last.end()),
                _ => Region::default(),
            },
        }
    }

    pub fn bytes(&self) -> usize {
        self.runs().map(|run| run.len).sum()
    }

    /// The lowest run of bytes that both cover.
    pub fn find_intersection(&self, other: &Self) -> Option<Region> {
        let [mut left, mut right] = [self, other].map(|footprint| {
            let mut runs: Vec<_> = footprint.runs().collect();
            runs.sort_unstable_by_key(|run| run.address);
            runs.into_iter().peekable()
        });
        loop {
            let a = *left.peek()?;
            let b = *right.peek()?;
            if a.overlaps(&b) {
                return Some(make_region(a.address.max(b.address), a.end().min(b.end())));
            }
            if a.end() <= b.end() { &mut left } else { &mut right }.next();
        }
    }
}

pub(crate) fn make_region(start: u64, end: u64) -> Region {
    Region::new(start, (end - start) as usize)
}

pub(crate) fn contains(outer: Region, inner: Region) -> bool {
    inner.address.checked_sub(outer.address).is_some_and(|offset| {
        offset <= outer.len as u64 && inner.len as u64 <= outer.len as u64 - offset
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strided_rows(address: u64, len: usize, count: usize, step: usize) -> Footprint {
        Footprint::strided(Region::new(address, len), [Axis { count, step }, Axis::ONCE])
    }

    #[test]
    fn packed_and_broadcast_axes_fold_into_one_run() {
        let axes = [Axis { count: 4, step: 8 }, Axis { count: 9, step: 0 }];
        let runs: Vec<_> = Footprint::strided(Region::new(100, 8), axes).runs().collect();
        assert_eq!(runs, [Region::new(100, 32)]);
    }

    #[test]
    fn interleaved_rows_intersect_only_where_they_share_bytes() {
        assert_eq!(strided_rows(0, 4, 10, 8).get_bounding_region(), Region::new(0, 76));
        assert_eq!(strided_rows(0, 4, 10, 8).find_intersection(&strided_rows(4, 4, 10, 8)), None);
        assert_eq!(
            strided_rows(0, 4, 10, 8).find_intersection(&strided_rows(12, 5, 3, 8)),
            Some(Region::new(16, 1))
        );
    }
}
