#include "shape_tree.h"

namespace rs {
namespace {

template <class Measure, class S>
void all_pairs(const Launch& launch, Measure measure, const S* first, int64_t rows, const S* second,
               int64_t columns, S* out) {
  prefer_huge_pages(out, rows * columns * sizeof(S));
  const ShapeTree<Measure> tree(launch, second, columns, measure);
  in_parallel_vectorised(launch, rows, ceil_div(16384, columns + kLanes), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      S* const line = out + row * columns;
      memset(line, 0, columns * sizeof(S));
      tree.overlaps(Measure::read(first + row * Measure::Shape::kColumns),
                    [&](int32_t column, auto overlap) { line[column] = S(overlap); });
    }
  });
}

template <class Measure, class S>
void row_by_row(const Launch& launch, Measure measure, const S* first, const S* second, int64_t rows,
                S* out) {
  using Shape = typename Measure::Shape;
  in_parallel_vectorised(launch, rows, 64 * kLanes, [&](int64_t begin, int64_t end) {
    for (int64_t start = begin; start < end; start += kLanes) {
      const int used = int(std::min<int64_t>(kLanes, end - start));
      ShapeGroup<Shape> a{}, b{};
      for (int lane = 0; lane < used; ++lane) {
        a.set(lane, Measure::read(first + (start + lane) * Shape::kColumns));
        b.set(lane, Measure::read(second + (start + lane) * Shape::kColumns));
      }
      typename Shape::Scalar overlap[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) overlap[lane] = measure(a[lane], b[lane]);
      for (int lane = 0; lane < used; ++lane) out[start + lane] = S(overlap[lane]);
    }
  });
}

}  // namespace

RS_KERNEL rs_cpu_overlaps(const Launch* launch, int64_t dtype, int64_t geometry, int64_t divisor,
                          int64_t aligned, const void* first, int64_t rows, const void* second,
                          int64_t columns, void* out) {
  return reporting_failure([&] {
    with_measure(dtype, geometry, [&](auto stored, auto tag) {
      using S = decltype(stored);
      const typename decltype(tag)::Precise measure(divisor);
      if (aligned)
        row_by_row(*launch, measure, (const S*)first, (const S*)second, rows, (S*)out);
      else
        all_pairs(*launch, measure, (const S*)first, rows, (const S*)second, columns, (S*)out);
    });
  });
}

}  // namespace rs
