//! Communicators.

use corral_gpu::Result;
use corral_gpu::backend::collective::{Call, Setup};
use corral_gpu::backend::{Communicator, Device, downcast};

use super::device::FaultyDevice;
use super::get_fault;
use super::stream::FaultyStream;
use crate::fault::Fault;

pub struct FaultyCommunicator(Box<dyn Communicator>);

impl FaultyCommunicator {
    /// # Safety
    ///
    /// As for [`Device::join`].
    pub unsafe fn join(device: &dyn Device, setup: &Setup<'_>) -> Result<Self> {
        let members = setup.members.iter().map(|member| Ok(&*downcast::<FaultyDevice>(*member)?.0));
        let members = members.collect::<Result<Vec<_>>>()?;
        let mut setup = *setup;
        setup.members = &members;
        // SAFETY: passed on from the caller.
        unsafe { device.join(&setup) }.map(Self)
    }
}

// SAFETY: see the note in `wrappers`.
unsafe impl Communicator for FaultyCommunicator {
    unsafe fn run(&self, calls: &[Call<'_>]) -> Result<()> {
        let mut calls = calls.to_vec();
        for call in &mut calls {
            call.stream = &*downcast::<FaultyStream>(call.stream)?.inner;
            if let Fault::Collective(change) = get_fault() {
                change(&mut call.op);
            }
        }
        // SAFETY: passed on from the caller.
        unsafe { self.0.run(&calls) }
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    unsafe fn abort(&self) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.abort() }
    }
}
