//! Loads, stores, atomics, asynchronous copies and address conversions.

use corral_core::{Source, f16};

use super::{format_statement, require_compute_capability};
use crate::cases::dialect::table::Table;
use crate::cases::dialect::values::Value;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: memory_accesses, shared_addresses_and_copies, release_and_acquire);
}

/// Takes the operands `a`, `b` and `c`.
type Reference = fn([u64; 3]) -> u64;

/// Takes the value in memory, and the operand of an atomic.
type Update<T> = fn(T, T) -> T;

const LOW: u64 = 0xffff_ffff;

/// `%1` is the address of `a`, `%2` that of the result, which starts as `a`, `%3` is `b`, and `%4`
/// and `%5` are the low halves of `b` and `c`.
fn format_access(code: &str) -> String {
    let code = format!("{{ .reg .b32 x, y; .reg .b64 z; mov.b64 %0, 0; {code} }}");
    let statement = format_statement(&code, "llllrr", &["in + 3 * i", "result", "b", "b", "c"]);
    format!("(*result = a, {})", statement.replace("); return d;", " : \"memory\"); return d;"))
}

fn memory_accesses(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    let mut table = Table::<u64>::new("");
    let loads = "ld ld.global ld.weak.global.ca ld.global.cg ld.global.cs ld.global.lu ld.global.cv \
        ld.global.nc.L1::no_allocate.L2::128B ld.volatile.global ld.relaxed.cta ld.global.acquire.gpu \
        ld.acquire.sys.global ld.relaxed.cluster.global ld.mmio.relaxed.sys.global";
    for name in loads.split_whitespace() {
        table.add_exact(format_access(&format!("{name}.u64 %0, [%1 + 8];")), |x| x.b);
    }
    let stores = "st st.global.wb st.global.cg st.global.cs st.global.wt st.volatile.global \
        st.relaxed.cta st.release.gpu.global st.global.L1::evict_last";
    for name in stores.split_whitespace() {
        let code = format!("{name}.v2.b32 [%2], {{%5, %4}}; ld.u64 %0, [%2];");
        table.add_exact(format_access(&code), |x| x.b << 32 | x.c & LOW);
    }
    let rows: [(&str, Reference); 11] = [
        ("ld.global.s8 %0, [%1+1];", |[a, ..]| (a >> 8) as i8 as u64),
        ("ld.global.u16 %0, [%1+2*9];", |[.., c]| c >> 16 & 0xffff),
        ("add.u64 z, %1, 16; ld.s32 %0, [z+-4];", |[_, b, _]| (b >> 32) as i32 as u64),
        ("ld.global.v2.u32 {x, y}, [%1]; mov.b64 %0, {y, x};", |[a, ..]| a.rotate_left(32)),
        ("ld.v4.u8 {_, x, _, y}, [%1]; mov.b64 %0, {x, y};", |[a, ..]| {
            a >> 8 & 0xff | (a >> 24 & 0xff) << 32
        }),
        (".reg .v2 .b32 v; ld.v2.b32 v, [%1]; mov.b64 %0, {v.y, v.y};", |[a, ..]| {
            a >> 32 | a & !LOW
        }),
        ("st.u8 [%2+7], %4; ld.u64 %0, [%2];", |[a, b, _]| a << 8 >> 8 | b << 56),
        (
            "cvta.to.global.u64 z, %1; prefetch.global.L2 [z]; prefetchu.L1 [%1]; ld.global.u64 %0, [z];",
            |[a, ..]| a,
        ),
        (
            "createpolicy.fractional.L2::evict_first.b64 z, 1.0; ld.global.L2::cache_hint.u64 %0, [%1], z;",
            |[a, ..]| a,
        ),
        (
            "membar.cta; membar.gl; membar.sys; fence.sc.gpu; fence.acq_rel.cta; ld.u64 %0, [%1];",
            |[a, ..]| a,
        ),
        ("griddepcontrol.wait; griddepcontrol.launch_dependents; ld.u64 %0, [%1];", |[a, ..]| a),
    ];
    for (code, reference) in rows {
        table.add_exact(format_access(code), move |x| reference([x.a, x.b, x.c]));
    }
    add_atomics(&mut table);
    table.run(cx)
}

