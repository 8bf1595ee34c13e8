//! The dialect's headers, and the vendors' include names that lead to them.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::lexer::is_one_of;

/// `<corral.h>`. It also compiles under the vendors' own headers.
pub const CORRAL_H: &str = include_str!(concat!(env!("OUT_DIR"), "/corral.h"));

/// Each header's path and text.
pub const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/headers.rs"));

/// A header, and the include names of the SDKs that it stands for.
const SDK_NAMES: &[(&str, &str)] = &[
    (
        "corral/prelude.h",
        "device_launch_parameters.h device_functions.h device_atomic_functions.h vector_types.h \
         vector_functions.h builtin_types.h math_functions.h sm_20_atomic_functions.h \
         sm_30_intrinsics.h sm_32_intrinsics.h sm_60_atomic_functions.h sm_61_intrinsics.h \
         sm_20_intrinsics.h sm_32_atomic_functions.h sm_35_atomic_functions.h sm_35_intrinsics.h \
         device_double_functions.h host_defines.h common_functions.h \
         hip/device_functions.h hip/math_functions.h",
    ),
    (
        "corral/cuda.h",
        "cuda_runtime.h cuda_runtime_api.h cuda_profiler_api.h driver_types.h \
         library_types.h nvtx3/nvToolsExt.h nvtx3/nvToolsExtCudaRt.h nvToolsExt.h nvrtc.h nccl.h \
         cudnn.h cufft.h curand.h cusparse.h cusolverDn.h cuda_device_runtime_api.h device_types.h",
    ),
    (
        "corral/hip.h",
        "hip/hip_runtime.h hip/hip_runtime_api.h hip/hip_common.h hip/hip_version.h \
         hip/driver_types.h hip/hip_vector_types.h hip/hip_ext.h hip/hiprtc.h hipblas/hipblas.h rocblas/rocblas.h",
    ),
    ("corral/driver.h", "cuda.h"),
    ("corral/blas.h", "cublas_v2.h cublasLt.h"),
    ("corral/fp16.h", "cuda_fp16.h cuda_fp16.hpp hip/hip_fp16.h"),
    ("corral/bf16.h", "cuda_bf16.h cuda_bf16.hpp hip/hip_bf16.h hip/hip_bfloat16.h"),
    ("corral/fp8.h", "cuda_fp8.h hip/hip_fp8.h"),
    ("corral/microscaling.h", "cuda_fp4.h cuda_fp6.h hip/hip_fp4.h hip/hip_fp6.h"),
    ("corral/cccl.h", "cuda/functional cuda/cmath cuda/bit cuda/version cuda/std/version"),
    ("corral/complex.h", "cuComplex.h hip/hip_complex.h"),
    ("corral/constants.h", "math_constants.h hip/hip_math_constants.h"),
    (
        "corral/groups.h",
        "cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h \
         cooperative_groups/memcpy_async.h hip/hip_cooperative_groups.h \
         hip/cooperative_groups/hip_reduce.h hip/cooperative_groups/hip_scan.h \
         hip/cooperative_groups/memcpy_async.h",
    ),
    (
        "corral/cub.h",
        "cub/cub.cuh cub/util_type.cuh cub/block/block_load.cuh cub/block/block_store.cuh \
         cub/block/block_reduce.cuh cub/block/block_scan.cuh cub/warp/warp_reduce.cuh \
         cub/warp/warp_scan.cuh cub/version.cuh cub/config.cuh cub/thread/thread_operators.cuh \
         cub/block/block_radix_sort.cuh cub/block/block_merge_sort.cuh cub/block/block_exchange.cuh \
         cub/block/block_discontinuity.cuh cub/block/block_adjacent_difference.cuh \
         cub/warp/warp_load.cuh cub/warp/warp_store.cuh cub/warp/warp_exchange.cuh \
         cub/warp/warp_merge_sort.cuh hipcub/hipcub.hpp hipcub/util_type.hpp \
         hipcub/block/block_load.hpp hipcub/block/block_store.hpp hipcub/block/block_reduce.hpp \
         hipcub/block/block_scan.hpp hipcub/block/block_radix_sort.hpp \
         hipcub/warp/warp_reduce.hpp hipcub/warp/warp_scan.hpp",
    ),
    ("corral/pipeline.h", "cuda_pipeline.h cuda_pipeline_primitives.h"),
    ("corral/random.h", "curand_kernel.h hiprand/hiprand_kernel.h"),
    ("corral/mma.h", "mma.h"),
];

