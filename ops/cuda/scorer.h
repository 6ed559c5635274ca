// Scores pairs in the input's precision, since most cards run float64 at 1/64 speed, and redoes
// in float64 the rare pair for which float32 is not enough.
#pragma once

#include "../measures.h"
#include "runtime.h"

namespace rs {

template <class Tag, class S>
struct Scorer {
  using Measure = typename Tag::template In<S>;
  using Shape = typename Measure::Shape;

  // One shape, ready to sit in registers or in a shared-memory tile.
  struct Entry {
    Bounds bounds;
    Shape shape;
    const S* row;
    bool thin;
  };

  int64_t divisor;

  // An index past the end gives an entry that touches nothing.
  __device__ static Entry load(const S* rows, int64_t index, int64_t count) {
    if (index >= count) return {Bounds::none(), Shape{}, nullptr, false};
    const S* row = rows + index * Shape::kColumns;
    const Shape shape = Measure::read(row);
    return {shape.bounds(), shape, row, sizeof(S) == 4 && shape.thin()};
  }

  // Not inlined, so that its registers do not count against the usual path.
  __device__ __attribute__((noinline)) static double precisely(int64_t divisor, const S* first,
                                                               const S* second) {
    using Precise = typename Tag::Precise;
    return Precise(divisor)(Precise::read(first), Precise::read(second));
  }

  __device__ S operator()(const Entry& first, const Entry& second) const {
    if (!first.bounds.touches(second.bounds)) return 0;
    if (first.thin || second.thin) return S(precisely(divisor, first.row, second.row));
    return Measure(divisor)(first.shape, second.shape);
  }

  // Close calls are settled in float64, so that NMS keeps the same rows as on the CPU.
  __device__ bool exceeds(const Entry& first, const Entry& second, double threshold,
                          S rounded_threshold) const {
    if (!first.bounds.touches(second.bounds)) return false;
    const S margin = (*this)(first, second) - rounded_threshold;
    return std::abs(margin) > S(1e-3) ? margin > 0 : precisely(divisor, first.row, second.row) > threshold;
  }
};

}  // namespace rs
