//! A test's handle on a mock system.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use corral_core::backend::Backend;
use corral_core::{Device, Kernel, Result, Stream};

use crate::closure::{self, Closure};
use crate::driver::MockDevice;
use crate::engine::Step;
use crate::system::System;
use crate::{Builder, Call, LogEntry, Params, Thread};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A system of mock devices, with the controls that a test needs. Clones share the system.
///
/// ```
/// use corral_core::ErrorKind;
/// use corral_mock::{Call, Mock};
///
/// let mock = Mock::default();
/// let device = mock.open("gfx1100")?;
/// let stream = device.stream()?;
///
/// mock.fail(Call::Fill, 1);
/// assert_eq!(stream.zeros::<f32>(8).unwrap_err().kind(), ErrorKind::Driver);
/// assert_eq!(stream.download(&stream.zeros::<f32>(2)?)?, [0.0, 0.0]);
///
/// drop(stream);
/// device.close()?;
/// mock.finish()?;
/// # Ok::<(), corral_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Mock {
    pub(crate) system: Arc<System>,
}

impl Default for Mock {
    fn default() -> Self {
        Self::builder().build()
    }
}

impl Mock {
    /// Starts describing a private system.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The system that `device` belongs to, if it is a mock.
    pub fn of(device: &Device) -> Option<Self> {
        let system = device.extension::<MockDevice>()?.object.system.clone();
        Some(Self { system })
    }

    /// Opens a device by its ordinal or profile, as in `1` or `gfx1100`. An empty selector is the
    /// first.
    pub fn open(&self, selector: &str) -> Result<Device> {
        Device::with_backend(self.backend(), selector)
    }

