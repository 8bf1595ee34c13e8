//! The settings of a mock system.

use std::env;
use std::time::Duration;

use corral_core::{Capability, Error};

use crate::accept::Accepted;
use crate::system::System;
use crate::{FindingKind, Mock, Profile};

const CHECKS_VARIABLE: &str = "CORRAL_MOCK_CHECKS";
pub(crate) const UNUSED_LOADS_VARIABLE: &str = "CORRAL_MOCK_UNUSED_LOADS";
const STRICT_VARIABLE: &str = "CORRAL_MOCK_STRICT";
pub(crate) const ACCEPT_VARIABLE: &str = "CORRAL_MOCK_ACCEPT";
pub(crate) const SEED_VARIABLE: &str = "CORRAL_MOCK_SEED";

/// When queued work runs. Every schedule is one that a GPU could choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// As soon as it can, with streams side by side and a kernel's blocks on all cores.
    #[default]
    Eager,
    /// As late as it can: only what the host waits for runs, so a missing wait gives a wrong result.
    Deferred,
    /// While the host waits, one operation at a time, with streams, graph branches, blocks and
    /// threads in an order that the seed fixes.
    Seeded(u64),
}

/// Makes a private [`Mock`], which shares nothing with any other.
///
/// It starts as the [default backend](crate::backend) does, and so reads `CORRAL_MOCK_CHECKS`,
/// `CORRAL_MOCK_UNUSED_LOADS`, `CORRAL_MOCK_STRICT`, `CORRAL_MOCK_ACCEPT` and `CORRAL_MOCK_SEED`;
/// what is set here wins.
///
/// ```
/// use corral_mock::{Mock, Profile, Schedule};
///
/// let mock = Mock::builder()
///     .with_devices([Profile::Gfx1100; 4])
///     .with_memory(64 << 20)
///     .with_peers([(0, 1), (1, 0)])
///     .with_schedule(Schedule::Seeded(7))
///     .build();
/// assert_eq!(mock.backend().probe().devices.len(), 4);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) devices: Vec<Profile>,
    memory: Option<u64>,
    peers: Option<Vec<(usize, usize)>>,
    pub(crate) schedule: Schedule,
    pub(crate) checks: bool,
    pub(crate) allows_unused_loads: bool,
    pub(crate) is_strict: bool,
    pub(crate) accepted: Accepted,
    time_limit: Duration,
    disabled_capabilities: Vec<Capability>,
    /// The error of an invalid setting, which opening a device returns.
    pub(crate) config_error: Option<Error>,
}

impl Default for Builder {
    fn default() -> Self {
        let mut builder = Self {
            devices: [Profile::Gfx942].into_iter().chain(Profile::ALL).collect(),
            memory: None,
            peers: None,
            schedule: Schedule::Eager,
            checks: true,
            allows_unused_loads: false,
            is_strict: false,
            accepted: Accepted::default(),
            time_limit: Duration::from_secs(20),
            disabled_capabilities: Vec::new(),
            config_error: None,
        };
        builder.config_error = builder.read_variables(read_variable).err();
        builder
    }
}

impl Builder {
    /// Sets the devices, by ordinal. The default is two gfx942, then gfx90a, gfx1100 and sm_90.
    pub fn with_devices(mut self, profiles: impl IntoIterator<Item = Profile>) -> Self {
        self.devices = profiles.into_iter().collect();
        self
    }

    /// Gives every device this many bytes of memory, in place of its profile's.
    pub fn with_memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// Sets the peer topology: in each pair, the first device can reach the second's memory. By
    /// default, devices of one profile reach each other.
    pub fn with_peers(mut self, links: impl IntoIterator<Item = (usize, usize)>) -> Self {
        self.peers = Some(links.into_iter().collect());
        self
    }

    /// Sets the schedule.
    pub fn with_schedule(mut self, schedule: Schedule) -> Self {
        self.schedule = schedule;
        self
    }

    /// Turns the checks on or off. Without them, the mock is a plain CPU device.
    pub fn with_checks(mut self, checks: bool) -> Self {
        self.checks = checks;
        self
    }

