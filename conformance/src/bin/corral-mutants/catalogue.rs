//! The mutants. Each is a mistake that a backend's author, or a driver, could well make.

use corral_gpu::backend::blas::{self, Batch};
use corral_gpu::backend::{collective, dnn};
use corral_gpu::{Activation, Capability, DType, Layout, Reduction, Triangle};

use crate::fault::Fault::{self, *};

pub struct Mutant {
    pub name: &'static str,
    /// Filters for the cases to try first.
    pub suspects: &'static [&'static str],
    pub fault: Fault,
}

macro_rules! mutants {
    ($($name:ident, $($suspects:literal)+: $fault:expr,)+) => {
        &[$(Mutant { name: stringify!($name), suspects: &[$($suspects),+], fault: $fault },)+]
    };
}

/// Evaluates `$change` on the fields of an operation that matches.
macro_rules! on {
    ($pattern:pat => $change:expr) => {
        |op| {
            if let $pattern = op {
                $change
            }
        }
    };
}

pub const HEALTHY: Mutant = Mutant { name: "no_fault", suspects: &[], fault: None };

/// Backends that lack something and are right. They take the core's other paths, and must pass.
pub const CONTROLS: &[Mutant] = mutants! {
    without_checks, "dialect::refusal_by_kernel": None,
    without_native_graphs, "graph::" "programs_with_graphs" "peer::":
        Lacks(Capability::NativeGraphs),
    without_updates_in_flight, "update" "programs_with_graphs":
        Lacks(Capability::GraphUpdateInFlight),
    without_blas, "blas::gemm": Lacks(Capability::Blas),
};

