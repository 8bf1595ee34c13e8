//! A machine with two GPUs, made of mockall's mocks.
//!
//! A test sets its own expectations first, and so they win; [`Mocks::start`] then adds a plain
//! behaviour for every function. Work runs at once on host memory, and kernels are only logged.

/// Gives mocked functions a behaviour over the shared state. A body yields a status code, or nothing
/// for success.
macro_rules! set_behavior {
    ($mock:expr, $state:expr, |$locked:ident| { $($expect:ident($($argument:pat),*) => $body:expr;)* }) => {
        $({
            let state = $state.clone();
            #[allow(unused_unsafe, unused_variables, clippy::unused_unit, reason = "bodies differ")]
            $mock.$expect().returning(move |$($argument),*| {
                let $locked = &mut *state.lock().unwrap();
                // SAFETY: the backend passes pointers that are valid as the real function needs.
                super::Status::from_code(super::Outcome::code(unsafe { $body }))
            });
        })*
    };
}

mod compute;
mod hip;
pub(crate) mod image;
mod journal;
mod state;
mod topology;

use std::collections::HashMap;
use std::ffi::{OsString, c_char};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use corral_core::Device;
use tempfile::TempDir;

pub(crate) use journal::{Journal, Spy};
use journal::{Outcome, Status};
pub(crate) use state::{State, Work};

use crate::backend::Rocm;
use crate::install::{Environment, Installation};
use crate::vendor::{self, Libraries, Loaded};

#[derive(Default)]
pub(crate) struct Mocks {
    pub(crate) hip: vendor::hip::MockApi,
    pub(crate) hiprtc: vendor::hiprtc::MockApi,
    pub(crate) comgr: vendor::comgr::MockApi,
    pub(crate) hsa: vendor::hsa::MockApi,
    pub(crate) rocblas: vendor::rocblas::MockApi,
    pub(crate) hipblaslt: vendor::hipblaslt::MockApi,
    pub(crate) miopen: vendor::miopen::MockApi,
    pub(crate) state: Arc<Mutex<State>>,
    pub(crate) variables: HashMap<OsString, OsString>,
}

pub(crate) struct Machine {
    pub(crate) backend: Arc<Rocm>,
    pub(crate) libraries: &'static Libraries,
    pub(crate) journal: Arc<Journal>,
    pub(crate) root: TempDir,
    state: Arc<Mutex<State>>,
}

impl Mocks {
    /// Mocks whose state starts as `change` leaves it.
    pub(crate) fn with(change: impl FnOnce(&mut State)) -> Self {
        let mocks = Self::default();
        change(&mut mocks.state.lock().unwrap());
        mocks
    }

    pub(crate) fn start(mut self) -> Machine {
        hip::set_behavior(&mut self);
        compute::set_behavior(&mut self);
        topology::set_behavior(&mut self);

        let root = tempfile::tempdir().unwrap();
        let lib = root.path().join("opt/rocm/lib");
        for directory in
            ["rocblas/library", "hipblaslt/library"].map(|directory| lib.join(directory))
        {
            std::fs::create_dir_all(&directory).unwrap();
            for processor in ["gfx942", "gfx1100", "gfx1151", "gfx1201"] {
                std::fs::write(directory.join(format!("TensileLibrary_lazy_{processor}.dat")), "")
                    .unwrap();
            }
        }
        let rocm_version = {
            let state = self.state.lock().unwrap();
            state.rocm_version.or(state.version.is_none().then_some("7.2.4"))
        };
        if let Some(text) = rocm_version {
            let directory = root.path().join("opt/rocm/.info");
            std::fs::create_dir(&directory).unwrap();
            std::fs::write(directory.join("version"), text).unwrap();
        }
        let journal = Arc::new(Journal::default());
        macro_rules! spied {
            ($module:ident) => {{
                let spy = Spy { mock: self.$module, journal: journal.clone() };
                let path = lib.join(concat!("lib", stringify!($module), ".so"));
                Loaded::<dyn vendor::$module::Api> { api: Box::new(spy), path }
            }};
        }
        let variables = self.variables;
        let is_accessible = |_: &_| true;
        let environment = Environment { variables, root: root.path().into(), is_accessible };
        let mut libraries = Libraries::new(environment, Installation::default(), spied!(hip));
        libraries.hiprtc = Ok(spied!(hiprtc)).into();
        libraries.comgr = Ok(spied!(comgr)).into();
        libraries.hsa = Ok(spied!(hsa)).into();
        libraries.rocblas = Ok(spied!(rocblas)).into();
        libraries.hipblaslt = Ok(spied!(hipblaslt)).into();
        libraries.miopen = Ok(spied!(miopen)).into();
        let libraries: &'static Libraries = Box::leak(Box::new(libraries));
        let backend = Arc::new(Rocm { libraries: OnceLock::from(Ok(libraries)) });
        Machine { backend, libraries, journal, root, state: self.state }
    }
}

impl Machine {
    pub(crate) fn new() -> Self {
        Mocks::default().start()
    }

    pub(crate) fn open(&self, ordinal: usize) -> Device {
        Device::with_backend(self.backend.clone(), &ordinal.to_string()).unwrap()
    }

    /// Waits until all objects are released. A dropped device releases them on another thread.
    pub(crate) fn assert_released(&self, after: impl std::fmt::Display) {
        for _ in 0..10_000 {
            if self.state().live.is_empty() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let leaks = self.state().leaks();
        panic!("after {after}, these leaked: {leaks:?}");
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let violations = self.state().violations.clone();
            assert!(violations.is_empty(), "the driver was misused: {violations:#?}");
        }
    }
}

/// # Safety
///
/// `field` is valid for writes of `text` and a NUL.
unsafe fn write_text(field: *mut c_char, text: &str) {
    let text = format!("{text}\0");
    // SAFETY: the caller guarantees that the output is large enough.
    unsafe { field.copy_from(text.as_ptr().cast(), text.len()) };
}
