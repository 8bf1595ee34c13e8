//! Diagnoses why a loaded runtime reports no GPU.

use super::{Environment, SYSTEM};

const FILTERS: [&str; 4] =
    ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// Every cause that can be detected in `environment`, as sentences.
pub(crate) fn diagnose_no_device(environment: &Environment) -> String {
    let causes: Vec<_> = SYSTEM
        .diagnose_driver(environment)
        .into_iter()
        .chain(describe_device_filters(environment))
        .collect();
    if causes.is_empty() {
        return "The driver is there and usable, so this ROCm release may not support the GPU; \
                see what `rocminfo` lists."
            .to_owned();
    }
    causes.join(" ")
}

/// The variables that hide GPUs, if any is set.
pub(crate) fn describe_device_filters(environment: &Environment) -> Option<String> {
    let set = FILTERS.iter().filter_map(|name| {
        environment.variable(name).map(|value| format!("{name}={:?}", value.to_string_lossy()))
    });
    let set = set.collect::<Vec<_>>().join(" and ");
    (!set.is_empty()).then(|| format!("GPUs may be hidden by {set}; unset or correct that."))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::path::Path;

    use super::*;

    fn diagnose(
        files: &[&str],
        is_accessible: fn(&Path) -> bool,
        variables: &[(&str, &str)],
    ) -> String {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("dev/dri")).unwrap();
        for file in files {
            std::fs::write(root.path().join(file), "").unwrap();
        }
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        diagnose_no_device(&Environment { variables, root: root.path().into(), is_accessible })
    }

    #[test]
    fn each_cause_is_named_with_its_remedy() {
        let both = ["dev/kfd", "dev/dri/renderD128"];
        let hidden = [("HIP_VISIBLE_DEVICES", "")];
        for (text, cause, remedy) in [
            (diagnose(&[], |_| true, &[]), "no /dev/kfd", "modprobe amdgpu"),
            (diagnose(&["dev/dxg"], |_| true, &[]), "WSL", "librocdxg.so"),
            (diagnose(&both, |_| false, &[]), "permission on /dev/kfd", "usermod"),
            (diagnose(&both[..1], |_| true, &[]), "no /dev/dri/renderD*", "--device /dev/dri"),
            (diagnose(&both, |f| f.ends_with("kfd"), &[]), "permission on /dev/dri", "usermod"),
            (diagnose(&both, |_| true, &hidden), "HIP_VISIBLE_DEVICES=\"\"", "unset"),
            (diagnose(&both, |_| true, &[]), "may not support the GPU", "rocminfo"),
        ] {
            assert!(text.contains(cause) && text.contains(remedy), "{text}");
        }
    }
}