pub const MUTANTS: &[Mutant] = mutants! {
    hides_its_blas, "blas::axpy": Lacks(Capability::Blas),
    claims_ipc, "device::what_it_lacks": Claims(Capability::Ipc),
    guesses_the_wave_width, "kernel::waves": Info(|info| info.wave_width = 32),
    overstates_shared_memory, "shared_memory": Info(|info| info.limits.shared_bytes_opt_in *= 2),
    allocation_size_has_32_bits, "past_4_gib": AllocationSize(|bytes| (bytes as u32).max(1) as usize),
    frees_early, "memory::": FreesEarly,
    aborts_when_out_of_memory, "out_of_memory": AbortsWhenOutOfMemory,
    compiler_ignores_options, "kernel::headers": Program(|program| program.options.clear()),

    copy_ignores_the_source_offset, "copy::": Copy(|copy| copy.source.address &= !255),
    copy_moves_whole_words, "copy::": Copy(|copy| copy.row_bytes = (copy.row_bytes & !3).max(1)),
    copy_ignores_the_pitch, "copy::pitched": Copy(|copy| copy.destination.pitch = copy.row_bytes),
    copy_loses_the_last_row, "copy::pitched": Copy(|copy| copy.rows = (copy.rows - 1).max(1)),
    peer_copy_loses_a_byte, "peer::": Copy(|copy| {
        let ends = copy.source.device.zip(copy.destination.device);
        copy.row_bytes -= usize::from(ends.is_some_and(|(from, to)| from != to));
    }),
    fill_takes_the_low_byte, "fills": Fill(|fill| {
        (fill.count, fill.element_bytes, fill.value) =
            (fill.count * fill.element_bytes, 1, fill.value & 0xff);
    }),
    fill_overruns_by_one, "fills": Fill(|fill| fill.count += 1),

    grid_has_no_z, "kernel::grid": Grid(|grid| grid.blocks[2] = 1),
    block_swaps_x_and_y, "kernel::grid": Grid(|grid| grid.threads.swap(0, 1)),
    grid_size_has_16_bits, "kernel::every": Grid(|grid| grid.blocks[0] &= 0xffff),
    arguments_stop_at_256_bytes, "arguments": Arguments(|args| {
        args.iter_mut().skip(256).for_each(|byte| *byte = 0);
    }),

    drops_waits, "ordering::": DropsWaits,
    drops_waits_for_other_devices, "order_devices": DropsWaitsForOtherDevices,
    records_an_event_once, "event::" "ordering::": RecordsOnce,
    event_is_always_complete, "event::": QueryIsAlwaysComplete,
    event_wait_returns_early, "event::": EventWaitReturnsEarly,
    stream_wait_returns_early, "stream::synchronize": StreamWaitReturnsEarly,
    elapsed_time_is_in_the_wrong_unit, "event::elapsed": ElapsedIsInTheWrongUnit,
    callback_runs_at_once, "stream::callback": CallbackRunsAtOnce,
    callback_does_not_block, "stream::callback": CallbackDoesNotBlock,

    graph_copy_swaps_the_pitches, "copy::pitched": InGraphs(&Copy(|copy| {
        std::mem::swap(&mut copy.source.pitch, &mut copy.destination.pitch);
    })),
    graph_fill_counts_bytes, "fills": InGraphs(&Fill(|fill| fill.count *= fill.element_bytes)),
    graph_grid_has_no_y, "kernel::grid": InGraphs(&Grid(|grid| grid.blocks[1] = 1)),
    graph_has_no_edges, "graph::": Edges(Vec::clear),
    graph_node_keeps_one_edge, "graph::fork" "edges": Edges(|after| after.truncate(1)),
    graph_node_keeps_four_edges, "edges": Edges(|after| after.truncate(4)),
    captured_call_has_no_edges, "graph::blas": CapturedCallHasNoEdges,
    captured_call_also_runs, "blas::replays": CapturedCallAlsoRuns,
    refuses_native_graphs, "graph::": RefusesGraphs,
    replays_on_another_stream, "graph::": ReplaysOnAnotherStream,
    stale_graph_arguments, "graph::update": UpdatesStopAfter(0),
    stale_after_many_updates, "graph::many": UpdatesStopAfter(2000),
    update_keeps_the_grid, "graph::update": UpdateKeepsTheGrid,
    update_goes_to_the_first_kernel, "graph::update": UpdateGoesToTheFirstKernel,

    blas_is_on_another_stream, "blas::calls_are_ordered": LibraryOnAnotherStream,
    gemm_ignores_a_leading_dimension, "blas::gemm": Gemm(|gemm| gemm.c.leading = gemm.m),
    gemm_swaps_the_transposes, "blas::gemm": Gemm(|gemm| {
        // Only where the shapes allow it, so that no size check can notice.
        if gemm.a.leading.min(gemm.b.leading) >= gemm.m.max(gemm.n).max(gemm.k) {
            std::mem::swap(&mut gemm.a.transposed, &mut gemm.b.transposed);
        }
    }),
    gemm_with_beta_zero_reads_its_output, "blas::gemm": Gemm(|gemm| {
        gemm.beta += f64::from(f32::MIN_POSITIVE);
    }),
    gemm_loses_the_last_of_a_batch, "blas::gemm_strided": Gemm(|gemm| {
        if let Batch::Strided(count @ 2..) = &mut gemm.batch {
            *count -= 1;
        }
    }),
    gemm_takes_batches_as_packed, "blas::gemm_strided": Gemm(|gemm| {
        gemm.c.stride = gemm.c.leading * gemm.n;
    }),
    axpy_ignores_an_increment, "blas::axpy": Blas(on!(blas::Op::Axpy { x, .. } => x.increment = 1)),
    iamax_misses_the_last_element, "blas::extremes":
        Blas(on!(blas::Op::Iamax { n: n @ 2.., .. } => *n -= 1)),
    syrk_always_takes_the_upper_triangle, "blas::syrk":
        Blas(on!(blas::Op::Syrk { triangle, .. } => *triangle = Triangle::Upper)),
    trsm_reads_a_unit_diagonal, "blas::trsm": Blas(on!(blas::Op::Trsm { unit, .. } => *unit = false)),

    convolution_ignores_the_layout, "dnn::convolution": Dnn(on!(
        dnn::Op::Convolution { x, w, y, .. } => [x, w, y].into_iter().for_each(|it| it.layout = Layout::Nchw)
    )),
    batch_norm_inverts_the_momentum, "dnn::batch_norm":
        Dnn(on!(dnn::Op::BatchNormTraining { momentum, .. } => *momentum = 1.0 - *momentum)),
    layer_norm_has_a_fixed_epsilon, "dnn::layer_norm":
        Dnn(on!(dnn::Op::LayerNorm { epsilon, .. } => *epsilon = 1e-5)),
    softmax_gradient_ignores_the_logarithm, "dnn::log_softmax":
        Dnn(on!(dnn::Op::SoftmaxBackward { log, .. } => *log = false)),

    matmul_drops_the_bias, "ops::fused_matmuls": Matmul(|matmul| matmul.bias = Option::None),
    matmul_drops_the_activation, "ops::fused_matmuls": Matmul(|matmul| matmul.activation = Option::None),
    matmul_takes_relu_for_gelu, "ops::fused_matmuls": Matmul(|matmul| {
        matmul.activation = matmul.activation.and(Some(Activation::Relu));
    }),
    matmul_ignores_beta, "ops::fused_matmuls": Matmul(|matmul| matmul.gemm.beta = matmul.gemm.beta.signum()),
    matmul_ignores_alpha, "ops::fused_matmuls": Matmul(|matmul| matmul.gemm.alpha = 1.0),
    fp8_has_no_scales, "ops::fp8_matmuls": Matmul(|matmul| matmul.scales = Option::None),
    fp8_has_one_scale_for_all_rows, "ops::fp8_matmuls": Matmul(|matmul| matmul.scales_are_vectors = false),
    fp8_confuses_the_formats, "ops::fp8_matmuls": Matmul(|matmul| {
        matmul.b_type = if matmul.b_type.size() == 1 { DType::F8E4M3Fnuz } else { matmul.b_type };
    }),
    fused_convolution_drops_the_residual, "ops::library_convolutions":
        Dnn(on!(dnn::Op::Convolution { residual, .. } => *residual = Option::None)),

    elu_loses_its_digits, "ops::activations_keep": Miscompiles("= expm1f", "= -1 + expf"),
    leaky_relu_does_not_leak, "ops::activations_keep": Miscompiles("__uint_as_float(words[index])", "0.0f"),
    sigmoid_cancels, "ops::activations_keep": Miscompiles("fast_reciprocal ( 1 + fast_exp ( - x ) )", "1 - fast_reciprocal(1 + fast_exp(x))"),
    gelu_has_a_short_constant, "ops::activations_keep": Miscompiles("0.0713548", "0.0713309"),
    division_by_zero_is_one, "ops::integer_expressions": Miscompiles("b == 0 ? T(0)", "b == 0 ? T(1)"),
    constants_have_32_bits, "ops::integer_expressions": Miscompiles("u64(words[index + 1]) << 32", "0"),
    log_softmax_loses_its_digits, "ops::softmax_keeps": Miscompiles("log1pf(state.rest)", "logf(1 + state.rest)"),
    softmax_gradient_lacks_its_sum, "ops::softmaxes": Miscompiles("(inputs[DY] - total)", "inputs[DY]"),
    maximum_loses_nans, "ops::extremes_keep": Miscompiles("a > b || a != a", "a > b"),
    minimum_loses_nans, "ops::extremes_keep": Miscompiles("a < b || a != a", "a < b"),
    norm_has_no_epsilon, "ops::group_norms" "ops::norms_keep": Miscompiles("+ parameters.epsilon", "+ 0"),
    norm_has_no_bias, "ops::group_norms": Miscompiles("y + inputs[BIAS]", "y"),
    mean_is_a_sum, "ops::reductions": Miscompiles("divide_values(state, State(count))", "state"),
    variance_is_unbiased, "ops::group_norms": Miscompiles("fabsf(state.squares) / count", "fabsf(state.squares) / (count - 1)"),
    norm_merges_without_the_means, "ops::group_norms": Miscompiles("(step * share) * (step * a.count)", "0"),
    norm_ignores_overflow, "ops::norms_of_huge": Miscompiles("__syncthreads_or(has_overflowed)", "false"),
    norm_gradient_lacks_a_term, "ops::norms": Miscompiles("- summary.means.total", ""),
    average_counts_no_padding, "ops::pools": Miscompiles("-padding_before, input_extent + padding_after", "0, input_extent"),
    pool_gradient_is_not_shared, "ops::pools": Miscompiles("weight = 1 / divisor", "weight = 1"),
    convolution_ignores_its_padding, "ops::convolutions": Miscompiles("- axis.padding", ""),
    transposed_convolution_fills_its_gaps, "ops::convolutions": Miscompiles("pixel * axis.step.value == coordinate", "true"),
    epilogue_ignores_alpha_and_beta, "ops::portable_matmuls": Miscompiles("__uint_as_float(words[index])", "1.0f"),
    epilogue_has_no_bias, "ops::portable_matmuls": Miscompiles("get_input < 3 > ( element )", "0.0f"),
    groups_all_start_at_zero, "ops::grouped_matmuls": Miscompiles("first += size", "first += 0"),
    // These lines use a macro, so the preprocessor has put spaces between their tokens.
    causal_mask_is_off_by_one, "ops::attention_masks": Miscompiles("params . window_after", "(params.window_after + 1)"),
    window_is_off_by_one, "ops::attention_masks": Miscompiles("params . window_before", "(params.window_before - 1)"),
    attention_never_rescales, "ops::long_attention": Miscompiles("row_sums[i][slot] *= rescale_factor", "row_sums[i][slot] *= 1"),
    hidden_values_reach_the_result, "ops::attention_ignores_hidden_keys": Miscompiles("!is_finite(checksum)", "false"),
    hidden_values_reach_the_gradients, "ops::attention_ignores_hidden_keys": Miscompiles("return carries & ", "return 0 & "),
    earlier_token_keeps_a_shared_slot, "ops::appends_skip_invalid_slots": Miscompiles("atomicMax(owners", "atomicMin(owners"),
    soft_cap_has_no_gradient, "ops::attention_masks": Miscompiles("(1 - tanh_value) * (1 + tanh_value)", "1"),
    mask_is_subtracted, "ops::attention_masks": Miscompiles("score.value += ", "score.value -= "),
    pages_are_in_order, "ops::paged_decoding": Miscompiles("params.pages[batch * params.page_table_stride + params.page_size.divide(key)]", "params.page_size.divide(key)"),
    key_lengths_are_ignored, "ops::paged_decoding": Miscompiles("params.key_lengths ?", "false ?"),
    cache_is_appended_at_its_start, "ops::paged_decoding": Miscompiles("length - sequence.queries", "0"),
    counter_never_carries, "random::published": Miscompiles("(low < step)", "0"),
    bytes_are_in_the_wrong_order, "random::published": Miscompiles("i % 4 * 8", "(3 - i % 4) * 8"),
    philox_has_seven_rounds, "random::published": Miscompiles("round < 10", "round < 7"),
    generator_never_advances, "random::each_replay": Miscompiles("state->low += steps", "state->low += 0"),
    seed_has_32_bits, "random::published": Miscompiles("state.seed >> 32", "0"),

    all_reduce_always_sums, "collective::all_reduce":
        Collective(on!(collective::Op::AllReduce(reduction) => *reduction = Reduction::Sum)),
    reduce_scatter_takes_min_for_max, "collective::reduce_scatter": Collective(on!(
        collective::Op::ReduceScatter(reduction @ Reduction::Max) => *reduction = Reduction::Min
    )),
};