/// The same for C and C++. Each also answers to `cuda/std/NAME`.
const STANDARD_NAMES: &[(&str, &str)] = &[
    ("corral/std/integers.h", "stdint.h cstdint inttypes.h cinttypes limits.h climits"),
    ("corral/std/math.h", "math.h cmath"),
    ("corral/std/float.h", "float.h cfloat"),
    ("corral/std/numbers.h", "numbers"),
    (
        "corral/std/library.h",
        "assert.h cassert stddef.h cstddef stdbool.h stdio.h cstdio stdlib.h cstdlib string.h \
         cstring memory.h time.h ctime sys/types.h",
    ),
    ("corral/std/type_traits.h", "type_traits version"),
    ("corral/std/limits.h", "limits"),
    ("corral/std/utility.h", "utility initializer_list new"),
    ("corral/std/algorithm.h", "algorithm numeric functional"),
    ("corral/std/bit.h", "bit"),
    ("corral/std/compare.h", "compare"),
    ("corral/std/concepts.h", "concepts"),
    ("corral/std/optional.h", "optional"),
    ("corral/std/span.h", "span"),
    ("corral/std/tuple.h", "array tuple"),
    ("corral/std/complex.h", "complex"),
    ("corral/std/atomic.h", "atomic cuda/atomic"),
];

/// The headers of C, C++ and POSIX that the dialect lacks. Only host code has a use for them.
const HOST_STANDARD_NAMES: &str = "any barrier bitset cctype cerrno cfenv charconv chrono ciso646 \
    clocale codecvt compare concepts condition_variable coroutine csetjmp csignal cstdarg cstdbool \
    cwchar cwctype deque exception execution filesystem format forward_list fstream future iomanip \
    ios iosfwd iostream istream iterator latch list locale map memory memory_resource mutex optional \
    ostream queue random ranges ratio regex semaphore set shared_mutex source_location span sstream \
    stack stdexcept streambuf string string_view system_error thread typeindex typeinfo unordered_map \
    unordered_set valarray variant vector version alloca.h byteswap.h ctype.h cxxabi.h dirent.h \
    dlfcn.h endian.h errno.h execinfo.h fcntl.h features.h fenv.h getopt.h glob.h iso646.h libgen.h \
    locale.h malloc.h netdb.h omp.h poll.h pthread.h sched.h semaphore.h setjmp.h signal.h stdalign.h \
    stdarg.h strings.h termios.h unistd.h wchar.h arpa/* bits/* linux/* netinet/* sys/*";

/// The headers of well-known host libraries, which define nothing for device code.
const HOST_LIBRARY_NAMES: &str = "immintrin.h emmintrin.h xmmintrin.h x86intrin.h arm_neon.h \
    windows.h mpi.h Python.h pybind11/* nanobind/* torch/* ATen/* c10/* gtest/* benchmark/* fmt/* \
    spdlog/* opencv2/* GL/* GLES* GLFW/* EGL/* X11/* vulkan/* cuda_gl_interop.h cudaGL.h cudaEGL.h \
    cuda_egl_interop.h cudaProfiler.h cudaTypedefs.h cuda_occupancy.h cudnn_frontend.h cublas_api.h \
    cublasXt.h cufftXt.h cusolverSp.h cusolver_common.h cusparse_v2.h cusparseLt.h cupti.h npp.h \
    nppi.h npps.h nvml.h nvjpeg.h nvtx3/* nvToolsExt* roctracer/* roctx.h rccl/* miopen/* \
    hipblas/* hipblaslt/* hipfft/* hipsolver/* hipsparse/* rocfft/* rocsolver/* rocsparse/* \
    hip/hip_gl_interop.h";

