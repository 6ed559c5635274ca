#include "../iou_gradient.h"

#include "runtime.h"

namespace rs {

RS_KERNEL rs_cpu_iou_gradient(const Launch* launch, int64_t dtype, const void* first, const void* second,
                              const void* upstream, int64_t count, void* by_first, void* by_second) {
  return reporting_failure([&] {
    with_coordinate_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      in_parallel(*launch, count, 512, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          iou_gradient<double>((const S*)first + 5 * i, (const S*)second + 5 * i, ((const S*)upstream)[i],
                               (S*)by_first + 5 * i, (S*)by_second + 5 * i);
        }
      });
    });
  });
}

}  // namespace rs
