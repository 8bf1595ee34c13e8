//! A file means what its language's compiler makes of it, on every backend.

use corral_core::{Language, Source};

use crate::cases::kernel::run_store_kernel;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: language_decides_macros_and_warps, predefined_macros, missing_header);
    add!(group.once: host_code_changes_nothing, removed_declarations_fail, cpp20_syntax);
    add!(group.once: tuning_options, requested_instance_only, error_location);
    add!(group.once: instances_of_indirect_launches, host_members_keep_the_layout);
}

/// Compiles `start` and a kernel, and returns the value of `expression` there.
fn evaluate(
    cx: &Context,
    start: &str,
    expression: &str,
    configure: impl Fn(Source) -> Source,
) -> corral_core::Result<u32> {
    let text =
        format!("{start}\n__global__ void k(unsigned* to, unsigned x) {{ *to = {expression}; }}");
    let kernel = cx.device.compile(configure(Source::new(text)))?.kernel("k")?;
    let output = cx.stream.zeros::<u32>(1)?;
    // SAFETY: the one thread writes one element.
    unsafe { cx.stream.launch(&kernel, corral_core::Grid::linear(1, 1), (output.write(), 4u32)) }?;
    Ok(cx.stream.download(&output)?[0])
}

fn language_decides_macros_and_warps(cx: &Context) -> Outcome {
    let start = "#if defined(__CUDA_ARCH__) && !defined(__HIP_PLATFORM_AMD__)
        constexpr unsigned vendor = 100;
        #elif defined(__HIP_DEVICE_COMPILE__) && defined(__AMDGCN__) && !defined(__CUDACC__)
        constexpr unsigned vendor = 200;
        #endif
        __global__ void copy_vector(float4* x) { x[0] = x[1]; }";
    let info = cx.device.info();
    let hip_value = info.wave_width + if info.architecture.starts_with("gfx") { 200 } else { 100 };
    for (name, language, expected) in
        [("k.cu", None, 132), ("k.hip", None, hip_value), ("k.cu", Some(Language::Hip), hip_value)]
    {
        let configure = |source: Source| {
            language.into_iter().fold(source.with_name(name), Source::with_language)
        };
        assert_equal(evaluate(cx, start, "vendor + warpSize", configure)?, expected)?;
    }
    Ok(())
}

fn predefined_macros(cx: &Context) -> Outcome {
    let start =
        "#if CUDART_VERSION >= 12000 && defined(__NVCC__) && __BYTE_ORDER == __LITTLE_ENDIAN \
        && __BYTE_ORDER != __BIG_ENDIAN && (__x86_64__ || __aarch64__) && __has_attribute(packed) \
        && INT_MAX > 32767 && defined(M_PI) && __GNUC__ >= 7 && __cpp_lambdas
        constexpr unsigned value = CHAR_BIT + __SIZEOF_INT__;
        #endif
        extern \"C\" __device__ float __nv_expf(float);";
    assert_equal(evaluate(cx, start, "value + __nv_expf(x - 4)", |source| source)?, 13)
}

fn missing_header(cx: &Context) -> Outcome {
    let run = |branch: &str, expression| {
        let start =
            format!("#include <model/config.h>\n#ifndef BIAS\n{branch}\n#endif\nint main() {{}}");
        evaluate(cx, &start, expression, |source| source)
    };
    for (branch, expression) in [
        ("#define BIAS 1", "BIAS"),
        ("constexpr int bias = 1;", "bias"),
        ("", "1\n#if BIAS\n+ 1\n#endif\n"),
    ] {
        assert_error(
            run(branch, expression),
            Compile,
            &["kernel.hip:1", "model/config.h", "tests BIAS"],
        )?;
    }
    assert_equal(run("#define BIAS 1", "x")?, 4)
}

/// Each declaration that a digit depends on is used without being named.
fn host_code_changes_nothing(cx: &Context) -> Outcome {
    let start = "#include <cuda_fp16.h>
        #include <type_traits>
        #include <utility>
        enum Axis { X, Y, Z };
        constexpr Axis operator+(Axis axis, int step) { return Axis((int(axis) + step) % 3); }
        template <class T> struct Sum { T total; __device__ Sum(T first) : total(first) {} };
        Sum(float) -> Sum<double>;
        namespace std { template <> struct is_floating_point<__half> : true_type {}; }
        constexpr int N = 2;
        template <bool> struct Path { static constexpr int value = 2; };
        template <> struct Path<N < 4> { static constexpr int value = 3; };
        template <class T> struct Outer {
          static constexpr int n = 2;
          template <int M> static __device__ int get(int n = n) { return M + n; }
        };
        template <class T> __device__ int get_dependent() { return Outer<T>::get<3>(); }
        int main() { std::cout << 1; }";
    let expression = "int(Z + 2) + 10 * sizeof(Sum(1.0f)) + 100 * std::is_floating_point_v<__half> \
        + 1000 * Path<true>::value + 10000 * get_dependent<int>()";
    assert_equal(evaluate(cx, start, expression, |source| source.with_kernel("k"))?, 53181)
}

fn removed_declarations_fail(cx: &Context) -> Outcome {
    for better_match in [
        "constexpr int get_path(host_index_t) { return 1; }",
        "constexpr int get_path(unsigned) { return host_constant; }",
        "int get_path(unsigned) { return host_function(); }",
    ] {
        let start = format!(
            "__device__ int get_path(double) {{ return 2; }}\n{better_match}\nint main() {{}}"
        );
        let outcome = evaluate(cx, &start, "get_path(x)", |source| source.with_name("k.cu"));
        assert_error(outcome, Compile, &[])?;
    }
    Ok(())
}

