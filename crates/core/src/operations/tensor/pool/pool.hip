// Pooling and its gradient. Each thread gathers one pack of WIDTH channels, so nothing is atomic.
//
// `space` covers the tensor that is written. It gives the others' offsets along the batch and the
// channels, and as three more operands, the spatial coordinates.
#include "operands.h"

// The gradient of a maximum first finds where in its channel each window's maximum lies.
enum { X, Y, POSITION, DX, COORDINATES };
// The values of FUNCTION.
enum { maximum, average, average_without_padding };

struct Axis {
  int input_extent;
  int output_extent;
  int kernel_size;
  int padding_before;
  int padding_after;
  Divisor stride;
  Divisor dilation;
  u32 x_stride;
  u32 y_stride;
  u32 position_stride;

  // The kernel indices of an output's window whose input coordinates are in [`low`, `high`).
  struct KernelRange {
    int start;
    int first;
    int end;
  };
  INLINE KernelRange get_kernel_range(int output_index, int low, int high) const {
    int start = output_index * int(stride.value) - padding_before;
    auto count_before = [&](int edge) {
      return edge <= start ? 0 : min(int(dilation.divide(edge - start - 1)) + 1, kernel_size);
    };
    return {start, count_before(low), count_before(high)};
  }
  INLINE float get_divisor(int output_index) const {
    KernelRange range = FUNCTION == average
                            ? get_kernel_range(output_index, -padding_before, input_extent + padding_after)
                            : get_kernel_range(output_index, 0, input_extent);
    return float(range.end - range.first);
  }
};

struct Window {
  Axis axes[3];
};

#if !BACKWARD

// Calls visit(offset in x, position in the channel) for each input element in the window.
template <int axis, class Visit>
INLINE void for_each_input(const Window& window, const Offsets& offsets, u32 offset, u32 position, Visit visit) {
  if constexpr (axis == 3) {
    visit(offset, position);
  } else {
    const Axis& geometry = window.axes[axis];
    Axis::KernelRange range =
        geometry.get_kernel_range(offsets.by_operand[COORDINATES + axis], 0, geometry.input_extent);
    for (int kernel_index = range.first; kernel_index < range.end; ++kernel_index) {
      u32 coordinate = range.start + kernel_index * geometry.dilation.value;
      for_each_input<axis + 1>(window, offsets, offset + coordinate * geometry.x_stride,
                               position * geometry.input_extent + coordinate, visit);
    }
  }
}

template <int y = Y, int position = POSITION>
INLINE void pool(const Operands& operands, const Window& window, const Offsets& offsets) {
  float values[WIDTH];
  u32 argmax[WIDTH];
#pragma unroll
  for (int k = 0; k < WIDTH; ++k) values[k] = FUNCTION == maximum ? -INFINITY : 0.0f, argmax[k] = ~0u;
  for_each_input<3 - AXES>(window, offsets, offsets.by_operand[X], 0, [&](u32 offset, u32 input_position) {
    auto pack = Pack<Type<X>, WIDTH>::load(operands.get_pointer<X>(offset));
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      float x = pack.get(k);
      // The first of equal maxima is selected, and a NaN propagates.
      bool is_new_maximum = x > values[k] || x != x || (has_operand<position> && argmax[k] == ~0u);
      values[k] = FUNCTION != maximum ? values[k] + x : is_new_maximum ? x : values[k];
      argmax[k] = is_new_maximum ? input_position : argmax[k];
    }
  });
  float divisor = 1;
#pragma unroll
  for (int axis = 3 - AXES; axis < 3 && FUNCTION != maximum; ++axis)
    divisor *= window.axes[axis].get_divisor(offsets.by_operand[COORDINATES + axis]);
  if constexpr (has_operand<y>)
    Pack<Type<y>, WIDTH>::generate([&](int k) {
      return values[k] / divisor;
    }).store(operands.get_pointer<y>(offsets.by_operand[y]));
  else
    Pack<u32, WIDTH>::generate([&](int k) {
      return argmax[k];
    }).store(operands.get_pointer<position>(offsets.by_operand[position]));
}

#else

// Calls visit(offsets, divisor) for each output whose window contains this input element.
template <int axis, class Visit>
INLINE void for_each_window(const Window& window, Offsets offsets, float divisor, Visit visit) {
  if constexpr (axis == 3) {
    visit(offsets, divisor);
  } else {
    const Axis& geometry = window.axes[axis];
    int padded = offsets.by_operand[COORDINATES + axis] + geometry.padding_before;
    int window_span = (geometry.kernel_size - 1) * geometry.dilation.value;
    int first = padded <= window_span ? 0 : geometry.stride.divide(padded - window_span - 1) + 1;
    for (int output = first; output <= min(int(geometry.stride.divide(padded)), geometry.output_extent - 1); ++output) {
      u32 distance = padded - output * geometry.stride.value;
      if (geometry.dilation.divide(distance) * geometry.dilation.value != distance) continue;
      Offsets output_offsets = offsets;
      output_offsets.by_operand[Y] += output * geometry.y_stride;
      output_offsets.by_operand[POSITION] += output * geometry.position_stride;
      for_each_window<axis + 1>(window, output_offsets,
                                FUNCTION == maximum ? 1.0f : divisor * geometry.get_divisor(output), visit);
    }
  }
}

template <int position = POSITION>
INLINE void pool(const Operands& operands, const Window& window, const Offsets& offsets) {
  float accumulators[WIDTH] = {};
  u32 input_position = 0;
#pragma unroll
  for (int axis = 3 - AXES; axis < 3; ++axis)
    input_position = input_position * window.axes[axis].input_extent + offsets.by_operand[COORDINATES + axis];
  for_each_window<3 - AXES>(window, offsets, 1, [&](const Offsets& output_offsets, float divisor) {
    auto dy = Pack<Type<Y>, WIDTH>::load(operands.get_pointer<Y>(output_offsets.by_operand[Y]));
    if constexpr (has_operand<position>) {
      auto argmax = Pack<u32, WIDTH>::load(operands.get_pointer<position>(output_offsets.by_operand[position]));
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) accumulators[k] += argmax.get(k) == input_position ? dy.get(k) : 0.0f;
    } else {
      float weight = 1 / divisor;
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) accumulators[k] += dy.get(k) * weight;
    }
  });
  Pack<Type<DX>, WIDTH>::generate([&](int k) {
    return accumulators[k];
  }).store(operands.get_pointer<DX>(offsets.by_operand[DX]));
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS) NAME(Operands operands, Space space, Window window) {
  u32 index = blockIdx.x * THREADS + threadIdx.x;
  if (index < space.count) pool(operands, window, space.get_offsets(index));
}
