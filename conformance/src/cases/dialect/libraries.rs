//! Cooperative groups, CUB, cuRAND, and the standard headers.

use super::Binary;
use super::table::Table;
use super::waves::{add_shuffles, ballot, get_segment, sum};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: cooperative_groups, cub, cub_sorts, standard_headers, cpp20_headers, random_numbers, complex_numbers);
}

fn cooperative_groups(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new(
        "#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cuda_pipeline.h>
        namespace cg = cooperative_groups;
        #define BLOCK cg::this_thread_block()
        #define TILE(size) cg::tiled_partition<size>(BLOCK)",
    )
    .with_threads([16, 4, 2]);
    table.add_exact("BLOCK.thread_rank() + 1000 * BLOCK.size()", |x| x.t as u32 + 128_000);
    table
        .add_exact("cg::this_grid().thread_rank() == i && cg::this_grid().size() == count", |_| {
            1u8
        });
    for width in [4, 32] {
        let tile = format!("TILE({width})");
        add_shuffles(&mut table, width, |suffix, operand| {
            format!("{tile}.shfl{suffix}(a, {operand})")
        });
        table.add_exact(format!("{tile}.thread_rank() + 100 * {tile}.meta_group_rank() + 10000 * {tile}.meta_group_size()"), move |x| {
            (x.t % width + 100 * (x.t / width) + 10000 * (128 / width)) as u32
        });
        table.add_exact(format!("Word({tile}.ballot(a & 1))"), move |x| {
            ballot(get_segment(x, width), |a| a % 2 == 1)
        });
        table.add_exact(format!("Word({tile}.match_any(a % 3))"), move |x| {
            ballot(get_segment(x, width), |a| a % 3 == x.a % 3)
        });
        table.add_exact(format!("{tile}.any(a % 9 == 1) + 2 * {tile}.all(a % 9 != 1)"), move |x| {
            if get_segment(x, width).iter().any(|a| a % 9 == 1) { 1 } else { 2 }
        });
        let folds: [(&str, Binary<u32>); 6] = [
            ("plus", u32::wrapping_add),
            ("less", u32::min),
            ("greater", u32::max),
            ("bit_and", |a, b| a & b),
            ("bit_or", |a, b| a | b),
            ("bit_xor", |a, b| a ^ b),
        ];
        for (name, fold) in folds {
            table.add_exact_where(format!("cg::reduce({tile}, a, cg::{name}<T>())"), move |x| {
                get_segment(x, width).iter().copied().reduce(fold)
            });
        }
        table.add_exact(format!("cg::inclusive_scan({tile}, a)"), move |x| {
            sum(&get_segment(x, width)[..=x.t % width])
        });
        table.add_exact(format!("cg::exclusive_scan({tile}, a)"), move |x| {
            sum(&get_segment(x, width)[..x.t % width])
        });
    }
    table.add_exact(
        "cg::invoke_one_broadcast(TILE(4), [&](T extra) { return a + extra; }, 1)",
        |x| get_segment(x, 4)[0].wrapping_add(1),
    );
    table.add_exact("[&] { int are_equal; T mask = TILE(4).match_all(a % 2, are_equal); return mask + 100 * !!are_equal; }()", |x| {
        if get_segment(x, 4).iter().all(|a| a % 2 == x.a % 2) { 115 } else { 0 }
    });
    for (partition, labels) in [("labeled", 3), ("binary", 2)] {
        table.add_exact(
            format!(
                "cg::reduce(cg::{partition}_partition(TILE(32), a % {labels}), a, cg::plus<T>())"
            ),
            move |x| {
                sum(&Vec::from_iter(
                    get_segment(x, 32).iter().copied().filter(|a| a % labels == x.a % labels),
                ))
            },
        );
    }
    table.add_exact("[&] { if (t % 2) return true; auto active = cg::coalesced_threads(); return active.thread_rank() < active.size() && active.size() <= 16; }()", |_| 1u8);
    table.add_exact("[&] { __shared__ Word all[384]; cg::memcpy_async(BLOCK, all, in + 3 * (i - t), sizeof all); cg::wait(BLOCK); return all[381 - 3 * t]; }()", |x| x.block[127 - x.t]);
    table.add_exact(
        "[&] { __shared__ Word all[128]; __pipeline_memcpy_async(all + t, in + 3 * i, 8); __pipeline_commit(); __pipeline_wait_prior(0); BLOCK.sync(); return all[127 - t]; }()",
        |x| x.block[127 - x.t],
    );
    table.run(cx)
}

