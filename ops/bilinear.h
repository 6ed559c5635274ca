// The bilinear sampler: a position becomes four pixels and their weights.
#pragma once

#include "common.h"

namespace rs {

// Pixels are always inside the map; one that does not count has weight 0.
template <class T>
struct Taps {
  int pixel[4];
  T weight[4];
};

// Zeros outside the map. A NaN position is outside too.
template <class T>
RS_INLINE Taps<T> taps_with_zero_border(T x, T y, int width, int height) {
  // Shifted by one so that truncation is floor.
  const T near_x = clamp(x, T(-1), T(width)), near_y = clamp(y, T(-1), T(height));
  const int left = int(near_x + 1) - 1, top = int(near_y + 1) - 1;
  const T across = near_x - T(left), down = near_y - T(top);
  const T of_left = unsigned(left) < unsigned(width) ? 1 - across : T(0), of_right = left + 1 < width ? across : T(0);
  const T of_top = unsigned(top) < unsigned(height) ? 1 - down : T(0), of_bottom = top + 1 < height ? down : T(0);
  const int column0 = clamp(left, 0, width - 1), column1 = lesser(left + 1, width - 1);
  const int row0 = clamp(top, 0, height - 1) * width, row1 = lesser(top + 1, height - 1) * width;
  return {{row0 + column0, row0 + column1, row1 + column0, row1 + column1},
          {of_top * of_left, of_top * of_right, of_bottom * of_left, of_bottom * of_right}};
}

// RoIAlign's rule: the edge pixel's value for one more cell, and zeros beyond that.
template <class T>
RS_INLINE Taps<T> taps_with_edge_border(T x, T y, int width, int height) {
  const T outside = greater(greater(-1 - x, x - T(width)), greater(-1 - y, y - T(height)));
  const T inside_x = clamp(x, T(0), T(width - 1));
  return taps_with_zero_border(outside <= 0 ? inside_x : T(-1), clamp(y, T(0), T(height - 1)), width, height);
}

}  // namespace rs
