//! Checks that a CUDA file has the same kernels under Corral as under nvcc, and that they give the same
//! results. It needs an NVIDIA GPU, and nvcc on `PATH`.
//!
//! ```sh
//! cargo run --example compare_with_nvcc -- FILE [-IDIR | -DNAME ...]
//! ```
//!
//! Nothing says what a kernel's arguments mean, so each runs as one small block on generated data. A
//! kernel is skipped if nvcc's version then faults or is not repeatable, or if it takes a struct or a
//! table of pointers.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use corral_dialect::names::full_name;
use corral_gpu::{Arg, Compiler, Device, Grid, Kernel, Source, bf16, f16};

const BUFFER_BYTES: usize = 1 << 20;
/// The value of every integer argument, and the number of threads.
const SIZE: u32 = 32;
const MAX_KERNELS: usize = 24;
const WORKER_FLAG: &str = "--run-from";

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Symbols by C++ name, without the namespaces that a compiler gives static functions. The kernels of
/// the host algorithms of CUB and Thrust are left out.
fn list_kernels(compiler: &Compiler, image: &[u8]) -> Outcome<BTreeMap<String, String>> {
    let get_name = |symbol: &str| {
        let name = full_name(symbol);
        let mut parts = name.split("_INTERNAL_");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |name, part| name + part.split_once("::").map_or(part, |(_, rest)| rest))
    };
    let kernels =
        compiler.inspect(image)?.into_iter().map(|kernel| (get_name(&kernel.name), kernel.name));
    Ok(kernels.filter(|(name, _)| !name.starts_with("cub::")).collect())
}

/// The size of an element of `parameter_type`, and conversions from and to its bytes.
type Codec = (usize, fn(f64) -> Vec<u8>, fn(&[u8]) -> f64);

fn select_codec(parameter_type: &str) -> Codec {
    use bytemuck::pod_read_unaligned as read;
    match parameter_type {
        name if name.contains("bfloat16") => {
            (2, |x| bf16::from_f64(x).to_ne_bytes().into(), |bytes| read::<bf16>(bytes).into())
        }
        name if name.contains("half") => {
            (2, |x| f16::from_f64(x).to_ne_bytes().into(), |bytes| read::<f16>(bytes).into())
        }
        name if name.contains("double") => (8, |x| x.to_ne_bytes().into(), read::<f64>),
        name if name.contains("float") => {
            (4, |x| (x as f32).to_ne_bytes().into(), |bytes| read::<f32>(bytes).into())
        }
        // Small values, which are valid as indices.
        name if name.contains("long") => {
            (8, |x| ((x * 4.0) as u64).to_ne_bytes().into(), |bytes| read::<i64>(bytes) as f64)
        }
        _ => (4, |x| ((x * 4.0) as u32).to_ne_bytes().into(), |bytes| read::<i32>(bytes).into()),
    }
}

/// The types in a demangled name's parameter list.
fn split_parameter_types(name: &str) -> Vec<&str> {
    let list = name.strip_suffix(')').and_then(|name| name.rsplit_once('('));
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        c == ',' && depth == 0
    };
    list.map_or(Vec::new(), |(_, list)| list.split(is_separator).collect())
}

/// Runs `kernel`, and returns the contents of all its buffers.
fn run_kernel(kernel: &Kernel, types: &[&str]) -> Outcome<Vec<f64>> {
    let stream = kernel.device().stream()?;
    let params = &kernel.signature().params;
    let mut buffers = Vec::new();
    for (index, parameter_type) in types.iter().enumerate().filter(|(_, name)| name.contains('*')) {
        let (size, encode, _) = select_codec(parameter_type);
        let period: Vec<u8> = (0..101)
            .flat_map(|n| encode(f64::from((n * 37 + index as u32 * 11) % 101 + 1) / 102.0))
            .collect();
        let bytes = period.repeat(BUFFER_BYTES / size / 101 + 1);
        buffers.push((parameter_type, stream.upload(&bytes[..BUFFER_BYTES])?));
    }
    let mut remaining = buffers.iter();
    let arguments = params.iter().zip(types).map(|(param, name)| match (name.trim(), param.size) {
        _ if name.contains('*') => remaining.next().map(|(_, buffer)| buffer.write().into()),
        ("float", _) => Some(0.5f32.into()),
        ("double", _) => Some(0.5f64.into()),
        ("bool", _) => Some(1u8.into()),
        ("int" | "unsigned int", _) => Some(SIZE.into()),
        (name, 8) if name.contains("long") => Some(u64::from(SIZE).into()),
        _ => None,
    });
    let arguments: Vec<Arg<'_>> = arguments.collect::<Option<_>>().ok_or("it takes a struct")?;
    let grid = Grid::linear(1, SIZE).with_shared_bytes(kernel.max_shared_bytes().min(32 << 10));
    // SAFETY: not proved. A kernel that leaves these buffers affects only this worker process, which
    // has no other device memory that it reads.
    unsafe { stream.launch(kernel, grid, arguments) }?;
    let mut values = Vec::new();
    for (parameter_type, buffer) in &buffers {
        let (size, _, decode) = select_codec(parameter_type);
        values.extend(stream.download(buffer)?.chunks(size).map(decode));
    }
    Ok(values)
}