/// `WITH(Algorithm) statements THEN(value)` runs `statements` with `primitive`, an `Algorithm`.
const CUB: &str = "#include <cub/cub.cuh>
    #define WITH(...) [&] { typedef __VA_ARGS__ P; __shared__ typename P::TempStorage storage; P primitive(storage); T result = 0, total = 0;
    #define THEN(...) __syncthreads(); return __VA_ARGS__; }()";

fn cub(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new(CUB).with_threads([96, 1, 1]);
    let if_first_lane = |t: usize, width: usize, value| t.is_multiple_of(width).then_some(value);
    for width in [8, 32] {
        let reduce = format!("WITH(cub::WarpReduce<T, {width}>)");
        let scan = format!("WITH(cub::WarpScan<T, {width}>)");
        table.add_exact_where(
            format!("{reduce} result = primitive.Sum(a); THEN(result)"),
            move |x| if_first_lane(x.t, width, sum(get_segment(x, width))),
        );
        table.add_exact_where(
            format!("{reduce} result = primitive.Reduce(a, cub::Min(), 5); THEN(result)"),
            move |x| if_first_lane(x.t, width, *get_segment(x, width)[..5].iter().min()?),
        );
        table.add_exact(
            format!("{scan} primitive.InclusiveSum(a, result); THEN(result)"),
            move |x| sum(&get_segment(x, width)[..=x.t % width]),
        );
        table.add_exact(
            format!("{scan} primitive.ExclusiveSum(a, result, total); THEN(total - result)"),
            move |x| sum(&get_segment(x, width)[x.t % width..]),
        );
    }
    let reduce = "WITH(cub::BlockReduce<T, 96>)";
    let scan = "WITH(hipcub::BlockScan<T, 96>)";
    table.add_exact_where(format!("{reduce} result = primitive.Sum(a); THEN(result)"), move |x| {
        if_first_lane(x.t, 96, sum(x.block))
    });
    table.add_exact_where(
        format!("{reduce} result = primitive.Reduce(a, cub::Max(), 70); THEN(result)"),
        move |x| if_first_lane(x.t, 96, *x.block[..70].iter().max()?),
    );
    table.add_exact_where(
        format!("{reduce} T two[] = {{a, 1}}; result = primitive.Sum(two); THEN(result)"),
        move |x| if_first_lane(x.t, 96, sum(x.block).wrapping_add(96)),
    );
    table.add_exact_where("WITH(cub::BlockReduce<cub::KeyValuePair<int, T>, 96>) result = primitive.Reduce({int(t), a}, cub::ArgMax()).key; THEN(result)", move |x| {
        if_first_lane(x.t, 96, x.block.iter().position(|a| Some(a) == x.block.iter().max())? as u32)
    });
    table.add_exact(format!("{scan} primitive.InclusiveSum(a, result); THEN(result)"), |x| {
        sum(&x.block[..=x.t])
    });
    table.add_exact(
        format!("{scan} primitive.ExclusiveSum(a, result, total); THEN(total - result)"),
        |x| sum(&x.block[x.t..]),
    );
    table.add_exact_where(
        format!("{scan} primitive.ExclusiveScan(a, result, 9, cub::Max()); THEN(result)"),
        |x| x.block[..x.t].iter().copied().chain([9]).max(),
    );
    table.add_exact(
        format!("{scan} T two[] = {{a, 1}}; primitive.ExclusiveSum(two, two); THEN(two[1])"),
        |x| sum(&x.block[..=x.t]).wrapping_add(x.t as u32),
    );
    table.add_exact(format!("{scan} auto prefix = [](T) {{ return 1000u; }}; primitive.InclusiveSum(a, result, prefix); THEN(result)"), |x| sum(&x.block[..=x.t]).wrapping_add(1000));
    table.add_exact("WITH(cub::BlockLoad<Word, 96, 3>) Word three[3]; primitive.Load(in + 3 * (i - t), three, 200, 7); THEN(three[1])", |x| if x.t < 67 { x.b } else { 7 });
    table.add_exact(
        "WITH(cub::BlockStore<T, 96, 2, cub::BLOCK_STORE_STRIPED>) __shared__ T all[192]; T two[] = {b, a}; primitive.Store(all, two); THEN(all[191 - t])",
        |x| x.block[95 - x.t],
    );
    table.add_exact_where(
        format!("{reduce} result = primitive.Reduce(a, cuda::maximum<>()); THEN(result)"),
        move |x| if_first_lane(x.t, 96, *x.block.iter().max()?),
    );
    table.add_exact_where(
        format!("{scan} primitive.ExclusiveScan(a, result, cuda::std::plus<>(), total); THEN(total - result)"),
        |x| (x.t > 0).then(|| sum(&x.block[x.t..])),
    );
    add_rearrangements(&mut table);
    table.run(cx)
}

