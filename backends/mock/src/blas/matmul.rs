//! A GEMM with a fused epilogue, in f32.

use corral_core::backend::blas::{Gemm, Matmul, Matrix};
use corral_core::{DType, bf16, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16};

use super::matrix::{Cores, MatrixView, multiply};
use super::operands::get_stored_shape;
use super::routines;
use crate::dnn::activate;
use crate::operation::to_pointer;

/// Its algorithms, which are whether to use every core or one.
pub(super) const ALGORITHMS: [u64; 2] = [0, 1];

/// # Safety
///
/// Element `index` is live, and of that type.
unsafe fn read(address: u64, dtype: DType, index: usize) -> f32 {
    // SAFETY: the caller guarantees that it is valid.
    unsafe {
        match dtype {
            DType::F8E4M3 => to_pointer::<f8e4m3>(address).add(index).read().to_f32(),
            DType::F8E5M2 => to_pointer::<f8e5m2>(address).add(index).read().to_f32(),
            DType::F8E4M3Fnuz => to_pointer::<f8e4m3fnuz>(address).add(index).read().to_f32(),
            DType::F8E5M2Fnuz => to_pointer::<f8e5m2fnuz>(address).add(index).read().to_f32(),
            DType::F16 => to_pointer::<f16>(address).add(index).read().to_f32(),
            DType::BF16 => to_pointer::<bf16>(address).add(index).read().to_f32(),
            _ => to_pointer::<f32>(address).add(index).read(),
        }
    }
}

/// # Safety
///
/// As for [`read`], and the element is exclusive to this call.
unsafe fn write(address: u64, dtype: DType, index: usize, value: f32) {
    // SAFETY: the caller guarantees that it is valid.
    unsafe {
        match dtype {
            DType::F16 => to_pointer::<f16>(address).add(index).write(f16::from_f32(value)),
            DType::BF16 => to_pointer::<bf16>(address).add(index).write(bf16::from_f32(value)),
            _ => to_pointer::<f32>(address).add(index).write(value),
        }
    }
}

/// The matrix as f32. One of another type is converted into `copy`.
///
/// # Safety
///
/// It is live, and of that type.
unsafe fn widen(
    mut matrix: Matrix,
    dtype: DType,
    shape: [usize; 2],
    copy: &mut Vec<f32>,
) -> MatrixView<'_, f32> {
    if dtype != DType::F32 {
        let [row_count, column_count] = get_stored_shape(matrix, shape);
        let indices = (0..column_count)
            .flat_map(|line| line * matrix.leading..line * matrix.leading + row_count);
        // SAFETY: each is an element of the matrix.
        copy.extend(indices.map(|index| unsafe { read(matrix.address, dtype, index) }));
        (matrix.address, matrix.leading) = (copy.as_ptr().expose_provenance() as u64, row_count);
    }
    // SAFETY: the caller guarantees the validity of the matrix, and a copy stays borrowed.
    unsafe { routines::view_matrix(matrix, shape) }
}

/// # Safety
///
/// The operands are live and of their types, and C is exclusive to this call.
pub(super) unsafe fn run(matmul: &Matmul, a_type: DType) {
    let Gemm { m, n, k, alpha, a, b, beta, c, output, .. } = matmul.gemm;
    let mut accumulators = vec![0.0; m * n];
    let cores = if matmul.algorithm == 0 { Cores::All } else { Cores::One };
    let [a_copy, b_copy] = &mut [Vec::new(), Vec::new()];
    // SAFETY: the caller guarantees the validity of the operands, each index is within its operand,
    // and `accumulators` has m·n elements.
    unsafe {
        let a = widen(a, a_type, [m, k], a_copy);
        let b = widen(b, matmul.b_type, [k, n], b_copy);
        multiply(
            alpha as f32,
            a,
            b,
            0.0,
            MatrixView::new(accumulators.as_mut_ptr(), [m, n], [1, m]),
            cores,
        );
        for (index, accumulator) in accumulators.iter_mut().enumerate() {
            let row = index % m;
            let column = index / m;
            let scale_stride = usize::from(matmul.scales_are_vectors);
            if let Some([a_scales, b_scales]) = matmul.scales {
                *accumulator *= read(a_scales, DType::F32, scale_stride * row)
                    * read(b_scales, DType::F32, scale_stride * column);
            }
            *accumulator += matmul.bias.map_or(0.0, |bias| read(bias, output, row));
            let residual = matmul
                .residual
                .map(|residual| read(residual.address, output, column * residual.leading + row));
            *accumulator += beta as f32 * residual.unwrap_or(0.0);
        }
        if let Some(activation) = matmul.activation {
            activate(activation, &accumulators.clone(), &mut accumulators);
        }
        for (index, accumulator) in accumulators.into_iter().enumerate() {
            write(c.address, output, index / m * c.leading + index % m, accumulator);
        }
    }
}
