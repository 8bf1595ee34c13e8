//! Memory, launches, events, graphs and run-time compilation.

use std::ffi::c_void;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUevent_flags, CUstreamCaptureMode, CUstreamCaptureStatus};
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DeviceSlice, PushKernelArg, SyncOnDrop,
};
use cudarc::nvrtc::{CompileOptions, Ptx, compile_ptx, compile_ptx_with_opts};

use crate::{
    Result, assert_error_contains, create_stream_and_add_kernel, make_launch_config, open_context,
};

fn is_mock() -> bool {
    std::env::var("CORRAL_DEVICE").is_ok_and(|spec| spec.starts_with("mock"))
}

#[test]
fn views_copy_their_own_elements() -> Result {
    let stream = open_context()?.default_stream();
    let x = stream.clone_htod(&[1u16, 2, 3, 4])?;
    let mut y = stream.alloc_zeros::<u16>(5)?;
    stream.memcpy_dtod(&x.slice(1..).slice(..2), &mut y.slice_mut(2..))?;
    assert_eq!(stream.clone_dtoh(&y.clone())?, [0, 0, 2, 3, 0]);
    assert!(x.try_slice(3..5).is_none());
    assert_error_contains(stream.memcpy_dtod(&x, &mut y.slice_mut(2..)).unwrap_err(), "4 elements");
    assert_eq!(stream.alloc_zeros::<u64>(usize::MAX).unwrap_err().0, CUDA_ERROR_OUT_OF_MEMORY);
    Ok(())
}

#[test]
fn writes_through_shared_references_and_addresses_keep_their_order() -> Result {
    let (first, add) = create_stream_and_add_kernel()?;
    let x = first.alloc_zeros::<i32>(4)?;
    let tail = x.slice(2..).device_ptr(&first).0;
    let work = || -> Result {
        let stream = first.context().new_stream()?;
        for _ in 0..10 {
            // SAFETY: there is an element for each thread.
            unsafe {
                stream
                    .launch_builder(&add)
                    .arg(&x)
                    .arg(&0usize)
                    .arg(&1)
                    .launch(make_launch_config(4))?;
                stream
                    .launch_builder(&add)
                    .arg(&tail)
                    .arg(&0usize)
                    .arg(&2)
                    .launch(make_launch_config(2))?;
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| work().unwrap())));
    assert_eq!(first.clone_dtoh(&x)?, [30, 30, 90, 90]);
    Ok(())
}

#[test]
fn unallocated_address_is_rejected() -> Result {
    let (stream, add) = create_stream_and_add_kernel()?;
    // SAFETY: the launch is refused.
    let refused = unsafe {
        stream.launch_builder(&add).arg(&64u64).arg(&0u64).arg(&1).launch(make_launch_config(1))
    };
    assert_error_contains(refused.unwrap_err(), "argument 1 of add is 0x40");
    Ok(())
}

#[test]
fn the_mock_reports_an_overrun() -> Result {
    let (stream, add) = create_stream_and_add_kernel()?;
    let x = stream.alloc_zeros::<i32>(4)?;
    let count = if is_mock() { 5 } else { 4 };
    // SAFETY: only the mock is given a thread too many, and it stops that thread.
    unsafe {
        stream.launch_builder(&add).arg(&x).arg(&0u64).arg(&1).launch(make_launch_config(count))
    }?;
    let code = stream.synchronize().err().map(|error| error.0);
    assert_eq!(code, is_mock().then_some(CUDA_ERROR_ILLEGAL_ADDRESS));
    Ok(())
}

#[test]
fn memory_is_copied_between_devices() -> Result {
    let first = open_context()?.default_stream();
    let count = CudaContext::device_count()? as usize;
    let last = CudaContext::new(count - 1)?.default_stream();
    assert_eq!(last.clone_dtoh(&last.clone_dtod(&first.clone_htod(&[7, 8])?)?)?, [7, 8]);
    assert_eq!(CudaContext::new(count).unwrap_err().0, CUDA_ERROR_NO_DEVICE);
    Ok(())
}

#[test]
fn mock_is_never_selected_implicitly() -> Result {
    if std::env::var_os("IS_CHILD").is_some() {
        match CudaContext::new(0) {
            Ok(gpu) => assert!(!gpu.name()?.to_lowercase().contains("mock")),
            Err(error) => assert_eq!(error.0, CUDA_ERROR_NO_DEVICE),
        }
        return Ok(());
    }
    open_context()?;
    let mut child = Command::new(std::env::current_exe()?);
    let output =
        child.arg("implicitly").env("IS_CHILD", "1").env_remove("CORRAL_DEVICE").output()?;
    assert!(String::from_utf8(output.stdout.clone())?.contains("ok. 1 passed"), "{output:?}");
    Ok(())
}

#[test]
fn events_time_a_launch() -> Result {
    let (stream, add) = create_stream_and_add_kernel()?;
    let x = stream.alloc_zeros::<i32>(1)?;
    let mut launch = stream.launch_builder(&add);
    launch.arg(&x).arg(&0u64).arg(&5).record_kernel_launch(CUevent_flags::CU_EVENT_DEFAULT);
    // SAFETY: there is an element for the thread.
    let (start, end) = unsafe { launch.launch(make_launch_config(1)) }?.ok_or("no events")?;
    assert!(start.elapsed_ms(&end)? >= 0.0 && end.is_complete());
    assert_error_contains(
        start.elapsed_ms(&stream.context().new_event(None)?).unwrap_err(),
        "recorded",
    );
    Ok(())
}

