//! Maps a raw device address to its buffer.
//!
//! cudarc hands out addresses, and programs pass them to kernels and libraries as numbers. Corral must
//! know the memory behind each, to order the work and to check it. So an allocation is listed here
//! from when its address is first taken until it is dropped.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use corral_gpu::{Buffer, Result};
use parking_lot::RwLock;

use crate::error::make_invalid_error;

/// No allocation lies this low, so most integers need no look-up.
const LOWEST: u64 = 1 << 20;

static ALLOCATIONS: RwLock<BTreeMap<u64, Buffer<u8>>> = RwLock::new(BTreeMap::new());

/// The whole of an allocation.
#[derive(Debug)]
pub(crate) struct Allocation {
    pub buffer: Buffer<u8>,
    is_listed: AtomicBool,
}

impl Allocation {
    pub fn new(buffer: Buffer<u8>) -> Self {
        Self { buffer, is_listed: AtomicBool::new(false) }
    }

    pub fn list(&self) {
        if !self.is_listed.load(Acquire) && !self.buffer.is_empty() {
            ALLOCATIONS.write().insert(self.buffer.address(), self.buffer.clone());
            self.is_listed.store(true, Release);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if *self.is_listed.get_mut() {
            ALLOCATIONS.write().remove(&self.buffer.address());
        }
    }
}

/// The bytes from `address` to the end of its allocation, if it lies in one or at the end of one.
pub(crate) fn find_buffer(address: u64) -> Option<Buffer<u8>> {
    if address < LOWEST {
        return None;
    }
    let listed = ALLOCATIONS.read();
    let (start, buffer) = listed.range(..=address).next_back()?;
    buffer.view(usize::try_from(address - start).ok()?..).ok()
}

/// As [`find_buffer`], but fails if no allocation contains `address`.
pub(crate) fn resolve(name: &str, address: u64) -> Result<Buffer<u8>> {
    find_buffer(address).ok_or_else(|| {
        make_invalid_error(format!("{name} is {address:#x}, which is in no live CudaSlice"))
    })
}
