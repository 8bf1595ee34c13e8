//! The device, stream and settings that a case runs with.

use std::ffi::OsStr;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use corral_core::{Buffer, Capability, Device, ErrorKind, Graph, Result, Stream};

use crate::case::{Case, Helper, Mode, Outcome, Stop};
use crate::check::{assert_slices_eq, ensure, pattern};
use crate::kernels::Kernels;
use crate::options::Settings;
use crate::runner::child::Child;

/// The devices that a process keeps open from case to case.
#[derive(Debug)]
pub struct Devices {
    pub first: Device,
    second: OnceLock<Result<Device>>,
}

impl Devices {
    pub fn open(spec: &str) -> Result<Self> {
        Ok(Self { first: Device::open(spec)?, second: OnceLock::new() })
    }

    /// Waits for every open device, so that a late error fails the case that caused it.
    pub fn synchronize(&self) -> Result<()> {
        let second = self.second.get().and_then(|opened| opened.as_ref().ok());
        [&self.first].into_iter().chain(second).try_for_each(Device::synchronize)
    }
}

#[derive(Debug)]
pub struct Context<'a> {
    pub case: &'a Case,
    pub settings: &'a Settings,
    pub device: &'a Device,
    pub stream: Stream,
    devices: &'a Devices,
}

impl<'a> Context<'a> {
    pub fn new(case: &'a Case, settings: &'a Settings, devices: &'a Devices) -> Result<Self> {
        let device = &devices.first;
        Ok(Self { case, settings, device, stream: device.stream()?, devices })
    }

    /// Skips the case if the device lacks `capability`.
    pub fn require(&self, capability: Capability) -> Outcome {
        if self.device.supports(capability) {
            return Ok(());
        }
        let mut missing = format!("Capability::{capability:?}");
        // MIOpen depends on rocBLAS, and a refused BLAS call says why that is not available.
        if matches!(capability, Capability::Blas | Capability::Dnn)
            && let Err(error) = self.stream.blas().scal(2.0, &self.stream.zeros::<f32>(1)?)
        {
            missing = format!("{missing}: {error}");
        }
        Err(Stop::Lacks(missing))
    }

    /// Skips the case, naming `requirement`, unless `is_met`.
    pub fn require_that(&self, is_met: bool, requirement: &str) -> Outcome {
        if is_met { Ok(()) } else { Err(Stop::Lacks(requirement.to_owned())) }
    }

    /// Another device of the same backend. The case is skipped if there is none.
    pub fn second_device(&self) -> Outcome<&'a Device> {
        let info = self.device.info();
        let spec = format!("{}:{}", info.backend, usize::from(info.ordinal == 0));
        match self.devices.second.get_or_init(|| Device::open(&spec)) {
            Ok(device) => Ok(device),
            Err(error) if error.kind() == ErrorKind::NoDevice => {
                Err(Stop::Lacks("a second device".into()))
            }
            Err(error) => Err(error.clone().into()),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        self.devices.synchronize()
    }

    pub fn kernels(&self) -> Result<Arc<Kernels>> {
        Kernels::of(self.device)
    }

    pub fn streams<const N: usize>(&self) -> Result<[Stream; N]> {
        let streams = (0..N).map(|_| self.device.stream()).collect::<Result<Vec<_>>>()?;
        Ok(streams.try_into().expect("there are N"))
    }

    /// Submits the operations under test: eagerly, or as a graph that is replayed once.
    #[track_caller]
    pub fn submit<T>(&self, operations: impl FnOnce(&Stream) -> Result<T>) -> Outcome<T> {
        if self.case.mode == Mode::Eager {
            return Ok(operations(&self.stream)?);
        }
        let mut output = None;
        let graph = self.capture(|stream| operations(stream).map(|value| output = Some(value)))?;
        self.stream.replay(&graph)?;
        Ok(output.expect("the capture ran its closure"))
    }

    /// Captures a graph that must be native if the device says it has those. The core's fallback
    /// would otherwise pass for a backend whose graphs don't work.
    #[track_caller]
    pub fn capture(&self, operations: impl FnOnce(&Stream) -> Result<()>) -> Outcome<Graph> {
        let graph = self.stream.capture(operations)?;
        let native_by_default = self.stream.capture(|_| Ok(()))?.is_native();
        ensure!(graph.is_native() == native_by_default, "the backend refused a native graph");
        Ok(graph)
    }

    /// Runs `body` with the device's pools caching, even under `CORRAL_POOL=off`. Without that, an
    /// allocation frees earlier ones, which may wait for the device.
    pub fn with_caching(&self, body: impl FnOnce() -> Outcome) -> Outcome {
        let pools = [self.device.pool(), self.device.scratch_pool()];
        let previous_caching = pools.each_ref().map(|pool| pool.stats().caching);
        pools.iter().for_each(|pool| pool.set_caching(true));
        let outcome = body();
        pools.iter().zip(previous_caching).for_each(|(pool, caching)| pool.set_caching(caching));
        outcome
    }

    /// Fails unless the contents of `buffer` equal `expected`.
    #[track_caller]
    pub fn assert_buffer_eq<T>(&self, buffer: &Buffer<T>, expected: &[T]) -> Outcome
    where
        T: Pod + PartialEq + std::fmt::Debug,
    {
        assert_slices_eq(&self.stream.download(buffer)?, expected)
    }

    /// After an error, the stream still allocates, copies and fills.
    #[track_caller]
    pub fn assert_device_usable(&self) -> Outcome {
        let mut expected = pattern(40, 1);
        let buffer = self.stream.upload(&expected)?;
        self.stream.fill(&buffer.view(8..16)?, 7)?;
        expected[8..16].fill(7);
        self.assert_buffer_eq(&buffer, &expected)
    }

    /// Starts `helper` in a new process, with these variables set.
    pub fn helper(
        &self,
        helper: Helper,
        variables: &[(&str, &OsStr)],
        input: &[&[u8]],
    ) -> Outcome<Child> {
        let mut child = Child::spawn(self.settings, variables, false)?;
        child.request_helper(helper, input);
        Ok(child)
    }
}
