//! What a module offers beside kernels by symbol: C++ names, variables and cooperative launches.

use corral_core::Source;

use crate::cases::kernel::run_store_kernel;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: kernels_by_cpp_name, const_parameters, variables_outlive_their_module);
    add!(group.add_eager_and_graph_cases: variables_are_ordered, barrier_across_the_grid);
    add!(group.once: cooperative_limits, private_variables_are_ordered, stateless_kernels_are_not_ordered);
}

fn kernels_by_cpp_name(cx: &Context) -> Outcome {
    let module = cx.device.compile(
        "template <class T, int step> __global__ void add(T* to, T x) { *to = x + step; }
        template __global__ void add<unsigned, 1>(unsigned*, unsigned);
        template __global__ void add<unsigned, 2>(unsigned*, unsigned);
        __global__ void set(unsigned* to, unsigned) { *to = 10; }
        __global__ void set(int* to, int) { *to = 20; }
        namespace ops { __global__ void clear(unsigned* to, unsigned) { *to = 30; } }",
    )?;
    let names = [
        "add<unsigned, 1>",
        "add<uint32_t,2>",
        "set(unsigned int *, unsigned)",
        "set(int*, int)",
        "ops::clear",
        "clear",
    ];
    let results = names
        .into_iter()
        .map(|name| run_store_kernel(&module, name, 4))
        .collect::<Result<Vec<_>>>()?;
    assert_equal(results, vec![5, 6, 10, 20, 30, 30])?;
    assert_error(module.kernel("set"), NotFound, &["overloaded", "set(int*, int)"])?;
    assert_error(module.kernel("add<unsigned, 3>"), NotFound, &["add<unsigned int, 2>"]).map(drop)
}

fn const_parameters(cx: &Context) -> Outcome {
    let module = cx.device.compile(
        r#"#define PARAMS const float* __restrict__ a, float* const b, float const c[], const int d
        extern "C" __global__ void plain(PARAMS) {}
        __global__ void mangled(PARAMS) {}"#,
    )?;
    for name in ["plain", "mangled"] {
        let actual: Vec<_> =
            module.kernel(name)?.signature().params.iter().map(|param| param.is_const).collect();
        assert_equal(actual, vec![true, false, true, false])?;
    }
    Ok(())
}

const VARIABLES: &str = "__constant__ unsigned steps[3] = {1, 2, 3};
    namespace state { static __device__ unsigned total = 100; }
    __device__ const unsigned fixed = 1;
    __device__ unsigned step(int index) { return steps[index]; }
    __global__ void advance(unsigned* gate) { state::total += step(*gate % 3) * fixed; }";

fn variables_are_ordered(cx: &Context) -> Outcome {
    let module = cx.device.compile(VARIABLES)?;
    let steps = module.variable::<u32>("steps")?;
    let total = module.variable::<u32>("state::total")?;
    cx.assert_buffer_eq(&steps, &[1, 2, 3])?;
    let kernels = cx.kernels()?;
    let advance = module.kernel("advance")?;
    let [other] = cx.streams()?;
    let gate = cx.stream.zeros::<u32>(1)?;
    let before = cx.stream.zeros::<u32>(1)?;
    cx.stream.fill(&steps, 7)?;
    cx.submit(|s| {
        kernels.fold(s, &gate, 1, SLOW)?;
        // SAFETY: it reads one element, and its module's variables.
        unsafe { s.launch(&advance, ONE_THREAD, gate.read()) }
    })?;
    other.fill(&steps, 1000)?;
    other.copy(&total, &before)?;
    cx.assert_buffer_eq(&before, &[107])?;
    assert_error(module.variable::<u64>("steps"), InvalidArgument, &["12 bytes", "u64"])?;
    assert_error(module.variable::<u32>("fixed"), NotFound, &["fixed", "steps"]).map(drop)
}

