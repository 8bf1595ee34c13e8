//! The sliding window of convolution and pooling, in any number of spatial dimensions.

/// One spatial dimension.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: usize,
    pub kernel_size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after the input.
    pub padding: [usize; 2],
}

#[derive(Clone, Debug)]
pub struct Geometry {
    pub axes: Vec<Axis>,
    pub ceiling_mode: bool,
}

/// The window of one output element.
pub(super) struct Window {
    /// `[kernel offset, input offset]` of each element that is inside the input.
    pub offsets: Vec<[usize; 2]>,
    /// The number of elements that are inside the padded input.
    pub padded_count: usize,
}

impl Geometry {
    pub fn new(axes: &[Axis]) -> Self {
        Self { axes: axes.into(), ceiling_mode: false }
    }

    /// `leading`, followed by `extent` of each axis.
    pub fn make_shape(&self, leading: &[usize], extent: impl Fn(&Axis) -> usize) -> Vec<usize> {
        leading.iter().copied().chain(self.axes.iter().map(extent)).collect()
    }

    pub(super) fn count_outputs(&self, axis: &Axis) -> usize {
        let Axis { input, kernel_size, stride, dilation, padding: [before, after] } = *axis;
        let last_start = input + before + after - (kernel_size - 1) * dilation - 1;
        let rounds_up = self.ceiling_mode && last_start.next_multiple_of(stride) < input + before;
        1 + if rounds_up { last_start.div_ceil(stride) } else { last_start / stride }
    }

    /// The windows of one output plane, in row-major order.
    pub(super) fn list_windows(&self) -> Vec<Window> {
        let mut windows = vec![Window { offsets: vec![[0, 0]], padded_count: 1 }];
        for axis @ &Axis { input, kernel_size, stride, dilation, padding } in &self.axes {
            let extend = |outer: &Window, output: usize| {
                let position = |k: usize| output * stride + k * dilation;
                let padded =
                    (0..kernel_size).filter(|&k| position(k) < input + padding[0] + padding[1]);
                let mut offsets = Vec::new();
                for [outer_k, outer_i] in &outer.offsets {
                    offsets.extend((0..kernel_size).filter_map(|k| {
                        let i = position(k).checked_sub(padding[0]).filter(|&i| i < input)?;
                        Some([outer_k * kernel_size + k, outer_i * input + i])
                    }));
                }
                Window { offsets, padded_count: outer.padded_count * padded.count() }
            };
            let outputs = 0..self.count_outputs(axis);
            let pairs = windows.iter().flat_map(|outer| outputs.clone().map(move |i| (outer, i)));
            windows = pairs.map(|(outer, output)| extend(outer, output)).collect();
        }
        windows
    }
}
