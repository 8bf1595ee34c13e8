//! Finding NVIDIA's profiler.
//!
//! NVTX 3 has no library. A profiler names one of its own in `NVTX_INJECTION64_PATH`, and that
//! fills in a table of functions which the program offers. The numbers are from `nvtxTypes.h`.

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use corral_vendor::loader::Library;
use corral_vendor::ranges::Ranges;

const TABLE_CALLBACKS: u32 = 1;
const TABLE_VERSION: u32 = 3;

/// How many functions each module has, with the unused first. Module 0 is invalid. Profilers expect
/// them all, though only the first module's are called here.
const MODULE_SIZES: [usize; 7] = [0, 16, 9, 15, 7, 16, 7];
const CORE: usize = 1;
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;

/// The slot count of the largest module, plus a terminating null.
const SLOTS: usize = 17;

type Slot = AtomicPtr<c_void>;
type PerModule<T> = [[T; SLOTS]; MODULE_SIZES.len()];

static FUNCTIONS: PerModule<Slot> = [const { [const { AtomicPtr::new(ptr::null_mut()) }; _] }; _];

#[repr(C)]
struct Callbacks {
    size: usize,
    get_module: unsafe extern "C" fn(c_uint, *mut *const Option<&Slot>, *mut c_uint) -> c_int,
}

#[repr(C)]
struct Version {
    size: usize,
    version: u32,
    reserved: u32,
    set_injection_version: extern "C" fn(u32),
}

/// # Safety
///
/// Each output is null or may be written.
unsafe extern "C" fn get_module(
    module: c_uint,
    table: *mut *const Option<&Slot>,
    size: *mut c_uint,
) -> c_int {
    static TABLES: OnceLock<PerModule<Option<&Slot>>> = OnceLock::new();
    let slots = |module: usize| {
        std::array::from_fn(|id| {
            (1..MODULE_SIZES[module]).contains(&id).then_some(&FUNCTIONS[module][id])
        })
    };
    let tables = TABLES.get_or_init(|| std::array::from_fn(slots));
    let module = module as usize;
    let Some(&slots @ 1..) = MODULE_SIZES.get(module) else { return 0 };
    // SAFETY: the caller vouches for the outputs.
    let (table, size) = unsafe { (table.as_mut(), size.as_mut()) };
    table.into_iter().for_each(|table| *table = tables[module].as_ptr());
    size.into_iter().for_each(|size| *size = slots as c_uint);
    1
}

extern "C" fn get_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), get_module };
    static VERSION: Version = Version {
        size: size_of::<Version>(),
        version: 3,
        reserved: 0,
        set_injection_version: ignore,
    };
    match id {
        TABLE_CALLBACKS => ptr::from_ref(&CALLBACKS).cast(),
        TABLE_VERSION => ptr::from_ref(&VERSION).cast(),
        _ => ptr::null(),
    }
}

fn initialize(path: &Path) -> Option<Ranges> {
    type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let entry = Library::open(path).ok()?.symbol("InitializeInjectionNvtx2");
    let function = |id: usize| FUNCTIONS[CORE][id].load(Ordering::Acquire).cast_const();
    // SAFETY: NVTX gives the entry point this type, and those slots their functions.
    unsafe {
        let entry = std::mem::transmute::<*const c_void, Option<Initialize>>(entry)?;
        (entry(get_table) != 0).then(|| Ranges::new(function(RANGE_PUSH_A), function(RANGE_POP)))?
    }
}

pub fn find_attached_profiler() -> Option<&'static Ranges> {
    static RANGES: OnceLock<Option<Ranges>> = OnceLock::new();
    RANGES.get_or_init(|| initialize(std::env::var_os("NVTX_INJECTION64_PATH")?.as_ref())).as_ref()
}
