//! The core over the mock: what conformance cannot see from outside, such as which calls it makes.

mod callbacks;
mod foreign;
mod graphs;
mod heap_allocations;
mod layers;
mod lifetimes;
mod load;
mod minimal_backend;
mod ordering;
mod pools;

use corral_gpu::mock::{Builder, Call, Mock, Ptr};
use corral_gpu::{Buffer, Device, Grid, Kernel, Result, Stream};

/// A private mock with one open device.
struct Fixture {
    mock: Mock,
    device: Device,
    add: Kernel,
}

impl Fixture {
    fn new() -> Self {
        Self::with(Mock::builder())
    }

    fn with(builder: Builder) -> Self {
        let mock = builder.build();
        let device = mock.open("").unwrap();
        let add = mock.kernel(&device, "add", |thread, (x, y, n): (Ptr<u32>, Ptr<u32>, u32)| {
            thread.store(y, 0, thread.load(x, 0) + thread.load(y, 0) + n);
        });
        Self { add: add.unwrap(), mock, device }
    }

    fn streams<const N: usize>(&self) -> [Stream; N] {
        std::array::from_fn(|_| self.device.stream().unwrap())
    }

    /// y[0] += x[0] + n
    fn add(&self, stream: &Stream, x: &Buffer<u32>, y: &Buffer<u32>, n: u32) -> Result<()> {
        // SAFETY: the kernel touches the first element of each.
        unsafe { stream.launch(&self.add, Grid::linear(1, 1), (x.read(), y.write(), n)) }
    }

    /// The backend calls that `program` makes.
    fn record_calls(&self, program: impl FnOnce() -> Result<()>) -> Vec<Call> {
        let (result, log) = self.mock.log(program);
        result.unwrap();
        log.into_iter().map(|entry| entry.call).filter(|call| *call != Call::CreateEvent).collect()
    }

    /// Fails on any finding or leak.
    fn finish(self) {
        drop(self.add);
        self.device.close().unwrap();
        self.mock.finish().unwrap();
    }
}

fn count_calls(calls: &[Call], kind: Call) -> usize {
    calls.iter().filter(|call| **call == kind).count()
}

#[test]
fn handles_are_send_sync_and_static() {
    use corral_gpu::{DynBuffer, Error, Event, EventFuture, Graph, Matrix, Module, Pool, Tensor};
    fn get_size<T: Send + Sync + 'static>() -> usize {
        size_of::<T>()
    }
    get_size::<(Device, Stream, Buffer<f32>, DynBuffer, Event, EventFuture, Kernel, Module)>();
    get_size::<(Graph, Pool, Matrix, Tensor)>();
    assert_eq!(
        get_size::<Result<(), Error>>(),
        size_of::<usize>(),
        "results should fit a register"
    );
}
