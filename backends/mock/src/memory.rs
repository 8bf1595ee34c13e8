//! The address space: allocations, the buffers that own parts of them, and imported memory.
//!
//! Each buffer has a written-byte state of its own, and an operation binds to its buffers when it is
//! enqueued. So a pooled block can change owner while the last owner's work is still queued, and
//! neither sees the other's state.

use std::collections::{BTreeMap, VecDeque};
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use corral_core::Result;
use corral_core::backend::Region;
use corral_mock_kernels::Written;
use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;

use crate::footprint::contains;

/// How many freed allocations keep their addresses, so that a stale pointer is recognised.
const QUARANTINE_LEN: usize = 64;
/// This many bytes of a new allocation get a poison pattern. More would slow large allocations.
const POISON_BYTES: usize = 1 << 16;
/// A multiple of every page size in use.
const PAGE_BYTES: u64 = 1 << 16;

/// Pages from the operating system, which cost nothing until they are touched.
pub(crate) struct Allocation {
    pages: MmapRaw,
    /// The device that holds it, or `None` if it is pinned.
    pub device: Option<usize>,
}

impl Allocation {
    pub fn new(bytes: usize, device: Option<usize>) -> Result<Self> {
        let mut pages = MmapOptions::new()
            .len(bytes)
            .no_reserve_swap()
            .map_anon()
            .map_err(|cause| error!(OutOfMemory, "the host refused {bytes} bytes: {cause}"))?;
        pages[..bytes.min(POISON_BYTES)].fill(0xcd);
        Ok(Self { pages: pages.into(), device })
    }

    pub fn region(&self) -> Region {
        Region::new(self.pages.as_mut_ptr().expose_provenance() as u64, self.pages.len())
    }

    /// Discards the whole pages of `region`, so that they read as zeros. Returns their range.
    ///
    /// # Safety
    ///
    /// `region` lies in this allocation, and the caller may write to it.
    pub unsafe fn discard(&self, region: Region) -> Option<Region> {
        let start = region.address.next_multiple_of(PAGE_BYTES);
        let len = (region.end() / PAGE_BYTES * PAGE_BYTES).checked_sub(start)? as usize;
        #[cfg(target_os = "linux")]
        {
            let offset = (start - self.region().address) as usize;
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: on private anonymous pages this is a write of zeros, which the caller allows.
            let outcome = unsafe { self.pages.unchecked_advise_range(advice, offset, len) };
            outcome.ok()?;
        }
        cfg!(target_os = "linux").then_some(Region::new(start, len))
    }
}

/// The region, allocation site and label that identify a buffer in findings.
pub(crate) struct BufferInfo {
    pub region: Region,
    pub site: &'static Location<'static>,
    label: OnceLock<String>,
}

impl BufferInfo {
    pub fn describe(&self) -> String {
        let Self { region, site, .. } = self;
        match self.label.get() {
            Some(label) => format!("buffer {label:?} ({} bytes, made at {site})", region.len),
            None => format!("an unlabelled buffer ({} bytes, made at {site})", region.len),
        }
    }
}

/// Formats `region` as offsets in `buffer` if there is one, and otherwise as an address.
pub(crate) fn describe_bytes(region: Region, buffer: Option<&BufferInfo>) -> String {
    match buffer {
        Some(buffer) => {
            let start = i128::from(region.address) - i128::from(buffer.region.address);
            format!("bytes {start}..{} of {}", start + region.len as i128, buffer.describe())
        }
        None => format!("{} bytes at {:#x}", region.len, region.address),
    }
}

/// Which of a buffer's bytes are written.
#[derive(Default)]
struct Shadow {
    /// Made when work first needs it.
    written: OnceLock<Option<Written>>,
    /// The most recent uninitialized range that a copy propagated into the buffer.
    inherited: Mutex<Option<Inherited>>,
}

/// Uninitialized bytes that were copied into a buffer, possibly through other buffers.
struct Inherited {
    gap: Region,
    /// The address of the range in the original `buffer`.
    address: u64,
    buffer: Arc<BufferInfo>,
}

struct Owner {
    identity: Arc<BufferInfo>,
    /// `None` once the buffer is dropped.
    shadow: Option<Arc<Shadow>>,
}

/// The allocation and buffer that an address range resolved to at enqueue time. It keeps the memory
/// mapped.
#[derive(Default)]
pub(crate) struct Binding {
    pub allocation: Option<Arc<Allocation>>,
    pub buffer: Option<Arc<BufferInfo>>,
    shadow: Option<Arc<Shadow>>,
}

impl Binding {
    /// A binding that only names a buffer.
    pub fn with_buffer(buffer: Arc<BufferInfo>) -> Self {
        Self { buffer: Some(buffer), ..Self::default() }
    }

    /// `None` for memory that is not tracked, all of which counts as written.
    pub fn written(&self) -> Option<&Written> {
        let region = self.buffer.as_ref()?.region;
        self.shadow.as_ref()?.written.get_or_init(|| Written::new(region).ok()).as_ref()
    }

    /// Records that a copy has put `source`'s uninitializedbytes `from` here, at `address`.
    pub fn record_copy_origin(&self, address: u64, source: &Self, from: Region) {
        let origin = source.find_copy_origin(from).filter(|(bytes, _)| bytes.len == from.len);
        let origin = origin.or_else(|| Some((from, source.buffer.clone()?)));
        if let (Some(shadow), Some((bytes, buffer))) = (&self.shadow, origin) {
            let gap = Region::new(address, from.len);
            *shadow.inherited.lock() = Some(Inherited { gap, address: bytes.address, buffer });
        }
    }

