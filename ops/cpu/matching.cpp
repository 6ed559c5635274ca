#include "../matches.h"
#include "shape_tree.h"

namespace rs {
namespace {

// An atomic maximum or minimum: stores `value` if better(value, current) holds.
template <class V, class Better>
RS_INLINE void improve(V* shared, V value, Better better) {
  V current;
  __atomic_load(shared, &current, __ATOMIC_RELAXED);
  while (better(value, current) &&
         !__atomic_compare_exchange(shared, &current, &value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

template <class Measure, class S>
void match(const Launch& launch, Measure measure, const S* priors, int64_t prior_count, const S* objects,
           int64_t object_count, S min_pos_iou, const Matches<S> out) {
  const ShapeTree<Measure> tree(launch, objects, object_count, measure);
  const auto prior_at = [&](int64_t prior) {
    return Measure::read(priors + prior * Measure::Shape::kColumns);
  };

  in_parallel_vectorised(launch, prior_count, 1024, [&](int64_t begin, int64_t end) {
    for (int64_t prior = begin; prior < end; ++prior) {
      S best = 0;
      int32_t best_object = 0;
      tree.overlaps(prior_at(prior), [&](int32_t object, auto precise) {
        // Rounded first, so that ties fall as they would in the matrix.
        const S overlap = S(precise);
        if (overlap > best || (overlap == best && object < best_object)) best = overlap, best_object = object;
        improve(out.object_overlap + object, overlap, std::greater<S>());
      });
      out.prior_overlap[prior] = best, out.prior_object[prior] = best_object;
    }
  });

  if (min_pos_iou > 1) return;
  in_parallel_vectorised(launch, prior_count, 1024, [&](int64_t begin, int64_t end) {
    for (int64_t prior = begin; prior < end; ++prior) {
      if (out.prior_overlap[prior] < min_pos_iou || out.prior_overlap[prior] == 0) continue;
      tree.overlaps(prior_at(prior), [&](int32_t object, auto precise) {
        if (!claims(S(precise), out.object_overlap[object], min_pos_iou)) return;
        out.assigned_to[prior] = std::max<int64_t>(out.assigned_to[prior], object);
        improve(out.object_prior + object, prior, std::less<int64_t>());
      });
    }
  });
}

}  // namespace

RS_KERNEL rs_cpu_match(const Launch* launch, int64_t dtype, int64_t geometry, int64_t divisor,
                       const void* priors, int64_t prior_count, const void* objects, int64_t object_count,
                       double min_pos_iou, const void* out) {
  return reporting_failure([&] {
    with_measure(dtype, geometry, [&](auto stored, auto tag) {
      using S = decltype(stored);
      match(*launch, typename decltype(tag)::Precise(divisor), (const S*)priors, prior_count,
            (const S*)objects, object_count, S(min_pos_iou), *(const Matches<S>*)out);
    });
  });
}

}  // namespace rs