/// Device libraries that the dialect lacks. A kernel that uses one is refused.
const REFUSED_LIBRARY_NAMES: &str = "thrust/* cutlass/* cute/* cub/* cooperative_groups/* \
    cuda_awbarrier* cuda_texture_types.h texture_types.h surface_types.h cuda_device_runtime_api.h nv/target crt/* \
    nvshmem* rocwmma/* rocprim/* hipcub/* ck/* ck_tile/* hip/hip_* hip/amd_detail/*";

/// nvcc and hipcc include these unasked, so a file gets each whose names it uses and doesn't declare.
/// A name that ends in `*` is a prefix.
pub(crate) const IMPLICIT: &[(&str, &str)] = &[
    (
        "corral/std/integers.h",
        "int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t intptr_t uintptr_t \
         CHAR_BIT INT_M* UINT_MAX LONG_M* ULONG_MAX LLONG_M* ULLONG_MAX SHRT_M* USHRT_MAX SIZE_MAX \
         INT8_* INT16_* INT32_* INT64_* UINT8_* UINT16_* UINT32_* UINT64_*",
    ),
    ("corral/std/math.h", "M_PI* M_E M_L* M_SQRT* M_1_PI M_2_*"),
    ("corral/std/float.h", "FLT_* DBL_*"),
    (
        "corral/std/library.h",
        "FILE off_t u_int32_t uint ushort ulong ssize_t offsetof strlen strcmp memcmp RAND_MAX",
    ),
    ("corral/std/utility.h", "new"),
    ("corral/driver.h", "CUDA_VERSION"),
    ("corral/ptx/address.h", "__cvta_* __isShared __isGlobal __isLocal __nvvm_get_smem_pointer"),
    ("corral/fp16.h", "half half2 __half __half2 __float2half* __half2float"),
    ("corral/bf16.h", "__nv_bfloat16* nv_bfloat16* hip_bfloat16"),
    (
        "corral/cuda.h",
        "cudaStream_t cudaError* cudaSuccess cudaTextureObject_t cudaSurfaceObject_t cudaRound* \
         cudaGridDependencySynchronize cudaTriggerProgrammaticLaunchCompletion",
    ),
    (
        "corral/aligned_vectors.h",
        "double4_* long4_* ulong4_* longlong4_* ulonglong4_* make_double4_* make_long4_* \
         make_ulong4_* make_longlong4_* make_ulonglong4_*",
    ),
    (
        "corral/special.h",
        "j0 j0f j1 j1f jn jnf y0 y0f y1 y1f yn ynf cyl_bessel_i* norm normf rnorm rnormf scalbln \
         scalblnf fdivide",
    ),
    (
        "corral/rounding.h",
        "__fadd_rz __fadd_ru __fadd_rd __fsub_rz __fsub_ru __fsub_rd __fmul_rz __fmul_ru \
         __fmul_rd __fdiv_rz __fdiv_ru __fdiv_rd __frcp_rz __frcp_ru __frcp_rd __fsqrt_rz \
         __fsqrt_ru __fsqrt_rd __fmaf_rz __fmaf_ru __fmaf_rd __fmaf_ieee_rz __fmaf_ieee_ru \
         __fmaf_ieee_rd __dadd_rz __dadd_ru __dadd_rd __dsub_rz __dsub_ru __dsub_rd __dmul_rz \
         __dmul_ru __dmul_rd __ddiv_rz __ddiv_ru __ddiv_rd __drcp_rz __drcp_ru __drcp_rd \
         __dsqrt_rz __dsqrt_ru __dsqrt_rd __fma_rz __fma_ru __fma_rd \
         __fadd2_* __fmul2_* __ffma2_* dadd dsub dmul double2int double2uint double2ll double2ull \
         int2double uint2double ll2double ull2double float2double",
    ),
    (
        "corral/simd.h",
        "__vset* __vavgs* __vnegss* __vabsss* __vsad* __vimin* __vimax* __viadd* __vibm*",
    ),
    (
        "corral/rare_intrinsics.h",
        "__nv_bswap* __fns __uni_sync __barrier_sync syncthreads_count syncthreads_and \
         syncthreads_or __brkpt __prof_trigger",
    ),
    ("corral/ordered_atomics.h", "__nv_atomic_* __NV_ATOMIC_* __NV_THREAD_SCOPE_*"),
    // Every `__nv_` name but those of types, conversions (`__nv_cvt_*`), atomics and byte swaps.
    (
        "corral/libdevice.h",
        "__nv_abs __nv_acos* __nv_asin* __nv_atan* __nv_brev* __nv_byte_perm __nv_cbrt* __nv_ceil* \
         __nv_clz* __nv_co* __nv_cyl* __nv_d* __nv_e* __nv_fa* __nv_fd* __nv_ff* __nv_fi* __nv_fl* \
         __nv_fm* __nv_fr* __nv_fs* __nv_hadd __nv_half2float __nv_hi* __nv_hypot* __nv_il* \
         __nv_int* __nv_isfinited __nv_isinf* __nv_isnan* __nv_j* __nv_l* __nv_m* __nv_n* __nv_p* \
         __nv_r* __nv_sad __nv_saturatef __nv_sc* __nv_si* __nv_sqrt* __nv_t* __nv_u* __nv_y*",
    ),
    ("corral/ocml.h", "__ocml_*"),
    (
        "corral/hip.h",
        "hipThreadIdx_* hipBlock* hipGridDim_* hipStream_t __hip_atomic_* __builtin_amdgcn_*",
    ),
];

