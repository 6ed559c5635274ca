// The enclosing box by which a pair is rejected before any real geometry is done.
#pragma once

#include "common.h"

namespace rs {

struct Bounds {
  float left, top, right, bottom;

  RS_INLINE static Bounds none() { return {INFINITY, INFINITY, -INFINITY, -INFINITY}; }

  // Grown by more than float32's rounding, so that a real overlap is never rejected.
  template <class T>
  RS_INLINE static Bounds around(T left, T top, T right, T bottom) {
    const T slack_x = (std::abs(left) + std::abs(right)) * T(3e-7) + T(1e-30);
    const T slack_y = (std::abs(top) + std::abs(bottom)) * T(3e-7) + T(1e-30);
    return {float(left - slack_x), float(top - slack_y), float(right + slack_x), float(bottom + slack_y)};
  }

  RS_INLINE bool empty() const { return !(left < right); }

  RS_INLINE bool touches(const Bounds& other) const {
    return (left < other.right) & (other.left < right) & (top < other.bottom) & (other.top < bottom);
  }
};

}  // namespace rs
