#include "shape_tree.h"

namespace rs {
namespace {

// Greedy NMS visits rows by score, which is serial and jumps all over memory. So we take a batch of
// the best undecided rows, and first find the rows that each would suppress (its victims), in
// parallel and in the tree's order. The serial pass is then only bookkeeping, with the same result.
template <class Measure>
class Suppression {
 public:
  template <class S>
  Suppression(const Launch& launch, const S* rows, int64_t count, double threshold)
      : launch_(launch),
        threshold_(threshold),
        tree_(launch, rows, count, Measure(kUnion)),
        slot_of_(count, -1),
        undecided_(tree_.size() / kLanes + 1, 0xffff) {
    in_parallel(launch, tree_.size(), 1 << 16, [&](int64_t begin, int64_t end) {
      for (int64_t slot = begin; slot < end; ++slot) slot_of_[tree_.row_in(slot)] = int32_t(slot);
    });
  }

  void run(bool* keep) {
    const int64_t count = slot_of_.size();
    size_t batch_size = kRange;
    for (int64_t row = 0; row < count;) {
      batch_.clear();
      for (; row < count && batch_.size() < batch_size; ++row) {
        // Empty shapes have no slot: they are kept, and suppress nothing.
        keep[row] = slot_of_[row] < 0;
        if (!keep[row] && is_undecided(slot_of_[row]))
          batch_.push_back({int32_t(row), slot_of_[row], nullptr, 0});
      }
      if (batch_.size() > kRange) look_ahead();
      // The look-ahead is wasted on rows that their own batch suppresses, so the batch grows only
      // while most of its rows are kept.
      const bool paid_off = 4 * settle(keep) >= 3 * batch_.size();
      batch_size =
          clamp(paid_off ? 2 * batch_size : batch_size / 2, kRange, std::max(kRange, size_t(count / 8)));
    }
  }

 private:
  static constexpr size_t kRange = 128, kVictimsPerRange = 32 * kRange;

  struct Candidate {
    int32_t row, slot;
    const int32_t* victims;  // null where they were not looked up
    int32_t victim_count;
  };

  RS_INLINE bool is_undecided(int64_t slot) const { return undecided_[slot / kLanes] >> slot % kLanes & 1; }
  RS_INLINE void decide(int64_t slot) { undecided_[slot / kLanes] &= ~(1u << slot % kLanes); }

  template <class Visit>
  RS_INLINE void for_each_victim(const Candidate& candidate, Visit visit) const {
    tree_.overlaps(
        tree_.shape_in(candidate.slot), [&](int32_t group) { return uint32_t(undecided_[group]); },
        [&](int64_t slot, int32_t row, double overlap) {
          if (overlap > threshold_ && row > candidate.row) visit(slot);
        });
  }

  void look_ahead() {
    std::vector<uint64_t> by_slot(batch_.size());
    for (size_t i = 0; i < batch_.size(); ++i) by_slot[i] = uint64_t(batch_[i].slot) << 32 | i;
    std::sort(by_slot.begin(), by_slot.end());
    victims_.resize(std::max<size_t>(victims_.size(), ceil_div(batch_.size(), kRange) * kVictimsPerRange));
    in_parallel_vectorised(launch_, batch_.size(), kRange, [&](int64_t begin, int64_t end) {
      int32_t* const store = victims_.data() + begin / kRange * kVictimsPerRange;
      size_t used = 0;
      // Once its store is full a range stops, which bounds the memory and the waste in a dense crowd.
      for (int64_t i = begin; i < end && used < kVictimsPerRange; ++i) {
        Candidate& candidate = batch_[uint32_t(by_slot[i])];
        const size_t start = used;
        for_each_victim(candidate, [&](int64_t slot) {
          if (used < kVictimsPerRange) store[used++] = int32_t(slot);
        });
        if (used < kVictimsPerRange)
          candidate.victims = store + start, candidate.victim_count = int32_t(used - start);
      }
    });
  }

  size_t settle(bool* keep) {
    size_t kept = 0;
    vectorised(launch_, [&] {
      for (const Candidate& candidate : batch_) {
        if (!is_undecided(candidate.slot)) continue;
        keep[candidate.row] = true, ++kept;
        decide(candidate.slot);
        if (!candidate.victims) for_each_victim(candidate, [&](int64_t slot) { decide(slot); });
        for (int32_t i = 0; i < candidate.victim_count; ++i) decide(candidate.victims[i]);
      }
    });
    return kept;
  }

  const Launch launch_;
  const double threshold_;
  const ShapeTree<Measure> tree_;
  std::vector<int32_t> slot_of_, victims_;
  std::vector<uint16_t> undecided_;
  std::vector<Candidate> batch_;
};

template <class Measure, class S>
void suppress_by_label(const Launch& launch, const S* rows, const int64_t* labels, int64_t count,
                       double threshold, bool* keep) {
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
    Suppression<Measure>(within_run, rows + start * Measure::Shape::kColumns, starts[run + 1] - start,
                         threshold)
        .run(keep + start);
  });
}

}  // namespace

// Rows arrive grouped by label, best first within each. `labels` may be null.
RS_KERNEL rs_cpu_nms(const Launch* launch, int64_t dtype, int64_t geometry, const void* rows,
                     const int64_t* labels, int64_t count, double threshold, void* /* workspace */,
                     bool* keep) {
  return reporting_failure([&] {
    with_coordinate_type(dtype, [&](auto stored) {
      const auto* typed = static_cast<const decltype(stored)*>(rows);
      if (geometry == kRotated)
        suppress_by_label<RotatedOverlap<double>>(*launch, typed, labels, count, threshold, keep);
      else
        suppress_by_label<QuadOverlap<double>>(*launch, typed, labels, count, threshold, keep);
    });
  });
}

}  // namespace rs
