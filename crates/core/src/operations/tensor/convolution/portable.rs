//! Each pass of a convolution as an implicit GEMM.

use arrayvec::ArrayVec;

use crate::backend::descriptors::Reduction;
use crate::basics::{DType, Result};
use crate::operations::tensor::gemm::portable::{
    A, B, COORDINATES, GemmProblem, ImageAxis, TILE_N,
};
use crate::operations::tensor::space::Dimension;
use crate::operations::tensor::steps::{Steps, THREADS};
use crate::operations::tensor::view::compute_packed_strides;
use crate::operations::tensor::window::Axis;
use crate::operations::{Epilogue, NdTensor};

/// `dimension`, with `stride` as its stride in the image coordinate of spatial axis `index`.
fn with_coordinate_stride(
    axes: &[Axis],
    index: usize,
    mut dimension: Dimension,
    stride: i64,
) -> Dimension {
    dimension.strides[COORDINATES + 3 - axes.len() + index] = stride;
    dimension
}

/// The spatial dimensions of `x`, as the input of the windows.
fn get_image_axes(axes: &[Axis], x: &NdTensor) -> Vec<ImageAxis> {
    let axis = |(axis, stride): (&Axis, &usize)| ImageAxis {
        padding: axis.padding_before as i64,
        extent: axis.input,
        stride: if axis.input == 1 { 0 } else { *stride },
        step: 1,
    };
    axes.iter().zip(&x.strides()[2..]).map(axis).collect()
}

type Dimensions = ArrayVec<Dimension, 4>;

impl Steps<'_> {
    pub(super) fn add_portable_convolution(
        &mut self,
        axes: &[Axis],
        tensors @ [x, w, y]: [&NdTensor; 3],
        epilogue: &Epilogue,
    ) -> Result<()> {
        let mut problem = GemmProblem::new("corral_convolution", tensors, epilogue);
        problem.image = get_image_axes(axes, x);
        let x_strides = x.strides();
        let w_strides = w.strides();
        let input_channels = w.shape()[1];
        let output_channels = w.shape()[0] / (x.shape()[1] / input_channels);
        let get_y_dimension = |axis| problem.get_output_dimension(y.shape(), axis);
        let groups = get_y_dimension(1)
            .step_by(output_channels.max(1))
            .with_stride(A, input_channels * x_strides[1])
            .with_stride(B, output_channels * w_strides[0]);
        let columns = Dimension { extent: output_channels, ..get_y_dimension(1) }
            .with_stride(B, w_strides[0]);
        let mut rows = Dimensions::from_iter([get_y_dimension(0).with_stride(A, x_strides[0])]);
        let mut k = Dimensions::from_iter([Dimension::new(input_channels)
            .with_stride(A, x_strides[1])
            .with_stride(B, w_strides[1])]);
        for (i, axis) in axes.iter().enumerate() {
            rows.push(with_coordinate_stride(axes, i, get_y_dimension(2 + i), axis.stride as i64));
            let kernel_dimension =
                Dimension::new(axis.kernel_size).with_stride(B, w_strides[2 + i]);
            k.push(with_coordinate_stride(axes, i, kernel_dimension, axis.dilation as i64));
        }
        problem.set_spaces([&[groups], &rows, &[columns], &k]);
        self.add_portable_gemm(&problem)
    }

    /// `axes` are those of the convolution from y to x.
    pub(super) fn add_portable_transposed_convolution(
        &mut self,
        axes: &[Axis],
        tensors @ [x, w, y]: [&NdTensor; 3],
        epilogue: &Epilogue,
    ) -> Result<()> {
        let mut problem = GemmProblem::new("corral_transposed_convolution", tensors, epilogue);
        let x_strides = x.strides();
        let w_strides = w.strides();
        let output_channels = w.shape()[1];
        let to_image_axis = |(axis, stride): (&Axis, &usize)| ImageAxis {
            padding: -(axis.padding_before as i64),
            extent: axis.output,
            stride: if axis.output == 1 { 0 } else { *stride },
            step: axis.stride,
        };
        problem.image = axes.iter().zip(&x_strides[2..]).map(to_image_axis).collect();
        let input_channels = w.shape()[0] / (y.shape()[1] / output_channels);
        let get_y_dimension = |axis| problem.get_output_dimension(y.shape(), axis);
        let groups = get_y_dimension(1)
            .step_by(output_channels)
            .with_stride(A, input_channels * x_strides[1])
            .with_stride(B, input_channels * w_strides[0]);
        let columns = Dimension { extent: output_channels, ..get_y_dimension(1) }
            .with_stride(B, w_strides[1]);
        let mut rows = Dimensions::from_iter([get_y_dimension(0).with_stride(A, x_strides[0])]);
        let mut k = Dimensions::from_iter([Dimension::new(input_channels)
            .with_stride(A, x_strides[1])
            .with_stride(B, w_strides[0])]);
        for (i, axis) in axes.iter().enumerate() {
            rows.push(with_coordinate_stride(axes, i, get_y_dimension(2 + i), 1));
            let kernel_dimension =
                Dimension::new(axis.kernel_size).with_stride(B, w_strides[2 + i]);
            k.push(with_coordinate_stride(axes, i, kernel_dimension, -(axis.dilation as i64)));
        }
        problem.set_spaces([&[groups], &rows, &[columns], &k]);
        self.add_portable_gemm(&problem)
    }

    pub(super) fn add_portable_weight_gradient(
        &mut self,
        axes: &[Axis],
        [x, dy, dw]: [&NdTensor; 3],
    ) -> Result<()> {
        /// The minimum extent of k that justifies a separate block.
        const MIN_K_PER_SPLIT: usize = 2048;
        // Split-K: k is large and the outputs are few, so partial outputs are reduced afterwards.
        let weight_count = dw.element_count();
        let k_extent = dy.element_count() / dy.shape()[1].max(1);
        let blocks = weight_count.div_ceil(TILE_N * TILE_N).max(1);
        let split_count = (4 * self.get_compute_unit_count() / blocks)
            .min(k_extent / MIN_K_PER_SPLIT)
            .clamp(1, THREADS);
        let identity = Epilogue::default();
        if split_count == 1 {
            return self.add_portable_gemm(&create_weight_gradient_problem(
                axes,
                [x, dy, dw],
                &identity,
            ));
        }
        let shape = [&[split_count], dw.shape()].concat();
        let order = dw.order().into_iter().map(|axis| axis + 1).chain([0]);
        let partials = self.allocate_scratch(DType::F32, &shape, order)?;
        let first_partial = NdTensor::strided(
            partials.buffer(),
            dw.shape(),
            &compute_packed_strides(dw.shape(), dw.order()),
        )?;
        let output = first_partial.with_buffer(partials.buffer().clone());
        let problem = create_weight_gradient_problem(axes, [x, dy, &output], &identity);
        self.add_portable_gemm(&GemmProblem {
            split_count,
            split_stride: weight_count,
            ..problem
        })?;
        self.add_reduce(Reduction::Sum, &partials, dw)
    }
}

