// Boosted trees of depth 3 on every window of a uint8 map. A window is rejected as soon as its
// running sum falls too low, which most do within a few dozen trees.
#include "runtime.h"

namespace rs {
namespace {

constexpr int kNodes = 7, kLeaves = 8;

}  // namespace

// `offsets` locate each node's feature, in bytes from the start of the window. Node n's child is
// 2n + 2 above its threshold, and otherwise 2n + 1. A rejected window gets minus infinity.
RS_KERNEL rs_cpu_soft_cascade(const Launch* launch, int64_t /* dtype */, const uint8_t* features,
                              int64_t row_bytes, int64_t cell_bytes, const int64_t* offsets,
                              const uint8_t* thresholds, const float* leaves, int64_t trees, double rejection,
                              int64_t rows, int64_t columns, float* scores) {
  return reporting_failure([&] {
    in_parallel(*launch, rows, 1, [&](int64_t row, int64_t) {
      // The windows are the inner loop, because their memory reads are independent and can overlap.
      std::vector<int32_t> alive(columns);
      for (int64_t column = 0; column < columns; ++column) alive[column] = int32_t(column);
      float* const sums = scores + row * columns;
      std::fill(sums, sums + columns, 0.0f);
      size_t count = columns;
      for (int64_t tree = 0; tree < trees && count; ++tree) {
        const int64_t* const offset = offsets + tree * kNodes;
        const uint8_t* const threshold = thresholds + tree * kNodes;
        size_t kept = 0;
        for (size_t i = 0; i < count; ++i) {
          const int32_t column = alive[i];
          const uint8_t* const window = features + row * row_bytes + column * cell_bytes;
          int node = 0;
          for (int depth = 0; depth < 3; ++depth) node = 2 * node + 1 + (window[offset[node]] > threshold[node]);
          const float sum = sums[column] + leaves[tree * kLeaves + node - kNodes];
          const bool survives = sum >= rejection;
          sums[column] = survives ? sum : -INFINITY;
          alive[kept] = column, kept += survives;
        }
        count = kept;
      }
    });
  });
}

}  // namespace rs
