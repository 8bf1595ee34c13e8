//! Warp instructions, barriers and special registers. A warp has 32 lanes on every backend.

use super::{format_predicates, format_statement, require_compute_capability};
use crate::cases::dialect::table::{Table, Thread};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: warp_instructions);
}

type Reference = fn(Thread<'_, u32>) -> u32;

fn get_warp<'a>(thread: Thread<'a, u32>) -> &'a [u32] {
    &thread.block[thread.t / 32 * 32..][..32]
}

/// Returns the mask of the lanes whose `a` passes `test`.
fn collect_lanes(thread: Thread<'_, u32>, test: impl Fn(u32) -> bool) -> u32 {
    get_warp(thread).iter().rfold(0, |mask, &value| mask << 1 | u32::from(test(value)))
}

fn warp_instructions(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    // Three warps leave half of a wave of 64 empty.
    let mut table = Table::<u32>::new("").with_threads([8, 6, 2]);
    add_shuffles(&mut table);
    let rows: [(&str, Reference); 24] = [
        ("mov.u32 %0, %%laneid;", |x| x.t as u32 % 32),
        ("mov.u32 %0, %%lanemask_eq;", |x| 1 << (x.t % 32)),
        ("mov.u32 %0, %%lanemask_lt;", |x| (0..x.t % 32).map(|lane| 1 << lane).sum()),
        ("mov.u32 %0, %%lanemask_le;", |x| (0..=x.t % 32).map(|lane| 1 << lane).sum()),
        ("mov.u32 %0, %%lanemask_ge;", |x| (x.t % 32..32).map(|lane| 1 << lane).sum()),
        ("mov.u32 %0, %%lanemask_gt;", |x| (x.t % 32 + 1..32).map(|lane| 1 << lane).sum()),
        ("mov.u32 %0, %%tid.y;", |x| x.t as u32 / 8 % 6),
        ("mov.u32 %0, %%ntid.z;", |_| 2),
        ("mov.u32 %0, %%ctaid.y;", |_| 0),
        ("mov.u32 %0, %%nctaid.x;", |_| 2048u32.div_ceil(96)),
        ("mov.u32 %0, WARP_SZ;", |_| 32),
        ("bar.warp.sync -1; activemask.b32 %0;", |_| u32::MAX),
        ("match.any.sync.b32 %0, %2, -1;", |x| collect_lanes(x, |value| value % 4 == x.a % 4)),
        ("{ .reg .b64 x; mov.b64 x, {%1, %1}; match.any.sync.b64 %0, x, -1; }", |x| {
            collect_lanes(x, |value| value == x.a)
        }),
        ("redux.sync.add.s32 %0, %1, -1;", |x| {
            get_warp(x).iter().fold(0, |sum, &value| value.wrapping_add(sum))
        }),
        ("redux.sync.min.s32 %0, %1, -1;", |x| {
            get_warp(x).iter().fold(i32::MAX, |min, &value| min.min(value as i32)) as u32
        }),
        ("redux.sync.max.u32 %0, %1, -1;", |x| {
            get_warp(x).iter().fold(0, |max, &value| value.max(max))
        }),
        ("redux.sync.and.b32 %0, %1, -1;", |x| {
            get_warp(x).iter().fold(!0, |all, value| all & value)
        }),
        ("redux.sync.or.b32 %0, %2, -1;", |x| {
            get_warp(x).iter().fold(0, |any, value| any | value & 3)
        }),
        ("redux.sync.xor.b32 %0, %1, -1;", |x| {
            get_warp(x).iter().fold(0, |parity, value| parity ^ value)
        }),
        ("{ .reg .pred p; setp.eq.u32 p, %2, 1; vote.sync.ballot.b32 %0, !p, -1; }", |x| {
            collect_lanes(x, |value| value % 4 != 1)
        }),
        (
            "{ .reg .pred p; elect.sync _|p, -1; vote.sync.ballot.b32 %0, p, -1; popc.b32 %0, %0; }",
            |_| 1,
        ),
        ("{ .reg .pred p; setp.eq.u32 p, %2, 1; bar.red.popc.u32 %0, 0, p; }", |x| {
            x.block.iter().filter(|&value| value % 4 == 1).count() as u32
        }),
        (
            "{ .reg .u64 x, y; mov.u64 x, %%clock64; nanosleep.u32 20; mov.u64 y, %%clock64; set.le.u32.u64 %0, x, y; }",
            |_| u32::MAX,
        ),
    ];
    for (code, reference) in rows {
        table.add_exact(format_statement(code, "rrr", &["a", "a % 4"]), reference);
    }

    // The vote is true in all of warp 0, in half of warp 1, and in none of warp 2.
    let votes: [(&str, [u32; 3]); 6] = [
        ("vote.sync.all.pred p, p, -1;", [1, 0, 0]),
        ("vote.sync.any.pred p, p, -1;", [1, 1, 0]),
        ("vote.sync.uni.pred p, p, -1;", [1, 0, 1]),
        (
            "selp.u32 %0, 1, 0, p; match.all.sync.b32 %0|p, %0, -1; setp.eq.u32 q, %0, -1;",
            [3, 0, 3],
        ),
        ("barrier.red.or.aligned.pred p, 1, p;", [1; 3]),
        ("bar.cta.red.and.pred p, 0, p;", [0; 3]),
    ];
    for (code, results) in votes {
        let code = format_predicates(&format!("setp.lt.u32 p, %1, 48; {code}"));
        table.add_exact(format_statement(&code, "rr", &["t"]), move |x| results[x.t / 32]);
    }
    let partial = format_statement("redux.sync.max.u32 %0, %1, 0x55555555;", "rr", &["a"]);
    table.add_exact(format!("t % 2 ? 0 : {partial}"), |x| {
        get_warp(x).iter().step_by(2).fold(0, |max, &value| value.max(max))
            * u32::from(x.t % 2 == 0)
    });
    for barrier in ["bar.sync 0;", "barrier.cta.sync.aligned 3;"] {
        let expression = format!(
            "[&] {{ __shared__ T values[96]; values[t] = a; asm volatile(\"{barrier}\" ::: \"memory\"); \
             return values[95 - t]; }}()"
        );
        table.add_exact(expression, |x| x.block[95 - x.t]);
    }
    table.run(cx)
}

fn add_shuffles(table: &mut Table<u32>) {
    for width in [32, 8] {
        for mode in ["up", "down", "bfly", "idx"] {
            let control = (32 - width) << 8 | if mode == "up" { 0 } else { 31 };
            let code = format!(
                "{{ .reg .pred p; shfl.sync.{mode}.b32 %0|p, %1, %2, {control}, 0xffffffff; @!p not.b32 %0, %0; }}"
            );
            table.add_exact(format_statement(&code, "rrr", &["a", "b"]), move |x| {
                let lane = x.t % 32;
                let start = lane / width * width;
                let operand = x.b as usize % 32;
                let source = match mode {
                    "up" => lane.checked_sub(operand).filter(|&source| source >= start),
                    "down" => Some(lane + operand),
                    "bfly" => Some(lane ^ operand),
                    _ => Some(start + operand % width),
                };
                source
                    .filter(|&source| source < start + width)
                    .map_or(!x.a, |source| get_warp(x)[source])
            });
        }
    }
}