fn create_weight_gradient_problem<'a>(
    axes: &[Axis],
    tensors @ [x, dy, dw]: [&'a NdTensor; 3],
    identity: &'a Epilogue,
) -> GemmProblem<'a> {
    let mut problem = GemmProblem::new("corral_convolution_backward_weights", tensors, identity);
    problem.image = get_image_axes(axes, x);
    let x_strides = x.strides();
    let dy_strides = dy.strides();
    let input_channels = dw.shape()[1];
    let output_channels = dw.shape()[0] / (x.shape()[1] / input_channels);
    let get_dw_dimension = |axis| problem.get_output_dimension(dw.shape(), axis);
    let groups = get_dw_dimension(0)
        .step_by(output_channels.max(1))
        .with_stride(A, input_channels * x_strides[1])
        .with_stride(B, output_channels * dy_strides[1]);
    let columns =
        Dimension { extent: output_channels, ..get_dw_dimension(0) }.with_stride(B, dy_strides[1]);
    let mut rows = Dimensions::from_iter([get_dw_dimension(1).with_stride(A, x_strides[1])]);
    let mut k = Dimensions::from_iter([Dimension::new(x.shape()[0])
        .with_stride(A, x_strides[0])
        .with_stride(B, dy_strides[0])]);
    for (i, axis) in axes.iter().enumerate() {
        rows.push(with_coordinate_stride(axes, i, get_dw_dimension(2 + i), axis.dilation as i64));
        let positions = Dimension::new(axis.output).with_stride(B, dy_strides[2 + i]);
        k.push(with_coordinate_stride(axes, i, positions, axis.stride as i64));
    }
    problem.set_spaces([&[groups], &rows, &[columns], &k]);
    problem
}
