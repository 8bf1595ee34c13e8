//! The geometry of convolution and pooling, in one to three dimensions.

use arrayvec::ArrayVec;

use super::NdTensor;
use crate::backend::descriptors::count_windows;
use crate::basics::{Result, ensure};

/// How a window slides over the spatial dimensions of a tensor, which follow its batch and its
/// channels. Each setting has a number for each of them.
///
/// ```
/// use corral_core::Window;
///
/// let window = Window::default().with_stride(&[2, 2]).with_padding(&[0, 0], &[1, 0]);
/// assert_eq!(window.output_extents(&[8, 8], &[3, 3])?, [4, 3]);
/// assert_eq!(window.with_ceiling_mode(true).output_extents(&[8, 8], &[3, 3])?, [4, 4]);
/// # Ok::<(), corral_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    stride: Option<Vec<usize>>,
    dilation: Option<Vec<usize>>,
    padding_before: Option<Vec<usize>>,
    padding_after: Option<Vec<usize>>,
    is_ceiling_mode: bool,
}

/// One spatial dimension, checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub(super) input: usize,
    pub(super) output: usize,
    pub(super) kernel_size: usize,
    pub(super) stride: usize,
    pub(super) dilation: usize,
    pub(super) padding_before: usize,
    pub(super) padding_after: usize,
}

impl Axis {
    /// Whether both sides have the same padding, and no window extends past it.
    pub(super) fn is_symmetric(&self) -> bool {
        let last_index = (self.output - 1) * self.stride + (self.kernel_size - 1) * self.dilation;
        self.padding_before == self.padding_after
            && last_index < self.input + 2 * self.padding_before
    }
}

/// A setting of one or two `axes` as a library's `[height, width]`.
pub(super) fn get_pair(axes: &[Axis], get: fn(&Axis) -> usize, default: usize) -> [usize; 2] {
    [get(&axes[0]), axes.get(1).map_or(default, get)]
}

pub(super) type Axes = ArrayVec<Axis, 3>;

impl Window {
    /// Sets the step between windows, which is one by default.
    #[must_use]
    pub fn with_stride(self, stride: &[usize]) -> Self {
        Self { stride: Some(stride.into()), ..self }
    }

    /// Sets the step between a window's elements, which is one by default.
    #[must_use]
    pub fn with_dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: Some(dilation.into()), ..self }
    }

    /// Sets the padding at the start and at the end of each dimension. There is none by default.
    #[must_use]
    pub fn with_padding(self, padding_before: &[usize], padding_after: &[usize]) -> Self {
        Self {
            padding_before: Some(padding_before.into()),
            padding_after: Some(padding_after.into()),
            ..self
        }
    }

    /// Keeps a last window that extends past the padded edge, unless it starts in the padding.
    #[must_use]
    pub fn with_ceiling_mode(self, is_ceiling_mode: bool) -> Self {
        Self { is_ceiling_mode, ..self }
    }

    /// How many windows of `kernel_size` fit along each of the `input` extents.
    pub fn output_extents(&self, input: &[usize], kernel_size: &[usize]) -> Result<Vec<usize>> {
        Ok(self.compute_axes(input, kernel_size)?.iter().map(|axis| axis.output).collect())
    }

    pub(crate) fn compute_axes(&self, input: &[usize], kernel_size: &[usize]) -> Result<Axes> {
        let settings = [&self.stride, &self.dilation, &self.padding_before, &self.padding_after];
        ensure!(
            (1..=3).contains(&input.len())
                && kernel_size.len() == input.len()
                && settings.into_iter().flatten().all(|setting| setting.len() == input.len()),
            InvalidArgument,
            "a window needs 1 to 3 spatial dimensions, and as many in each setting: the input has \
             {input:?}, the window {kernel_size:?}, and the settings are {self:?}"
        );
        let axis = |(index, (&input, &kernel_size)): (usize, (&usize, &usize))| {
            let [stride, dilation, padding_before, padding_after] =
                settings.map(|setting| setting.as_ref().map(|values| values[index]));
            let [stride, dilation] = [stride, dilation].map(|value| value.unwrap_or(1));
            let [padding_before, padding_after] =
                [padding_before, padding_after].map(|value| value.unwrap_or(0));
            let floor_count = count_windows(
                input,
                kernel_size,
                stride,
                [padding_before, padding_after],
                dilation,
            )?;
            let has_remainder = (floor_count - 1) * stride + (kernel_size - 1) * dilation + 1
                < padding_before + input + padding_after;
            let has_partial_window = self.is_ceiling_mode
                && has_remainder
                && floor_count * stride < padding_before + input;
            let output = floor_count + usize::from(has_partial_window);
            Ok(Axis { input, output, kernel_size, stride, dilation, padding_before, padding_after })
        };
        input.iter().zip(kernel_size).enumerate().map(axis).collect()
    }

    /// Checks that sliding over `input` gives `output`, which has that many `channels`.
    pub(super) fn check_shapes(
        &self,
        (input_name, input): (&str, &NdTensor),
        kernel_size: &[usize],
        channels: usize,
        (output_name, output): (&str, &NdTensor),
    ) -> Result<Axes> {
        let axes = self.compute_axes(input.shape().get(2..).unwrap_or_default(), kernel_size)?;
        let extents = axes.iter().map(|axis| axis.output);
        let shape: Vec<_> = [input.shape()[0], channels].into_iter().chain(extents).collect();
        ensure!(
            output.shape() == shape,
            InvalidArgument,
            "{output_name} has the shape {:?}, but with {input_name} of {:?} it must have {shape:?}",
            output.shape(),
            input.shape()
        );
        Ok(axes)
    }
}