fn find_difference(expected: &[f64], actual: &[f64], tolerance: f64) -> Option<(f64, f64)> {
    let is_close = |(a, b): &(f64, f64)| {
        a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * a.abs().max(1.0)
    };
    expected.iter().copied().zip(actual.iter().copied()).find(|pair| !is_close(pair))
}

/// Prints a verdict for each kernel from number `first`, until one faults and so ends the context.
fn run_worker(first: usize, paths: [&str; 2]) -> Outcome<()> {
    let device = Device::open("cuda")?;
    let [nvcc_image, corral_image] = [fs::read(paths[0])?, fs::read(paths[1])?];
    let corral_symbols = list_kernels(&device.compiler()?, &corral_image)?;
    let nvcc_symbols = list_kernels(&device.compiler()?, &nvcc_image)?;
    let step = nvcc_symbols.len().div_ceil(MAX_KERNELS).max(1);
    for (name, nvcc_symbol) in nvcc_symbols.iter().step_by(step).skip(first) {
        let types = split_parameter_types(name);
        let run = |image: &[u8], symbol: &str| -> Outcome<Vec<f64>> {
            // SAFETY: both images are straight from their compilers. Each run has fresh variables.
            let kernel = unsafe { device.load(image) }?.kernel(symbol)?;
            if types.len() != kernel.signature().params.len() || name.contains("**") {
                return Err("its parameters are unknown".into());
            }
            run_kernel(&kernel, &types)
        };
        let tolerance =
            if name.contains("half") || name.contains("bfloat16") { 2e-2 } else { 1e-4 };
        let verdict = match (run(&nvcc_image, nvcc_symbol), corral_symbols.get(name)) {
            (_, None) => "skipped: Corral lacks it".into(),
            (Err(error), _) => format!("skipped: {error}"),
            (Ok(expected), _)
                if find_difference(&expected, &run(&nvcc_image, nvcc_symbol)?, tolerance)
                    .is_some() =>
            {
                "skipped: it is not repeatable".into()
            }
            (Ok(expected), Some(symbol)) => match run(&corral_image, symbol) {
                Ok(actual) => find_difference(&expected, &actual, tolerance)
                    .map_or("same".into(), |(expected, actual)| {
                        format!("DIFFERENT: {actual}, expected {expected}")
                    }),
                Err(error) => format!("DIFFERENT: {error}"),
            },
        };
        println!("{}: {name}", verdict.lines().next().unwrap_or_default());
        device.stream()?.zeros::<u8>(1).and_then(|_| device.synchronize())?;
    }
    Ok(())
}

fn compare_file(file: &str, options: &[String]) -> Outcome<bool> {
    let architecture = Device::open("cuda")?.info().architecture.clone();
    let directory = tempfile::tempdir()?;
    let paths = ["nvcc.cubin", "corral.cubin"].map(|name| directory.path().join(name));
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-w", "-cubin", "--expt-relaxed-constexpr", "-arch", &architecture, file, "-o"]);
    if !nvcc.arg(&paths[0]).args(options).stderr(Stdio::null()).status()?.success() {
        return Err("nvcc does not compile it".into());
    }
    let compiler = Compiler::for_architecture(&architecture)?;
    let image =
        compiler.compile(options.iter().fold(Source::from_file(file)?, Source::with_option))?;
    fs::write(&paths[1], &image)?;

    let expected = list_kernels(&compiler, &fs::read(&paths[0])?)?;
    let actual = list_kernels(&compiler, &image)?;
    let missing = expected
        .keys()
        .filter(|name| !actual.contains_key(*name))
        .map(|name| format!("MISSING: {name}"));
    let extra = actual
        .keys()
        .filter(|name| !expected.contains_key(*name))
        .map(|name| format!("EXTRA: {name}"));
    let mut lines: Vec<_> = missing.chain(extra).collect();
    let mut verdict_count = 0;
    loop {
        let mut worker = Command::new("timeout");
        worker.arg("20").arg(env::current_exe()?).args([WORKER_FLAG, &verdict_count.to_string()]);
        let mut worker =
            worker.args(&paths).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::new(worker.stdout.take().ok_or("the worker has no output")?);
        let verdicts: Vec<_> = output.lines().collect::<Result<_, _>>()?;
        let has_progress = !verdicts.is_empty();
        verdict_count += verdicts.len();
        lines.extend(verdicts);
        if worker.wait()?.success() || !has_progress {
            break;
        }
    }
    println!("{file}: {} kernels under nvcc, {} under Corral", expected.len(), actual.len());
    lines.iter().for_each(|line| println!("  {line}"));
    Ok(lines.iter().all(|line| line.starts_with(char::is_lowercase)))
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [flag, first, nvcc, corral] if flag == WORKER_FLAG => first
            .parse()
            .map_err(Box::from)
            .and_then(|first| run_worker(first, [nvcc, corral]))
            .map(|()| true),
        [file, options @ ..] => {
            compare_file(file, options).map_err(|error| format!("{file}: {error}").into())
        }
        [] => Err("usage: compare_with_nvcc FILE [OPTION ...]".into()),
    };
    let is_same = outcome.inspect_err(|error| eprintln!("error: {error}")).unwrap_or(false);
    if is_same { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