    /// Allows compiled kernels to load uninitialized shared memory, as a tiled GEMM does for rows
    /// beyond the matrix whose results it never stores. Such a load returns all-ones bytes, a NaN
    /// in each float type, so using the value corrupts the result. All other checks stay enabled.
    /// The default is off.
    pub fn with_unused_loads(mut self, allowed: bool) -> Self {
        self.allows_unused_loads = allowed;
        self
    }

    /// Makes every [warning](Mock::warnings) a finding. The default is off.
    pub fn with_strict(mut self, strict: bool) -> Self {
        self.is_strict = strict;
        self
    }

    /// Accepts one kind of finding or warning in one compiled kernel, which then runs on past it.
    /// Every other check stays.
    ///
    /// `kernel` is its symbol, or its name in the source, which covers all its overloads and
    /// instances. A final `*` stands for any ending. This adds to what `CORRAL_MOCK_ACCEPT` lists.
    ///
    /// ```
    /// use corral_core::Grid;
    /// use corral_mock::{FindingKind, Mock};
    ///
    /// let device = Mock::builder().with_accepted("any_index", FindingKind::Race).build().open("")?;
    /// let source = "__global__ void any_index(int* x) { *x = threadIdx.x; }";
    /// let stream = device.stream()?;
    /// let kernel = device.compile(source)?.kernel("any_index")?;
    /// let x = stream.alloc::<i32>(1)?;
    /// // SAFETY: the kernel writes x's one element.
    /// unsafe { stream.launch(&kernel, Grid::linear(1, 8), (x.write(),)) }?;
    /// assert!(stream.download(&x)?[0] < 8);
    /// # Ok::<(), corral_core::Error>(())
    /// ```
    pub fn with_accepted(mut self, kernel: impl Into<String>, kind: FindingKind) -> Self {
        self.accepted.0.push((kernel.into(), kind));
        self
    }

    /// Sets how long one block of a kernel may run, and how long the host may wait for a held
    /// stream or a blocked callback, before that is a finding. The default is 20 seconds.
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Takes a capability away from every device, to test what a program does without it.
    pub fn without(mut self, capability: Capability) -> Self {
        self.disabled_capabilities.push(capability);
        self
    }

    /// Builds the system. If a setting is invalid, opening a device returns the error.
    pub fn build(mut self) -> Mock {
        let count = self.devices.len();
        if let Some(link) = self.peers.iter().flatten().find(|(from, to)| *from.max(to) >= count) {
            let config_error =
                error!(InvalidArgument, "the peers {link:?} are not among {count} devices");
            self.config_error = Some(config_error);
        }
        Mock { system: System::new(self) }
    }

    fn read_variables(&mut self, read: impl Fn(&str) -> Option<String>) -> Result<(), Error> {
        let switches = [
            (CHECKS_VARIABLE, &mut self.checks),
            (UNUSED_LOADS_VARIABLE, &mut self.allows_unused_loads),
            (STRICT_VARIABLE, &mut self.is_strict),
        ];
        for (name, switch) in switches {
            let Some(text) = read(name) else { continue };
            *switch = match text.to_ascii_lowercase().as_str() {
                "on" | "1" | "true" => true,
                "off" | "0" | "false" => false,
                _ => fail!(InvalidArgument, "{name} is {text:?}; use \"on\" or \"off\""),
            };
        }
        if let Some(text) = read(ACCEPT_VARIABLE) {
            self.accepted = Accepted::parse(&text)?;
        }
        if let Some(text) = read(SEED_VARIABLE) {
            let Ok(seed) = text.parse() else {
                fail!(InvalidArgument, "{SEED_VARIABLE} is {text:?}; use a whole number");
            };
            self.schedule = Schedule::Seeded(seed);
        }
        Ok(())
    }

    pub(crate) fn get_memory_bytes(&self, device: usize) -> u64 {
        self.memory.unwrap_or(self.devices[device].memory())
    }

    pub(crate) fn has_link(&self, from: usize, to: usize) -> bool {
        from != to
            && match &self.peers {
                Some(links) => links.contains(&(from, to)),
                None => self.devices[from] == self.devices[to],
            }
    }

