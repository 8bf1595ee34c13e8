//! Parses device specs and opens devices.

use std::future::Future;
use std::io::Write;
use std::pin::Pin;
use std::sync::{Arc, Once, Weak};
use std::task::{self, Poll};

use crate::backend::{Backend, registry};
use crate::basics::mutex::Mutex;
use crate::basics::{DriverPermit, ErrorKind, Promise, Result, error, process, rank};
use crate::engine::trace::{self, Scope};
use crate::engine::{Context, OpenDevice};
use crate::handles::Device;

/// A backend's address, and an ordinal.
type Key = (usize, usize);

static OPEN_DEVICES: Mutex<Vec<(Key, Weak<OpenDevice>)>, rank::OpenDevices> =
    Mutex::new(Vec::new());

/// Splits a spec into a name and a selector, as in `rocm:0`, `ROCm 0` and ` hip : 0 `.
fn parse_spec(spec: &str) -> (String, String) {
    let spec = spec.trim().to_lowercase();
    let parts = spec.split_once(':').or_else(|| spec.split_once(char::is_whitespace));
    let (name, selector) = parts.unwrap_or((&spec, ""));
    (name.trim().to_owned(), selector.trim().to_owned())
}

fn is_auto(spec: &str) -> bool {
    matches!(parse_spec(spec), (name, selector) if selector.is_empty() && ["", "auto"].contains(&&*name))
}

/// Preloads every backend that `spec` may open.
fn preload_backends(spec: &str) {
    let env_spec = std::env::var("CORRAL_DEVICE").ok().filter(|_| is_auto(spec));
    let (name, _) = parse_spec(env_spec.as_deref().unwrap_or(spec));
    let is_any = ["", "auto", "gpu"].contains(&&*name);
    for backend in registry::list_backends() {
        if is_any || registry::iter_names(&*backend).any(|known| known == name) {
            backend.preload();
        }
    }
}

impl Device {
    /// Opens the device that `spec` names. Case and spaces do not matter.
    ///
    /// | Spec | Device |
    /// |---|---|
    /// | `auto` | The one that `CORRAL_DEVICE` names; else a GPU; else the mock, saying why on stderr |
    /// | `gpu`, `gpu:1` | A GPU of any vendor, AMD's first |
    /// | `rocm`, `hip:0`, `cuda:1` | That backend's device |
    /// | `mock`, `mock:gfx1100` | The mock, as that GPU |
    pub fn open(spec: &str) -> Result<Self> {
        process::check_driver_allowed()?;
        if !is_auto(spec) {
            return Self::open_named(spec);
        }
        let env_spec = std::env::var_os("CORRAL_DEVICE").unwrap_or_default();
        let env_spec = env_spec.to_string_lossy();
        if !is_auto(&env_spec) {
            let opened = Self::open_named(&env_spec);
            return opened
                .map_err(|error| error.context(format_args!("CORRAL_DEVICE={env_spec:?}")));
        }
        Self::open_gpu("").or_else(|reason| {
            let fallback =
                registry::list_backends().into_iter().find(|backend| backend.name() == "mock");
            let device = Self::with_backend(fallback.ok_or_else(|| reason.clone())?, "")?;
            static WARNING_PRINTED: Once = Once::new();
            WARNING_PRINTED.call_once(|| {
                let hint = "Set CORRAL_DEVICE=mock to choose it without this message.";
                _ = writeln!(std::io::stderr(), "corral: using the CPU mock, as {reason}\n{hint}");
            });
            Ok(device)
        })
    }

    fn open_named(spec: &str) -> Result<Self> {
        let (name, selector) = parse_spec(spec);
        if name == "gpu" {
            return Self::open_gpu(&selector);
        }
        let all = registry::list_backends();
        match all
            .iter()
            .find(|backend| registry::iter_names(&***backend).any(|known| known == name))
        {
            Some(backend) => Self::with_backend(backend.clone(), &selector),
            None => {
                let known: String = all.iter().map(|known| format!(", {}", known.name())).collect();
                Err(error!(
                    NoDevice,
                    "{spec:?} names no device; use one of auto, gpu{known}, where all but auto may \
                     be followed by a colon and a number"
                ))
            }
        }
    }

