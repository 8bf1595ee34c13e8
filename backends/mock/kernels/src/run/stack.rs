//! Memory mappings for stacks.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use corosensei::stack::StackPointer;

/// A thread's stack. CUDA allows a thread 512 KiB of local memory.
pub(super) const STACK_BYTES: usize = 576 << 10;
/// A whole number of pages on every system.
pub(super) const GUARD_BYTES: usize = 64 << 10;
/// Since Linux 6.13: a guard that, unlike `mprotect`, costs none of a process's 65,530 mappings.
const MADV_GUARD_INSTALL: i32 = 102;
/// Before that, only this many stacks get a guard. Full blocks on many cores need several times more.
const MOST_PROTECTED: usize = 16 << 10;

static PROTECTED: AtomicUsize = AtomicUsize::new(0);

/// Untouched memory above a guard, in which any access raises `SIGSEGV`.
#[derive(Debug)]
pub(super) struct Stack {
    start: StackPointer,
    len: usize,
    /// Tops are staggered, or a block's stacks would all compete for the same cache sets.
    stagger: usize,
    /// Whether it counts in [`PROTECTED`].
    protected: bool,
}

impl Stack {
    pub fn new(bytes: usize) -> io::Result<Self> {
        Self::with_advice(bytes, MADV_GUARD_INSTALL)
    }

    fn with_advice(bytes: usize, install_guard: i32) -> io::Result<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let len = GUARD_BYTES + bytes;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new anonymous mapping affects no other memory.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, -1, 0) };
        let address = StackPointer::new(start as usize).filter(|_| start != libc::MAP_FAILED);
        let address = address.ok_or_else(io::Error::last_os_error)?;
        let stagger = MADE.fetch_add(1, Ordering::Relaxed) % 32 * 384;
        // SAFETY: these change only the mapping just made.
        let protected = unsafe {
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE);
            libc::madvise(start, GUARD_BYTES, install_guard) != 0
                && PROTECTED.load(Ordering::Relaxed) < MOST_PROTECTED
                && libc::mprotect(start, GUARD_BYTES, libc::PROT_NONE) == 0
        };
        PROTECTED.fetch_add(protected.into(), Ordering::Relaxed);
        Ok(Self { start: address, len, stagger, protected })
    }

    pub fn usable(&self) -> Range<usize> {
        self.start.get() + GUARD_BYTES..self.start.get() + self.len - self.stagger
    }

    /// Whether `address` is in the guard of the stack whose usable part starts at `bottom`.
    pub fn guards(bottom: usize, address: usize) -> bool {
        (bottom - GUARD_BYTES..bottom).contains(&address)
    }
}

// SAFETY: both ends are aligned to 128 bytes. Where there is no guard, Rust code still cannot overflow,
// since each hook first checks its headroom; a kernel that does is outside `Kernel::run`'s conditions.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        self.start.saturating_add(self.len - self.stagger)
    }

    fn limit(&self) -> StackPointer {
        self.start
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing runs on it any more.
        unsafe { libc::munmap(self.start.get() as *mut _, self.len) };
        PROTECTED.fetch_sub(self.protected.into(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_system_has_room_for_full_blocks_on_64_cores() {
        const UNKNOWN_ADVICE: i32 = -1;
        let stacks = (0..64 * 1024).map(|_| Stack::with_advice(STACK_BYTES, UNKNOWN_ADVICE));
        let stacks: Vec<_> = stacks.collect::<io::Result<_>>().unwrap();
        assert_eq!(stacks.iter().filter(|stack| stack.protected).count(), MOST_PROTECTED);
        drop(stacks);
        assert!(Stack::with_advice(STACK_BYTES, UNKNOWN_ADVICE).unwrap().protected);
    }
}
