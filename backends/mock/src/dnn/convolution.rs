//! Convolution as GEMMs over im2col, a tile of the output at a time.

use std::ops::Range;

use corral_core::Convolution;
use rayon::prelude::*;

use crate::blas::matrix::{Cores, MatrixView, multiply};

/// A tile's patches take about this many elements, so that they stay in cache.
const TILE_ELEMENTS: usize = 1 << 18;
/// A tile may be this wide however large the filter is, since narrower ones would be slow.
const MIN_TILE_WIDTH: usize = 16;
/// The weight gradient is summed in at most this many parts, whatever the number of cores.
const MAX_PARTIAL_SUMS: usize = 8;

/// The work is split into planes: one group's channels of one sample.
pub(super) struct Geometry {
    convolution: Convolution,
    samples: usize,
    /// Channels, height and width of an input plane, and of an output plane.
    input: [usize; 3],
    output: [usize; 3],
    window: [usize; 2],
}

/// Consecutive pixels of an output plane: whole rows, or part of one row.
struct Tile {
    rows: Range<usize>,
    columns: Range<usize>,
}

/// The part of one row of the patch matrix that reads one row of the input.
struct Strip {
    patches: Range<usize>,
    /// The input element under the first of them.
    input: usize,
}

impl Geometry {
    pub fn new(convolution: Convolution, x: [usize; 4], w: [usize; 4], y: [usize; 4]) -> Self {
        let plane = |[_, c, h, w]: [usize; 4]| [c / convolution.groups, h, w];
        Self { convolution, samples: x[0], input: plane(x), output: plane(y), window: [w[2], w[3]] }
    }

    pub fn forward(&self, x: &[f32], w: &[f32], y: &mut [f32]) {
        let cores = select_cores(self.get_plane_count());
        let planes = y
            .par_chunks_mut(count_elements(self.output))
            .zip(x.par_chunks(count_elements(self.input)));
        planes.enumerate().for_each_init(Vec::new, |scratch, (plane, (y, x))| {
            let y = view_rows_mut(y, self.output[0]);
            for tile in self.iterate_tiles() {
                let patches = self.build_patches(x, &tile, scratch);
                let y = y.column_range(self.get_pixel_range(&tile));
                multiply(1.0, self.get_filter(w, plane), patches, 0.0, y, cores);
            }
        });
    }

    pub fn backward_data(&self, w: &[f32], dy: &[f32], dx: &mut [f32]) {
        let cores = select_cores(self.get_plane_count());
        let planes = dx
            .par_chunks_mut(count_elements(self.input))
            .zip(dy.par_chunks(count_elements(self.output)));
        planes.enumerate().for_each_init(Vec::new, |scratch, (plane, (dx, dy))| {
            dx.fill(0.0);
            for tile in self.iterate_tiles() {
                let dy = view_rows(dy, self.output[0]).column_range(self.get_pixel_range(&tile));
                scratch.resize(self.get_patch_len() * dy.column_count(), 0.0);
                let patches = view_rows_mut(scratch, self.get_patch_len());
                multiply(1.0, self.get_filter(w, plane).transposed(), dy, 0.0, patches, cores);
                self.for_each_strip(&tile, |Strip { patches, input }| {
                    let targets = dx[input..].iter_mut().step_by(self.convolution.stride[1]);
                    targets.zip(&scratch[patches]).for_each(|(dx, patch)| *dx += patch);
                });
            }
        });
    }