/// Each thread has the two items `a` and `~a`.
fn list_items(block: &[u32]) -> Vec<u32> {
    block.iter().flat_map(|a| [*a, !a]).collect()
}

fn add_rearrangements(table: &mut Table<u32>) {
    let exchange = "WITH(cub::BlockExchange<T, 96, 2>) T two[] = {a, ~a};";
    table
        .add_exact(format!("{exchange} primitive.BlockedToStriped(two, two); THEN(two[1])"), |x| {
            list_items(x.block)[96 + x.t]
        });
    table.add_exact(
        format!("{exchange} primitive.StripedToBlocked(two, two); THEN(two[1])"),
        |x| {
            if x.t < 48 { x.block[2 * x.t + 1] } else { !x.block[2 * x.t + 1 - 96] }
        },
    );
    table.add_exact(
        format!("{exchange} int ranks[] = {{int(191 - t), int(t)}}; primitive.ScatterToStriped(two, two, ranks); THEN(two[1])"),
        |x| x.block[95 - x.t],
    );
    table.add_exact(
        "[&] { typedef cub::WarpLoad<Word, 3, cub::WARP_LOAD_STRIPED, 8> P; __shared__ P::TempStorage storage[12]; Word three[3];
        P(storage[t / 8]).Load(in + 3 * (i - t % 8), three); return t % 8 ? 0 : three[0]; }()",
        |x| if x.t % 8 == 0 { x.a } else { 0 },
    );
    let difference = "WITH(cub::BlockAdjacentDifference<T, 96>) T two[] = {a, ~a};";
    table.add_exact(
        format!("{difference} primitive.SubtractLeft(two, two, cuda::std::minus<>(), 7u); THEN(two[0] + 3 * two[1])"),
        |x| {
            let previous = x.t.checked_sub(1).map_or(7, |rank| !x.block[rank]);
            x.a.wrapping_sub(previous).wrapping_add((!x.a).wrapping_sub(x.a).wrapping_mul(3))
        },
    );
    table.add_exact(
        format!(
            "{difference} primitive.SubtractRight(two, two, cuda::std::minus<>()); THEN(two[1])"
        ),
        |x| (!x.a).wrapping_sub(x.block.get(x.t + 1).copied().unwrap_or(0)),
    );
    table.add_exact(
        "WITH(cub::BlockDiscontinuity<T, 96>) T two[] = {a, ~a}; int heads[2], tails[2];
        primitive.FlagHeadsAndTails(heads, tails, two, cuda::std::less<>()); THEN(heads[0] + 2 * tails[1])",
        |x| {
            u32::from(x.t == 0 || !x.block[x.t - 1] < x.a)
                + 2 * u32::from(x.t == 95 || !x.a < x.block[x.t + 1])
        },
    );
}

/// The index that the item at `rank` had before a stable sort by `get_key`.
fn find_source_index(items: &[u32], rank: usize, get_key: fn(u32) -> i64) -> u32 {
    let mut keys: Vec<_> = items.iter().map(|&item| get_key(item)).zip(0..).collect();
    keys.select_nth_unstable(rank).1.1
}

