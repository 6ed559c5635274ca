// The ways to score a pair of shapes. Every overlap, NMS and matching kernel is written once
// against this interface: Shape, read(row) and operator()(first, second).
#pragma once

#include "quad.h"

namespace rs {

// Mirrored in rs_plugins/geometry/overlap.py.
enum Geometry : int64_t { kRotated, kQuadrilateral, kLengthIndependent, kHorizontal };
enum Divisor : int64_t { kUnion, kFirst, kSecond };

// Divides the shared area by the union or by one shape's area. The choice is held as weights of 0
// or 1, which keeps branches out of the vector loops.
template <class T>
struct Ratio {
  T of_first, of_second, of_shared;

  RS_INLINE explicit Ratio(int64_t divisor)
      : of_first(divisor != kSecond), of_second(divisor != kFirst), of_shared(divisor == kUnion) {}

  RS_INLINE T whole(T shared, T first, T second) const {
    return of_first * first + of_second * second - of_shared * shared;
  }

  RS_INLINE T operator()(T shared, T first, T second) const {
    const T ratio = lesser(shared / whole(shared, first, second), T(1));
    return shared > 0 ? ratio : T(0);
  }
};

template <class ShapeType>
struct AreaOverlap {
  using Shape = ShapeType;
  using T = typename Shape::Scalar;
  Ratio<T> ratio;

  RS_INLINE explicit AreaOverlap(int64_t divisor) : ratio(divisor) {}
  template <class S>
  RS_INLINE static Shape read(const S* row) {
    return Shape::from_row(row);
  }
  RS_INLINE T operator()(const Shape& a, const Shape& b) const {
    return ratio(shared_area(a, b), a.area, b.area);
  }
};

template <class T>
using RotatedOverlap = AreaOverlap<Box<T>>;
template <class T>
using QuadOverlap = AreaOverlap<Quad<T>>;

template <class T>
struct LengthIndependentOverlap {
  using Shape = Box<T>;
  RotatedOverlap<T> overlap;

  RS_INLINE explicit LengthIndependentOverlap(int64_t divisor) : overlap(divisor) {}
  template <class S>
  RS_INLINE static Shape read(const S* row) {
    return Shape::from_row(row).long_side_first();
  }
  RS_INLINE T operator()(const Shape& proposal, const Shape& target) const {
    const Shape centred{0, 0, proposal.half_w, proposal.half_h, proposal.cos, proposal.sin, proposal.area};
    return overlap(centred, window_of_target(proposal, target));
  }
};

template <class T>
struct UprightBox {
  using Scalar = T;
  static constexpr int kColumns = 4;
  T left, top, right, bottom, area;

  RS_INLINE static UprightBox from_fields(const T* field, int step) {
    return {field[0], field[step], field[2 * step], field[3 * step], field[4 * step]};
  }
  RS_INLINE Bounds bounds() const {
    return area > 0 ? Bounds::around(left, top, right, bottom) : Bounds::none();
  }
  RS_INLINE bool thin() const { return false; }
};

// This copies MMDetection's precision, order of operations and epsilon. Its assigner finds ties by
// comparing IoUs for equality, so the results have to agree bit for bit.
template <class T>
struct HorizontalOverlap {
  using Shape = UprightBox<T>;
  Ratio<T> ratio;

  RS_INLINE explicit HorizontalOverlap(int64_t divisor) : ratio(divisor) {}
  template <class S>
  RS_INLINE static Shape read(const S* row) {
    const T w = T(row[2]) - T(row[0]), h = T(row[3]) - T(row[1]);
    if (!(w > 0 && h > 0 && is_finite(w * h))) return {};
    return {T(row[0]), T(row[1]), T(row[2]), T(row[3]), w * h};
  }
  RS_INLINE T operator()(const Shape& a, const Shape& b) const {
    const T w = greater(lesser(a.right, b.right) - greater(a.left, b.left), T(0));
    const T h = greater(lesser(a.bottom, b.bottom) - greater(a.top, b.top), T(0));
    return w * h / greater(ratio.whole(w * h, a.area, b.area), T(1e-6));
  }
};

template <template <class> class Measure, class Exact>
struct MeasureTag {
  template <class T>
  using In = Measure<T>;
  using Precise = Measure<Exact>;
};

// Calls body(a value of the stored type, MeasureTag).
template <class Body>
void with_measure(int64_t dtype, int64_t geometry, Body body) {
  with_coordinate_type(dtype, [&](auto stored) {
    if (geometry == kRotated)
      body(stored, MeasureTag<RotatedOverlap, double>());
    else if (geometry == kQuadrilateral)
      body(stored, MeasureTag<QuadOverlap, double>());
    else if (geometry == kLengthIndependent)
      body(stored, MeasureTag<LengthIndependentOverlap, double>());
    else
      body(stored, MeasureTag<HorizontalOverlap, decltype(stored)>());
  });
}

}  // namespace rs
