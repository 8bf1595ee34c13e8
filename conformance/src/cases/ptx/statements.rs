//! The syntax of asm statements, the state that they share, and refusals.

use corral_core::Source;

use crate::cases::dialect::table::Table;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: statements_and_shared_state, refusal_names_instruction_and_line);
}

fn statements_and_shared_state(cx: &Context) -> Outcome {
    let mut table = Table::<u64>::new(include_str!("statements.cu"));
    table.add_exact("add_across_barrier(a, b)", |x| x.a.wrapping_add(x.b));
    table.add_exact("subtract(a, b)", |x| x.a.wrapping_sub(x.b));
    table.add_exact("propagate_carry(a, b, c % 8)", |x| {
        u32::from((x.a as u32).overflowing_add(x.b as u32).1 || x.c % 8 > 5)
    });
    table.add_exact("nest_scopes(a, b, c)", |x| x.a.max(x.b).wrapping_add(x.c >> 63 << 1));
    table.add_exact("share_registers(a, b, c)", |x| (if x.c >> 63 == 1 { x.a } else { x.b }) ^ 1);
    table.add_exact("count_bits(a)", |x| (x.a as u32).count_ones());
    table.add_exact("use_constants<(0xf0 & 0xcc) | 0xaa, 1>(a, b, c)", |x| {
        (x.a & x.b | x.c) as u32 >> 3
    });
    table.add_exact("evaluate_once(a, b)", |x| match x.a as u32 {
        a if a % 2 == 1 => 17 << 32 | u64::from(a.wrapping_add(1)),
        a => a.wrapping_sub(x.b as u32).into(),
    });
    table.add_exact("pass_pointer(in + 3 * i)", |x| x.b);
    table.run(cx)
}

/// NVIDIA's compiler gets PTX as it is, so there this case has only the kernel that runs anywhere.
fn refusal_names_instruction_and_line(cx: &Context) -> Outcome {
    let supported =
        r#"__global__ void supported(unsigned* x) { asm("brev.b32 %0, %0;" : "+r"(*x)); }"#;
    let unsupported = r#"
        __global__ void hopper() {
          asm volatile("membar.gl;\n"
                       "wgmma.fence.sync.aligned;");
        }
        __global__ void named_barrier() { asm volatile("bar.sync 1, 64;"); }
        __global__ void malformed(unsigned* x) { asm("add.u32 %0, %1;" : "=r"(*x) : "r"(1)); }
        __global__ void undeclared(unsigned* x) { asm("@p mov.u32 %0, 1;" : "+r"(*x)); }"#;
    let is_nvidia = cx.device.info().architecture.starts_with("sm_");
    let text = [supported, if is_nvidia { "" } else { unsupported }].concat();
    let module = cx.device.compile(Source::new(text).with_name("mixed.cu"))?;
    let x = cx.stream.upload(&[1u32])?;
    // SAFETY: one thread updates one element.
    unsafe { cx.stream.launch(&module.kernel("supported")?, ONE_THREAD, (x.write(),)) }?;
    cx.assert_buffer_eq(&x, &[1 << 31])?;
    let refusals = [
        ("hopper", ["mixed.cu:4", "wgmma.fence.sync.aligned"]),
        ("named_barrier", ["mixed.cu:6", "bar.sync"]),
        ("malformed", ["mixed.cu:7", "expected 3 operands, found 2"]),
        ("undeclared", ["mixed.cu:8", "p is neither a declared register"]),
    ];
    for (kernel, phrases) in refusals.into_iter().filter(|_| !is_nvidia) {
        assert_error(module.kernel(kernel), Unsupported, &phrases)?;
    }
    Ok(())
}