/// The values are the items' indices, so they show that each sort is stable.
fn cub_sorts(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new(CUB).with_threads([96, 1, 1]);
    let indices = "T values[] = {2 * t, 2 * t + 1};";
    table.add_exact(
        format!("WITH(cub::BlockRadixSort<float, 96, 2, T>) float keys[] = {{float(int(a % 9) - 4), -float(~a % 5)}}; {indices}
        primitive.SortDescending(keys, values); THEN(values[1])"),
        |x| {
            let keys = x.block.iter().flat_map(|a| [a % 9, 4 - !a % 5]);
            find_source_index(&Vec::from_iter(keys), 2 * x.t + 1, |key| -i64::from(key))
        },
    );
    table.add_exact(
        "WITH(cub::BlockRadixSort<int, 96, 2>) int keys[] = {int(a), int(~a)}; primitive.SortBlockedToStriped(keys); THEN(keys[1])",
        |x| {
            let items = list_items(x.block);
            items[find_source_index(&items, 96 + x.t, |key| (key as i32).into()) as usize]
        },
    );
    table.add_exact(
        format!("WITH(cub::BlockRadixSort<T, 96, 2, T>) T keys[] = {{a, ~a}}; {indices} primitive.Sort(keys, values, 4, 9); THEN(values[0])"),
        |x| find_source_index(&list_items(x.block), 2 * x.t, |key| (key >> 4 & 31).into()),
    );
    table.add_exact_where(
        format!(
            "WITH(cub::BlockMergeSort<T, 96, 2, T>) T keys[] = {{a, ~a}}; {indices}
        primitive.StableSort(keys, values, cuda::std::less<>(), 150, ~0u); THEN(values[1])"
        ),
        |x| {
            (x.t < 75)
                .then(|| find_source_index(&list_items(x.block)[..150], 2 * x.t + 1, i64::from))
        },
    );
    table.add_exact(
        "[&] { typedef cub::WarpMergeSort<T, 2, 8> P; __shared__ P::TempStorage storage[12]; T keys[] = {a, ~a};
        P(storage[t / 8]).Sort(keys, cuda::std::greater<>()); return keys[0]; }()",
        |x| {
            let items = list_items(get_segment(x, 8));
            items[find_source_index(&items, 2 * (x.t % 8), |key| -i64::from(key)) as usize]
        },
    );
    table.run(cx)
}

