//! Snapshots of a device's pools and their live buffers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;

use super::heap::Block;
use super::shard::LiveBlock;
use crate::basics::{Error, ErrorKind, Memory, process};
use crate::engine::{Cache, Context, HOST_ARENA};

/// How many owners an error names.
const OWNERS_IN_ERRORS: usize = 5;

/// A device's pools at one moment, from [`Device::memory_snapshot`](crate::Device::memory_snapshot).
///
/// Displayed, it lists the owners of the memory from the largest. An owner is all the buffers of one
/// label and call site. Memory outside the pools is not in it: imported and shareable buffers, modules
/// and the libraries' own workspaces.
///
/// ```
/// # use corral_gpu::Device;
/// let device = Device::open("mock")?;
/// let _keys = device.stream()?.alloc::<f32>(1 << 20)?.with_label("keys");
///
/// let snapshot = device.memory_snapshot();
/// let buffers = snapshot.segments().iter().flat_map(|segment| &segment.buffers);
/// let largest = buffers.max_by_key(|buffer| buffer.bytes).unwrap();
/// assert_eq!((largest.label.as_deref(), largest.bytes), (Some("keys"), 4 << 20));
/// assert!(snapshot.to_svg().contains("keys"));
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MemorySnapshot {
    pub(super) device: String,
    segments: Vec<MemorySegment>,
}

/// One allocation from the driver, which a pool cuts into buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemorySegment {
    /// Its pool, such as `main pool`.
    pub pool: String,
    /// Where it is.
    pub memory: Memory,
    /// Its first byte.
    pub address: u64,
    /// Its size.
    pub bytes: usize,
    /// Its live buffers, by address. The rest of it is free.
    pub buffers: Vec<LiveBuffer>,
}

/// A buffer in a [`MemorySegment`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveBuffer {
    /// The first byte of its block.
    pub address: u64,
    /// The size of its block, which includes padding for alignment.
    pub bytes: usize,
    /// From [`Buffer::with_label`](crate::Buffer::with_label).
    pub label: Option<String>,
    /// The stream that allocated it, by its number in traces. Pinned memory has none.
    pub stream: Option<u64>,
    /// The call that allocated it.
    pub site: &'static Location<'static>,
}

/// The buffers of one label and call site.
pub(super) struct Owner<'a> {
    pub(super) first: &'a LiveBuffer,
    buffers: usize,
    bytes: usize,
}

/// A byte count that displays with a binary unit.
pub(super) struct ByteSize(pub(super) usize);

impl MemorySegment {
    pub(super) fn new(pool: &Cache, whole: &Block) -> Self {
        let address = whole.address;
        let bytes = whole.size;
        let buffers = Vec::new();
        Self { pool: pool.name.clone(), memory: pool.memory, address, bytes, buffers }
    }

    /// The sizes of the free runs before, between and after its buffers.
    fn iter_gaps(&self) -> impl Iterator<Item = usize> {
        let ends = self.buffers.iter().map(|buffer| buffer.address + buffer.bytes as u64);
        let starts = self
            .buffers
            .iter()
            .map(|buffer| buffer.address)
            .chain([self.address + self.bytes as u64]);
        starts.zip([self.address].into_iter().chain(ends)).map(|(to, from)| (to - from) as usize)
    }
}

impl LiveBuffer {
    pub(super) fn new(LiveBlock { block, stream, site, label }: &LiveBlock) -> Self {
        let label = label.as_deref().map(Into::into);
        let stream = Some(*stream);
        let stream = stream.filter(|stream| *stream != HOST_ARENA);
        Self { address: block.address, bytes: block.size, label, stream, site }
    }

    pub(super) fn owner(&self) -> (Option<&str>, &'static Location<'static>) {
        (self.label.as_deref(), self.site)
    }
}

impl MemorySnapshot {
    pub(crate) fn capture(context: &Context, predicate: impl Fn(Memory) -> bool) -> Self {
        let pools = if process::is_forked() {
            Vec::new()
        } else {
            context.driver_memory.list_caches(predicate)
        };
        let segments = pools.iter().flat_map(|pool| pool.segments()).collect();
        Self { device: context.name.clone(), segments }
    }

    /// Appends the largest owners of `memory` to an out-of-memory `error`.
    pub(super) fn add_owners_to_error(context: &Context, memory: Memory, error: Error) -> Error {
        let snapshot = Self::capture(context, |kind| kind == memory);
        let owners = snapshot.group_by_owner();
        if error.kind() != ErrorKind::OutOfMemory || owners.is_empty() {
            return error;
        }
        let largest: String =
            owners.iter().take(OWNERS_IN_ERRORS).map(|owner| format!("\n  {owner}")).collect();
        let message =
            format!("{error}\n{}\nThe largest owners:{largest}", snapshot.format_totals());
        error.with_message(message)
    }

    /// By pool, and then by address.
    pub fn segments(&self) -> &[MemorySegment] {
        &self.segments
    }

    /// The owners, largest first.
    pub(super) fn group_by_owner(&self) -> Vec<Owner<'_>> {
        let mut owners = BTreeMap::new();
        for buffer in self.segments.iter().flat_map(|segment| &segment.buffers) {
            let new = Owner { first: buffer, buffers: 0, bytes: 0 };
            let owner = owners.entry(buffer.owner()).or_insert(new);
            owner.buffers += 1;
            owner.bytes += buffer.bytes;
        }
        let mut owners: Vec<_> = owners.into_values().collect();
        owners.sort_by_key(|owner| Reverse(owner.bytes));
        owners
    }

    /// A summary line. Free memory in a segment that has a live buffer counts as fragmentation,
    /// because it cannot be returned to the driver.
    pub(super) fn format_totals(&self) -> String {
        let reserved: usize = self.segments.iter().map(|segment| segment.bytes).sum();
        let free: usize = self.segments.iter().flat_map(MemorySegment::iter_gaps).sum();
        let occupied = self.segments.iter().filter(|segment| !segment.buffers.is_empty());
        let gaps: Vec<_> = occupied.flat_map(MemorySegment::iter_gaps).collect();
        format!(
            "{} has {} in use of {} reserved. {} is lost to fragmentation, in pieces of at most {}.",
            self.device,
            ByteSize(reserved - free),
            ByteSize(reserved),
            ByteSize(gaps.iter().sum()),
            ByteSize(gaps.iter().copied().max().unwrap_or(0)),
        )
    }
}

impl fmt::Display for MemorySnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_totals())?;
        self.group_by_owner().iter().try_for_each(|owner| write!(f, "\n  {owner}"))
    }
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.buffers == 1 { "" } else { "s" };
        write!(f, "{} in {} buffer{plural} ", ByteSize(self.bytes), self.buffers)?;
        self.first.label.iter().try_for_each(|label| write!(f, "{label:?} "))?;
        write!(f, "from {}", self.first.site)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
        match units.into_iter().find(|(_, shift)| self.0 >> shift > 0) {
            Some((unit, shift)) => write!(f, "{:.1} {unit}", self.0 as f64 / f64::from(1 << shift)),
            None => write!(f, "{} B", self.0),
        }
    }
}
