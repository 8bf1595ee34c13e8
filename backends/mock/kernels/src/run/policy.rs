//! Decides whether a violation stops the kernel, is a warning, or is accepted.

use super::access::Violation;
use super::signals::shielded;
use crate::{FaultKind, Launch};

/// A worker keeps no more warnings than this from one launch.
const MAX_WARNINGS: usize = 16;

pub(super) struct Policy<'a> {
    launch: &'a Launch<'a>,
    /// The running block's place in the grid.
    pub block: u64,
    /// With their blocks. There is one for each kind and pair of places in the code.
    pub warnings: Vec<(u64, Violation)>,
    /// The first load of global memory that nothing wrote. The kernel goes on, since another block
    /// may yet write there and show the real fault to be a race.
    pub unwritten: Option<(u64, Violation)>,
}

impl<'a> Policy<'a> {
    pub fn new(launch: &'a Launch<'a>) -> Self {
        Self { launch, block: 0, warnings: Vec::new(), unwritten: None }
    }

    #[inline]
    pub fn accepts(&self, kind: FaultKind) -> bool {
        self.launch.accepted.contains(&kind)
    }

    #[cold]
    pub fn judge(&mut self, violation: Violation) -> Result<(), Violation> {
        if self.accepts(violation.kind()) {
            return Ok(());
        }
        if self.launch.is_strict || !violation.is_warning() {
            return Err(violation);
        }
        let identity = violation.identity();
        if self.warnings.len() < MAX_WARNINGS
            && self.warnings.iter().all(|(_, known)| known.identity() != identity)
        {
            shielded(|| self.warnings.push((self.block, violation)));
        }
        Ok(())
    }
}
