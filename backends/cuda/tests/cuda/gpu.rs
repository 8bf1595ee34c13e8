//! A real GPU: CUDA's own image formats, raw handles, and the edges of its libraries.

use std::ptr;

use corral_core::{
    Activation, Arg, Buffer, Convolution, Device, Element, ErrorKind, Grid, Layout, Matrix,
    Pooling, PoolingKind, Result, Stream, Tensor, bf16, f16,
};
use corral_cuda_sys::cublas;
use corral_vendor::loader::Library;

fn open_stream() -> Result<Stream> {
    Device::with_backend(corral_cuda::backend(), "")?.stream()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn ptx_and_cubins_take_aligned_and_large_parameters() -> Result<()> {
    let stream = open_stream()?;
    let mut program = corral_core::backend::Program::default();
    program.name = "kernels.cu".into();
    program.text = include_str!("../../src/tests/fixtures/kernels.cu").into();
    for architecture in ["compute_75", &stream.device().info().architecture] {
        let image = corral_cuda::backend().compiler(architecture)?.compile(&program)?.image;
        // SAFETY: NVRTC made the image.
        let module = unsafe { stream.device().load(&image) }?;
        let mixed = module.kernel("mixed")?;
        let large = module.kernel("large")?;
        let input = stream.upload(&[0.0f32, 1e4])?;
        let sum = stream.zeros::<f32>(1)?;
        let index = stream.zeros::<i32>(1)?;
        let wide = [0, 300, 0, 0, 0, 0, 0, 0];
        let bytes = Vec::from_iter((0..5000).map(|i| (i / 50) as u8));
        let work = |s: &Stream| {
            s.fill(&sum, 0.0)?;
            s.fill(&index, 4999)?;
            let args = (sum.write(), input.read(), 20i8, Arg::value(&wide), 0.5, 1usize, 1u32);
            // SAFETY: the kernels touch one element of each buffer, which is in range.
            unsafe {
                s.launch(&mixed, Grid::linear(1, 1), args)?;
                s.launch(&large, Grid::linear(1, 1), (Arg::bytes(&bytes), index.write()))
            }
        };
        for run in [&work as &dyn Fn(&Stream) -> Result<()>, &|s| s.replay(&s.capture(work)?)] {
            run(&stream)?;
            assert_eq!((stream.download(&sum)?[0], stream.download(&index)?[0]), (10321.5, 99));
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn short_writes_neither_wait_for_the_stream_nor_read_their_slice_later() -> Result<()> {
    let stream = open_stream()?;
    let source = r#"extern "C" __global__ void stall(volatile int* go) {
        for (long long start = clock64(); !*go && clock64() - start < 1ll << 33;) {}
    }"#;
    let stall = stream.device().compile(source)?.kernel("stall")?;
    let go = stream.device().pinned::<i32>(1)?;
    let pinned = stream.device().pinned::<u8>(8 << 10)?;
    let rows = stream.zeros::<u8>(32 * pinned.len())?;
    go.host_mut()?[0] = 0;
    // SAFETY: it reads one integer.
    unsafe { stream.launch(&stall, Grid::linear(1, 1), go.read()) }?;
    let stalled = stream.record()?;
    let mut data = pinned.host_mut()?;
    for row in 0..32 {
        data.fill(row as u8 + 1);
        stream.upload_into(&data, &rows.view(row * data.len()..(row + 1) * data.len())?)?;
    }
    assert!(!stalled.is_complete()?, "a write waited for the kernel");
    // SAFETY: it is pinned host memory, which the kernel polls.
    unsafe { (go.address() as *mut i32).write_volatile(1) };
    let written = stream.download(&rows)?;
    assert!(written.chunks(data.len()).zip(1..).all(|(row, value)| *row == [value; 8 << 10]));
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn images_that_the_driver_refuses_say_why() -> Result<()> {
    let stream = open_stream()?;
    let foreign: &[u8] = match stream.device().info().architecture.starts_with("sm_9") {
        true => include_bytes!("../../src/tests/fixtures/sm_100.cubin"),
        false => include_bytes!("../../src/tests/fixtures/sm_90.cubin"),
    };
    let invalid_ptx = b".version 8.0\n.target sm_75\n.address_size 64\n.entry k() { nonsense; }";
    for (image, phrase) in [(foreign, "loading an image for sm_"), (invalid_ptx, "line 4")] {
        // SAFETY: neither loads.
        let error = unsafe { stream.device().load(image) }.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.to_string().contains(phrase), "{error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU with 9 GiB"]
fn graph_nodes_reach_past_4_gib() -> Result<()> {
    const LEN: usize = (4 << 30) + 4097;
    let stream = open_stream()?;
    let from = stream.zeros::<u8>(LEN)?;
    let to = stream.zeros::<u8>(LEN)?;
    stream.replay(&stream.capture(|s| s.fill(&from, 7).and_then(|()| s.copy(&from, &to)))?)?;
    for offset in [0, 1 << 31, LEN - 4100, LEN - 2] {
        assert_eq!(stream.download(&to.view(offset..offset + 2)?)?, [7, 7], "at {offset}");
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_default_stream_imports_but_the_per_thread_one_does_not() -> Result<()> {
    let own = open_stream()?;
    // SAFETY: both are streams of every context.
    let [legacy, per_thread] =
        [0, 2].map(|raw| unsafe { own.device().import_stream(ptr::without_provenance_mut(raw)) });
    assert_eq!(own.download(&legacy?.upload(&[1, 2])?)?, [1, 2]);
    assert_eq!(per_thread.unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_shared_cublas_handle_keeps_each_sides_modes() -> Result<()> {
    const N: usize = 256;
    // TF32 would round this to one.
    const FINE: f32 = 1.0 + 1.0 / 4096.0;
    let tf32 = cublas::CUBLAS_TF32_TENSOR_OP_MATH;
    let stream = open_stream()?;
    let libraries = corral_cuda::backend().probe().libraries;
    let path = &libraries.iter().find(|library| library.name == "cuBLAS").unwrap().path;
    let library = Library::open(path).unwrap();
    // SAFETY: these are cuBLAS's symbols, and a library is never closed.
    let cublas = unsafe { cublas::Functions::load(|name| library.symbol(name)) }.unwrap();
    let check = |status| assert_eq!(status, cublas::CUBLAS_STATUS_SUCCESS);
    let fine = stream.upload(&[FINE; N * N])?;
    let ones = stream.upload(&[1f32; N * N])?;
    let output = stream.zeros::<f32>(N * N)?;
    let [a, b, c] = [&fine, &ones, &output].map(|buffer| Matrix::row_major(buffer, N, N));
    stream.blas().gemm(1.0, &a, &b, 0.0, &c)?;
    for adopted in [false, true] {
        let mut handle = stream.foreign(&[], |raw| raw.blas())?.cast();
        // SAFETY: the context is current, the new handle is never destroyed, and nothing else runs.
        unsafe {
            if adopted {
                check((cublas.cublasCreate_v2)(&mut handle));
                stream.adopt_blas(handle.cast())?;
            }
            check((cublas.cublasSetMathMode)(handle, tf32));
        }
        stream.blas().gemm(1.0, &a, &b, 0.0, &c)?;
        stream.foreign(&[output.write()], |_| {
            let mut mode = cublas::CUBLAS_DEFAULT_MATH;
            // SAFETY: the handle is on this stream, and the element is declared.
            unsafe {
                check((cublas.cublasGetMathMode)(handle, &mut mode));
                check((cublas.cublasSscal_v2)(handle, 1, &2.0, output.address() as _, 1));
            }
            assert_eq!(mode, tf32);
            Ok(())
        })?;
        assert_eq!(stream.download(&output.view(..2)?)?, [512.0 * FINE, 256.0 * FINE]);
    }
    Ok(())
}

/// Runs GEMMs of all-ones matrices for every transposition and several irregular sizes, and
/// describes those with a wrong result.
fn find_wrong_gemms<I: Element, O: Element + PartialEq>(
    stream: &Stream,
    one: I,
    output: fn(i16) -> O,
) -> Result<Vec<String>> {
    let inputs = stream.upload(&[one; 3 * 64 * 64 + 4])?;
    let mut wrong = Vec::new();
    let sizes = [[64, 64, 64], [4, 1, 4], [12, 7, 20], [36, 33, 4], [5, 3, 7], [8, 8, 0]];
    for ([m, n, k], case) in
        sizes.into_iter().flat_map(|size| (0..48).map(move |case| (size, case)))
    {
        let batch = 1 + (case >> 2 & 1) * 2;
        let offset = (case >> 3 & 1) * 4;
        let (alpha, beta) = [(1, 0), (2, -3), (0, 2)][case >> 4];
        let matrix = |transposed, rows, columns| {
            let order = if transposed { Matrix::row_major } else { Matrix::column_major };
            inputs
                .view(offset..)
                .map(|view| order(view, rows, columns).with_batch(batch, rows * columns))
        };
        let a = matrix(case & 1 != 0, m, k)?;
        let b = matrix(case & 2 != 0, k, n)?;
        let result: Buffer<O> = stream.upload(&vec![output(2); batch * m * n])?;
        let c = Matrix::column_major(&result, m, n).with_batch(batch, m * n);
        let outcome = stream.blas().gemm(f64::from(alpha), &a, &b, f64::from(beta), &c);
        let expected = output(alpha * k as i16 + 2 * beta);
        if outcome.is_err() || stream.download(&result)?.iter().any(|&value| value != expected) {
            wrong.push(format!("{} {m}×{n}×{k}, case {case}: {outcome:?}", I::DTYPE));
        }
    }
    Ok(wrong)
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_gemm_routed_to_cublas_is_supported_by_it() -> Result<()> {
    let stream = open_stream()?;
    let wrong = [
        find_wrong_gemms(&stream, 1i8, i32::from)?,
        find_wrong_gemms(&stream, 1f32, f32::from)?,
        find_wrong_gemms(&stream, f16::ONE, |value| f16::from_f32(value.into()))?,
        find_wrong_gemms(&stream, bf16::ONE, f32::from)?,
    ];
    assert_eq!(wrong.concat(), [""; 0]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU and cuDNN"]
fn convolutions_reach_cudnn_and_memory_bound_layers_do_not() -> Result<()> {
    let stream = open_stream()?;
    let tensor = |shape: [usize; 4]| {
        Tensor::new(stream.zeros::<f32>(shape.iter().product())?, shape, Layout::Nchw)
    };
    let x = tensor([2, 8, 6, 6])?;
    let w = tensor([8, 8, 3, 3])?;
    let y = tensor([2, 8, 4, 4])?;
    let convolution = Convolution::default();
    let z = tensor([2, 8, 6, 6])?;
    let graph = stream.capture(|s| {
        s.dnn().convolution(&convolution, &x, &w, None, &y)?;
        s.dnn().convolution_backward_data(&convolution, &w, &y, &x)?;
        s.dnn().convolution_backward_weights(&convolution, &x, &y, &w)?;
        s.dnn().pool(&Pooling::new(PoolingKind::Max, [3, 3]).with_stride([1, 1]), &x, &y)?;
        s.dnn().activation(Activation::Tanh, &x, &x)?;
        s.dnn().softmax(&x, &z)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&z.buffer().bytes().cast::<f32>()?)?, [0.125; 576]);
    assert_eq!(graph.to_dot().matches("DNN").count(), 3, "{}", graph.to_dot());
    Ok(())
}
