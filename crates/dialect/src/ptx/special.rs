//! Special registers.

/// Returns the C++ expression for a special register, such as `%tid` with the component `x`.
pub(super) fn find_register(name: &str, component: Option<&str>) -> Option<String> {
    if let Some(component @ ("x" | "y" | "z")) = component {
        let variable = match name {
            "%tid" => "threadIdx",
            "%ntid" => "blockDim",
            "%ctaid" => "blockIdx",
            "%nctaid" => "gridDim",
            _ => return None,
        };
        return Some(format!("::{variable}.{component}"));
    }
    let expression = match name {
        _ if component.is_some() => return None,
        "%laneid" => "__ptx::get_lane()",
        "%warpid" => "(::__corral::thread_rank() / 32)",
        "%lanemask_eq" => "(1u << __ptx::get_lane())",
        "%lanemask_lt" => "((1u << __ptx::get_lane()) - 1)",
        "%lanemask_le" => "((2u << __ptx::get_lane()) - 1)",
        "%lanemask_ge" => "(~0u << __ptx::get_lane())",
        "%lanemask_gt" => "(~1u << __ptx::get_lane())",
        "%clock" | "%clock64" => "::clock64()",
        "%clock_hi" => "(::clock64() >> 32)",
        "%globaltimer" | "%globaltimer_lo" => "__ptx::read_global_timer()",
        "%globaltimer_hi" => "(__ptx::read_global_timer() >> 32)",
        _ => return None,
    };
    Some(expression.into())
}
