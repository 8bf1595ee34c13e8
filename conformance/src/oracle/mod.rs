//! One f64 reference for each operation. It shares no code with the core or the mock.
//!
//! Every result carries a bound on the rounding error that a device may make. Where valid
//! implementations differ in that error, a parameter selects the error model.

pub mod activation;
pub mod attention;
pub mod convolution;
pub mod gemm;
pub mod norm;
pub mod pool;
mod real;
pub mod reduce;
mod tensor;
pub mod window;

pub use self::real::{Real, get_roundoff};
pub use self::tensor::{HostTensor, compute_offsets, iterate_indices};