fn standard_headers(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new(include_str!("standard.h"));
    table.add_exact("std::numeric_limits<float>::max()", |_| f32::MAX);
    table.add_exact("cuda::std::numeric_limits<double>::lowest()", |_| f64::MIN);
    table.add_exact("-std::numeric_limits<float>::infinity()", |_| f32::NEG_INFINITY);
    table.add_exact("std::numeric_limits<float>::quiet_NaN()", |_| f32::NAN);
    table.add_exact(
        "float(std::numeric_limits<half>::max() * std::numeric_limits<half>::epsilon())",
        |_| 65504.0f32 / 1024.0,
    );
    table.add_exact("M_PI * M_SQRT1_2 + FLT_EPSILON", |_| {
        std::f64::consts::PI * std::f64::consts::FRAC_1_SQRT_2 + f64::from(f32::EPSILON)
    });
    table.add_exact("CUDART_PI_F", |_| std::f32::consts::PI);
    table.add_exact("std::clamp(a, std::min(b, c), std::max(b, c))", |x| {
        x.a.clamp(x.b.min(x.c), x.b.max(x.c))
    });
    table.add_exact("std::max({a, b, c})", |x| x.a.max(x.b).max(x.c));
    table.add_exact(
        "std::popcount(a) + 100 * std::countl_zero(a) + 10000 * std::countr_zero(a)",
        |x| x.a.count_ones() + 100 * x.a.leading_zeros() + 10000 * x.a.trailing_zeros(),
    );
    table.add_exact("std::rotl(a, b % 32) ^ std::bit_ceil(c >> 1)", |x| {
        x.a.rotate_left(x.b) ^ (x.c >> 1).next_power_of_two()
    });
    table.add_exact("std::gcd(6 * (a % 2 + 2), 27u) + std::lcm(4, 6)", |x| {
        if x.a % 2 == 0 { 15 } else { 21 }
    });
    table.add_exact("[&] { auto [x, y] = std::make_tuple(a, 0.5); T z; double w; std::tie(z, w) = std::tuple(x, y); return z + w; }()", |x| f64::from(x.a) + 0.5);
    table.add_exact("[&] { auto both = std::make_pair(a, b); std::swap(both.first, both.second); return both.first; }()", |x| x.b);
    table.add_exact("[&] { std::array<T, 3> all{a, b, c}; return std::accumulate(all.begin(), all.end(), 0u, std::bit_xor<>()) + std::get<1>(all); }()", |x| (x.a ^ x.b ^ x.c).wrapping_add(x.b));
    table.add_exact("[&] { T steps[] = {10, 20, 20, 30}; return std::upper_bound(steps, steps + 4, a % 40) - std::lower_bound(steps, steps + 4, 20u); }()", |x| {
        [10, 20, 20, 30].iter().filter(|step| **step <= x.a % 40).count() as i32 - 1
    });
    table.add_exact(
        "total(std::make_index_sequence<5>()) + strlen(\"four\") + offsetof(float4, z)",
        |_| 22,
    );
    table.add_exact("std::byteswap(a) + std::countl_one(b) + 100 * std::countr_one(b)", |x| {
        x.a.swap_bytes().wrapping_add(x.b.leading_ones() + 100 * x.b.trailing_ones())
    });
    table.add_exact("std::midpoint(int(a), int(b))", |x| {
        let [a, b] = [x.a, x.b].map(|word| i64::from(word as i32));
        (a + (b - a) / 2) as i32
    });
    table.add_exact("std::lerp(float(a % 99), float(b % 99), 0.25f)", |x| {
        (3 * (x.a % 99) + x.b % 99) as f32 / 4.0
    });
    table.add_exact(
        "[&] { T all[] = {a, b, c}; cuda::std::span whole(all); cuda::std::span<const T> tail = whole.subspan<1>();
        return tail.first(1).back() + tail.size_bytes(); }()",
        |x| x.b.wrapping_add(8),
    );
    table.add_exact(
        "[&] { cuda::std::optional<T> odd; if (a % 2) odd = a; return odd.value_or(b) + (odd == cuda::std::nullopt) + 2 * (odd > c); }()",
        |x| if x.a % 2 == 1 { x.a.wrapping_add(2 * u32::from(x.a > x.c)) } else { x.b.wrapping_add(1) },
    );
    table.add_exact(
        "[&] { int live = 0; { std::optional<Counted> first = Counted(&live), second = first; first.reset(); first = second;
        if (a % 2) second = std::nullopt; *result = live; } return *result + 10 * live; }()",
        |x| 2 - x.a % 2,
    );
    table.add_exact("std::apply(cuda::minimum<>(), std::make_tuple(a, b))", |x| x.a.min(x.b));
    table.add_exact(
        "[&] { T all[5]; std::iota(all, all + 5, a); std::reverse(all, all + 5);
        return all[1] + std::count_if(all, all + 5, [](T x) { return x % 2; }); }()",
        |x| x.a.wrapping_add(5 + x.a % 2),
    );
    table.add_exact("cuda::ceil_div(a, b % 99 + 1) ^ cuda::round_up(c >> 1, 48)", |x| {
        x.a.div_ceil(x.b % 99 + 1) ^ (x.c >> 1).next_multiple_of(48)
    });
    table.add_exact("cuda::ilog2(a | 1) + cuda::bit_reverse(b)", |x| {
        (x.a | 1).ilog2().wrapping_add(x.b.reverse_bits())
    });
    table.add_exact("cuda::bitfield_insert(a, cuda::bitfield_extract(b, 4, 8), 16, 8)", |x| {
        x.a & 0xff00_ffff | (x.b >> 4 & 0xff) << 16
    });
    table.add_exact(
        "(cudaGridDependencySynchronize(), cudaTriggerProgrammaticLaunchCompletion(), make_double4_32a(a, b, c, 0).z)",
        |x| f64::from(x.c),
    );
    table.run(cx)
}