    pub fn backward_weights(&self, x: &[f32], dy: &[f32], dw: &mut [f32]) {
        let groups = self.convolution.groups;
        let partial_count = self.samples.min(MAX_PARTIAL_SUMS);
        let cores = select_cores(partial_count * groups);
        let mut partials = vec![0.0; partial_count * dw.len()];
        let filters = partials.par_chunks_mut(dw.len() / groups).enumerate();
        filters.for_each_init(Vec::new, |scratch, (first_plane, sum)| {
            let sum = view_rows_mut(sum, self.output[0]);
            for plane in (first_plane..self.get_plane_count()).step_by(partial_count * groups) {
                let x = &x[plane * count_elements(self.input)..][..count_elements(self.input)];
                let dy = view_rows(
                    &dy[plane * count_elements(self.output)..][..count_elements(self.output)],
                    self.output[0],
                );
                for tile in self.iterate_tiles() {
                    let patches = self.build_patches(x, &tile, scratch).transposed();
                    multiply(
                        1.0,
                        dy.column_range(self.get_pixel_range(&tile)),
                        patches,
                        1.0,
                        sum,
                        cores,
                    );
                }
            }
        });
        dw.fill(0.0);
        for part in partials.chunks(dw.len()) {
            dw.iter_mut().zip(part).for_each(|(dw, part)| *dw += part);
        }
    }

    fn get_plane_count(&self) -> usize {
        self.samples * self.convolution.groups
    }

    fn get_patch_len(&self) -> usize {
        self.input[0] * self.window[0] * self.window[1]
    }

    /// The outputs × patch length matrix of a plane's group.
    fn get_filter<'a>(&self, w: &'a [f32], plane: usize) -> MatrixView<'a, f32> {
        let len = self.output[0] * self.get_patch_len();
        view_rows(&w[plane % self.convolution.groups * len..][..len], self.output[0])
    }

    /// Covers an output plane. A row whose patches alone exceed [`TILE_ELEMENTS`] is split.
    fn iterate_tiles(&self) -> impl Iterator<Item = Tile> {
        let [_, height, width] = self.output;
        let tile_rows = (self.get_patch_len() * height * width).div_ceil(TILE_ELEMENTS).min(height);
        let tile_columns =
            width.div_ceil((TILE_ELEMENTS / self.get_patch_len()).max(MIN_TILE_WIDTH));
        split_evenly(height, tile_rows).flat_map(move |rows| {
            split_evenly(width, tile_columns)
                .map(move |columns| Tile { rows: rows.clone(), columns })
        })
    }

    /// A tile's positions in its output plane.
    fn get_pixel_range(&self, Tile { rows, columns }: &Tile) -> Range<usize> {
        let first = rows.start * self.output[2] + columns.start;
        first..first + rows.len() * columns.len()
    }

    /// The patch length × pixels matrix of a tile.
    fn build_patches<'a>(
        &self,
        x: &'a [f32],
        tile: &Tile,
        scratch: &'a mut Vec<f32>,
    ) -> MatrixView<'a, f32> {
        let Convolution { stride, padding, .. } = self.convolution;
        if self.window == [1, 1] && stride == [1, 1] && padding == [0, 0] {
            return view_rows(x, self.input[0]).column_range(self.get_pixel_range(tile));
        }
        scratch.clear();
        scratch.resize(self.get_patch_len() * self.get_pixel_range(tile).len(), 0.0);
        self.for_each_strip(tile, |Strip { patches, input }| {
            let patches = &mut scratch[patches];
            if stride[1] == 1 {
                patches.copy_from_slice(&x[input..][..patches.len()]);
            } else {
                patches
                    .iter_mut()
                    .zip(x[input..].iter().step_by(stride[1]))
                    .for_each(|(p, x)| *p = *x);
            }
        });
        view_rows(scratch, self.get_patch_len())
    }

    /// Visits all of a tile's patch matrix that is not padding.
    fn for_each_strip(&self, tile: &Tile, mut visit: impl FnMut(Strip)) {
        let Convolution { stride, padding, dilation, .. } = self.convolution;
        let [_, height, width] = self.input;
        let Tile { rows, columns } = tile;
        // The outputs along an axis for which a filter element lies inside the input.
        let get_valid_outputs = |axis: usize, filter_index: usize| {
            let before = |input: usize| {
                (input + padding[axis])
                    .saturating_sub(filter_index * dilation[axis])
                    .div_ceil(stride[axis])
            };
            before(0)..before(self.input[1 + axis]).min(self.output[1 + axis])
        };
        let source = |axis: usize, filter_index: usize, output: usize| {
            output * stride[axis] + filter_index * dilation[axis] - padding[axis]
        };
        let [window_height, window_width] = self.window;
        for filter_index in 0..self.get_patch_len() {
            let channel = filter_index / (window_height * window_width);
            let filter_y = filter_index / window_width % window_height;
            let filter_x = filter_index % window_width;
            let ys = get_valid_outputs(0, filter_y);
            let xs = get_valid_outputs(1, filter_x);
            let xs = xs.start.max(columns.start)..xs.end.min(columns.end);
            if xs.is_empty() {
                continue;
            }
            for y in ys.start.max(rows.start)..ys.end.min(rows.end) {
                let first = (filter_index * rows.len() + y - rows.start) * columns.len() + xs.start
                    - columns.start;
                let input = (channel * height + source(0, filter_y, y)) * width
                    + source(1, filter_x, xs.start);
                visit(Strip { patches: first..first + xs.len(), input });
            }
        }
    }
}