    pub(crate) fn supports(&self, device: usize, capability: Capability) -> bool {
        let is_available = match capability {
            Capability::Blas
            | Capability::Dnn
            | Capability::Collectives
            | Capability::CooperativeLaunch
            | Capability::NativeGraphs
            | Capability::StreamPriority => true,
            Capability::GraphUpdateInFlight => self.supports(device, Capability::NativeGraphs),
            Capability::ComputeUnitMask => self.devices[device].is_amd(),
            Capability::Fp8 => self.devices[device] == Profile::Sm90,
            Capability::Fp8Fnuz => self.devices[device] == Profile::Gfx942,
            _ => false,
        };
        is_available && !self.disabled_capabilities.contains(&capability)
    }

    pub(crate) fn time_limit(&self) -> Option<Duration> {
        self.checks.then_some(self.time_limit)
    }

    pub(crate) fn seed(&self) -> Option<u64> {
        match self.schedule {
            Schedule::Seeded(seed) => Some(seed),
            _ => None,
        }
    }
}

/// An environment variable's trimmed text, unless it is unset or blank.
pub(crate) fn read_variable(name: &str) -> Option<String> {
    let text = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_variable(name: &str, value: &str) -> Result<Builder, Error> {
        let mut builder = Builder::default().with_checks(true).with_schedule(Schedule::Eager);
        builder.read_variables(|requested| (requested == name).then(|| value.into()))?;
        Ok(builder)
    }

    #[test]
    fn variables_set_checks_and_seed() {
        assert!(!with_variable(CHECKS_VARIABLE, "OFF").unwrap().checks);
        assert_eq!(with_variable(SEED_VARIABLE, "42").unwrap().schedule, Schedule::Seeded(42));
    }

    #[test]
    fn variables_set_strictness_and_accept_findings() {
        assert!(with_variable(STRICT_VARIABLE, "on").unwrap().is_strict);
        let accepted = with_variable(ACCEPT_VARIABLE, "k:race").unwrap().accepted;
        assert_eq!(accepted.0, [("k".into(), FindingKind::Race)]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn unused_loads_are_allowed_only_on_request() -> Result<(), Error> {
        const SOURCE: &str = r#"
        extern "C" __global__ void edge(float* x, int rows, bool races) {
            __shared__ float tile[2];
            if (threadIdx.x < rows) tile[threadIdx.x] = 1;
            if (!races) __syncthreads();
            x[threadIdx.x] = tile[1 - threadIdx.x];
        }"#;
        let run = |setting, races: bool| {
            let device = with_variable(UNUSED_LOADS_VARIABLE, setting)?.build().open("")?;
            let stream = device.stream()?;
            let edge = device.compile(SOURCE)?.kernel("edge")?;
            let x = stream.alloc::<f32>(2)?;
            let grid = corral_core::Grid::linear(1, 2);
            // SAFETY: there is an element for each thread.
            unsafe { stream.launch(&edge, grid, (x.write(), 1, races)) }?;
            stream.download(&x)
        };
        assert!(run("off", false).unwrap_err().to_string().contains(UNUSED_LOADS_VARIABLE));
        assert!(matches!(run("on", false)?[..], [unwritten, 1.0] if unwritten.is_nan()));
        assert!(run("on", true).unwrap_err().to_string().contains("barrier"));
        Ok(())
    }

    #[test]
    fn a_link_to_a_missing_device_is_named() {
        let mock = Builder::default().with_devices([Profile::Sm90; 2]).with_peers([(0, 2)]).build();
        assert!(mock.open("").unwrap_err().to_string().contains("(0, 2) are not among 2 devices"));
    }

    #[test]
    fn an_invalid_variable_is_named_in_the_error() {
        for name in [
            CHECKS_VARIABLE,
            UNUSED_LOADS_VARIABLE,
            STRICT_VARIABLE,
            ACCEPT_VARIABLE,
            SEED_VARIABLE,
        ] {
            let message = with_variable(name, "maybe").unwrap_err().to_string();
            assert!(message.contains(name) && message.contains("maybe"), "{message}");
        }
    }
}
