//! Checks that the calls of one group are consistent.

use std::collections::BTreeMap;
use std::ops::Range;

use super::group::{Call, RankCalls};
use crate::backend::collective::Op;
use crate::basics::{Access, Result, ensure, error};
use crate::engine::Span;

/// Fails unless the `local` ranks make the same collectives, and receive what they send each other.
pub(super) fn check_ranks_match(calls_by_rank: &[RankCalls], local: Range<usize>) -> Result<()> {
    let mut collectives = vec![Vec::new(); local.len()];
    let mut links = BTreeMap::<_, [Vec<&Call>; 2]>::new();
    for &RankCalls { member, rank, ref calls, .. } in calls_by_rank {
        for call in calls {
            match call.op {
                Op::Send(to) => links.entry((rank, to)).or_default()[0].push(call),
                Op::Receive(from) => links.entry((from, rank)).or_default()[1].push(call),
                _ => collectives[member].push(call),
            }
        }
    }
    for (rank, calls) in local.clone().zip(&collectives).skip(1) {
        check_calls_match((local.start, &collectives[0]), (rank, calls), |a, b| a == b)?;
    }
    links.retain(|(from, to), _| local.contains(from) && local.contains(to));
    links.iter().try_for_each(|(&(from, to), [sends, receives])| {
        check_calls_match((from, sends), (to, receives), |_, _| true)
    })
}

fn check_calls_match(
    (rank, calls): (usize, &[&Call]),
    (other_rank, others): (usize, &[&Call]),
    ops_match: impl Fn(Op, Op) -> bool,
) -> Result<()> {
    let is_match = |(a, b): (&&Call, &&Call)| {
        ops_match(a.op, b.op) && (a.dtype, a.count) == (b.dtype, b.count)
    };
    let match_count = calls.iter().zip(others).take_while(|pair| is_match(*pair)).count();
    let describe = |calls: &[&Call]| match calls.get(match_count) {
        Some(Call { op, count, dtype, site, .. }) => format!("{op} of {count} {dtype} at {site}"),
        None => "nothing to match it".into(),
    };
    ensure!(
        match_count == calls.len().max(others.len()),
        InvalidArgument,
        "the ranks of a group disagree: rank {rank} has {}, and rank {other_rank} has {}",
        describe(calls),
        describe(others)
    );
    Ok(())
}

/// Fails if one of a rank's calls writes what another touches.
pub(super) fn check_no_overlap(rank_calls: &RankCalls) -> Result<()> {
    let mut touched = Vec::new();
    for call in rank_calls.calls.iter().filter(|call| call.count > 0) {
        if call.is_in_place() {
            let whole = call.uses().map(|used| used.span).max_by_key(|span| span.len);
            touched.extend(whole.map(|span| (span, Access::Write, call)));
        } else {
            touched.extend(call.uses().map(|used| (used.span, used.access, call)));
        }
    }
    touched.sort_unstable_by_key(|(span, ..)| span.address());
    // The use and the write that reach furthest so far.
    let mut furthest_use: Option<(&Span, &Call)> = None;
    let mut furthest_write = None;
    for (span, access, call) in touched {
        let conflicting = if access == Access::Write { furthest_use } else { furthest_write };
        if let Some((other, other_call)) =
            conflicting.filter(|(other, _)| other.region().overlaps(&span.region()))
        {
            return Err(error!(
                InvalidArgument,
                "the calls of a group run side by side, but on rank {} the {} at {} uses {other}, \
                 the {} at {} uses {span}, and one of them writes",
                rank_calls.rank,
                other_call.op,
                other_call.site,
                call.op,
                call.site
            ));
        }
        let reaches_further = |furthest: Option<(&Span, _)>| {
            furthest.is_none_or(|(other, _)| other.region().end() < span.region().end())
        };
        if reaches_further(furthest_use) {
            furthest_use = Some((span, call));
        }
        if access == Access::Write && reaches_further(furthest_write) {
            furthest_write = Some((span, call));
        }
    }
    Ok(())
}