fn count_elements(plane: [usize; 3]) -> usize {
    plane.iter().product()
}

/// Splits `0..len` into `count` ranges of nearly equal length.
fn split_evenly(len: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).map(move |part| part * len / count..(part + 1) * len / count)
}

/// With few tasks, each GEMM must use the cores itself.
fn select_cores(tasks: usize) -> Cores {
    if tasks < 4 { Cores::All } else { Cores::One }
}

/// A row-major input of a GEMM.
fn view_rows(values: &[f32], count: usize) -> MatrixView<'_, f32> {
    let width = values.len() / count;
    // SAFETY: the matrix borrows its elements, and this module only reads through it.
    unsafe { MatrixView::new(values.as_ptr(), [count, width], [width, 1]) }
}

/// A row-major output of a GEMM.
fn view_rows_mut(values: &mut [f32], count: usize) -> MatrixView<'_, f32> {
    let width = values.len() / count;
    // SAFETY: the matrix borrows its elements exclusively, and goes to one GEMM at a time.
    unsafe { MatrixView::new(values.as_mut_ptr(), [count, width], [width, 1]) }
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::cell::Cell;

    use fastrand::Rng;

    use super::*;

    /// Checks all three passes against the definition, on small whole numbers.
    fn check_passes(convolution: Convolution, x_shape: [usize; 4], w_shape: [usize; 4]) {
        let Convolution { stride, padding, dilation, groups, .. } = convolution;
        let y_shape = convolution.output_shape(x_shape, w_shape).unwrap();
        let shapes = [x_shape, w_shape, y_shape];
        let filled = |value: f32| shapes.map(|shape| vec![value; shape.iter().product()]);
        let mut rng = Rng::with_seed(1);
        let [x, w, dy] =
            filled(0.0).map(|v| v.iter().map(|_| rng.i8(-2..=2).into()).collect::<Vec<f32>>());
        let unravel_index = |index: usize, [_, c, h, w]: [usize; 4]| {
            [index / (c * h * w), index / (h * w) % c, index / w % h, index % w]
        };

        let [mut dx, mut dw, mut y] = filled(0.0);
        let patch_len = w.len() / w_shape[0];
        for output_index in 0..y.len() {
            let [n, k, p, q] = unravel_index(output_index, y_shape);
            for filter_index in k * patch_len..(k + 1) * patch_len {
                let [_, c, r, s] = unravel_index(filter_index, w_shape);
                let row = (p * stride[0] + r * dilation[0]).wrapping_sub(padding[0]);
                let column = (q * stride[1] + s * dilation[1]).wrapping_sub(padding[1]);
                if row < x_shape[2] && column < x_shape[3] {
                    let channel = k / (w_shape[0] / groups) * w_shape[1] + c;
                    let index =
                        ((n * x_shape[1] + channel) * x_shape[2] + row) * x_shape[3] + column;
                    y[output_index] += x[index] * w[filter_index];
                    dx[index] += dy[output_index] * w[filter_index];
                    dw[filter_index] += dy[output_index] * x[index];
                }
            }
        }

        let geometry = Geometry::new(convolution, x_shape, w_shape, y_shape);
        let mut actual = filled(f32::NAN);
        geometry.backward_data(&w, &dy, &mut actual[0]);
        geometry.backward_weights(&x, &dy, &mut actual[1]);
        geometry.forward(&x, &w, &mut actual[2]);
        assert!(actual == [dx, dw, y], "{convolution:?} on {x_shape:?} with {w_shape:?}");
    }

    #[test]
    fn several_tiles_and_more_samples_than_parts() {
        let padded = Convolution::default().with_padding([1, 1]);
        check_passes(padded, [1, 16, 61, 67], [3, 16, 3, 3]);
        check_passes(Convolution::default(), [1, 70, 64, 64], [2, 70, 1, 1]);
        check_passes(padded.with_groups(2), [11, 4, 5, 5], [6, 2, 3, 3]);
    }

    #[test]
    fn rows_that_span_several_tiles() {
        let padded = Convolution::default().with_padding([1, 300]);
        check_passes(padded, [1, 2, 2, 1500], [2, 2, 2, 100]);
        check_passes(
            padded.with_stride([2, 3]).with_dilation([1, 2]),
            [2, 1, 3, 5000],
            [1, 1, 2, 200],
        );
        check_passes(Convolution::default(), [1, 300, 2, 1000], [2, 300, 1, 1]);
    }

    thread_local!(static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) });

    struct MeasuringAllocator;

    #[global_allocator]
    static HEAP: MeasuringAllocator = MeasuringAllocator;

    // SAFETY: every call goes to the system's allocator unchanged.
    unsafe impl GlobalAlloc for MeasuringAllocator {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
            // SAFETY: the caller's conditions are the same.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
            // SAFETY: the caller's conditions are the same.
            unsafe { System.dealloc(memory, layout) }
        }
    }

    #[test]
    fn a_long_axis_takes_little_memory_in_every_pass() {
        // The whole patch matrix would take 40 MB.
        let lengths = [20_000, 512, 20_000 - 512 + 1];
        // With one thread, every allocation of a pass is counted.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        for shapes in [lengths.map(|n| [1, 1, n, 1]), lengths.map(|n| [1, 1, 1, n])] {
            let geometry = Geometry::new(Convolution::default(), shapes[0], shapes[1], shapes[2]);
            let [mut x, mut w, mut y] = lengths.map(|n| vec![0.0; n]);
            let largest = pool.install(|| {
                LARGEST_ALLOCATION.set(0);
                geometry.forward(&x, &w, &mut y);
                let forward = LARGEST_ALLOCATION.take();
                geometry.backward_data(&w, &y, &mut x);
                let data = LARGEST_ALLOCATION.take();
                geometry.backward_weights(&x, &y, &mut w);
                [forward, data, LARGEST_ALLOCATION.take()]
            });
            assert!(largest.iter().all(|bytes| (1..4 << 20).contains(bytes)), "{largest:?}");
        }
    }

    #[test]
    fn random_geometries() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..300 {
            let mut pair = |low, high| [rng.usize(low..=high), rng.usize(low..=high)];
            let [groups, n] = pair(1, 3);
            let [c, k] = pair(1, 3);
            let [h, w] = pair(7, 9);
            let [r, s] = pair(1, 3);
            let convolution = Convolution::default()
                .with_stride(pair(1, 4))
                .with_padding(pair(0, 4))
                .with_dilation(pair(1, 3))
                .with_groups(groups);
            check_passes(convolution, [n, c * groups, h, w], [k * groups, c, r, s]);
        }
    }
}
