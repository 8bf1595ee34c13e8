//! Bugs inside kernels, as findings: in C++ and in Rust.

use std::time::Duration;

use corral_core::{ErrorKind, Grid, Kernel, Result, Stream, f16};
use corral_mock::{Mock, Ptr};

use crate::support::{
    assert_finding, builder, check_buggy_and_fixed, increment, launch_increment, open,
};

const SOURCE: &str = r#"
extern "C" __global__ void increment(const unsigned* from, unsigned* to) {
    to[threadIdx.x] = from[threadIdx.x] + 1;
}
extern "C" __global__ void divide(int* x, int by) { *x /= by; }
extern "C" __global__ void reverse(unsigned* x, int barriers) {
    __shared__ unsigned stage[64];
    stage[threadIdx.x] = x[threadIdx.x];
    if (threadIdx.x < barriers) __syncthreads();
    else if (barriers > 0) __syncthreads();
    x[threadIdx.x] = stage[63 - threadIdx.x];
}
extern "C" __global__ void spin(volatile const int* flag) { while (!*flag) {} }
"#;

fn compile_kernel(stream: &Stream, name: &str) -> Result<Kernel> {
    stream.device().compile(SOURCE)?.kernel(name)
}

/// The `increment` kernel in each language.
const INCREMENTS: [fn(&Mock, &Stream) -> Result<Kernel>; 2] = [
    |_, stream| compile_kernel(stream, "increment"),
    |mock, stream| increment(mock, stream.device()),
];

#[test]
fn an_overrun_into_a_pooled_neighbour_names_both_and_changes_nothing() {
    let phrases = [
        "kernel increment on stream 1",
        "block (0, 0, 0), thread (64, 0, 0)",
        "bytes 256..260 of buffer \"to\"",
        "bytes 0..4 of buffer \"neighbour\"",
    ];
    for increment in INCREMENTS {
        check_buggy_and_fixed(&phrases, |mock, stream, buggy| {
            let from = stream.zeros(65)?;
            let to = stream.alloc(64)?.with_label("to");
            let neighbour = stream.upload(&[5u32])?.with_label("neighbour");
            launch_increment(stream, &increment(mock, stream)?, 64 + u32::from(buggy), &from, &to)?;
            let outcome = stream.synchronize();
            assert_eq!(stream.download(&neighbour)?, [5]);
            outcome
        });
    }
}

#[test]
fn a_read_past_a_view_names_the_view() {
    let phrases = ["bytes 24..28 of buffer \"from\"", "the view passed is bytes 8..24"];
    for increment in INCREMENTS {
        check_buggy_and_fixed(&phrases, |mock, stream, buggy| {
            let from = stream.zeros(8)?.with_label("from");
            let to = stream.alloc(8)?;
            launch_increment(
                stream,
                &increment(mock, stream)?,
                4 + u32::from(buggy),
                &from.view(2..6)?,
                &to,
            )
        });
    }
}

#[test]
fn a_write_through_a_read_only_argument() {
    for increment in INCREMENTS {
        check_buggy_and_fixed(
            &["read-only", "bytes 0..4 of buffer \"x\""],
            |mock, stream, buggy| {
                let x = stream.zeros::<u32>(1)?.with_label("x");
                let arguments = (x.read(), if buggy { x.read() } else { x.write() });
                // SAFETY: the mock refuses the store unless it is declared.
                unsafe { stream.launch(&increment(mock, stream)?, Grid::linear(1, 1), arguments) }
            },
        );
    }
}

#[test]
fn a_compiled_kernel_reads_copied_uninitialized_memory() {
    check_buggy_and_fixed(
        &["nothing wrote", "copied from bytes 0..4 of buffer \"uninitialized\""],
        |_, stream, buggy| {
            let uninitialized = stream.alloc(1)?.with_label("uninitialized");
            let x = stream.zeros(1)?;
            if buggy {
                stream.copy(&uninitialized, &x)?;
            }
            launch_increment(stream, &compile_kernel(stream, "increment")?, 1, &x, &x)
        },
    );
}

