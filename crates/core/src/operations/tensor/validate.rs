//! Checks of operands' types, shapes and overlap.

use super::NdTensor;
use crate::basics::{DType, Result, ensure};

/// An operand with its name, or an optional one that is not given.
pub(super) type Named<'a> = (&'a str, Option<&'a NdTensor>);

pub(super) fn filter_given<'a>(
    operands: &[Named<'a>],
) -> impl Iterator<Item = (&'a str, &'a NdTensor)> {
    operands.iter().filter_map(|(name, tensor)| Some((*name, (*tensor)?)))
}

pub(super) fn is_float_type(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// Each operand is f32, f16 or bf16.
pub(super) fn check_float_types(operands: &[Named<'_>]) -> Result<()> {
    for (name, dtype) in filter_given(operands).map(|(name, tensor)| (name, tensor.dtype())) {
        ensure!(
            is_float_type(dtype),
            Unsupported,
            "{name} holds {dtype}, but this operation takes f32, f16 or bf16"
        );
    }
    Ok(())
}

pub(super) fn check_dtype(operands: &[Named<'_>], dtype: DType) -> Result<()> {
    for (name, actual) in filter_given(operands).map(|(name, tensor)| (name, tensor.dtype())) {
        ensure!(actual == dtype, InvalidArgument, "{name} holds {actual}, but must hold {dtype}");
    }
    Ok(())
}

pub(super) fn check_shape(operands: &[Named<'_>], shape: &[usize]) -> Result<()> {
    for (name, actual) in filter_given(operands).map(|(name, tensor)| (name, tensor.shape())) {
        ensure!(
            actual == shape,
            InvalidArgument,
            "{name} has the shape {actual:?}, but must have {shape:?}"
        );
    }
    Ok(())
}

pub(super) fn is_broadcastable(actual: &[usize], shape: &[usize]) -> bool {
    let mut pairs = actual.iter().rev().zip(shape.iter().rev());
    actual.len() <= shape.len() && pairs.all(|(actual, full)| actual == full || *actual == 1)
}

/// Each operand broadcasts to `shape`, as in NumPy.
pub(super) fn check_broadcast(operands: &[Named<'_>], shape: &[usize]) -> Result<()> {
    for (name, actual) in filter_given(operands).map(|(name, tensor)| (name, tensor.shape())) {
        ensure!(
            is_broadcastable(actual, shape),
            InvalidArgument,
            "{name} has the shape {actual:?}, which does not broadcast to {shape:?}"
        );
    }
    Ok(())
}

/// A bit for each of `axes`, which must be different dimensions of `x`.
pub(super) fn check_axes(axes: &[usize], x: &NdTensor) -> Result<u32> {
    axes.iter().try_fold(0, |bits, &axis| {
        ensure!(
            axis < x.rank() && bits >> axis & 1 == 0,
            InvalidArgument,
            "{axes:?} are not different dimensions of the shape {:?}",
            x.shape()
        );
        Ok(bits | 1 << axis)
    })
}

/// No output overlaps itself or any other operand, except that the first may be exactly one of the
/// `in_place_inputs` inputs.
pub(super) fn check_no_overlap(
    outputs: &[Named<'_>],
    in_place_inputs: &[Named<'_>],
    inputs: &[Named<'_>],
) -> Result<()> {
    for (index, (name, output)) in filter_given(outputs).enumerate() {
        ensure!(
            has_distinct_elements(output),
            InvalidArgument,
            "the output {name} overlaps itself, with the shape {:?} and the strides {:?}",
            output.shape(),
            output.strides()
        );
        let others = filter_given(in_place_inputs)
            .filter(|(_, input)| index > 0 || !is_same_view(output, input));
        for (other, tensor) in
            others.chain(filter_given(inputs)).chain(filter_given(outputs).take(index))
        {
            ensure!(
                !may_overlap(output, tensor),
                InvalidArgument,
                "the output {name} ({}) overlaps {other} ({})",
                output.span(),
                tensor.span()
            );
        }
    }
    Ok(())
}

/// The extent and the stride in bytes of each dimension that has several elements, fastest first.
fn get_byte_strides(tensor: &NdTensor) -> impl Iterator<Item = (u64, u64)> {
    let step = |axis: usize| {
        (tensor.shape()[axis] as u64, (tensor.strides()[axis] * tensor.dtype().size()) as u64)
    };
    tensor.order().into_iter().map(step).filter(|(extent, _)| *extent > 1)
}

/// Whether each stride is at least the span of all faster dimensions, as in a view of a packed
/// tensor.
fn has_distinct_elements(tensor: &NdTensor) -> bool {
    let next = |span_bytes, (extent, stride)| {
        (stride >= span_bytes).then(|| span_bytes + (extent - 1) * stride)
    };
    tensor.element_count() == 0
        || get_byte_strides(tensor).try_fold(tensor.dtype().size() as u64, next).is_some()
}

pub(super) fn is_same_view(output: &NdTensor, input: &NdTensor) -> bool {
    let rank = output.rank().max(input.rank());
    output.span().region() == input.span().region()
        && output.dtype().size() == input.dtype().size()
        && (0..rank).all(|axis| {
            output.get_broadcast_stride(rank, axis) == input.get_broadcast_stride(rank, axis)
        })
}

/// Slices of one tensor can interleave without overlapping. They are disjoint if their byte ranges
/// modulo one of the strides are.
fn may_overlap(a: &NdTensor, b: &NdTensor) -> bool {
    let bytes_within = |tensor: &NdTensor, period: u64| {
        let inner = get_byte_strides(tensor).filter(|(_, stride)| stride % period != 0);
        tensor.dtype().size() as u64 + inner.map(|(n, stride)| (n - 1) * stride).sum::<u64>()
    };
    let separates = |period: u64| {
        let gap = (b.span().address() % period + period - a.span().address() % period) % period;
        bytes_within(a, period) <= gap && gap + bytes_within(b, period) <= period
    };
    let mut strides = get_byte_strides(a)
        .chain(get_byte_strides(b))
        .map(|(_, stride)| stride)
        .filter(|stride| *stride > 0);
    a.span().region().overlaps(&b.span().region()) && !strides.any(separates)
}
