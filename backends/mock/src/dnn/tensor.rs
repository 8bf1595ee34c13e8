//! Tensors as f32 slices in NCHW order: in place where they already are, else through a copy.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};
use std::slice;

use corral_core::backend::Region;
use corral_core::backend::dnn::{Op, Tensor};
use corral_core::{Access, DType, Layout, bf16, f16};
use half::slice::HalfFloatSliceExt;

use crate::operation::to_pointer;

/// Access to the operands of one call.
pub(super) struct Memory {
    outputs: Vec<Region>,
}

impl Memory {
    /// # Safety
    ///
    /// The operands of `op` are live, aligned and exclusive to this call, and its outputs do not
    /// overlap each other. Only they are passed to the methods, and an output is read before it is
    /// written.
    pub unsafe fn new(mut op: Op) -> Self {
        let outputs = op.tensors_mut().filter(|(.., access)| *access == Access::Write);
        Self { outputs: outputs.map(|(_, tensor, _)| tensor.region()).collect() }
    }

    pub fn read(&self, tensor: Tensor) -> Cow<'_, [f32]> {
        let address = tensor.address;
        let len = tensor.elements();
        // SAFETY: `new`'s caller guarantees the validity of the tensor. One that is also an output
        // is copied below.
        let values = unsafe {
            match tensor.dtype {
                DType::F16 => {
                    slice::from_raw_parts(to_pointer::<f16>(address), len).to_f32_vec().into()
                }
                DType::BF16 => {
                    slice::from_raw_parts(to_pointer::<bf16>(address), len).to_f32_vec().into()
                }
                _ => Cow::Borrowed(slice::from_raw_parts(to_pointer::<f32>(address), len)),
            }
        };
        let [_, c, h, w] = tensor.shape;
        if is_interleaved(tensor) {
            transpose_each(&values, [h * w, c]).into()
        } else if self.outputs.iter().any(|output| output.overlaps(&tensor.region())) {
            values.into_owned().into()
        } else {
            values
        }
    }

    /// A slice with arbitrary contents, which is the tensor's from when it is dropped.
    pub fn write(&self, tensor: Tensor) -> Output<'_> {
        let len = tensor.elements();
        if tensor.dtype == DType::F32 && !is_interleaved(tensor) {
            // SAFETY: `new`'s caller guarantees the validity of the tensor, and `read` lends no output.
            Output::InPlace(unsafe { slice::from_raw_parts_mut(to_pointer(tensor.address), len) })
        } else {
            Output::Staged(vec![0.0; len], tensor)
        }
    }
}

pub(super) enum Output<'a> {
    InPlace(&'a mut [f32]),
    Staged(Vec<f32>, Tensor),
}

impl Deref for Output<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match self {
            Self::InPlace(values) => values,
            Self::Staged(values, _) => values,
        }
    }
}

impl DerefMut for Output<'_> {
    fn deref_mut(&mut self) -> &mut [f32] {
        match self {
            Self::InPlace(values) => values,
            Self::Staged(values, _) => values,
        }
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        let Self::Staged(values, tensor) = self else { return };
        let address = tensor.address;
        let [_, c, h, w] = tensor.shape;
        let len = values.len();
        if is_interleaved(*tensor) {
            *values = transpose_each(values, [c, h * w]);
        }
        // SAFETY: as for an output in place; the `Memory` that made this is still borrowed.
        unsafe {
            match tensor.dtype {
                DType::F16 => slice::from_raw_parts_mut(to_pointer::<f16>(address), len)
                    .convert_from_f32_slice(values),
                DType::BF16 => slice::from_raw_parts_mut(to_pointer::<bf16>(address), len)
                    .convert_from_f32_slice(values),
                _ => slice::from_raw_parts_mut(to_pointer(address), len).copy_from_slice(values),
            }
        }
    }
}

/// Whether its order in memory differs from NCHW.
fn is_interleaved(tensor: Tensor) -> bool {
    let [_, c, h, w] = tensor.shape;
    tensor.layout == Layout::Nhwc && c > 1 && h * w > 1
}

/// Transposes each row-major matrix of a batch.
fn transpose_each(values: &[f32], [rows, columns]: [usize; 2]) -> Vec<f32> {
    let mut transposed = Vec::with_capacity(values.len());
    for matrix in values.chunks(rows * columns) {
        (0..columns).for_each(|column| transposed.extend(matrix[column..].iter().step_by(columns)));
    }
    transposed
}
