#include "shape_tree.h"

namespace rs {
namespace {

template <class Measure, class S>
void suppress(const Launch& launch, const S* rows, int64_t count, double threshold, bool* keep) {
  const ShapeTree<Measure> tree(launch, rows, count, Measure(kUnion));
  // Empty shapes have no slot: they are kept, and suppress nothing.
  std::vector<int32_t> slot_of(count, -1);
  for (int64_t slot = 0; slot < tree.size(); ++slot) slot_of[tree.row_in(slot)] = int32_t(slot);
  std::vector<uint16_t> undecided(tree.size() / kLanes + 1, 0xffff);
  const auto decide = [&](int64_t slot) { undecided[slot / kLanes] &= ~(1u << slot % kLanes); };

  vectorised(launch, [&] {
    for (int64_t row = 0; row < count; ++row) {
      const int32_t slot = slot_of[row];
      keep[row] = slot < 0 || (undecided[slot / kLanes] >> slot % kLanes & 1);
      if (slot < 0 || !keep[row]) continue;
      decide(slot);
      tree.overlaps(tree.shape_in(slot), [&](int32_t group) { return uint32_t(undecided[group]); },
                    [&](int64_t other, int32_t, double overlap) { if (overlap > threshold) decide(other); });
    }
  });
}

template <class Measure, class S>
void suppress_by_label(const Launch& launch, const S* rows, const int64_t* labels, int64_t count, double threshold, bool* keep) {
  std::vector<int64_t> starts{0};
  for (int64_t row = 1; labels && row < count; ++row) {
    if (labels[row] != labels[row - 1]) starts.push_back(row);
  }
  starts.push_back(count);
  const int64_t runs = starts.size() - 1;
  Launch within_run = launch;
  if (runs > 1) within_run.threads = 1;
  in_parallel(launch, runs, 1, [&](int64_t run, int64_t) {
    const int64_t start = starts[run];
    suppress<Measure>(within_run, rows + start * Measure::Shape::kColumns, starts[run + 1] - start, threshold, keep + start);
  });
}

}  // namespace

// Rows arrive grouped by label, best first within each. `labels` may be null.
RS_KERNEL rs_cpu_nms(const Launch* launch, int64_t dtype, int64_t geometry, const void* rows, const int64_t* labels,
                     int64_t count, double threshold, void* /* workspace */, bool* keep) {
  return reporting_failure([&] {
    with_coordinate_type(dtype, [&](auto stored) {
      const auto* typed = static_cast<const decltype(stored)*>(rows);
      if (geometry == kRotated) suppress_by_label<RotatedOverlap<double>>(*launch, typed, labels, count, threshold, keep);
      else suppress_by_label<QuadOverlap<double>>(*launch, typed, labels, count, threshold, keep);
    });
  });
}

}  // namespace rs