/// The first launch is delayed, so without an order the second would overtake it.
fn private_variables_are_ordered(cx: &Context) -> Outcome {
    let declarations = [
        "namespace { __device__ int state; } __device__ int& get_state() { return state; }",
        "__device__ int& get_state() { static int state; return state; }",
        "template <class T> __device__ T state; __device__ int& get_state() { return state<int>; }",
        "__device__ int state; __device__ int* const address = &state;
         __device__ int& get_state() { return *address; }",
    ];
    let [other] = cx.streams()?;
    for declaration in declarations {
        let source = format!(
            "{declaration} __global__ void increment(int* output) {{ *output = ++get_state(); }}"
        );
        let increment = cx.device.compile(source)?.kernel("increment")?;
        let outputs = [cx.stream.zeros::<i32>(1)?, other.zeros(1)?];
        cx.kernels()?.fold(&cx.stream, &cx.stream.zeros(1)?, 1, SLOW)?;
        for (stream, output) in [&cx.stream, &other].into_iter().zip(&outputs) {
            // SAFETY: it accesses one element, and its module's variable.
            unsafe { stream.launch(&increment, ONE_THREAD, output.write()) }?;
        }
        let actual = [other.download(&outputs[1])?[0], other.download(&outputs[0])?[0]];
        ensure!(actual == [2, 1], "the second and first launch got {actual:?} from {declaration}");
    }
    Ok(())
}

/// What a compiler puts in global memory for strings and for its math library is no variable.
fn stateless_kernels_are_not_ordered(cx: &Context) -> Outcome {
    let source = r#"#include <cooperative_groups.h>
        __constant__ float scale = 2;
        __global__ void sine(float* x) { if (*x < 0) printf("%f\n", *x); *x = sinf(*x) * scale; }"#;
    let sine = cx.device.compile(source)?.kernel("sine")?;
    let mut builder = cx.device.graph_builder()?;
    for _ in 0..2 {
        let x = cx.stream.zeros::<f32>(1)?;
        // SAFETY: it accesses one element.
        builder.add(&[], |stream| unsafe { stream.launch(&sine, ONE_THREAD, x.write()) })?;
    }
    let dot = builder.build()?.to_dot();
    ensure!(!dot.contains("->"), "independent launches have an edge:\n{dot}");
    Ok(())
}

fn variables_outlive_their_module(cx: &Context) -> Outcome {
    let total = cx.device.compile(VARIABLES)?.variable::<u32>("total")?;
    cx.stream.fill(&total, 5)?;
    // Dropped modules are unloaded by the next load.
    cx.assert_buffer_eq(&cx.device.compile(VARIABLES)?.variable::<u32>("total")?, &[100])?;
    cx.assert_buffer_eq(&total, &[5])
}

const ROTATE: &str = "#include <cooperative_groups.h>
    __global__ void rotate(unsigned* x, int rounds) {
      auto grid = cooperative_groups::this_grid();
      for (int round = 0; round < rounds; ++round) {
        unsigned next = x[(grid.thread_rank() + blockDim.x) % grid.size()];
        grid.sync();
        x[grid.thread_rank()] = next + 1;
        grid.sync();
      }
    }";

fn barrier_across_the_grid(cx: &Context) -> Outcome {
    cx.require(Capability::CooperativeLaunch)?;
    let rotate = cx.device.compile(Source::new(ROTATE))?.kernel("rotate")?;
    let blocks = rotate.max_cooperative_blocks(Grid::linear(1, 64))?.min(24);
    let mut values = Vec::from_iter(0..64 * blocks);
    let x = cx.stream.upload(&values)?;
    // SAFETY: there is an element for each thread.
    cx.submit(|s| unsafe {
        s.launch(&rotate, Grid::linear(blocks, 64).cooperative(), (x.write(), 3))
    })?;
    values.rotate_left(3 * 64 % (64 * blocks as usize));
    cx.assert_buffer_eq(&x, &Vec::from_iter(values.iter().map(|value| value + 3)))
}

fn cooperative_limits(cx: &Context) -> Outcome {
    cx.require(Capability::CooperativeLaunch)?;
    let rotate = cx.device.compile(ROTATE)?.kernel("rotate")?;
    let max_blocks = rotate.max_cooperative_blocks(Grid::linear(1, 256))?;
    let x = cx.stream.zeros::<u32>(256 * max_blocks as usize)?;
    // SAFETY: with no rounds it touches nothing.
    let launch = |grid| unsafe { cx.stream.launch(&rotate, grid, (x.write(), 0)) };
    assert_error(
        launch(Grid::linear(max_blocks + 1, 256).cooperative()),
        LimitExceeded,
        &[&max_blocks.to_string()],
    )?;
    assert_error(launch(Grid::linear(2, 256)), InvalidArgument, &["Grid::cooperative"])?;
    launch(Grid::linear(max_blocks, 256).cooperative())?;
    cx.assert_device_usable()
}