    /// Makes a kernel of a Rust closure, which runs once for each thread and needs no C++ compiler.
    ///
    /// ```
    /// use corral_core::Grid;
    /// use corral_mock::{Mock, Ptr};
    ///
    /// let mock = Mock::default();
    /// let device = mock.open("")?;
    /// let scale = mock.kernel(&device, "scale", |thread, (x, by, n): (Ptr<f32>, f32, u32)| {
    ///     let i = thread.index();
    ///     if i < n as usize {
    ///         thread.store(x, i, by * thread.load(x, i));
    ///     }
    /// })?;
    ///
    /// let stream = device.stream()?;
    /// let x = stream.upload(&[1.0f32, 2.0])?;
    /// // SAFETY: the kernel touches the two elements of x.
    /// unsafe { stream.launch(&scale, Grid::covering(2), (x.write(), 3.0f32, 2u32)) }?;
    /// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
    /// # Ok::<(), corral_core::Error>(())
    /// ```
    pub fn kernel<P: Params>(
        &self,
        device: &Device,
        name: &str,
        body: impl Fn(&Thread<'_>, P) + Send + Sync + 'static,
    ) -> Result<Kernel> {
        self.require_own_device(device)?;
        let number = generate_id();
        let closure = Closure::new(name, body);
        self.system.lock().closures.push((number, closure.clone()));
        // SAFETY: the image names a closure, which is safe code.
        let module = unsafe { device.load(&closure::encode_image(number)) };
        self.system.lock().closures.retain(|(loading, _)| *loading != number);
        module?.kernel(name)
    }

    /// Stops `stream` from starting the work that it is given from now on, until the result is
    /// dropped. Other streams go on.
    ///
    /// ```
    /// let mock = corral_mock::Mock::default();
    /// let stream = mock.open("")?.stream()?;
    ///
    /// let hold = mock.hold(&stream)?;
    /// let x = stream.zeros::<u8>(4)?;
    /// assert!(!stream.is_complete()?);
    /// hold.release();
    /// assert_eq!(stream.download(&x)?, [0; 4]);
    /// # Ok::<(), corral_core::Error>(())
    /// ```
    #[track_caller]
    pub fn hold(&self, stream: &Stream) -> Result<Hold> {
        self.require_own_device(stream.device())?;
        let raw = stream.foreign(&[], |foreign| foreign.stream())?;
        let mut state = self.system.lock();
        let Some(queue) = state.scheduler.find_queue(raw.addr()) else {
            fail!(WrongDevice, "{stream:?} is not a stream of this mock");
        };
        let number = generate_id();
        state.scheduler.queues[queue].holds.push((number, Location::caller()));
        state.scheduler.push(queue, Step::Hold(number));
        Ok(Hold { mock: self.clone(), queue, number })
    }

    fn require_own_device(&self, device: &Device) -> Result<()> {
        let is_own_device =
            Self::of(device).is_some_and(|mock| Arc::ptr_eq(&mock.system, &self.system));
        ensure!(is_own_device, WrongDevice, "{device} is not a device of this mock");
        Ok(())
    }

    /// The system as a backend.
    pub fn backend(&self) -> Arc<dyn Backend> {
        self.system.clone()
    }

    /// The seed of its schedule, if it has one.
    pub fn seed(&self) -> Option<u64> {
        self.system.config.seed()
    }

    /// Fails the `nth` call of this kind from now, counting from one: an allocation with
    /// `OutOfMemory`, anything else with `Driver`. The call has no effect, and the device goes on.
    pub fn fail(&self, call: Call, nth: u64) {
        self.system.lock().calls.fail(call, nth, false);
    }

    /// As [`fail`](Self::fail), and every later call of the kind fails too.
    pub fn fail_from(&self, call: Call, nth: u64) {
        self.system.lock().calls.fail(call, nth, true);
    }

    /// Cancels the failures that have not happened yet, and returns how many ever have.
    pub fn stop_failing(&self) -> u64 {
        let mut state = self.system.lock();
        state.calls.stop_failing();
        state.calls.injected_count
    }

    /// Loses a device permanently. Its queued work never runs, and every call and waiter gets the
    /// same `DeviceLost`. A device that waits for that work is lost with it.
    pub fn lose_device(&self, ordinal: usize) -> Result<()> {
        let count = self.system.config.devices.len();
        ensure!(ordinal < count, NoDevice, "there is no mock:{ordinal} among {count} devices");
        let mut state = self.system.lock();
        state.mark_lost(ordinal, &error!(DeviceLost, "injected loss of mock:{ordinal}"));
        self.system.wake_workers(&mut state);
        Ok(())
    }

    /// Makes direct copies between devices damage a byte in each row, and report success.
    pub fn corrupt_peer_copies(&self, corrupt: bool) {
        self.system.corrupt_peer_copies.store(corrupt, Ordering::Relaxed);
    }

    /// Runs `program`, and returns its result with the calls that any thread made meanwhile.
    pub fn log<T>(&self, program: impl FnOnce() -> T) -> (T, Vec<LogEntry>) {
        let (start, outermost) = {
            let log = &mut self.system.lock().calls.log;
            let outermost = log.is_none();
            (log.get_or_insert_default().len(), outermost)
        };
        let result = program();
        let log = &mut self.system.lock().calls.log;
        let entries = log.as_ref().and_then(|log| log.get(start..)).unwrap_or_default().to_vec();
        if outermost {
            *log = None;
        }
        (result, entries)
    }

    /// The warnings of the kernels that have run so far: what is likely harmless on a GPU, but not
    /// sure to be. Each is given once for its lines of source, and also printed on stderr.
    /// The first 256 are kept. [`Builder::with_strict`] makes them findings.
    ///
    /// ```
    /// let mock = corral_mock::Mock::builder().with_strict(false).build();
    /// let device = mock.open("")?;
    /// let source = "__global__ void raise(int* flag) { *flag = 1; }";
    /// let stream = device.stream()?;
    /// let raise = device.compile(source)?.kernel("raise")?;
    /// let flag = stream.alloc::<i32>(1)?;
    /// // SAFETY: the kernel writes the one flag.
    /// unsafe { stream.launch(&raise, corral_core::Grid::linear(2, 8), (flag.write(),)) }?;
    /// stream.synchronize()?;
    /// assert!(mock.warnings()[0].contains("the same value"));
    /// # Ok::<(), corral_core::Error>(())
    /// ```
    pub fn warnings(&self) -> Vec<String> {
        self.system.lock().findings.warnings.clone()
    }

    /// Ends a test. It fails with the findings that no wait returned, and with whatever is still
    /// alive: buffers by name, and the driver's objects.
    ///
    /// [Close](Device::close) the devices first. One that was only dropped closes in the background,
    /// and is given two seconds.
    pub fn finish(&self) -> Result<()> {
        self.system.lock().findings.take_all()?;
        let timeout =
            self.system.config.time_limit().map_or(CLOSE_TIMEOUT, |limit| limit.min(CLOSE_TIMEOUT));
        let start_time = Instant::now();
        while self.system.live_objects().any(|(_, count)| count > 0)
            && start_time.elapsed() < timeout
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut state = self.system.lock();
        state.findings.take_all()?;
        let buffers = state.memory.live_buffers();
        let mut leaks: Vec<_> =
            buffers.map(|buffer| format!("leak: {}", buffer.describe())).collect();
        let objects = self.system.live_objects().filter(|(_, count)| *count > 0);
        let objects: Vec<_> = objects.map(|(kind, count)| format!("{count} {kind:?}")).collect();
        if !objects.is_empty() {
            leaks.push(format!("leak: the driver still holds {}", objects.join(", ")));
        }
        state.findings.report(leaks)
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mock").field(&self.system.config).finish()
    }
}

/// A stream that is [held](Mock::hold). Dropping this releases it.
#[derive(Debug)]
#[must_use = "the stream is released when this is dropped"]
pub struct Hold {
    mock: Mock,
    queue: usize,
    number: u64,
}

impl Hold {
    /// Releases the stream.
    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        let system = &self.mock.system;
        let mut state = system.lock();
        state.scheduler.queues[self.queue].holds.retain(|(number, _)| *number != self.number);
        system.wake_workers(&mut state);
    }
}

fn generate_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