/// The 32-bit rows give the old value and the new one, and the others only the new one.
fn add_atomics(table: &mut Table<u64>) {
    let narrow: [(&str, Update<u32>); 10] = [
        ("global.add.s32", u32::wrapping_add),
        ("relaxed.cta.min.s32", |old, b| (old as i32).min(b as i32) as u32),
        ("release.sys.global.max.u32", u32::max),
        ("inc.u32", |old, b| if old >= b { 0 } else { old + 1 }),
        ("gpu.dec.u32", |old, b| if old == 0 || old > b { b } else { old - 1 }),
        ("and.b32", |old, b| old & b),
        ("or.b32", |old, b| old | b),
        ("xor.b32", |old, b| old ^ b),
        ("acq_rel.gpu.exch.b32", |_, b| b),
        ("acquire.gpu.global.cas.b32", |old, b| if old == b { 7 } else { old }),
    ];
    for (name, update) in narrow {
        let sources = if name.contains("cas") { "%4, 7" } else { "%4" };
        let code = format!("atom.{name} x, [%2], {sources}; ld.u32 y, [%2]; mov.b64 %0, {{x, y}};");
        table.add_exact(format_access(&code), move |x| {
            x.a & LOW | u64::from(update(x.a as u32, x.b as u32)) << 32
        });
    }
    let wide: [(&str, Update<u64>); 5] = [
        ("red.global.add.u64 [%2], %3;", u64::wrapping_add),
        ("red.release.gpu.min.s64 [%2], %3;", |old, b| (old as i64).min(b as i64) as u64),
        ("red.relaxed.sys.xor.b64 [%2], %3;", |old, b| old ^ b),
        ("atom.cas.b64 _, [%2], %3, 7;", |old, b| if old == b { 7 } else { old }),
        (".reg .b16 h, k; cvt.u16.u32 h, %4; atom.cas.b16 k, [%2], h, 7;", |old, b| {
            if old as u16 == b as u16 { old & !0xffff | 7 } else { old }
        }),
    ];
    for (code, update) in wide {
        table.add_exact(format_access(&format!("{code} ld.u64 %0, [%2];")), move |x| {
            update(x.a, x.b)
        });
    }
    // These start from 1.5 in each element, and combine it with 2, and with -4 in a second element.
    let half = |value: f64| f16::from_f64_nearest(value).word();
    let single = |value: f32| value.word();
    let floats = [
        ("red.add.f64 [%2], 2.0;", 1.5f64.word(), 3.5f64.word()),
        ("atom.global.add.f32 x, [%2], 0f40000000;", single(1.5), single(3.5)),
        (
            ".reg .f32 f, g; mov.f32 f, 2.0; mov.f32 g, -4.0; red.global.add.v2.f32 [%2], {f, g};",
            single(1.5) << 32 | single(1.5),
            single(-2.5) << 32 | single(3.5),
        ),
        (
            ".reg .b16 h; mov.b16 h, 0x4000; red.add.noftz.f16 [%2+2], h;",
            half(1.5) << 16,
            half(3.5) << 16,
        ),
        (
            "mov.b32 x, 0xc4004000; atom.add.noftz.f16x2 y, [%2], x;",
            half(1.5) * 0x10001,
            half(-2.5) << 16 | half(3.5),
        ),
        ("mov.b32 x, 0xc0804000; red.add.noftz.bf16x2 [%2], x;", 0x3fc0_3fc0, 0xc020_4060),
        (
            "mov.b32 x, 0xc4004000; red.global.max.noftz.v2.f16x2 [%2], {x, x};",
            half(1.5) * 0x0001_0001_0001_0001,
            (half(1.5) << 16 | half(2.0)) * 0x1_0000_0001,
        ),
    ];
    for (code, initial, expected) in floats {
        let code = format!("st.u64 [%2], {initial}; {code} ld.u64 %0, [%2];");
        table.add_exact(format_access(&code), move |_| expected);
    }
}