#[test]
fn a_division_by_zero() {
    check_buggy_and_fixed(&["kernel divide", "zero"], |_, stream, buggy| {
        let x = stream.upload(&[6])?;
        let divisor = if buggy { 0 } else { 2 };
        // SAFETY: the kernel touches x's one element.
        unsafe {
            stream.launch(
                &compile_kernel(stream, "divide")?,
                Grid::linear(1, 1),
                (x.write(), divisor),
            )
        }
    });
}

#[test]
fn a_missing_or_divergent_barrier() {
    for barriers in [0, 32] {
        check_buggy_and_fixed(
            &["kernel reverse", if barriers == 0 { "shared" } else { "barrier" }],
            |_, stream, buggy| {
                let x = stream.upload(&Vec::from_iter(0..64u32))?;
                let arguments = (x.write(), if buggy { barriers } else { 64 });
                // SAFETY: the kernel touches x's 64 elements.
                unsafe {
                    stream.launch(
                        &compile_kernel(stream, "reverse")?,
                        Grid::linear(1, 64),
                        arguments,
                    )
                }?;
                stream.download(&x).map(|x| assert!(x.into_iter().eq((0..64).rev())))
            },
        );
    }
}

#[test]
fn a_kernel_spins_past_the_time_limit() -> Result<()> {
    let (mock, device, stream) = open(builder().with_time_limit(Duration::from_millis(300)));
    let in_rust = mock.kernel(
        &device,
        "spin",
        |thread, (flag,): (Ptr<i32>,)| while thread.load(flag, 0) == 0 {},
    )?;
    for spin in [compile_kernel(&stream, "spin")?, in_rust] {
        let wait_for = |flag: i32| {
            // SAFETY: the kernel reads the one flag.
            unsafe { stream.launch(&spin, Grid::linear(1, 1), (stream.upload(&[flag])?.read(),)) }?;
            stream.synchronize()
        };
        assert_finding(wait_for(0), &["kernel spin", "time limit"]);
        wait_for(1)?;
    }
    Ok(())
}

#[test]
fn a_panic_in_a_rust_kernel_names_its_thread() {
    check_buggy_and_fixed(
        &["block (0, 1, 0), thread (2, 0, 0) panics: too far"],
        |mock, stream, buggy| {
            let kernel = mock.kernel(stream.device(), "panics", move |thread, ()| {
                assert!(
                    !buggy || (thread.block(), thread.thread()) != ([0, 1, 0], [2, 0, 0]),
                    "too far"
                );
            })?;
            // SAFETY: the kernel touches no memory.
            unsafe { stream.launch(&kernel, Grid::new([1, 2, 1], [4, 1, 1]), ()) }
        },
    );
}

#[test]
fn a_rust_kernel_has_a_real_signature() -> Result<()> {
    let (mock, device, stream) = open(builder());
    let sum =
        mock.kernel(&device, "sum", |thread, (a, b, out, c, d): (u8, f64, Ptr<f64>, f16, i32)| {
            thread.store(out, 0, f64::from(a) + b + f64::from(c) + f64::from(d));
        })?;
    let offsets: Vec<_> = sum.signature().params.iter().map(|param| param.offset).collect();
    assert_eq!(offsets, [0, 8, 16, 24, 28]);

    let out = stream.alloc::<f64>(1)?;
    let one = Grid::linear(1, 1);
    // SAFETY: the kernel writes out's one element.
    unsafe {
        let wrong = stream.launch(&sum, one, (1u8, 2.0f32, out.write(), f16::ONE, -8));
        assert_eq!(wrong.unwrap_err().kind(), ErrorKind::InvalidArgument);
        stream.launch(&sum, one, (1u8, 2.0f64, out.write(), f16::ONE, -8))?;
    }
    assert_eq!(stream.download(&out)?, [-4.0]);
    Ok(())
}

#[test]
fn wild_pointers_in_a_rust_kernel_are_refused_even_without_checks() -> Result<()> {
    let (mock, device, stream) = open(builder().with_checks(false));
    let store_kernel = mock.kernel(&device, "store", |thread, (address,): (u64,)| {
        thread.store(Ptr::new(address), 0, 1u64)
    })?;
    for address in [0, 8, u64::MAX - 3] {
        // SAFETY: the mock refuses every access, since no view is declared.
        unsafe { stream.launch(&store_kernel, Grid::linear(1, 1), (address,)) }?;
        assert_finding(stream.synchronize(), &["outside the views"]);
    }
    Ok(())
}
