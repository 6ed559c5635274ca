#include "../matches.h"
#include "scorer.h"

namespace rs {
namespace {

// Non-negative floats have the same order as their bit patterns, so an integer atomicMax works.
__device__ inline void raise_to(float* shared, float value) {
  atomicMax((unsigned*)shared, __float_as_uint(value));
}
__device__ inline void raise_to(double* shared, double value) {
  atomicMax((unsigned long long*)shared, (unsigned long long)__double_as_longlong(value));
}

// A thread keeps one prior in registers; the objects pass through shared memory. The first pass
// finds the highest overlaps and the second, with those known, the claims. Both are this one
// kernel, so that both compute the same bits.
template <class Score, class S>
__global__ void match(Score score, const S* priors, int64_t prior_count, const S* objects,
                      int64_t object_count, bool claiming, S min_pos_iou, Matches<S> out) {
  __shared__ typename Score::Entry tile[kBlock];
  const int64_t prior = thread_in_grid();
  const bool active = prior < prior_count && (!claiming || out.prior_overlap[prior] >= min_pos_iou);
  const typename Score::Entry mine = Score::load(priors, prior, active ? prior_count : 0);
  S best = 0;
  int64_t best_object = 0;
  for (int64_t start = 0; start < object_count; start += kBlock) {
    __syncthreads();
    tile[threadIdx.x] = Score::load(objects, start + threadIdx.x, object_count);
    __syncthreads();
    const int used = active ? int(lesser<int64_t>(kBlock, object_count - start)) : 0;
    for (int i = 0; i < used; ++i) {
      const S overlap = score(mine, tile[i]);
      if (!(overlap > 0)) continue;
      const int64_t object = start + i;
      if (!claiming) {
        if (overlap > best) best = overlap, best_object = object;
        if (overlap > out.object_overlap[object]) raise_to(out.object_overlap + object, overlap);
      } else if (claims(overlap, out.object_overlap[object], min_pos_iou)) {
        out.assigned_to[prior] = object;
        atomicMin((unsigned long long*)out.object_prior + object, (unsigned long long)prior);
      }
    }
  }
  if (active && !claiming) out.prior_overlap[prior] = best, out.prior_object[prior] = best_object;
}

}  // namespace

RS_KERNEL rs_cuda_match(const Launch* launch, int64_t dtype, int64_t geometry, int64_t divisor,
                        const void* priors, int64_t prior_count, const void* objects, int64_t object_count,
                        double min_pos_iou, const void* out) {
  return on_device(*launch, [&] {
    with_measure(dtype, geometry, [&](auto stored, auto tag) {
      using S = decltype(stored);
      using Score = Scorer<decltype(tag), S>;
      for (int pass = 0; pass < (min_pos_iou > 1 ? 1 : 2); ++pass) {
        enqueue(*launch, match<Score, S>, ceil_div(prior_count, kBlock), kBlock, Score{divisor},
                (const S*)priors, prior_count, (const S*)objects, object_count, pass == 1, S(min_pos_iou),
                *(const Matches<S>*)out);
      }
    });
  });
}

}  // namespace rs