fn cpp20_syntax(cx: &Context) -> Outcome {
    let text = "template <class T> concept Small = sizeof(T) <= 4 && requires(T a) { a + a; };
        __device__ int get_path(double) { return 2; }
        consteval int get_path(int) { return 1; }
        template <class T> requires Small<T> && requires { T(1); }
        __global__ void k(T* to, T x) { *to = x + get_path(0); }
        template <Small T> __global__ void other(T* to) requires (sizeof(T) > 1) { *to = 0; }
        void launch(auto* to) { other<<<1, 1>>>(to); }
        int main() {
          [&]<class T>(T* to) { k<T><<<1, 1>>>(to, 0); }((unsigned*)nullptr);
          launch((short*)nullptr);
        }";
    let module = cx.device.compile(text)?;
    assert_equal((module.kernel_names().len(), run_store_kernel(&module, "k", 4)?), (2, 5))
}

fn tuning_options(cx: &Context) -> Outcome {
    let options = "--use_fast_math -O3 --expt-relaxed-constexpr -Xcompiler -fPIC --maxrregcount=64 \
        -ffp-contract=off -munsafe-fp-atomics -Wall -lineinfo -std=c++17 -D N=3";
    let configure = |source| options.split_whitespace().fold(source, Source::with_option);
    assert_equal(evaluate(cx, "", "x + N + __USE_FAST_MATH__", configure)?, 8)
}

fn requested_instance_only(cx: &Context) -> Outcome {
    let text = "template <int N> __global__ void k(unsigned* to, unsigned x) { *to = x + N; }
        template <> __global__ void k<2>(unsigned* to, unsigned x) { *to = 20; }
        template <> __global__ void k<3>(unsigned* to, unsigned x) { *to = 30; }
        template __global__ void k<4>(unsigned*, unsigned);
        namespace first { __global__ void plain() {} }
        namespace second { __global__ void plain() {} }
        int main() { k<5><<<1, 1>>>(nullptr, 0); }";
    let module =
        cx.device.compile(Source::new(text).with_kernel("k<3>").with_kernel("second::plain"))?;
    assert_equal((module.kernel_names().len(), run_store_kernel(&module, "k", 4)?), (2, 30))
}

/// The macro's expansion is longer than its use, and the error is in its argument on the next line.
fn error_location(cx: &Context) -> Outcome {
    let text = "#define ADD(a, b) ((a) + 0 + 0 + 0 + 0 + (b))\n__global__ void k(int* x) { *x = ADD(1,\n\t  misspelt); }";
    // NVRTC reports no columns.
    let location = if cx.device.info().backend == "cuda" { "typo.cu(" } else { "typo.cu:3:4:" };
    assert_error(
        cx.device.compile(Source::new(text).with_name("typo.cu")),
        Compile,
        &[location, "misspelt"],
    )
    .map(drop)
}

fn instances_of_indirect_launches(cx: &Context) -> Outcome {
    let text = "#include <iostream>
        #include <type_traits>
        namespace kernels {
        template <int N> __attribute__((global)) void k(int* to) {
          extern __attribute__((shared)) int staged[];
          *to = staged[N];
        }
        }
        using kernels::k;
        namespace sizes { constexpr int value = 0; }
        namespace other_sizes { constexpr int value = 5; }
        template <int N> float measure() { k<N><<<1, 1>>>(nullptr); return 0; }
        template <class F> void dispatch(int n, F&& launch) {
          if (n) return launch(std::integral_constant<int, 3>{});
          launch(std::integral_constant<int, 4>{});
        }
        struct Launcher { template <class T> void operator()(T) const { k<sizeof(T)><<<1, 1>>>(nullptr); } };
        struct Seven { char bytes[7]; };
        static Seven global = load();
        struct Entry { void (*kernel)(int*); Entry() : kernel(k<6>) {} };
        int main(int n, char**) {
          std::cout << measure<1>() << measure<2>();
          dispatch(n, [&](auto size) { k<decltype(size)::value><<<1, 1>>>(nullptr); });
          namespace sizes = other_sizes;
          k<sizes::value><<<1, 1>>>(nullptr);
          Launcher launcher;
          { double (n) = 0; k<sizeof(n) + 1><<<1, 1>>>(nullptr); }
          launcher(1.0);
          launcher(global);
        }";
    let module = cx.device.compile(text)?;
    let is_present = |size: &u32| module.kernel(&format!("k<{size}>")).is_ok();
    assert_equal((0..10).filter(is_present).collect(), vec![1, 2, 3, 4, 5, 6, 7, 8, 9])?;
    assert_equal(module.diagnostics().warnings(), &[])
}

fn host_members_keep_the_layout(cx: &Context) -> Outcome {
    let start = "#include <stdexcept>
        #include <type_traits>
        struct Owner { 
          int value;
          FILE* log;
          __host__ Owner(const Owner&) {}
          __host__ virtual ~Owner() {}
          virtual std::string describe() const { return \"\"; }
        };
        constexpr int check(int n) { return n < 0 ? throw std::invalid_argument(\"n\") : n; }
        __host__ void start_packing() {
        #pragma pack(push, 2)
        }
        struct Packed { char tag; int value; };
        #pragma pack(pop)
        constexpr int size = check(sizeof(Owner) + sizeof(Packed));";
    let expression =
        "size + 100 * std::is_trivially_copyable_v<Owner> + pow(float(x), 2.0) + sqrt(x)";
    assert_equal(
        evaluate(cx, start, expression, |source| source.with_name("k.cu"))?,
        24 + 6 + 16 + 2,
    )
}
