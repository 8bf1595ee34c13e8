//! The plain descriptions of layers and reductions, which users build and backends read.

use crate::basics::{Result, ensure, error};

/// The order of a 4-D tensor's elements in memory. Shapes are `[n, c, h, w]` in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Width varies fastest, then height, then channels.
    #[default]
    Nchw,
    /// Channels vary fastest, then width, then height.
    Nhwc,
}

/// A 2-D convolution's geometry. Pairs are `[height, width]`.
///
/// ```
/// use corral_core::Convolution;
///
/// let stem = Convolution::default().with_stride([2, 2]).with_padding([3, 3]);
/// assert_eq!(stem.output_shape([1, 3, 224, 224], [64, 3, 7, 7])?, [1, 64, 112, 112]);
/// # Ok::<(), corral_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Convolution {
    /// The step between windows. One by default.
    pub stride: [usize; 2],
    /// Zeros added on each side. None by default.
    pub padding: [usize; 2],
    /// The step between a filter's elements. One by default.
    pub dilation: [usize; 2],
    /// Independent groups of channels. One by default.
    pub groups: usize,
}

impl Default for Convolution {
    fn default() -> Self {
        Self { stride: [1, 1], padding: [0, 0], dilation: [1, 1], groups: 1 }
    }
}

impl Convolution {
    /// Sets the stride.
    #[must_use]
    pub fn with_stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the padding.
    #[must_use]
    pub fn with_padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Sets the dilation.
    #[must_use]
    pub fn with_dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the number of groups.
    #[must_use]
    pub fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The output's shape, for an `input` and a `filter` of `[outputs, inputs per group, h, w]`.
    pub fn output_shape(&self, input: [usize; 4], filter: [usize; 4]) -> Result<[usize; 4]> {
        let groups = self.groups;
        ensure!(
            filter[0] > 0
                && filter[1] > 0
                && filter[1].checked_mul(groups) == Some(input[1])
                && groups > 0
                && filter[0].is_multiple_of(groups),
            InvalidArgument,
            "a filter of shape {filter:?} in {groups} groups does not fit an input of shape {input:?}"
        );
        let extent = |i: usize| {
            count_windows(
                input[2 + i],
                filter[2 + i],
                self.stride[i],
                [self.padding[i]; 2],
                self.dilation[i],
            )
        };
        Ok([input[0], filter[0], extent(0)?, extent(1)?])
    }
}

/// What pooling computes over a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolingKind {
    /// The largest element. Padding is ignored, and NaN propagates.
    Max,
    /// The mean, with padding counted as zeros.
    Average,
    /// The mean of the elements that are not padding.
    AverageExcludingPadding,
}

/// A 2-D pooling's geometry. Pairs are `[height, width]`.
///
/// ```
/// use corral_core::{PoolingKind, Pooling};
///
/// let pooling = Pooling::new(PoolingKind::Max, [3, 3]).with_stride([2, 2]).with_padding([1, 1]);
/// assert_eq!(pooling.output_shape([1, 64, 112, 112])?, [1, 64, 56, 56]);
/// # Ok::<(), corral_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pooling {
    /// What it computes.
    pub kind: PoolingKind,
    /// The window's size.
    pub window: [usize; 2],
    /// The step between windows. The window's size by default.
    pub stride: [usize; 2],
    /// Padding on each side, at most half the window and at most 1024. None by default.
    pub padding: [usize; 2],
}

/// The libraries' kernels visit every window element, padding included, so this bounds their run
/// time.
const MAX_POOLING_PADDING: usize = 1024;

impl Pooling {
    /// Windows that tile the input.
    pub fn new(kind: PoolingKind, window: [usize; 2]) -> Self {
        Self { kind, window, stride: window, padding: [0, 0] }
    }

    /// Sets the stride.
    #[must_use]
    pub fn with_stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the padding.
    #[must_use]
    pub fn with_padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// The output's shape. A window that would extend past the padded edge is left out.
    pub fn output_shape(&self, input: [usize; 4]) -> Result<[usize; 4]> {
        let Self { window, stride, padding, .. } = *self;
        ensure!(
            (0..2).all(|i| padding[i] <= window[i] / 2),
            InvalidArgument,
            "pooling padding {padding:?} is more than half of the window {window:?}"
        );
        ensure!(
            padding.iter().all(|side| *side <= MAX_POOLING_PADDING),
            LimitExceeded,
            "pooling padding {padding:?} is over the limit, {MAX_POOLING_PADDING}"
        );
        let extent =
            |i: usize| count_windows(input[2 + i], window[i], stride[i], [padding[i]; 2], 1);
        Ok([input[0], input[1], extent(0)?, extent(1)?])
    }
}

/// How many windows fit along one dimension.
pub(crate) fn count_windows(
    input: usize,
    kernel_size: usize,
    stride: usize,
    [padding_before, padding_after]: [usize; 2],
    dilation: usize,
) -> Result<usize> {
    let format_sizes = || {
        let padding = if padding_before == padding_after {
            padding_before.to_string()
        } else {
            format!("{padding_before} and {padding_after}")
        };
        format!(
            "input {input}, window {kernel_size}, stride {stride}, padding {padding}, dilation {dilation}"
        )
    };
    ensure!(
        input > 0 && kernel_size > 0 && stride > 0 && dilation > 0,
        InvalidArgument,
        "only padding may be zero: {}",
        format_sizes()
    );
    let padded = input.saturating_add(padding_before).saturating_add(padding_after);
    ensure!(
        padded.saturating_add(stride).saturating_add(dilation) <= i32::MAX as usize,
        LimitExceeded,
        "sizes must fit in 31 bits: {}",
        format_sizes()
    );
    let window_span = (kernel_size - 1).saturating_mul(dilation).saturating_add(1);
    let max_start = padded.checked_sub(window_span).ok_or_else(|| {
        error!(InvalidArgument, "the window is larger than the padded input: {}", format_sizes())
    })?;
    Ok(max_start / stride + 1)
}

/// How elements are combined. Among ranks, the order is the library's to choose, integers wrap, and
/// the least or greatest of a NaN and a number may be either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// Their mean, for floating-point types.
    Average,
}
