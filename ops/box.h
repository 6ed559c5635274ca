// Rotated boxes, and the area that two of them share.
#pragma once

#include "bounds.h"

namespace rs {

// An invalid row is held as all zeros: an empty box, which overlaps nothing.
template <class T>
struct Box {
  using Scalar = T;
  static constexpr int kColumns = 5;
  T x, y, half_w, half_h, cos, sin, area;

  template <class S>
  RS_INLINE static Box from_row(const S* row) {
    const T x = row[0], y = row[1], w = row[2], h = row[3], angle = row[4];
    if (!(w > 0 && h > 0 && is_finite(w * h) && is_finite(x) && is_finite(y) && is_finite(angle))) return {};
    return {x, y, w / 2, h / 2, std::cos(angle), std::sin(angle), w * h};
  }

  RS_INLINE static Box from_fields(const T* field, int step) {
    return {field[0],        field[step],     field[2 * step], field[3 * step],
            field[4 * step], field[5 * step], field[6 * step]};
  }

  RS_INLINE Bounds bounds() const {
    if (!(area > 0)) return Bounds::none();
    const T reach_x = half_w * std::abs(cos) + half_h * std::abs(sin);
    const T reach_y = half_w * std::abs(sin) + half_h * std::abs(cos);
    return Bounds::around(x - reach_x, y - reach_y, x + reach_x, y + reach_y);
  }

  // Whether float32 would lose the short side against the long one.
  RS_INLINE bool thin() const { return greater(half_w, half_h) > 100 * lesser(half_w, half_h); }

  RS_INLINE Box long_side_first() const {
    return half_w >= half_h ? *this : Box{x, y, half_h, half_w, -sin, cos, area};
  }

  // This box in the frame where `frame` is centred and upright. Centres are subtracted before
  // rotating, so distance from the origin costs no precision.
  RS_INLINE Box seen_from(const Box& frame) const {
    const T dx = x - frame.x, dy = y - frame.y;
    return {dx * frame.cos + dy * frame.sin,   dy * frame.cos - dx * frame.sin,   half_w, half_h,
            cos * frame.cos + sin * frame.sin, sin * frame.cos - cos * frame.sin, area};
  }
};

// rise / run, or 0 where the edge is so steep that its share of any area is below rounding.
template <class T>
RS_INLINE T safe_slope(T rise, T run) {
  const T slope = rise / run;
  return std::abs(slope) < 1 / (kEpsilon<T> * kEpsilon<T>) ? slope : T(0);
}

// The integral of clamp(x, -a, a) d clamp(y, -b, b) along one edge.
template <class T>
RS_INLINE T clamped_edge_integral(T x0, T y0, T x1, T y1, T x_per_y, T a, T b) {
  const T start_y = clamp(y0, -b, b), end_y = clamp(y1, -b, b);
  const T start_x = x0 + (start_y - y0) * x_per_y, end_x = x1 + (end_y - y1) * x_per_y;
  // The mean of clamp(x) weighs the stretches left of, inside and right of the box. The weights
  // share a sign, so the mean stays within [-a, a] however short the edge is.
  const T start_inside = clamp(start_x, -a, a), end_inside = clamp(end_x, -a, a);
  const T inside = end_inside - start_inside;
  const T left = lesser(end_x, -a) - lesser(start_x, -a);
  const T right = greater(end_x, a) - greater(start_x, a);
  const T length = left + inside + right;
  const T mean = (inside * (start_inside + end_inside) * T(0.5) + a * (right - left)) / length;
  return (end_y - start_y) * (length != 0 ? mean : start_inside);
}

// Clamping the second box's outline into the first traces their intersection, so its area is one
// line integral (Green's theorem) with no cases, no sorting and no local arrays.
template <class T>
RS_INLINE T shared_area(const Box<T>& first, const Box<T>& second) {
  const Box<T> b = second.seen_from(first);
  const T w = first.half_w, h = first.half_h;
  const T ux = b.half_w * b.cos, uy = b.half_w * b.sin, vx = -b.half_h * b.sin, vy = b.half_h * b.cos;
  const T x0 = b.x - (ux + vx), y0 = b.y - (uy + vy), x1 = b.x + (ux - vx), y1 = b.y + (uy - vy);
  const T x2 = b.x + (ux + vx), y2 = b.y + (uy + vy), x3 = b.x - (ux - vx), y3 = b.y - (uy - vy);
  const T along_u = safe_slope(b.cos, b.sin), along_v = safe_slope(-b.sin, b.cos);
  const T area = (clamped_edge_integral(x0, y0, x1, y1, along_u, w, h) +
                  clamped_edge_integral(x2, y2, x3, y3, along_u, w, h)) +
                 (clamped_edge_integral(x1, y1, x2, y2, along_v, w, h) +
                  clamped_edge_integral(x3, y3, x0, y0, along_v, w, h));

  // The integral leaves rounding noise for disjoint boxes; a separating axis makes it exactly 0.
  const T c = std::abs(b.cos), s = std::abs(b.sin);
  const T gap_on_first = greater(std::abs(b.x) - (w + std::abs(ux) + std::abs(vx)),
                                 std::abs(b.y) - (h + std::abs(uy) + std::abs(vy)));
  const T gap_on_second = greater(std::abs(b.x * b.cos + b.y * b.sin) - (b.half_w + w * c + h * s),
                                  std::abs(b.y * b.cos - b.x * b.sin) - (b.half_h + w * s + h * c));
  const T bounded = clamp(area, T(0), lesser(first.area, second.area));
  return greater(gap_on_first, gap_on_second) < 0 ? bounded : T(0);
}

// For LIIoU: the part of `target` that is as long as `proposal` and nearest to it.
// Both must have their long side first.
template <class T>
RS_INLINE Box<T> window_of_target(const Box<T>& proposal, const Box<T>& target) {
  const T half_length = lesser(proposal.half_w, target.half_w);
  const T room = target.half_w - half_length;
  const T along = (proposal.x - target.x) * target.cos + (proposal.y - target.y) * target.sin;
  const T shift = clamp(along, -room, room);
  // Relative to the proposal's centre: adding the shift to a far-off centre would round it.
  return {(target.x - proposal.x) + shift * target.cos,
          (target.y - proposal.y) + shift * target.sin,
          half_length,
          target.half_h,
          target.cos,
          target.sin,
          4 * half_length * target.half_h};
}

}  // namespace rs
