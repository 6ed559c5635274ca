// Quadrilaterals of either winding, concave ones too, and the area that two of them share.
#pragma once

#include "box.h"

namespace rs {

// Held with positive winding. An invalid row is all zeros, and overlaps nothing.
template <class T>
struct Quad {
  using Scalar = T;
  static constexpr int kColumns = 8;
  T x[4], y[4], slope[4], area;

  template <class S>
  RS_INLINE static Quad from_row(const S* row) {
    Quad quad;
    RS_UNROLL
    for (int i = 0; i < 4; ++i) quad.x[i] = row[2 * i], quad.y[i] = row[2 * i + 1];
    // The corners of a bow tie, taken in another order, are its convex hull.
    if (quad.edges_cross(0, 1, 2, 3))
      quad.swap(1, 2);
    else if (quad.edges_cross(1, 2, 3, 0))
      quad.swap(2, 3);
    const T area = ((quad.x[2] - quad.x[0]) * (quad.y[3] - quad.y[1]) -
                    (quad.x[3] - quad.x[1]) * (quad.y[2] - quad.y[0])) /
                   2;
    if (!is_finite(area) || area == 0) return {};
    if (area < 0) quad.swap(1, 3);
    quad.area = std::abs(area);
    RS_UNROLL
    for (int i = 0; i < 4; ++i)
      quad.slope[i] = safe_slope(quad.y[(i + 1) & 3] - quad.y[i], quad.x[(i + 1) & 3] - quad.x[i]);
    return quad;
  }

  RS_INLINE static Quad from_fields(const T* field, int step) {
    Quad quad;
    RS_UNROLL
    for (int i = 0; i < 4; ++i)
      quad.x[i] = field[i * step], quad.y[i] = field[(4 + i) * step], quad.slope[i] = field[(8 + i) * step];
    quad.area = field[12 * step];
    return quad;
  }

  RS_INLINE T left() const { return lesser(lesser(x[0], x[1]), lesser(x[2], x[3])); }
  RS_INLINE T right() const { return greater(greater(x[0], x[1]), greater(x[2], x[3])); }
  RS_INLINE T top() const { return lesser(lesser(y[0], y[1]), lesser(y[2], y[3])); }
  RS_INLINE T bottom() const { return greater(greater(y[0], y[1]), greater(y[2], y[3])); }

  RS_INLINE Bounds bounds() const {
    return area > 0 ? Bounds::around(left(), top(), right(), bottom()) : Bounds::none();
  }

  RS_INLINE bool thin() const {
    const T extent = greater(right() - left(), bottom() - top());
    return extent * extent > 100 * area;
  }

 private:
  RS_INLINE T side(int from, int to, int point) const {
    return (x[to] - x[from]) * (y[point] - y[from]) - (y[to] - y[from]) * (x[point] - x[from]);
  }
  RS_INLINE bool edges_cross(int a, int b, int c, int d) const {
    return side(a, b, c) * side(a, b, d) < 0 && side(c, d, a) * side(c, d, b) < 0;
  }
  RS_INLINE void swap(int a, int b) {
    const T old_x = x[a], old_y = y[a];
    x[a] = x[b], y[a] = y[b], x[b] = old_x, y[b] = old_y;
  }
};

// A simple polygon is a signed sum of the regions under its edges, so the overlap is the signed
// sum, over edge pairs, of the integral of min(f, g) = (f + g)/2 - |f - g|/2. The first half
// cancels round a closed outline, which leaves only differences: no centring is needed.
template <class T>
RS_INLINE T shared_area(const Quad<T>& a, const Quad<T>& b) {
  T sum = 0;
  RS_UNROLL
  for (int i = 0; i < 4; ++i) {
    const T a_next = a.x[(i + 1) & 3];
    T edge_sum = 0;
    RS_UNROLL
    for (int j = 0; j < 4; ++j) {
      // Clamping b's edge into the span of a's keeps its direction, and so its sign.
      const T low = lesser(a.x[i], a_next), high = greater(a.x[i], a_next);
      const T from = clamp(b.x[j], low, high), to = clamp(b.x[(j + 1) & 3], low, high);
      const T base = a.y[i] - b.y[j];
      const T gap_from = base + ((from - a.x[i]) * a.slope[i] - (from - b.x[j]) * b.slope[j]);
      const T gap_to = base + ((to - a.x[i]) * a.slope[i] - (to - b.x[j]) * b.slope[j]);
      const T gaps = std::abs(gap_from) + std::abs(gap_to);
      // Edges that cross enclose two triangles instead of a trapezoid.
      const T crossing = 2 * lesser(gap_from * gap_to, T(0)) / greater(gaps, T(1e-30));
      const T term = (to - from) * (gaps + crossing);
      edge_sum += to != from ? term : T(0);
    }
    sum += a_next > a.x[i] ? -edge_sum : edge_sum;
  }
  const T area = sum / 4;
  // Disjoint outlines cancel only to rounding, which must read as exactly 0.
  const T width = lesser(a.right(), b.right()) - greater(a.left(), b.left());
  const T height = greater(a.bottom(), b.bottom()) - lesser(a.top(), b.top());
  const T noise = 16 * kEpsilon<T> * std::abs(width) * height;
  const T bounded = lesser(area, lesser(a.area, b.area));
  return area > noise ? bounded : T(0);
}

}  // namespace rs
