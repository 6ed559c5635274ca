// The bilinear sampler: a position becomes four pixels and their weights.
#pragma once

#include "common.h"

namespace rs {

// The indices are always inside the map. A tap that falls outside it is clamped, with weight 0.
template <class T>
struct Taps {
  int pixel[4];
  T weight[4];
};

// Interpolation along one axis, with zeros outside the map. A NaN position is outside too.
template <class T>
struct Blend {
  int index[2];
  T weight[2], slope[2];

  RS_INLINE static Blend at(T position, int size) {
    // Shifted by two so that truncation is floor.
    const T near = clamp(position, T(-2), T(size));
    const int low = int(near + 2) - 2;
    const T share = near - T(low);
    const T has_low = unsigned(low) < unsigned(size) ? T(1) : T(0),
            has_high = unsigned(low + 1) < unsigned(size) ? T(1) : T(0);
    return {{clamp(low, 0, size - 1), clamp(low + 1, 0, size - 1)},
            {has_low * (1 - share), has_high * share},
            {-has_low, has_high}};
  }
};

template <class T>
RS_INLINE Taps<T> taps_of(const Blend<T>& h, const Blend<T>& v, int width) {
  const int top = v.index[0] * width, bottom = v.index[1] * width;
  return {{top + h.index[0], top + h.index[1], bottom + h.index[0], bottom + h.index[1]},
          {v.weight[0] * h.weight[0], v.weight[0] * h.weight[1], v.weight[1] * h.weight[0],
           v.weight[1] * h.weight[1]}};
}

// RoIAlign's rule: the edge pixel's value for one more cell, and zeros beyond that.
template <class T>
RS_INLINE Taps<T> taps_with_edge_border(T x, T y, int width, int height) {
  const T outside = greater(greater(-1 - x, x - T(width)), greater(-1 - y, y - T(height)));
  const T inside_x = clamp(x, T(0), T(width - 1)), inside_y = clamp(y, T(0), T(height - 1));
  return taps_of(Blend<T>::at(outside <= 0 ? inside_x : T(-2), width), Blend<T>::at(inside_y, height), width);
}

}  // namespace rs