    fn open_gpu(selector: &str) -> Result<Self> {
        let mut reasons = String::new();
        for backend in registry::list_backends().into_iter().filter(|backend| backend.is_gpu()) {
            match Self::with_backend(backend.clone(), selector) {
                Ok(device) => return Ok(device),
                Err(error) if error.kind() == ErrorKind::InvalidArgument => return Err(error),
                Err(error) => {
                    let reason = error.to_string().replace('\n', "\n    ");
                    reasons += &format!("\n  {}: {reason}", backend.name());
                }
            }
        }
        if reasons.is_empty() {
            reasons += " this program was built with no GPU backend";
        }
        Err(error!(NoDevice, "no GPU could be opened:{reasons}"))
    }

    /// Opens a device of `backend`, which need not be [registered](crate::backend::register).
    /// `selector` is what follows the colon in a spec, and may be empty.
    pub fn with_backend(backend: Arc<dyn Backend>, selector: &str) -> Result<Self> {
        process::check_driver_allowed()?;
        let ordinal = backend.resolve(&selector.trim().to_lowercase())?;
        let key = (Arc::as_ptr(&backend).addr(), ordinal);
        let find = |open: &[(_, Weak<OpenDevice>)]| {
            open.iter().filter(|(known, _)| *known == key).find_map(|(_, shared)| shared.upgrade())
        };
        if let Some(shared) = find(&OPEN_DEVICES.lock()) {
            return Ok(Self(shared));
        }
        // Opening can take seconds, so no lock is held, and a thread that loses the race drops its own.
        trace::start_from_environment()?;
        let _scope = Scope::call("open device", None);
        let native = backend.open(ordinal)?;
        backend.profiler().into_iter().for_each(trace::attach_profiler);
        process::register_exit_and_fork_handlers();
        let context = Context::new(backend, native);
        let mut open = OPEN_DEVICES.lock();
        open.retain(|(_, shared)| shared.strong_count() > 0);
        Ok(find(&open).map(Self).unwrap_or_else(|| {
            let device = Self(OpenDevice::new(context.clone()));
            open.push((key, Arc::downgrade(&device.0)));
            device
        }))
    }

    /// Starts [opening](Self::open) a device on another thread, since drivers take a while to start.
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// let opening = Device::open_in_background("mock");
    /// // Read the weights meanwhile.
    /// assert_eq!(opening.wait()?.to_string(), "mock:0");
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    pub fn open_in_background(spec: &str) -> Opening {
        if process::check_driver_allowed().is_ok() {
            preload_backends(spec);
            process::register_exit_and_fork_handlers();
            process::register_main_thread_exit_wait();
        }
        let promise = Arc::new(Promise::default());
        let spec = spec.to_owned();
        let thread_promise = promise.clone();
        let permit = DriverPermit::acquire();
        let spawned = std::thread::Builder::new().name("corral-open".into()).spawn(move || {
            let open = || permit.map(|_permit| Self::open(&spec));
            let opened = std::panic::catch_unwind(open).ok().flatten();
            thread_promise.fulfill(
                opened.unwrap_or_else(|| Err(error!(Driver, "opening {spec:?} was cut short"))),
            );
        });
        if let Err(cause) = spawned {
            promise.fulfill(Err(error!(
                Driver,
                "no thread could be started to open a device: {cause}"
            )));
        }
        Opening(promise)
    }
}

/// A device that is being opened. [Wait](Self::wait) for it, or `.await` it; if this is dropped, the
/// device is closed again.
#[derive(Debug)]
#[must_use = "a failure to open is only seen by waiting"]
pub struct Opening(Arc<Promise<Result<Device>>>);

impl Opening {
    /// Blocks until the device is open. Any number of threads may wait, and all get the same result.
    pub fn wait(&self) -> Result<Device> {
        self.0.wait()
    }
}

impl Future for Opening {
    type Output = Result<Device>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.0.poll(context)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spec_parsing_ignores_case_and_whitespace() {
        for spec in ["rocm:1", "ROCm:1", " rocm : 1 ", "rocm 1", "rocm:1\r\n"] {
            assert_eq!(parse_spec(spec), ("rocm".into(), "1".into()), "{spec:?}");
        }
        assert!(is_auto("") && is_auto(" Auto ") && !is_auto("auto:1") && !is_auto(":1"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_parses_to_a_form_that_parses_to_itself(spec in "(\\PC|[: \t\n]){0,12}") {
            let (name, selector) = parse_spec(&spec);
            prop_assert_eq!(parse_spec(&format!("{name}:{selector}")), (name, selector));
        }
    }
}