fn cpp20_headers(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new(include_str!("standard_20.h")).with_option("-std=c++20");
    table.add_exact("((a <=> b) > 0) - ((a <=> b) < 0)", |x| x.a.cmp(&x.b) as i32);
    // In nvcc 13.0's device code, `<=>` takes NaN for equivalent to any number.
    table.add_exact_where("Version{a % 2, __uint_as_float(b)} <= Version{c % 2, 1}", |x| {
        let value = f32::from_bits(x.b);
        (!value.is_nan()).then(|| u8::from((x.a % 2, value) <= (x.c % 2, 1.0)))
    });
    table.add_exact("[&] { T all[] = {a, b, c}; return std::span(all).last<2>()[0]; }()", |x| x.b);
    table.add_exact("make_uint2(a, b) == make_uint2(a, c) && __half(1) != __half(2)", |x| {
        u8::from(x.b == x.c)
    });
    table.add_exact(
        "[&] { std::atomic_ref<Word> word(*result); word.store(a, std::memory_order::release); return word |= b; }()",
        |x| x.a | x.b,
    );
    table.run(cx)
}

fn random_numbers(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new(
        "#include <curand_kernel.h>
        #define MEAN(...) [&] { curandState s; curand_init(a, t, 0, &s); float sum = 0; for (int n = 0; n < 64; ++n) sum += __VA_ARGS__; return sum / 64; }()",
    );
    // Philox 4x32-10 with a zero key and counter, from Random123's kat_vectors.
    table.add_exact(
        "[] { curandStatePhilox4_32_10_t s; curand_init(0, 0, 0, &s); return curand4(&s).w; }()",
        |_| 0x9b00_dbd8u32,
    );
    table.add_exact("[&] { curandState s, u; curand_init(a, 1, 0, &s), curand_init(a, 1, 1, &u); return curand(&s), curand(&s) == curand(&u); }()", |_| 1u8);
    // Each bound is seven standard deviations.
    table.add_approximate::<f32>("MEAN(curand_uniform(&s))", (0.0, 0.26), |_| Some(0.5));
    table.add_approximate::<f32>("MEAN(fabsf(curand_normal(&s)))", (0.0, 0.53), |_| Some(0.8));
    table.run(cx)
}

fn complex_numbers(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new(
        "#include <cuComplex.h>
        #include <cuda/std/complex>
        #define X (a % 100 + 1.0)
        #define Y (b % 100 - 50.0)",
    );
    let make_parts = |a: u32, b: u32| (f64::from(a % 100) + 1.0, f64::from(b % 100) - 50.0);
    let tolerance = (1e-5, 1e-4);
    let rows: [(&str, Binary<f64>); 6] = [
        ("cuCimagf(cuCmulf(make_cuFloatComplex(X, Y), cuConjf(make_cuComplex(2, 3))))", |x, y| {
            2.0 * y - 3.0 * x
        }),
        (
            "cuCreal(cuCdiv(cuCsub(make_cuDoubleComplex(X, Y), make_cuDoubleComplex(1, 0)), make_cuDoubleComplex(0, 2)))",
            |_, y| y / 2.0,
        ),
        ("cuCabsf(cuCaddf(make_cuFloatComplex(X, 0), make_cuFloatComplex(0, Y)))", f64::hypot),
        ("(cuda::std::complex<float>(X, Y) / cuda::std::complex<float>(1, 1)).imag()", |x, y| {
            (y - x) / 2.0
        }),
        ("cuda::std::exp(cuda::std::log(cuda::std::complex<float>(X, Y))).real()", |x, _| x),
        ("cuda::std::norm(cuda::std::sqrt(cuda::std::complex<double>(X, Y)))", f64::hypot),
    ];
    for (expression, oracle) in rows {
        table.add_approximate::<f32>(expression, tolerance, move |x| {
            Some(make_parts(x.a, x.b)).map(|(x, y)| oracle(x, y))
        });
    }
    table.run(cx)
}