    /// The buffer that the uninitializedbytes at the start of `gap` were copied from.
    pub fn find_copy_origin(&self, gap: Region) -> Option<(Region, Arc<BufferInfo>)> {
        let inherited = self.shadow.as_ref()?.inherited.lock();
        let record = inherited.as_ref()?;
        let offset = gap.address.checked_sub(record.gap.address)?;
        let len = record.gap.len.checked_sub(offset as usize).filter(|len| *len > 0)?;
        Some((Region::new(record.address + offset, len.min(gap.len)), record.buffer.clone()))
    }
}

/// Why a range is not live memory.
pub(crate) enum InvalidRange {
    Dropped(Arc<BufferInfo>),
    Freed,
    Overrun(Arc<BufferInfo>),
    Unmapped,
}

#[derive(Default)]
pub(crate) struct AddressSpace {
    allocations: BTreeMap<u64, Arc<Allocation>>,
    used: BTreeMap<Option<usize>, u64>,
    freed: VecDeque<Arc<Allocation>>,
    /// Disjoint. A dropped buffer stays until its bytes have a new owner.
    owners: BTreeMap<u64, Owner>,
    /// Other code's memory. These may overlap anything.
    imports: Vec<Arc<BufferInfo>>,
}

impl AddressSpace {
    pub fn insert(&mut self, allocation: Arc<Allocation>) {
        *self.used.entry(allocation.device).or_default() += allocation.region().len as u64;
        self.allocations.insert(allocation.region().address, allocation);
    }

    /// Moves an allocation into quarantine, and returns the one that it pushes out.
    pub fn free(&mut self, address: u64) -> Option<Arc<Allocation>> {
        let allocation = self.allocations.remove(&address)?;
        *self.used.entry(allocation.device).or_default() -= allocation.region().len as u64;
        self.freed.push_back(allocation);
        let evicted = (self.freed.len() > QUARANTINE_LEN).then(|| self.freed.pop_front())??;
        let region = evicted.region();
        self.remove_owners(region);
        self.imports.retain(|import| !import.region.overlaps(&region));
        Some(evicted)
    }

    pub fn assign(&mut self, region: Region, site: &'static Location<'static>, imported: bool) {
        let identity = Arc::new(BufferInfo { region, site, label: OnceLock::new() });
        if imported {
            self.imports.push(identity);
        } else {
            self.remove_owners(region);
            self.owners.insert(region.address, Owner { identity, shadow: Some(Arc::default()) });
        }
    }

    pub fn release(&mut self, region: Region, imported: bool) {
        if imported {
            if let Some(index) = self.imports.iter().rposition(|import| import.region == region) {
                self.imports.remove(index);
            }
        } else if let Some(owner) = self.owners.get_mut(&region.address) {
            owner.shadow = None;
        }
    }

    pub fn set_label(&self, region: Region, label: &str) {
        let owner = self.owners.get(&region.address).filter(|owner| owner.shadow.is_some());
        let mut candidates = owner.map(|owner| &owner.identity).into_iter().chain(&self.imports);
        candidates
            .any(|identity| identity.region == region && identity.label.set(label.into()).is_ok());
    }

    pub fn bind(&self, region: Region) -> Result<Binding, InvalidRange> {
        let allocation = self.allocations.range(..=region.address).next_back();
        let allocation =
            allocation.map(|(_, found)| found).filter(|a| contains(a.region(), region));
        let import = || self.imports.iter().rfind(|import| contains(import.region, region));

        if let Some(Owner { identity, shadow }) = self.owner_at(region.address) {
            if shadow.is_none() {
                return Err(InvalidRange::Dropped(identity.clone()));
            }
            if !contains(identity.region, region) {
                return Err(InvalidRange::Overrun(identity.clone()));
            }
            let allocation = Some(allocation.ok_or(InvalidRange::Freed)?.clone());
            return Ok(Binding {
                allocation,
                buffer: Some(identity.clone()),
                shadow: shadow.clone(),
            });
        }
        if allocation.is_some() {
            return Ok(Binding { allocation: allocation.cloned(), ..Binding::default() });
        }
        if self.freed.iter().any(|freed| freed.region().overlaps(&region)) {
            return Err(InvalidRange::Freed);
        }
        let import = import().ok_or(InvalidRange::Unmapped)?;
        Ok(Binding::with_buffer(import.clone()))
    }

    /// The buffer that holds `address`, and whether it is still alive.
    pub fn buffer_at(&self, address: u64) -> Option<(&BufferInfo, bool)> {
        self.owner_at(address).map(|owner| (&*owner.identity, owner.shadow.is_some()))
    }

    pub fn live_buffers(&self) -> impl Iterator<Item = &BufferInfo> {
        let owners = self.owners.values().filter(|owner| owner.shadow.is_some());
        owners.map(|owner| &*owner.identity)
    }

    /// The bytes that `device` holds, or that are pinned.
    pub fn get_used_bytes(&self, device: Option<usize>) -> u64 {
        self.used.get(&device).copied().unwrap_or(0)
    }

    fn owner_at(&self, address: u64) -> Option<&Owner> {
        let (_, owner) = self.owners.range(..=address).next_back()?;
        (address < owner.identity.region.end()).then_some(owner)
    }

    fn remove_owners(&mut self, region: Region) {
        let straddling = self.owner_at(region.address).map(|owner| owner.identity.region.address);
        let start = straddling.unwrap_or(region.address);
        self.owners.extract_if(start..region.end(), |_, _| true).for_each(drop);
    }
}
