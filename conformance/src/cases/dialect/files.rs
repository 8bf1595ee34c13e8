//! Whole files: host code, rejected kernels, encodings, and compiling selected kernels.

use std::sync::{Arc, Mutex};

use corral_core::{Grid, Signature, Source};

use crate::cases::kernel::run_store_kernel;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: host_code, refusal_by_kernel, mistakes_beside_host_code, headers_in_utf16);
    add!(group.once: one_kernel_of_many, progress, placement_new);
    add!(group.once: branch_for_each_vendor, own_name_tile);
}

fn host_code(cx: &Context) -> Outcome {
    let module = cx.device.compile(Source::new(include_str!("host.cu")).with_name("host.cu"))?;
    let names =
        module.kernel_names().iter().map(|symbol| Signature::new(symbol, Vec::new()).source_name());
    let mut names: Vec<_> = names.collect();
    names.sort();
    let expected = "add<1> add<2> add<3> add<4> add<5> add<6> add<7> apply<Twice> convert<char> convert<double> \
        convert<float> convert<short> plain";
    assert_equal(names.join(" "), expected.into())?;
    let warning =
        "host.cu:4: some_library/session.h was not found, and was taken to be for host code";
    assert_equal(module.diagnostics().warnings(), &[warning.into()])?;
    assert_equal(
        [
            run_store_kernel(&module, "add<6>", 4)?,
            run_store_kernel(&module, "apply", 4)?,
            run_store_kernel(&module, "plain", 4)?,
        ],
        [10, 8, 5],
    )
}

/// No backend runs both AMD's assembly and PTX that the dialect lacks.
fn refusal_by_kernel(cx: &Context) -> Outcome {
    let text = r#"template <bool has_assembly> __device__ unsigned lane() {
          unsigned x = 1;
          if constexpr (has_assembly) { asm volatile("mov.u32 %0, %%smid;" : "=r"(x)); asm volatile("s_nop 0"); }
          return x;
        }
        __device__ __attribute__((noinline)) void out_of_line() { asm volatile("bar.sync 1, 64;"); asm volatile("s_nop 0"); }
        __global__ void direct(unsigned* to, unsigned) { *to = lane<true>(); }
        __global__ void indirect() { out_of_line(); }
        __global__ void typed(thrust::complex<float>* to) {}
        __global__ void unknown(unsigned* to) { *to = cudaNoSuchThing(); }
        __global__ void clean(unsigned* to, unsigned value) { *to = value + lane<false>(); }"#;
    let module = cx.device.compile(Source::new(text).with_name("mixed.cu"))?;
    assert_equal(module.kernel_names().len(), 1)?;
    assert_equal(run_store_kernel(&module, "clean", 4)?, 5)?;
    assert_equal(
        module.diagnostics().refused().map(|(name, _)| name).collect(),
        vec!["direct", "indirect", "typed", "unknown"],
    )?;
    assert_error(module.kernel("direct"), Unsupported, &["direct", "mixed.cu:3", "inline"])?;
    assert_error(module.kernel("indirect"), Unsupported, &["mixed.cu:6"])?;
    assert_error(module.kernel("typed"), Unsupported, &["mixed.cu:9", "thrust::complex"])?;
    assert_error(module.kernel("unknown"), Unsupported, &["mixed.cu:10", "cudaNoSuchThing"])?;
    assert_error(
        cx.device.compile(Source::new(text).with_kernel("direct")),
        Compile,
        &["direct", "inline"],
    )
    .map(drop)
}

fn mistakes_beside_host_code(cx: &Context) -> Outcome {
    let text = "template <class T> __global__ void wrong(T* to) {\n *to = misspelt;\n}
        int main() { std::vector<int> host; wrong<<<1, 1>>>((int*)host.data()); }";
    let error = assert_error(
        cx.device.compile(Source::new(text).with_name("typo.cu")),
        Compile,
        &["typo.cu", "misspelt"],
    )?;
    ensure!(!error.to_string().contains("vector"), "the error also reports host code: {error}");
    Ok(())
}