/// The same after `std::`, since a host's standard headers include one another.
pub(crate) const IMPLICIT_STANDARD: &[(&str, &str)] = &[
    ("corral/std/limits.h", "numeric_limits"),
    ("corral/std/tuple.h", "array tuple* make_tuple tie apply to_array"),
    ("corral/std/numbers.h", "numbers lerp midpoint"),
    (
        "corral/std/sequence.h",
        "data ssize distance identity invoke minmax find find_if any_of none_of all_of count \
         count_if for_each transform copy_n fill_n iota reverse inner_product",
    ),
    ("corral/std/algorithm.h", "*"),
];

/// The path of the header that an include name means.
pub(crate) fn find(name: &str) -> Option<&'static str> {
    let standard = name.strip_prefix("cuda/std/").unwrap_or(name);
    let find_in = |table: &[(&'static str, &str)], name| {
        table.iter().find(|(_, names)| is_one_of(name, names)).map(|(path, _)| *path)
    };
    let own = FILES.iter().find(|(path, _)| *path == name).map(|(path, _)| *path);
    own.or_else(|| find_in(SDK_NAMES, name)).or_else(|| find_in(STANDARD_NAMES, standard))
}

pub(crate) fn get_text(path: &str) -> &'static str {
    FILES.iter().find(|(known, _)| *known == path).map_or("", |(_, text)| text)
}

pub(crate) fn is_standard(name: &str) -> bool {
    matches_any(name, HOST_STANDARD_NAMES)
}

pub(crate) fn is_for_host(name: &str) -> bool {
    is_standard(name) || matches_any(name, HOST_LIBRARY_NAMES)
}

pub(crate) fn is_refused_library(name: &str) -> bool {
    // The names of libcu++'s headers have no extension.
    matches_any(name, REFUSED_LIBRARY_NAMES) || name.starts_with("cuda/") && !name.contains('.')
}

/// Whether the dialect has this intrinsic of AMD's on every platform.
pub(crate) fn is_emulated(intrinsic: &str) -> bool {
    get_text("corral/hip.h").contains(&format!("#define {intrinsic}("))
}

/// Whether the code of one of the dialect's headers has the word `name`.
pub(crate) fn mentions(name: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let lines = FILES.iter().flat_map(|(_, text)| text.lines());
        let code = lines.filter_map(|line| line.split("//").next());
        code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')).collect()
    });
    WORDS.contains(name)
}

/// Whether `word` is among `patterns`, where one that ends in `*` is a prefix.
pub(crate) fn matches_any(word: &str, patterns: &str) -> bool {
    patterns.split_ascii_whitespace().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => word.starts_with(prefix),
        None => word == pattern,
    })
}
