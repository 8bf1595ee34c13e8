//! The GPUs that a mock device can simulate.

use std::fmt;

use corral_core::{DeviceInfo, Limits};

const KIB: usize = 1 << 10;
const GIB: u64 = 1 << 30;

/// A GPU whose wave width, limits and memory size a mock device takes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// AMD Instinct MI300X: waves of 64, 64 KiB of shared memory.
    Gfx942,
    /// AMD Instinct MI210: waves of 64, 64 KiB of shared memory.
    Gfx90a,
    /// AMD Radeon RX 7900 XTX: waves of 32, 64 KiB of shared memory.
    Gfx1100,
    /// NVIDIA H100 SXM: warps of 32, up to 227 KiB of shared memory.
    Sm90,
}

/// The residency limits of one compute unit.
pub(crate) struct Residency {
    pub threads: u32,
    pub blocks: u32,
    pub shared_bytes: usize,
}

impl Profile {
    pub(crate) const ALL: [Self; 4] = [Self::Gfx942, Self::Gfx90a, Self::Gfx1100, Self::Sm90];

    /// The profile of an architecture, whatever its feature suffixes.
    pub(crate) fn from_name(architecture: &str) -> Option<Self> {
        let name = architecture.split(':').next()?;
        Self::ALL.into_iter().find(|profile| profile.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gfx942 => "gfx942",
            Self::Gfx90a => "gfx90a",
            Self::Gfx1100 => "gfx1100",
            Self::Sm90 => "sm_90",
        }
    }

    pub(crate) fn is_amd(self) -> bool {
        self != Self::Sm90
    }

    pub(crate) fn wave_width(self) -> u32 {
        match self {
            Self::Gfx942 | Self::Gfx90a => 64,
            Self::Gfx1100 | Self::Sm90 => 32,
        }
    }

    pub(crate) fn memory(self) -> u64 {
        match self {
            Self::Gfx942 => 192 * GIB,
            Self::Gfx90a => 64 * GIB,
            Self::Gfx1100 => 24 * GIB,
            Self::Sm90 => 80 * GIB,
        }
    }

    pub(crate) fn residency(self) -> Residency {
        let shared_bytes = if self.is_amd() { 64 * KIB } else { 228 * KIB };
        Residency { threads: 2048, blocks: 32, shared_bytes }
    }

    pub(crate) fn limits(self) -> Limits {
        let mut limits = Limits::default();
        limits.threads_per_block = 1024;
        limits.grid = [i32::MAX as u32, 65_535, 65_535];
        if self.is_amd() {
            limits.block = [1024; 3];
            limits.threads_per_dimension = Some(u32::MAX.into());
            limits.shared_bytes = 64 * KIB;
            limits.shared_bytes_opt_in = 64 * KIB;
        } else {
            limits.block = [1024, 1024, 64];
            limits.shared_bytes = 48 * KIB;
            limits.shared_bytes_opt_in = 227 * KIB;
        }
        limits
    }

    pub(crate) fn info(self, ordinal: usize, total_memory: u64) -> DeviceInfo {
        let mut info = DeviceInfo::default();
        info.backend = "mock".into();
        info.ordinal = ordinal;
        info.name = format!("Mock {self} (CPU)");
        info.architecture = match self {
            Self::Gfx942 | Self::Gfx90a => format!("{self}:sramecc+:xnack-"),
            Self::Gfx1100 | Self::Sm90 => self.to_string(),
        };
        info.wave_width = self.wave_width();
        info.compute_units = match self {
            Self::Gfx942 => 304,
            Self::Gfx90a => 104,
            // HIP counts work-group processors here, each of two units.
            Self::Gfx1100 => 48,
            Self::Sm90 => 132,
        };
        info.total_memory = total_memory;
        info.alignment = 256;
        info.runtime_version = Some(env!("CARGO_PKG_VERSION").into());
        info.limits = self.limits();
        info
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
