//! A BLAS or DNN handle.

use std::panic::Location;
use std::ptr;

use corral_core::backend::Region;
use corral_core::{Capability, RawHandle, Result};

use crate::Call;
use crate::operation::{Operand, Role, Routine, Task, Work};
use crate::system::{Kind, Object};

/// The mock needs no workspace. It asks for one and counts it as written by every call, as the
/// vendors' libraries do, so that two calls which share one race here too.
pub(crate) const WORKSPACE_BYTES: usize = 256;

/// Raw handles point at nothing. These bits keep them apart from each other and from streams'.
const BLAS_HANDLE: usize = 0xb1a5 << 16;
const DNN_HANDLE: usize = 0xd0d0 << 16;
const STREAM_BITS: usize = 0xffff;

pub(crate) struct Library {
    pub object: Object,
    pub queue: usize,
    raw: usize,
}

impl Library {
    pub fn new(
        stream: &Object,
        queue: usize,
        which: Capability,
        adopt: Option<RawHandle>,
    ) -> Result<Self> {
        stream.require(which)?;
        let number =
            stream.system.enter_queue(Call::CreateLibrary, queue)?.scheduler.queues[queue].stream;
        let tag = if which == Capability::Blas { BLAS_HANDLE } else { DNN_HANDLE };
        let raw = adopt.map_or(tag | (number & STREAM_BITS), RawHandle::addr);
        ensure!(
            raw & !STREAM_BITS == tag,
            InvalidArgument,
            "{raw:#x} is not a {which:?} handle of the mock"
        );
        Ok(Self { object: stream.create_child(Kind::Library), queue, raw })
    }

    pub fn raw_handle(&self) -> RawHandle {
        ptr::without_provenance_mut(self.raw)
    }

    pub fn submit(
        &self,
        call: Call,
        name: &'static str,
        site: &'static Location<'static>,
        mut operands: Vec<Operand>,
        workspace: Region,
        routine: Routine,
    ) -> Result<()> {
        ensure!(
            workspace.len >= WORKSPACE_BYTES && workspace.address.is_multiple_of(256),
            InvalidArgument,
            "{name} needs an aligned workspace of {WORKSPACE_BYTES} bytes, but got {workspace:?}"
        );
        operands.push(Operand::new(Region::new(workspace.address, WORKSPACE_BYTES), Role::Output));
        let task = Task::new(name, site, operands, Work::Library(routine));
        self.object.system.submit(call, self.queue, task)
    }
}
