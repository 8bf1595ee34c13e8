//! Findings in PTX's matrix instructions, and the forms that are refused.

use corral_core::{Grid, Result, Source};

use crate::support::{assert_finding, builder, open};

const SOURCE: &str = r#"
enum Bug { none, no_barrier, out_of_bounds, uninitialized, misaligned, global, divergent, store_race };
extern "C" __global__ void move(uint4* output, int bug) {
    __shared__ uint4 rows[64];
    if (bug != uninitialized || threadIdx.x != 40) rows[threadIdx.x] = {1, 2, 3, 4};
    if (bug != no_barrier) __syncthreads();
    char* row = (char*)(bug == global ? output : rows) + 16 * (threadIdx.x ^ 32);
    if (threadIdx.x == 31) row += bug == out_of_bounds ? 16 : bug == misaligned ? -8 : 0;
    uint4 r = {};
    if (bug != divergent || threadIdx.x != 5)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "l"(row));
    else return;
    if (bug != store_race) __syncthreads();
    asm volatile("stmatrix.sync.aligned.m8n8.x1.b16 [%0], {%1};" :: "l"(rows + threadIdx.x), "r"(r.x));
    output[threadIdx.x] = r;
}
"#;

#[test]
fn matrix_moves_are_checked_like_other_accesses() {
    let (_mock, device, stream) = open(builder());
    let source = Source::new(SOURCE).with_name("move.cu");
    let kernel = device.compile(source).unwrap().kernel("move").unwrap();
    let run = |bug: i32| -> Result<()> {
        let output = stream.zeros::<u32>(4 * 64)?;
        // SAFETY: the mock refuses each access outside the buffer.
        unsafe { stream.launch(&kernel, Grid::linear(1, 64), (output.write(), bug)) }?;
        stream.synchronize()
    };
    run(0).unwrap();
    let load_line = "move.cu:11:";
    for (bug, phrases) in (1..).zip([
        ["reads 16 bytes of shared memory that thread", load_line],
        ["thread (31, 0, 0) reads 16 bytes outside its shared memory", load_line],
        ["thread (8, 0, 0) reads 16 bytes", load_line],
        ["not aligned for a matrix row of 16 bytes", load_line],
        ["is in shared memory", load_line],
        ["all 32 lanes of the warp", load_line],
        ["writes 16 bytes of shared memory that thread", "move.cu:15:"],
    ]) {
        assert_finding(run(bug), &phrases);
    }
}

#[test]
fn unsupported_matrix_instructions_are_refused_by_name() {
    let (_mock, device, _stream) = open(builder());
    let instructions = [
        ("mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "sparse"),
        ("mma.sync.aligned.kind::mxf4.block_scale.m16n8k64.row.col.f32.e2m1.e2m1.f32", "scaled"),
        ("mma.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32", ".m16n8k16"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32", "expected one of .f16"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "expected 4 operands"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8", ".m8n8"),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16", "not supported"),
    ];
    let kernels = instructions.iter().enumerate().map(|(index, (name, _))| {
        format!("extern \"C\" __global__ void k{index}(int x) {{ asm volatile(\"{name} %0;\" :: \"r\"(x)); }}\n")
    });
    let text = String::from_iter(kernels) + "extern \"C\" __global__ void accepted() {}";
    let module = device.compile(text).unwrap();
    module.kernel("accepted").unwrap();
    for (index, (name, reason)) in instructions.into_iter().enumerate() {
        let message = module.kernel(&format!("k{index}")).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(reason), "{message}");
    }
}
