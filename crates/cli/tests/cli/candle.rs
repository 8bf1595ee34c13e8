//! Another project's kernels, unmodified: ten files of `candle-kernels`, which Cargo downloads.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use corral_gpu::{Arg, Args, Device, Grid, Module, Result, Source, Stream, bf16, f16};

use crate::{create_command, run_for_json, run_for_text};

const VERSION: &str = "0.11.1";
/// `corral check` and this process compile the same file, so the second finds it in the cache.
const CACHE_VARIABLE: &str = "CORRAL_CACHE_DIR";

static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let package = format!("candle-kernels@{VERSION}");
    run_for_text(
        Command::new(env!("CARGO")).args(["info", &package]).current_dir(std::env::temp_dir()),
    );
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cargo"));
    let registries = home.join("registry/src").read_dir().unwrap();
    let copies =
        registries.map(|entry| entry.unwrap().path().join(format!("candle-kernels-{VERSION}/src")));
    copies.into_iter().find(|copy| copy.is_dir()).expect("`cargo info` unpacks the crate")
});

/// `.ci/rocm` runs this. All 27 files take several minutes for each architecture.
#[test]
#[ignore = "downloads candle-kernels, and needs hipRTC"]
fn files_compile_with_hiprtc() {
    for (file, extra_args, count) in [
        ("affine.cu", &[][..], 10),
        ("reduce.cu", &[], 71),
        ("quantized.cu", &["--kernel", "mul_mat_vec_q6_K_q8_1_cuda1"], 1),
        ("mmq_gguf/mmq_quantize.cu", &[], 3),
        ("moe/moe_wmma.cu", &["-DUSE_ROCM"], 6),
    ] {
        for architecture in ["gfx942", "gfx1100"] {
            let mut check = create_command(&DIRECTORY, &["check", file, "--arch", architecture]);
            let listing = run_for_json(check.args(extra_args));
            assert_eq!(
                listing["kernels"].as_array().unwrap().len(),
                count,
                "{file} for {architecture}"
            );
        }
    }
}

struct KernelFile {
    stream: Stream,
    module: Module,
}

impl KernelFile {
    /// Checks `name`.cu with the command, and loads it.
    fn check(name: &str) -> Result<Self> {
        let path = DIRECTORY.join(name).with_extension("cu");
        let mut check = create_command(Path::new("."), &["check"]);
        check.arg(&path).env(CACHE_VARIABLE, std::env::var_os(CACHE_VARIABLE).unwrap_or_default());
        let listing = run_for_json(&mut check);
        let listed = listing["kernels"].as_array().unwrap().iter().map(|k| k["name"].as_str());

        let device = Device::open("mock")?;
        let module = device.compile(Source::from_file(path)?)?;
        assert!(listed.flatten().eq(module.kernel_names()));
        println!("{name}.cu has {} kernels", module.kernel_names().len());
        Ok(Self { stream: device.stream()?, module })
    }

    #[track_caller]
    fn run(&self, name: &str, grid: Grid, args: impl Args) -> Result<()> {
        // SAFETY: the arguments are those that candle passes, and the mock checks each access.
        unsafe { self.stream.launch(&self.module.kernel(name)?, grid, args) }
    }
}

const SMALL: Grid = Grid::linear(2, 4);

