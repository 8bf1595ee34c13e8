//! Checks that the GEMMs of a list can run concurrently: no output may overlap any other operand.

use std::ops::Range;

use super::operands::Operand;
use crate::basics::Result;

/// An operand, and whether it is an output.
type ListedOperand<'a> = (&'a Operand, bool);

/// Blocks of one large matrix interleave, so comparing all that share an address range would be
/// quadratic. They are first clustered by their byte range modulo the pitch.
pub(super) fn check_no_overlap(mut operands: Vec<ListedOperand<'_>>) -> Result<()> {
    let addresses =
        |(operand, _): &ListedOperand<'_>| operand.span.address()..operand.span.region().end();
    for_each_cluster(&mut operands, addresses, |cluster| {
        let pitches = cluster.iter().flat_map(|(operand, _)| {
            [operand.leading, operand.stride].map(|n| n * operand.dtype.size())
        });
        let pitch = pitches.fold(0, gcd).max(1) as u64;
        let base = cluster[0].0.span.address();
        let columns = |(operand, _): &ListedOperand<'_>| {
            let start = (operand.span.address() - base) % pitch;
            start..start + (operand.row_count * operand.dtype.size()) as u64
        };
        if cluster.iter().any(|operand| columns(operand).end > pitch) {
            return check_cluster(cluster);
        }
        for_each_cluster(cluster, columns, check_cluster)
    })
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Visits each group of operands whose ranges overlap, directly or through others.
fn for_each_cluster<'a>(
    mut rest: &mut [ListedOperand<'a>],
    range: impl Fn(&ListedOperand<'a>) -> Range<u64>,
    mut visit: impl FnMut(&mut [ListedOperand<'a>]) -> Result<()>,
) -> Result<()> {
    rest.sort_unstable_by_key(|operand| range(operand).start);
    while let Some(mut end) = rest.first().map(|first| range(first).end) {
        let extends_cluster = |next: &Range<u64>| {
            next.start < end && {
                end = end.max(next.end);
                true
            }
        };
        let len = 1 + rest[1..].iter().map(&range).take_while(extends_cluster).count();
        let (cluster, later) = rest.split_at_mut(len);
        visit(cluster)?;
        rest = later;
    }
    Ok(())
}

/// Sweeps by ascending address, keeping the inputs and outputs that extend to the current address.
fn check_cluster(operands: &mut [ListedOperand<'_>]) -> Result<()> {
    operands.sort_unstable_by_key(|(operand, _)| operand.span.address());
    let mut active: [Vec<&Operand>; 2] = Default::default();
    for &mut (operand, is_output) in operands {
        let is_active = |other: &&Operand| other.span.region().end() > operand.span.address();
        active[1].retain(is_active);
        if is_output {
            active[0].retain(is_active);
            operand.check_no_overlap(active.iter().flatten().copied())?;
        } else {
            active[1].iter().try_for_each(|output| output.check_no_overlap([operand]))?;
        }
        active[usize::from(is_output)].push(operand);
    }
    Ok(())
}