/// Each thread copies a row of 16 bytes to shared memory, and reads its neighbour's.
const COPIES: &str = r#"
    template <bool is_dynamic> __device__ void copy_rows(const uint4* rows, uint4* copies) {
      __shared__ uint4 fixed[64];
      extern __shared__ uint4 dynamic[];
      uint4* tile = is_dynamic ? dynamic : fixed;
      unsigned t = threadIdx.x;
      // The address leaves the array, and comes back.
      unsigned end = __cvta_generic_to_shared(tile + 64), start = end - 64 * 16, own = start + 16 * t;
      for (int step = 0; step < 4; ++step) {
        const char* from = (const char*)(rows + t);
        if (step == 0) asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" :: "r"(own), "l"(from));
        if (step == 1) asm volatile("cp.async.cg.shared.global [%0], [%1], %2, %3;" :: "r"(own), "l"(from), "n"(16), "r"(t % 17));
        if (step == 2) asm volatile(
            "{ .reg .pred p; setp.ne.u32 p, %2, 0;\n"
            "  cp.async.ca.shared.global [%0], [%1], 8, p;\n"
            "  cp.async.ca.shared::cta.global [%0+8], [%1+8], 4, 3;\n"
            "  @p cp.async.ca.shared.global [%0+12], [%1+12], 4;\n"
            "  @!p st.shared.u32 [%0+12], 0; }" :: "r"(own), "l"(from), "r"(t % 2) : "memory");
        if (step == 3) asm volatile(
            "{ .reg .b32 x<4>; .reg .b64 address; cvta.to.shared.u64 address, %0;"
            "  ld.global.v4.b32 {x0, x1, x2, x3}, [%1]; st.shared.v4.b32 [address], {x0, x1, x2, 0};"
            "  red.shared.add.u32 [address+12], x3; }" :: "l"(tile + t), "l"(from) : "memory");
        if (step == 0) asm volatile("cp.async.wait_all;" ::: "memory");
        else asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(0) : "memory");
        __syncthreads();
        uint4 row;
        unsigned neighbour = start + (16 * t ^ 16);
        if (step % 2) row = *(uint4*)__cvta_shared_to_generic(neighbour);
        else asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                          : "=r"(row.x), "=r"(row.y), "=r"(row.z), "=r"(row.w) : "r"(neighbour) : "memory");
        copies[64 * step + (t ^ 1)] = row;
        __syncthreads();
      }
    }
    __device__ unsigned classify(const void* pointer) {
      unsigned is_shared;
      asm("{ .reg .pred p; isspacep.shared p, %1; selp.u32 %0, 8, 0, p; }" : "=r"(is_shared) : "l"(pointer));
      return is_shared + 4 * __isLocal(pointer) + 2 * __isShared(pointer) + __isGlobal(pointer);
    }
    extern "C" __global__ void copy(const uint4* rows, uint4* copies, unsigned* spaces) {
      copy_rows<false>(rows, copies);
      copy_rows<true>(rows, copies + 4 * 64);
      __shared__ int fixed;
      extern __shared__ uint4 dynamic[];
      int local = 0;
      const void* pointers[] = {rows, &fixed, dynamic + 1, &local};
      if (threadIdx.x < 4) spaces[threadIdx.x] = classify(pointers[threadIdx.x]);
    }"#;

fn shared_addresses_and_copies(cx: &Context) -> Outcome {
    require_compute_capability(cx, 80)?;
    let kernel = cx.device.compile(Source::new(COPIES).with_kernel("copy"))?.kernel("copy")?;
    let bytes = byte_pattern(64 * 16, 1);
    let rows = cx.stream.upload(&bytes)?;
    let copies = cx.stream.alloc::<u8>(8 * bytes.len())?;
    let spaces = cx.stream.alloc::<u32>(4)?;
    let grid = Grid::linear(1, 64).with_shared_bytes(bytes.len());
    // SAFETY: the kernel reads 64 rows, and writes them eight times, and four spaces.
    unsafe { cx.stream.launch(&kernel, grid, (rows.read(), copies.write(), spaces.write())) }?;
    let expected = (0..8).flat_map(|step| {
        bytes.iter().enumerate().map(move |(index, &byte)| {
            let (thread, offset) = (index / 16, index % 16);
            let is_copied = match (step % 4, offset) {
                (1, _) => offset < thread % 17,
                (2, ..8) => thread % 2 == 0,
                (2, 11) => false,
                (2, 12..) => thread % 2 == 1,
                _ => true,
            };
            if is_copied { byte } else { 0 }
        })
    });
    cx.assert_buffer_eq(&copies, &Vec::from_iter(expected))?;
    cx.assert_buffer_eq(&spaces, &[1, 10, 10, 4])
}

/// The blocks add to a plain sum under a lock, which the mock reports unless the accesses order it.
fn release_and_acquire(cx: &Context) -> Outcome {
    require_compute_capability(cx, 70)?;
    let text = r#"extern "C" __global__ void add(unsigned* lock, unsigned* sum) {
      asm volatile("{ .reg .pred p; .reg .b32 old;\n"
                   "RETRY: atom.acquire.gpu.global.cas.b32 old, [%0], 0, 1;\n"
                   "setp.ne.u32 p, old, 0; @p bra RETRY; }" :: "l"(lock) : "memory");
      *sum += blockIdx.x;
      asm volatile("st.release.gpu.global.u32 [%0], 0;" :: "l"(lock) : "memory");
    }"#;
    let kernel = cx.device.compile(Source::new(text).with_kernel("add"))?.kernel("add")?;
    let lock = cx.stream.zeros::<u32>(1)?;
    let sum = cx.stream.zeros::<u32>(1)?;
    // SAFETY: the kernel accesses one element of each buffer.
    unsafe { cx.stream.launch(&kernel, Grid::linear(16, 1), (lock.write(), sum.write())) }?;
    cx.assert_buffer_eq(&sum, &[(0..16).sum()])
}