fn headers_in_utf16(cx: &Context) -> Outcome {
    let directory = tempfile::tempdir().map_err(Stop::failed)?;
    let write = |name, text: &str, unit: fn(u16) -> [u8; 2]| {
        let bytes: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
        std::fs::write(directory.path().join(name), bytes).map_err(Stop::failed)
    };
    write("outer.h", "// é\r\n#include \"inner.h\"", u16::to_be_bytes)?;
    write(
        "k.cu",
        "#include \"outer.h\"\n__global__ void k(unsigned* to, unsigned x) { *to = x + STEP; }",
        u16::to_le_bytes,
    )?;
    for step in [1, 2] {
        write("inner.h", &format!("#define STEP {step}"), u16::to_le_bytes)?;
        assert_equal(
            run_store_kernel(
                &cx.device.compile(Source::from_file(directory.path().join("k.cu"))?)?,
                "k",
                4,
            )?,
            4 + step,
        )?;
    }
    Ok(())
}

fn one_kernel_of_many(cx: &Context) -> Outcome {
    let source = || Source::new(include_str!("host.cu"));
    let module = cx.device.compile(source().with_kernel("plain").with_kernel("add<40>"))?;
    assert_equal(module.kernel_names().len(), 2)?;
    assert_equal(
        [run_store_kernel(&module, "plain", 4)?, run_store_kernel(&module, "add<40>", 4)?],
        [5, 44],
    )?;
    assert_equal(cx.device.compile(source().with_kernel("convert"))?.kernel_names().len(), 4)?;
    assert_error(cx.device.compile(source().with_kernel("pain")), NotFound, &["pain", "plain"])?;
    assert_error(cx.device.compile(source().with_kernel("add<float>")), Compile, &["add"]).map(drop)
}

fn progress(cx: &Context) -> Outcome {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let shared_reports = reports.clone();
    // A failure is never cached.
    let source = Source::new("broken").with_name("slow.cu").with_progress(move |progress| {
        shared_reports
            .lock()
            .expect("no report panics")
            .push((progress.name.to_owned(), progress.is_done));
    });
    assert_error(cx.device.compile(source), Compile, &["broken"])?;
    let mut reports = reports.lock().expect("no report panics").clone();
    reports.dedup();
    assert_equal(reports, vec![("slow.cu".into(), false), ("slow.cu".into(), true)])
}

/// nvcc needs no include for it.
fn placement_new(cx: &Context) -> Outcome {
    let text = "struct Seven { unsigned value = 7; };
        __global__ void k(unsigned* to, unsigned x) {
          unsigned storage[3];
          *to = (new (storage) Seven[2])[1].value + *new (storage + 2) unsigned(x);
        }";
    assert_equal(run_store_kernel(&cx.device.compile(text)?, "k", 4)?, 11)
}

/// A file that has code for both vendors works on whole waves, whichever macro it tests.
fn branch_for_each_vendor(cx: &Context) -> Outcome {
    let masked = "__shfl_xor_sync(0xffffffff, x, by)";
    let maskless = "__shfl_xor(x, by)";
    let width = cx.device.info().wave_width;
    for (condition, alternative) in [
        ("#ifdef __CUDACC__", "#else"),
        ("#ifdef __CUDA_ARCH__", "#else"),
        ("#if defined(__CUDACC__)", "#elif defined(__HIPCC__)"),
    ] {
        let text = format!(
            "#include <corral.h>
            extern \"C\" __global__ void count(unsigned* to) {{
              unsigned x = 1;
              for (int by = corral::wave_width / 2; by; by /= 2)
            {condition}\n x += {masked};\n{alternative}\n x += {maskless};\n#endif
              if (threadIdx.x == 0) to[0] = x, to[1] = warpSize;
            }}"
        );
        let count = cx.device.compile(text)?.kernel("count")?;
        let to = cx.stream.zeros::<u32>(2)?;
        // SAFETY: the kernel writes two elements.
        unsafe { cx.stream.launch(&count, Grid::linear(1, width), (to.write(),)) }?;
        assert_equal(cx.stream.download(&to)?, vec![width; 2])?;
    }
    Ok(())
}

/// `corral::tile` must not make a file's own `tile` ambiguous.
fn own_name_tile(cx: &Context) -> Outcome {
    let text = "#include <corral.h>
        using namespace corral;
        constexpr u32 tile = 16;
        __global__ void k(u32* to, u32 x) { *to = x + tile; }";
    assert_equal(run_store_kernel(&cx.device.compile(text)?, "k", 4)?, 20)
}
