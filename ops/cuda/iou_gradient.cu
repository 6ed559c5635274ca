#include "../iou_gradient.h"

#include "runtime.h"

namespace rs {
namespace {

// This always runs in float64. Nearly parallel edges, the usual case in a loss, need the precision,
// and a few thousand pairs cost little.
template <class S>
__global__ void differentiate(const S* first, const S* second, const S* upstream, int64_t count, S* by_first,
                              S* by_second) {
  const int64_t i = thread_in_grid();
  if (i < count)
    iou_gradient<double>(first + 5 * i, second + 5 * i, upstream[i], by_first + 5 * i, by_second + 5 * i);
}

}  // namespace

RS_KERNEL rs_cuda_iou_gradient(const Launch* launch, int64_t dtype, const void* first, const void* second,
                               const void* upstream, int64_t count, void* by_first, void* by_second) {
  return on_device(*launch, [&] {
    with_coordinate_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      enqueue(*launch, differentiate<S>, ceil_div(count, 64), 64, (const S*)first, (const S*)second,
              (const S*)upstream, count, (S*)by_first, (S*)by_second);
    });
  });
}

}  // namespace rs
