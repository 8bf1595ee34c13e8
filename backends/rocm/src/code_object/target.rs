//! Target IDs, such as `gfx90a:sramecc+:xnack-`.

use std::fmt;

use corral_dialect::amd::{self, Family, Gpu};

/// A processor and the features that are fixed. A feature that is left out may be on or off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    processor: String,
    /// Sorted by name.
    features: Vec<(String, bool)>,
}

impl Target {
    pub(crate) fn parse(id: &str) -> Option<Self> {
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let mut parts = id.split(':');
        let processor = parts.next().filter(|name| name.starts_with("gfx") && is_word(name))?;
        let features = parts.map(|feature| {
            let name = feature.strip_suffix(['+', '-']).filter(|name| is_word(name))?;
            Some((name.to_owned(), feature.ends_with('+')))
        });
        let mut features: Vec<_> = features.collect::<Option<_>>()?;
        features.sort();
        let repeated = features.windows(2).any(|pair| pair[0].0 == pair[1].0);
        (!repeated).then(|| Self { processor: processor.to_owned(), features })
    }

    /// Reads an ISA name: a triple, an environment that may be empty, and a target ID.
    ///
    /// Compilers write `amdgcn-amd-amdhsa--gfx942`, `amdgcn-amd-amdhsa-unknown-gfx942` or
    /// `amdgpu9.42-amd-amdhsa--gfx942`: <https://github.com/llvm/llvm-project/pull/206482>.
    pub(crate) fn from_isa(isa: &str) -> Option<Self> {
        let (architecture, rest) = isa.split_once("-amd-amdhsa-")?;
        let (environment, id) = rest.split_once('-')?;
        let is_amd = architecture == "amdgcn" || architecture.starts_with("amdgpu");
        Self::parse(id).filter(|_| is_amd && matches!(environment, "" | "unknown"))
    }

    /// The ISA name in the spelling that every release of comgr reads.
    pub(crate) fn isa(&self) -> String {
        format!("amdgcn-amd-amdhsa--{self}")
    }

    /// For a generic target such as `gfx11-generic`, the first processor of its family.
    pub(crate) fn get_first_family_member(&self) -> Option<Self> {
        let processor = amd::list_members(&self.processor).next()?.to_owned();
        Some(Self { processor, features: self.features.clone() })
    }

    /// The processor's row in the table of GPUs, if it has one.
    pub(crate) fn properties(&self) -> Option<&'static Gpu> {
        amd::find_gpu(&self.processor)
    }

    pub(crate) fn family(&self) -> Option<Family> {
        self.properties().map(|gpu| gpu.family)
    }

    /// Whether `feature` is on, if it is fixed.
    pub(crate) fn get_feature(&self, feature: &str) -> Option<bool> {
        self.features.iter().find(|(name, _)| name == feature).map(|(_, on)| *on)
    }

    /// The name without its features.
    pub(crate) fn processor(&self) -> &str {
        &self.processor
    }

    /// Ranks code for this target on `device`: higher is a closer match, and `None` is
    /// incompatible.
    pub(super) fn rank_compatibility(&self, device: &Self) -> Option<(bool, usize)> {
        let features_match =
            self.features.iter().all(|(name, on)| device.get_feature(name) != Some(!on));
        let is_exact = self.processor == device.processor;
        let is_of_family = amd::list_members(&self.processor).any(|name| name == device.processor);
        (features_match && (is_exact || is_of_family)).then_some((is_exact, self.features.len()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        let sign = |on| if on { '+' } else { '-' };
        self.features.iter().try_for_each(|(name, on)| write!(f, ":{name}{}", sign(*on)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_target_ids_parse() {
        let sorted = Target::parse("gfx90a:xnack-:sramecc+").unwrap();
        assert_eq!(sorted.to_string(), "gfx90a:sramecc+:xnack-");
        for id in ["", "sm_90", "gfx90a:", "gfx90a:xnack", "gfx90a:xnack+:xnack-", "gfx90a -O0"] {
            assert_eq!(Target::parse(id), None, "{id}");
        }
    }

    #[test]
    fn a_more_specific_target_ranks_higher() {
        let device = Target::parse("gfx942:sramecc+:xnack-").unwrap();
        let compatibility = |id| Target::parse(id).unwrap().rank_compatibility(&device);
        let ascending = ["gfx9-4-generic", "gfx942", "gfx942:xnack-", "gfx942:sramecc+:xnack-"]
            .map(compatibility);
        assert!(ascending[0].is_some() && ascending.is_sorted_by(|a, b| a < b), "{ascending:?}");
        assert_eq!(["gfx90a", "gfx942:xnack+", "gfx11-generic"].map(compatibility), [None; 3]);
    }

    #[test]
    fn generic_targets_match_the_same_devices_as_in_hip() {
        let is_compatible = |code, device| {
            Target::parse(code)
                .unwrap()
                .rank_compatibility(&Target::parse(device).unwrap())
                .is_some()
        };
        for device in ["gfx908", "gfx90a", "gfx942", "gfx950"] {
            assert!(!is_compatible("gfx9-generic", device), "{device}");
        }
        assert!(
            is_compatible("gfx9-generic", "gfx90c") && is_compatible("gfx9-4-generic", "gfx950")
        );
        assert!(
            is_compatible("gfx11-generic", "gfx1151") && !is_compatible("gfx12-generic", "gfx1250")
        );
        assert!(
            is_compatible("gfx11-7-generic", "gfx1171")
                && !is_compatible("gfx11-generic", "gfx1170")
        );
        assert!(
            is_compatible("gfx12-5-generic", "gfx1251")
                && !is_compatible("gfx12-5-generic", "gfx1250-strict")
        );
    }
}
