//! The mock checks the accesses of inline PTX like any other.

use corral_core::{Grid, Result, Source};

use crate::support::{assert_finding, builder, open};

const SOURCE: &str = r#"extern "C" __global__ void k(unsigned* x, int scenario) {
    __shared__ alignas(16) unsigned s[8];
    extern __shared__ unsigned dynamic[];
    unsigned t = threadIdx.x, a = 0, b = 0, shared = __cvta_generic_to_shared(s);
    if (scenario == 0) asm("ld.global.u32 %0, [%1 + 16];" : "=r"(a) : "l"(x));
    if (scenario == 1) asm("ld.v2.u32 {%0, %1}, [%2 + 4];" : "=r"(a), "=r"(b) : "l"(x));
    if (scenario == 2) asm("st.shared.u32 [%0 + 32], 1;" :: "r"(shared));
    if (scenario == 3) asm("st.shared.u32 [%0], %1;" :: "r"(shared), "r"(t));
    if (scenario == 4) asm("ld.shared.u32 %0, [%1];" : "=r"(a) : "r"(shared));
    if (scenario == 5) asm("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(shared + 16 * t), "l"(x + 4 * t));
    if (scenario == 6) asm("cp.async.ca.shared.global [%0 + 4], [%1], 8;" :: "r"(shared + 16 * t), "l"(x));
    if (scenario == 7) asm("st.shared.u32 [%0 - 4], 1;" :: "r"(unsigned(__cvta_generic_to_shared(dynamic))));
    if (scenario == 8) asm volatile("red.global.add.u32 [%0 + 16], %1;"
                                    :: "l"(x), "r"(t));
    if (scenario == 9) asm("cp.async.cg.shared.global [%0], [%1], 16, 0; cp.async.wait_all;" :: "r"(shared + 16 * t), "l"(0l));
    if (scenario == 9) a = s[4 * t + 3];
    if (scenario == 9) asm("mad.lo.u32 %[sum], %[index], 2, %[sum];" : [sum] "=r"(b) : [index] "r"(t), "0"(7));
    x[t] = a + b;
}"#;

#[test]
fn findings_name_the_line_of_the_statement() -> Result<()> {
    let (_, device, stream) = open(builder());
    let kernel = device.compile(Source::new(SOURCE).with_name("main.cu"))?.kernel("k")?;
    let launch = |scenario: i32| {
        let x = stream.zeros::<u32>(4)?;
        let grid = Grid::linear(1, 2).with_shared_bytes(16);
        // SAFETY: the mock refuses each access outside the buffer.
        unsafe { stream.launch(&kernel, grid, (x.write(), scenario)) }?;
        stream.download(&x)
    };
    let phrases = [
        "reads 4 bytes outside",
        "not aligned",
        "shared memory",
        "barrier",
        "nothing wrote",
        "reads 16 bytes outside",
        "not aligned",
        "shared memory",
        "4 bytes outside",
    ];
    for (scenario, phrase) in (0..).zip(phrases) {
        assert_finding(launch(scenario), &[phrase, &format!("main.cu:{}:", 5 + scenario)]);
    }
    // A copy of no bytes does not access its source.
    assert_eq!(launch(9)?, [7, 9, 0, 0]);
    Ok(())
}
