//! The tests that need more than the default device, and why.

/// Why a test can't run on `devices` devices of this spec, if it can't.
pub fn reason_to_skip(test: &str, spec: &str, devices: usize) -> Option<&'static str> {
    let is_mock = spec.starts_with("mock");
    match get_base_name(test) {
        // With one, it passes without doing anything.
        "transfers_cuda_to_device" if devices < 2 => Some("it needs two devices"),
        "cuda_mm_q8_1" if is_mock => {
            Some("it expects the last bit of fused multiply-adds, and the mock fuses none")
        }
        "f16_experts_return_bit_patterns" if is_mock => {
            Some("candle's kernel rounds to f16 in inline assembly")
        }
        _ => None,
    }
}

/// The environment variable that a test needs on the mock, and its value.
pub fn mock_setting(test: &str) -> Option<(&'static str, &'static str)> {
    let name = get_base_name(test);
    if name == "qmm_b_cuda" || name.starts_with("products_") {
        // The matrix ends inside a tile. The kernel sums the unwritten rows, and stores none of them.
        Some(("CORRAL_MOCK_UNUSED_LOADS", "on"))
    } else if name.starts_with("experts_q") {
        // In candle's kernel, all the lanes of a warp store one block to one address, which is a race.
        Some(("CORRAL_MOCK_CHECKS", "off"))
    } else {
        None
    }
}

fn get_base_name(test: &str) -> &str {
    test.rsplit("::").next().unwrap_or(test)
}