/// The first arguments of an elementwise kernel over `len` contiguous elements.
fn contiguous(len: usize) -> (usize, usize, Arg<'static>) {
    (len, 0, Arg::null())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn affine() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("affine")?;
    let x = stream.upload(&[1.0, -2.0, 0.5].map(f16::from_f32))?;
    let y = stream.alloc::<f16>(3)?;
    let scale = f16::from_f32(3.0);
    let shift = f16::ONE;
    file.run("affine_f16", SMALL, (contiguous(3), x.read(), y.write(), scale, shift))?;
    assert_eq!(stream.download(&y)?, [4.0, -5.0, 2.5].map(f16::from_f32));
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn unary() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("unary")?;
    let x = stream.upload(&[1.0f32, -1.0])?;
    let y = stream.alloc::<f32>(2)?;
    file.run("ugelu_erf_f32", SMALL, (contiguous(2), x.read(), y.write()))?;
    let y = stream.download(&y)?;
    assert!((y[0] - 0.841_344_7).abs() + (y[1] + 0.158_655_3).abs() < 1e-6, "{y:?}");
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn binary() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("binary")?;
    let shape_and_strides = stream.upload(&[2u64, 2, 2, 1, 0, 1])?;
    let a = stream.upload(&[1.0, 2.0, 3.0, 4.0].map(bf16::from_f32))?;
    let row = stream.upload(&[10.0, 20.0].map(bf16::from_f32))?;
    let c = stream.alloc::<bf16>(4)?;
    let layout = (4usize, 2usize, shape_and_strides.read());
    file.run("badd_bf16", SMALL, (layout, a.read(), row.read(), c.write()))?;
    assert_eq!(stream.download(&c)?, [11.0, 22.0, 13.0, 24.0].map(bf16::from_f32));
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn reduce() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("reduce")?;
    let x = stream.upload(&Vec::from_iter((0..200u8).map(f32::from)))?;
    let shape_and_strides = stream.upload(&[2u64, 100, 100, 1])?;
    let sums = stream.alloc::<f32>(2)?;
    let layout = (200usize, 100usize, 2usize, shape_and_strides.read());
    file.run("fast_sum_f32", Grid::linear(2, 128), (layout, x.read(), sums.write()))?;
    assert_eq!(stream.download(&sums)?, [4950.0, 14950.0]);

    // This one shuffles within warps of 32, and the device has waves of 64.
    let y = stream.alloc::<f32>(200)?;
    let grid = Grid::new([2, 1, 1], [1, 32, 1]);
    file.run("softmax_f32", grid, (x.read(), y.write(), 100))?;
    assert!((stream.download(&y)?[199] - (1.0 - (-1f32).exp())).abs() < 1e-6);
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn indexing() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("indexing")?;
    let shape_and_strides = stream.upload(&[3u64, 2, 2, 1])?;
    let rows = stream.upload(&[2u32, 0])?;
    let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let y = stream.alloc::<f32>(4)?;
    let layout = (4usize, 2usize, shape_and_strides.read());
    let sizes = [1usize, 3, 2, 2];
    file.run("is_u32_f32", SMALL, (layout, rows.read(), x.read(), y.write(), sizes))?;
    assert_eq!(stream.download(&y)?, [5.0, 6.0, 1.0, 2.0]);
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn cast() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("cast")?;
    let x = stream.upload(&[1.0f32, -0.3, 1000.0])?;
    let y = stream.alloc::<u8>(3)?;
    file.run("cast_f32_f8_e4m3", SMALL, (contiguous(3), x.read(), y.write()))?;
    assert_eq!(stream.download(&y)?, [0x38, 0xaa, 0x7e]);
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn fill() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("fill")?;
    let x = stream.alloc::<i64>(21)?;
    file.run("fill_i64", SMALL, (x.write(), -7i64, 21usize))?;
    assert_eq!(stream.download(&x)?, [-7; 21]);
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn ternary() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("ternary")?;
    let shape_and_strides = stream.upload(&[3u64, 1, 1, 0])?;
    let mask = stream.upload(&[1u8, 0, 1])?;
    let x = stream.upload(&[1.0f32, 2.0, 3.0])?;
    let other = stream.upload(&[-1.0f32])?;
    let layout = (3usize, 1usize, shape_and_strides.read());
    let y = stream.alloc::<f32>(3)?;
    file.run("where_u8_f32", SMALL, (layout, mask.read(), x.read(), other.read(), y.write()))?;
    assert_eq!(stream.download(&y)?, [1.0, -1.0, 3.0]);
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn sort() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("sort")?;
    let x = stream.upload(&[3.0f32, -1.0, 9.0, 0.0, 2.0])?;
    let order = stream.alloc::<u32>(5)?;
    let grid = Grid::linear(1, 8).with_shared_bytes(32);
    file.run("asort_asc_f32", grid, (x.read(), order.write(), 5, 8))?;
    assert_eq!(stream.download(&order)?, [1, 3, 4, 0, 2]);
    Ok(())
}

#[test]
#[ignore = "downloads candle-kernels"]
fn conv() -> Result<()> {
    let file @ KernelFile { stream, .. } = &KernelFile::check("conv")?;
    let shapes_and_strides = stream.upload(&[1u64, 1, 4, 4, 4, 1, 1, 1, 3, 3, 3, 1])?;
    let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    let w = stream.upload(&[1.0f32, 10.0, 100.0])?;
    let layout = ([4usize, 4, 1, 1, 1], shapes_and_strides.read());
    let y = stream.alloc::<f32>(4)?;
    file.run("conv1d_f32", SMALL, (layout, x.read(), w.read(), y.write()))?;
    assert_eq!(stream.download(&y)?, [210.0, 321.0, 432.0, 43.0]);
    Ok(())
}
