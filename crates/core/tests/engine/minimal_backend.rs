//! The core over a backend of mockall's, which has only the methods that every backend must have.

use std::sync::Arc;

use corral_core::backend::{self, Copy, EventKind, Fill, Origin};
use corral_core::{
    BackendInfo, Capability, Device, DeviceInfo, Error, ErrorKind, Memory, Result, StreamOptions,
};
use mockall::mock;

mock! {
    pub Backend {}
    // SAFETY: these backends touch no memory.
    unsafe impl backend::Backend for Backend {
        fn name(&self) -> &str;
        fn probe(&self) -> BackendInfo;
        fn open(&self, ordinal: usize) -> Result<Arc<dyn backend::Device>>;
    }
}

mock! {
    pub Device {}
    // SAFETY: as above.
    unsafe impl backend::Device for Device {
        fn info(&self) -> DeviceInfo;
        unsafe fn allocate(&self, bytes: usize, memory: Memory) -> Result<Box<dyn backend::Buffer>>;
        unsafe fn create_stream(&self, options: &StreamOptions) -> Result<Box<dyn backend::Stream>>;
        unsafe fn create_event(&self, kind: EventKind) -> Result<Box<dyn backend::Event>>;
    }
}

mock! {
    pub Stream {}
    // SAFETY: as above.
    unsafe impl backend::Stream for Stream {
        unsafe fn copy<'a>(&self, copy: &Copy, origin: &Origin<'a>) -> Result<()>;
        unsafe fn fill<'a>(&self, fill: &Fill, origin: &Origin<'a>) -> Result<()>;
        unsafe fn record(&self, event: &dyn backend::Event) -> Result<()>;
        unsafe fn wait(&self, event: &dyn backend::Event) -> Result<()>;
        unsafe fn synchronize(&self) -> Result<()>;
    }
}

struct Address;

const BASE: u64 = 0x1000_0000;

// SAFETY: as above.
unsafe impl backend::Buffer for Address {
    fn address(&self) -> u64 {
        BASE
    }
}

/// A backend that may be opened once, whose device has `stream`.
fn create_backend(name: &str, stream: MockStream) -> Arc<dyn backend::Backend> {
    let mut backend = MockBackend::new();
    let mut device = MockDevice::new();
    let mut info = DeviceInfo::default();
    info.total_memory = 1 << 30;
    device.expect_info().return_const(info);
    device.expect_allocate().returning(|_, _| Ok(Box::new(Address)));
    device.expect_create_stream().return_once(|_| Ok(Box::new(stream)));
    device.expect_create_event().returning(|_| Err(Error::unsupported("events")));
    backend.expect_name().return_const(name.to_owned());
    backend.expect_open().times(..=1).return_once(|_| Ok(Arc::new(device)));
    Arc::new(backend)
}

#[test]
fn what_a_backend_lacks_is_unsupported_and_graphs_still_replay() -> Result<()> {
    let mut native = MockStream::new();
    let expected = |fill: &Fill, _: &Origin<'_>| {
        (fill.address, fill.count, fill.element_bytes, fill.value) == (BASE + 2, 3, 2, 0xbeef)
    };
    native.expect_fill().withf(expected).times(2).returning(|_, _| Ok(()));
    let (calls, received) = std::sync::mpsc::channel();
    native.expect_synchronize().returning(move || {
        calls.send(()).unwrap();
        Ok(())
    });
    let device = Device::with_backend(create_backend("bare", native), "")?;
    let stream = device.stream()?;
    let x = stream.alloc::<u16>(4)?;

    assert!(!device.supports(Capability::NativeGraphs));
    assert_eq!(device.compile("").unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(stream.callback(&[], |_| Ok(())).unwrap_err().kind(), ErrorKind::Unsupported);
    let graph = stream.capture(|s| s.fill(&x.view(1..)?, 0xbeef))?;
    stream.replay(&graph)?;
    stream.replay(&graph)?;
    stream.synchronize()?;
    assert_eq!(received.try_iter().count(), 1);
    drop((graph, x, stream));
    // The expectations are checked as this drops the stream.
    device.close()
}

#[test]
fn vendor_error_details_reach_the_caller_and_device_loss_is_sticky() -> Result<()> {
    let mut native = MockStream::new();
    let lost =
        || Error::from_vendor(ErrorKind::DeviceLost, "hipMemsetD8Async", 700, "illegal address");
    native.expect_fill().times(1).returning(move |_, _| Err(lost()));
    let stream = Device::with_backend(create_backend("failing", native), "")?.stream()?;
    let x = stream.alloc::<u8>(1)?;
    let vendor = stream.fill(&x, 0).unwrap_err().vendor().cloned().unwrap();
    assert_eq!(
        (vendor.call, vendor.code, &*vendor.message),
        ("hipMemsetD8Async", 700, "illegal address")
    );
    assert_eq!([stream.fill(&x, 0), stream.synchronize()], [Err(lost()), Err(lost())]);
    Ok(())
}

#[test]
fn a_registered_backend_opens_by_name_and_only_once() -> Result<()> {
    backend::register(create_backend("seam", MockStream::new()))?;
    let device = Device::open(" Seam : 0")?;
    assert_eq!(device, Device::open("seam")?);
    for taken in ["seam", "auto", "Upper", "a:b", ""] {
        let error = backend::register(create_backend(taken, MockStream::new())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{taken:?}");
    }
    Ok(())
}