#[test]
fn graph_runs_only_when_launched_and_includes_forked_streams() -> Result {
    let (stream, add) = create_stream_and_add_kernel()?;
    let x = stream.alloc_zeros::<i32>(1)?;
    let y = stream.alloc_zeros::<i32>(1)?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    assert_eq!(stream.capture_status()?, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE);
    let fork = stream.fork()?;
    // SAFETY: each slice has an element for the thread.
    unsafe {
        fork.launch_builder(&add).arg(&x).arg(&0u64).arg(&1).launch(make_launch_config(1))?;
        stream.join(&fork)?;
        stream.launch_builder(&add).arg(&y).arg(&x).arg(&0).launch(make_launch_config(1))?;
    }
    let graph =
        stream.end_capture(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?.ok_or("no graph")?;
    assert_eq!(stream.clone_dtoh(&y)?, [0]);
    (0..3).try_for_each(|_| graph.launch())?;
    assert_eq!(stream.clone_dtoh(&y)?, [1 + 2 + 3]);
    // As in CUDA, the fork is an ordinary stream again.
    assert_eq!(fork.capture_status()?, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
    assert_eq!(fork.clone_dtoh(&x)?, [3]);
    let again = stream.end_capture(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    assert_error_contains(again.unwrap_err(), "not being captured");
    Ok(())
}

#[test]
fn options_and_variables_reach_the_kernel() -> Result {
    let stream = open_context()?.default_stream();
    let source =
        r#"__constant__ int base; extern "C" __global__ void f(int* x) { *x = base + MORE; }"#;
    let options = CompileOptions {
        options: vec!["-DMORE=2".into()],
        fmad: Some(false),
        ..Default::default()
    };
    let text = compile_ptx_with_opts(source, options)?.to_src();
    let module = stream.context().load_module(Ptx::from_src(text))?;
    stream.memcpy_htod(&40i32.to_ne_bytes(), &mut module.get_global("base", &stream)?)?;
    let f = module.load_function("f")?;
    let mut x = stream.alloc_zeros::<i32>(1)?;
    // SAFETY: it writes one element.
    unsafe { stream.launch_builder(&f).arg(&mut x).launch(make_launch_config(1)) }?;
    assert_eq!(stream.clone_dtoh(&x)?, [42]);
    assert_eq!(module.load_function("g").unwrap_err().0, CUDA_ERROR_NOT_FOUND);
    Ok(())
}

#[test]
fn unsupported_code_reports_its_cause() -> Result {
    let context = open_context()?;
    assert_error_contains(
        compile_ptx("__global__ void f() { undeclared = 1; }").unwrap_err(),
        "undeclared",
    );
    assert_error_contains(
        context.load_module(Ptx::from_file("absent.ptx")).unwrap_err(),
        "absent.ptx",
    );
    if is_mock() {
        assert_error_contains(
            context.load_module(".version 8.0".into()).unwrap_err(),
            "can't run PTX",
        );
    }
    Ok(())
}

fn trigger_launcher_error(stream: &CudaStream) {
    unsafe extern "C" {
        fn launch_mmvq_gguf_quantize_q8_1_f32(
            x: *const c_void,
            y: *mut c_void,
            len: i32,
            padded: i32,
            rows: i32,
            stream: *mut c_void,
        );
    }
    // SAFETY: the stream is live, and the addresses are refused.
    unsafe {
        launch_mmvq_gguf_quantize_q8_1_f32(8 as _, 8 as _, 32, 512, 1, stream.cu_stream().cast())
    };
}

#[test]
fn launcher_error_is_returned_once_by_the_next_call() -> Result {
    let stream = open_context()?.default_stream();
    trigger_launcher_error(&stream);
    trigger_launcher_error(&stream);
    assert_error_contains(
        stream.alloc_zeros::<u8>(1).unwrap_err(),
        "launch_mmvq_gguf_quantize_q8_1_f32",
    );
    Ok(stream.synchronize()?)
}

#[test]
fn another_thread_cannot_consume_a_launcher_error() -> Result {
    let stream = open_context()?.default_stream();
    trigger_launcher_error(&stream);
    let twice = || [stream.synchronize().is_ok(), stream.synchronize().is_ok()];
    assert_eq!(std::thread::scope(|scope| scope.spawn(twice).join().unwrap()), [false, true]);
    assert_eq!(twice(), [false, true]);
    Ok(())
}

#[test]
fn slice_with_understated_length_causes_no_overrun() -> Result {
    struct Short(CudaSlice<u32>);
    impl DeviceSlice<u32> for Short {
        fn len(&self) -> usize {
            1
        }
        fn stream(&self) -> &Arc<CudaStream> {
            self.0.stream()
        }
        fn bytes(&self) -> &corral_gpu::Buffer<u8> {
            self.0.bytes()
        }
    }
    impl DevicePtr<u32> for Short {
        fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
            self.0.device_ptr(stream)
        }
    }
    let stream = open_context()?.default_stream();
    let short = Short(stream.clone_htod(&[7; 4])?);
    let mut host = [0; 4];
    assert!(stream.memcpy_dtoh(&short, &mut host[..1]).is_err());
    assert_eq!(host, [0; 4]);
    assert_eq!(stream.clone_dtoh(&short).unwrap_err().0, CUDA_ERROR_INVALID_VALUE);
    Ok(())
}

#[test]
fn a_mutable_argument_is_written_even_if_the_parameter_is_const() -> Result {
    let source = r#"extern "C" __global__ void store(const int* x) { *const_cast<int*>(x) = 7; }"#;
    let context = open_context()?;
    let store = context.load_module(compile_ptx(source)?)?.load_function("store")?;
    let stream = context.new_stream()?;
    let mut x = stream.alloc_zeros::<i32>(1)?;
    // SAFETY: it writes the one element.
    unsafe { stream.launch_builder(&store).arg(&mut x).launch(make_launch_config(1)) }?;
    assert_eq!(context.new_stream()?.clone_dtoh(&x)?, [7]);
    Ok(())
}
