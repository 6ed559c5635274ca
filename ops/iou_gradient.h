// The gradient of rotated IoU. The derivative of the shared area is the outward velocity of each
// edge, integrated over the part of that edge inside the other box. That is bounded by the edges'
// lengths, so it is finite even for identical, touching and parallel boxes.
#pragma once

#include "box.h"

namespace rs {

// The part of an edge inside a box, as a range of distances from the edge's midpoint.
template <class T>
struct EdgeSpan {
  T low, high, weight;

  // Keep the part where |position + distance * direction| <= half.
  RS_INLINE void clip(T position, T direction, T half, T tolerance) {
    if (std::abs(direction) * (high - low) <= tolerance) {
      // An edge that lies on the other box's edge is half in: the mean of both one-sided
      // derivatives, which makes identical boxes a stationary point.
      const T outside = std::abs(position + direction * (low + high) / 2) - half;
      weight *= outside > tolerance ? T(0) : outside < -tolerance ? T(1) : T(0.5);
      return;
    }
    const T enter = (-half - position) / direction, leave = (half - position) / direction;
    low = greater(low, lesser(enter, leave));
    high = greater(low, lesser(high, greater(enter, leave)));
  }
};

// The derivatives of the shared area by the five parameters of `box`.
template <class T>
RS_INLINE void shared_area_gradient(const Box<T>& box, const Box<T>& other, T* gradient) {
  const Box<T> local = box.seen_from(other);
  const T tolerance = 8 * kEpsilon<T> * (box.half_w + box.half_h + other.half_w + other.half_h);
  T push[2] = {0, 0}, grow[2] = {0, 0}, turn = 0;
  RS_UNROLL
  for (int edge = 0; edge < 4; ++edge) {
    const int axis = edge & 1;
    const T sign = edge < 2 ? 1 : -1;
    const T normal_x = sign * (axis ? -local.sin : local.cos),
            normal_y = sign * (axis ? local.cos : local.sin);
    const T reach = axis ? box.half_h : box.half_w, half_length = axis ? box.half_w : box.half_h;
    EdgeSpan<T> span{-half_length, half_length, 1};
    span.clip(local.x + reach * normal_x, -normal_y, other.half_w, tolerance);
    span.clip(local.y + reach * normal_y, normal_x, other.half_h, tolerance);
    const T length = span.weight * (span.high - span.low);
    push[axis] += sign * length;
    grow[axis] += length / 2;
    turn -= length * (span.low + span.high) / 2;
  }
  gradient[0] = push[0] * box.cos - push[1] * box.sin;
  gradient[1] = push[0] * box.sin + push[1] * box.cos;
  gradient[2] = grow[0];
  gradient[3] = grow[1];
  gradient[4] = turn;
}

template <class T, class S>
RS_INLINE void iou_gradient_by(const Box<T>& box, const Box<T>& other, T shared, T upstream, S* out) {
  T by_shared[5];
  shared_area_gradient(box, other, by_shared);
  const T by_own_area[5] = {0, 0, 2 * box.half_h, 2 * box.half_w, 0};
  const T both = box.area + other.area, joint = both - shared;
  RS_UNROLL
  for (int i = 0; i < 5; ++i) {
    const T derivative = (by_shared[i] * (both / joint) - by_own_area[i] * (shared / joint)) / joint;
    out[i] = shared > 0 ? S(upstream * derivative) : S(0);
  }
}

template <class T, class S>
RS_INLINE void iou_gradient(const S* first_row, const S* second_row, S upstream, S* by_first, S* by_second) {
  const Box<T> first = Box<T>::from_row(first_row), second = Box<T>::from_row(second_row);
  const T shared = shared_area(first, second);
  iou_gradient_by(first, second, shared, T(upstream), by_first);
  iou_gradient_by(second, first, shared, T(upstream), by_second);
}

}  // namespace rs
