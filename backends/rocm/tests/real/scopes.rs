//! Memory scopes and clocks in machine code. An emulator has one coherent memory, and cannot show them.
//!
//! The encodings are from AMD's ISA manuals for RDNA 3 and RDNA 4.

use corral_core::Source;

use crate::core_compiler;

/// Opcodes of global memory instructions, which the two generations share.
const LOAD: u32 = 20;
const STORE: u32 = 26;
const COMPARE_SWAP: u32 = 52;
const ADD: u32 = 53;

/// RDNA 4's `SCOPE` field.
const DEVICE_SCOPE: u32 = 2;
const SYSTEM_SCOPE: u32 = 3;

/// The code object of a kernel with `body`, as 32-bit words.
fn compile_words(architecture: &str, header: &str, body: &str) -> Vec<u32> {
    let text = format!("#include <{header}>\n__global__ void k(unsigned* x) {{ {body}; }}");
    let image = core_compiler(architecture).compile(Source::new(text).with_kernel("k")).unwrap();
    image.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// The opcode and the scope of each global memory instruction for gfx1201.
fn find_rdna4_accesses(header: &str, body: &str) -> Vec<(u32, u32)> {
    let words = compile_words("gfx1201", header, body);
    let instructions =
        words.array_windows().filter(|[first, _]| first & 0xffc0_3f80 == 0xee00_0000);
    instructions.map(|[first, second]| (first >> 14 & 0xff, second >> 18 & 3)).collect()
}

/// The opcode of each global atomic instruction for gfx1100.
fn find_rdna3_atomics(header: &str, body: &str) -> Vec<u32> {
    let words = compile_words("gfx1100", header, body);
    let instructions = words.into_iter().filter(|word| word & 0xfe03_1fff == 0xdc02_0000);
    instructions.map(|word| word >> 18 & 0x7f).filter(|opcode| *opcode > 50).collect()
}

/// Pinned memory is reached over PCIe, where any other instruction may do nothing.
#[test]
#[ignore = "needs ROCm's libraries"]
fn atomics_use_only_the_operations_of_pcie() {
    for header in ["cuda_runtime.h", "hip/hip_runtime.h"] {
        for scope in ["", "_system"] {
            for (name, arguments, expected) in [
                ("Add", "x, *x", ADD),
                ("Sub", "x, *x", ADD),
                ("Add", "(float*)x, 1.5f", COMPARE_SWAP),
                ("Max", "x, 5u", COMPARE_SWAP),
                ("Min", "x, 5u", COMPARE_SWAP),
                ("And", "x, 5u", COMPARE_SWAP),
                ("Or", "x, 5u", COMPARE_SWAP),
                ("Xor", "x, 5u", COMPARE_SWAP),
                ("Inc", "x, 5u", COMPARE_SWAP),
                ("Dec", "x, 5u", COMPARE_SWAP),
            ] {
                let call = format!("atomic{name}{scope}({arguments})");
                let mut opcodes = find_rdna3_atomics(header, &call);
                opcodes.dedup();
                assert_eq!(opcodes, [expected], "{call} with {header}");
            }
        }
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn each_access_has_the_scope_that_its_name_gives() {
    let atomic_ref = |scope: &str, call: &str| {
        format!("cuda::atomic_ref<unsigned, cuda::thread_scope_{scope}>(*x).{call}")
    };
    let relaxed_load = "load(cuda::memory_order_relaxed)";
    for (body, expected) in [
        ("while (!__ldcv(x)) {}".into(), (LOAD, SYSTEM_SCOPE)),
        ("while (!__ldcg(x)) {}".into(), (LOAD, DEVICE_SCOPE)),
        ("__stwt(x, 1u)".into(), (STORE, SYSTEM_SCOPE)),
        ("__stcg(x, 1u)".into(), (STORE, DEVICE_SCOPE)),
        ("atomicAdd_system(x, *x)".into(), (ADD, SYSTEM_SCOPE)),
        ("atomicCAS_system(x, 1u, 2u)".into(), (COMPARE_SWAP, SYSTEM_SCOPE)),
        ("atomicOr_system(x, 2u)".into(), (COMPARE_SWAP, SYSTEM_SCOPE)),
        (format!("while (!{}) {{}}", atomic_ref("system", relaxed_load)), (LOAD, SYSTEM_SCOPE)),
        (format!("while (!{}) {{}}", atomic_ref("device", relaxed_load)), (LOAD, DEVICE_SCOPE)),
        (atomic_ref("system", "fetch_add(*x)"), (COMPARE_SWAP, SYSTEM_SCOPE)),
    ] {
        let accesses = find_rdna4_accesses("cuda/atomic", &body);
        assert!(accesses.contains(&expected), "{body}: {accesses:?} lacks {expected:?}");
    }
}

/// RDNA 3's cycle counter has 20 bits.
#[test]
#[ignore = "needs ROCm's libraries"]
fn clocks_read_the_steady_counter_on_rdna3() {
    // `s_sendmsg_rtn_b64` with `MSG_RTN_GET_REALTIME`, into any register.
    let reads_steady_counter = |word: &u32| word & 0xff80_ffff == 0xbe80_4d83;
    for (header, function) in [
        ("cuda_runtime.h", "clock64"),
        ("hip/hip_runtime.h", "clock64"),
        ("hip/hip_runtime.h", "wall_clock64"),
    ] {
        let words = compile_words("gfx1100", header, &format!("*(long long*)x = {function}()"));
        assert!(words.iter().any(reads_steady_counter), "{function} with {header}");
    }
}
