// Where the deformable-alignment convolution samples.
#pragma once

#include "bilinear.h"

namespace rs {

// Mirrored in rs_plugins/ops/deform_columns.py. Maps are channels-last, and cells are numbered
// across the whole batch. One call handles the cells [first_cell, first_cell + cells).
struct DeformSettings {
  int64_t height, width, channels, kernel, first_cell, cells;
  double feature_stride;
};

template <class T>
struct Sample {
  Taps<T> taps;
  T by_x[4], by_y[4];  // the weights' derivatives
};

// The grid of one output cell: a centre, and the steps between taps along its two axes.
template <class T>
struct CellGrid {
  T x, y, along_x, along_y, across_x, across_y;

  // `boxes` holds five numbers a cell, or is null.
  RS_INLINE static CellGrid of(int64_t cell, const T* boxes, const DeformSettings& settings) {
    if (!boxes) return {T(cell % settings.width), T(cell / settings.width % settings.height), 1, 0, 0, 1};
    const T* const box = boxes + 5 * cell;
    const T stride = T(settings.feature_stride), cos = std::cos(box[4]), sin = std::sin(box[4]);
    const T along = box[2] / stride / T(settings.kernel), across = box[3] / stride / T(settings.kernel);
    return {box[0] / stride, box[1] / stride, along * cos, along * sin, -across * sin, across * cos};
  }

  // `column` and `row` count taps from the kernel's centre; `dy` and `dx` are the learned offset.
  RS_INLINE Sample<T> sample(T column, T row, T dy, T dx, int width, int height) const {
    const T at_x = (column * along_x + row * across_x) + x + dx,
            at_y = (column * along_y + row * across_y) + y + dy;
    const Blend<T> h = Blend<T>::at(at_x, width), v = Blend<T>::at(at_y, height);
    return {taps_of(h, v, width),
            {v.weight[0] * h.slope[0], v.weight[0] * h.slope[1], v.weight[1] * h.slope[0],
             v.weight[1] * h.slope[1]},
            {v.slope[0] * h.weight[0], v.slope[0] * h.weight[1], v.slope[1] * h.weight[0],
             v.slope[1] * h.weight[1]}};
  }
};

}  // namespace rs
