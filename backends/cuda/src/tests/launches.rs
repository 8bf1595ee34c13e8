use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::slice;
use std::sync::{Arc, Mutex};

use corral_core::{Buffer, Device, Grid, Kernel, Stream};

use super::fake::{self, CURRENT, THREE_POINTERS, first_failure};
use crate::backend::CudaBackend;
use crate::sys::driver::CUDA_SUCCESS;
use crate::transfer::UPLOAD_LIMIT;

struct Fixture {
    stream: Stream,
    add: Kernel,
    buffers: [Buffer<f32>; 3],
}

impl Fixture {
    fn new(backend: Arc<CudaBackend>, selector: &str) -> Self {
        let device = Device::with_backend(backend, selector).unwrap();
        let stream = device.stream().unwrap();
        // SAFETY: the mock driver runs nothing.
        let add = unsafe { device.load(THREE_POINTERS) }.unwrap().kernel("add").unwrap();
        Self { buffers: [(); 3].map(|()| stream.alloc(8).unwrap()), stream, add }
    }

    fn launch(&self) {
        let [a, b, c] = &self.buffers;
        let grid = Grid::new([1, 2, 3], [4, 5, 6]).with_shared_bytes(7);
        // SAFETY: the mock driver runs nothing.
        unsafe { self.stream.launch(&self.add, grid, (a.read(), b.read(), c.write())) }.unwrap();
    }
}

#[test]
fn the_driver_gets_the_grid_and_the_arguments_in_the_streams_context() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let backend = fake::backend(move |driver| {
        let launch = driver.expect_cuLaunchKernel();
        launch.returning(move |function, gx, gy, gz, bx, by, bz, shared, stream, _, packed| {
            // SAFETY: the list is two keys with their values, and an end.
            let args = unsafe {
                let [pointer_key, block, size_key, size, end] = *packed.cast::<[usize; 5]>();
                assert_eq!([pointer_key, size_key, end], [1, 2, 0]);
                slice::from_raw_parts(block as *const u64, *(size as *const usize) / 8).to_vec()
            };
            log.lock().unwrap().push(([gx, gy, gz, bx, by, bz, shared], args));
            first_failure(fake::check_context(function), fake::check_context(stream))
        });
    });
    let fixtures = ["0", "1"].map(|selector| Fixture::new(backend.clone(), selector));
    for fixture in [&fixtures[1], &fixtures[0], &fixtures[1]] {
        fixture.launch();
        std::thread::scope(|scope| _ = scope.spawn(|| fixture.launch()));
        let expected =
            ([1, 2, 3, 4, 5, 6, 7], fixture.buffers.iter().map(Buffer::address).collect());
        assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), [expected.clone(), expected]);
    }
}

#[test]
fn a_context_that_other_code_made_current_is_restored() {
    let device = Device::with_backend(fake::backend(|_| {}), "0").unwrap();
    CURRENT.set(Some(1));
    let buffer = device.stream().unwrap().alloc::<u8>(1).unwrap();
    assert_eq!((fake::get_owner(buffer.address() as *const u8), CURRENT.get()), (Some(0), Some(1)));
}

#[test]
fn a_launch_is_one_driver_call_and_no_allocation() {
    let backend = fake::backend(|driver| {
        driver.expect_cuLaunchKernel().returning(|_, _, _, _, _, _, _, _, _, _, _| {
            LAUNCHES.set(LAUNCHES.get() + 1);
            CUDA_SUCCESS
        });
        // Calls that have no default fail the test too.
        let counting = || LAUNCHES.get() > 0;
        driver.expect_cuCtxSetCurrent().withf(move |_| counting()).never();
        driver.expect_cuEventRecord().withf(move |_, _| counting()).never();
        driver.expect_cuEventQuery().withf(move |_| counting()).never();
        driver.expect_cuStreamWaitEvent().withf(move |_, _, _| counting()).never();
        driver.expect_cuStreamSynchronize().withf(move |_| counting()).never();
    });
    let fixture = Fixture::new(backend, "1");
    fixture.launch();
    ALLOCATIONS.set(0);
    (0..1000).for_each(|_| fixture.launch());
    assert_eq!((LAUNCHES.take(), ALLOCATIONS.get()), (1001, 0));
}

#[test]
fn a_short_write_is_one_driver_call_that_never_sees_the_slice() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let backend = fake::backend(move |driver| {
        driver.expect_cuMemHostAlloc().never();
        driver.expect_cuMemcpyHtoDAsync_v2().returning(move |to, from, bytes, stream| {
            // SAFETY: the source lasts for this call.
            let data = unsafe { slice::from_raw_parts(from.cast::<u8>(), bytes) };
            log.lock().unwrap().push((to, from.addr(), data.to_vec()));
            fake::check_context(stream)
        });
    });
    let stream = Device::with_backend(backend, "1").unwrap().stream().unwrap();
    let data = Vec::from_iter((0..UPLOAD_LIMIT).map(|index| (index % 251) as u8));
    let buffer = stream.upload(&data).unwrap();
    let [(to, from, sent)] = &seen.lock().unwrap()[..] else { panic!("not one call") };
    assert!(*to == buffer.address() && *sent == data && *from != data.as_ptr().addr());
}

thread_local! {
    static LAUNCHES: Cell<usize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's conditions are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's conditions are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}
