//! The interface to compiled code. `include/mock/runtime.h` is its other half.

use std::cell::Cell;
use std::ffi::c_char;

/// Runs a row of threads, with the packed arguments.
pub(crate) type Entry = unsafe extern "C" fn(args: *const u8, row: *const Row);
/// Sets the calling host thread's built-in variables, and gives the address of its anchor.
pub(crate) type BeginBlock = unsafe extern "C" fn(place: &Place) -> *mut u8;

#[repr(C)]
pub(crate) struct Runtime {
    pub begin_block: BeginBlock,
    pub hooks: Hooks,
    /// Since version 2.
    pub located: LocatedHooks,
    /// Since version 3.
    pub find_space: unsafe extern "C" fn(address: usize) -> Space,
}

#[repr(C)]
pub(crate) struct Place {
    pub block_index: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
}

/// Threads along x. The entry point advances `current`, and reads `end` anew after each thread.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Row {
    pub current: Cell<u32>,
    pub end: Cell<u32>,
}

/// What a kernel calls in the engine.
#[repr(C)]
pub(crate) struct Hooks {
    /// Only version 1 calls it.
    pub access: unsafe extern "C" fn(address: usize, len: usize, how: Use),
    pub barrier: unsafe extern "C" fn(vote: bool, site: Site) -> u64,
    pub wave: unsafe extern "C" fn(op: WaveOp, mask: u64, value: u64, lane: u32, line: u32) -> u64,
    pub event: unsafe extern "C" fn(event: Event),
    pub stop: unsafe extern "C" fn(why: Stop, text: *const c_char, value: usize, site: Site) -> !,
    pub print: unsafe extern "C" fn(text: *const u8, len: usize),
    pub dynamic_shared: unsafe extern "C" fn() -> *mut u8,
}

/// The hooks that take a return address in the kernel.
#[repr(C)]
pub(crate) struct LocatedHooks {
    pub access:
        unsafe extern "C" fn(address: usize, len: usize, how: Use, qualifiers: u32, caller: usize),
    /// Says where the next barrier, wave operation or stop comes from.
    pub locate: unsafe extern "C" fn(caller: usize),
}

/// The memory that holds an address.
#[repr(u32)]
#[derive(Clone, Copy, Debug)]
pub(crate) enum Space {
    Global,
    Local,
    StaticShared,
    DynamicShared,
}

/// Bits that qualify a [`Use`].
pub(crate) const IS_VOLATILE: u32 = 1;
pub(crate) const IS_FOR_BLOCK: u32 = 2;
pub(crate) const COMPARES: u32 = 4;

/// How far a fence reaches. A launch has one device, so the system is no wider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Block,
    Device,
}

/// A place in the source.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub file: *const c_char,
    pub line: u32,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "made by the C++ side")]
pub(crate) enum Use {
    Read,
    /// A read of a whole struct, whose padding need not have been written.
    ReadStruct,
    Write,
    AtomicRead,
    AtomicWrite,
    AtomicUpdate,
}

impl Use {
    pub fn reads(self) -> bool {
        !matches!(self, Self::Write | Self::AtomicWrite)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite | Self::AtomicUpdate)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite | Self::AtomicUpdate)
    }
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "made by the C++ side")]
pub(crate) enum WaveOp {
    /// Gives the value of one lane.
    Shuffle,
    /// Gives the lanes whose value is not zero.
    Ballot,
    /// Gives the lanes whose value equals the caller's.
    Match,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "made by the C++ side")]
pub(crate) enum Event {
    /// The thread may be waiting for another.
    Poll,
    Fence,
    /// The thread came to the kernel's closing brace, rather than to a `return`.
    ReachedEnd,
    /// The thread enters the C library, and must not be interrupted until it prints.
    Formatting,
    /// The thread waits, perhaps for a block on another host thread.
    Sleep,
    BlockFence,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(dead_code, reason = "made by the C++ side")]
pub(crate) enum Stop {
    Assert,
    Trap,
    Unreachable,
    DivisionByZero,
    Index,
    Misaligned,
}
