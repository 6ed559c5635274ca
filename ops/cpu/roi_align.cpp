#include "../roi_grid.h"
#include "slab.h"

namespace rs {
namespace {

// Calls visit(bin, taps) for each sample of a RoI. Positions are worked out a vector at a time.
template <class T, class Visit>
RS_INLINE void for_each_sample(const RoiGrid<T> grid, const RoiAlignSettings& settings, Visit visit) {
  constexpr int kBatch = 16;
  const int width = int(settings.width), height = int(settings.height);
  if (grid.across.first >= grid.across.end) return;
  for (int row = grid.down.first; row < grid.down.end; ++row) {
    int bin = row / grid.down.per_bin * int(settings.bins_across) + grid.across.first / grid.across.per_bin;
    int left_in_bin = grid.across.per_bin - grid.across.first % grid.across.per_bin;
    for (int start = grid.across.first; start < grid.across.end; start += kBatch) {
      int pixel[4][kBatch];
      T weight[4][kBatch];
      for (int i = 0; i < kBatch; ++i) {
        const Taps<T> taps = grid.taps(start + i, row, width, height);
        RS_UNROLL
        for (int k = 0; k < 4; ++k)
          pixel[k][i] = taps.pixel[k], weight[k][i] = taps.weight[k] * grid.sample_weight;
      }
      for (int i = 0; i < std::min(kBatch, grid.across.end - start); ++i) {
        visit(bin, Taps<T>{{pixel[0][i], pixel[1][i], pixel[2][i], pixel[3][i]},
                           {weight[0][i], weight[1][i], weight[2][i], weight[3][i]}});
        if (--left_in_bin == 0) ++bin, left_in_bin = grid.across.per_bin;
      }
    }
  }
}

// Each task owns a slab of one image and visits its RoIs in order, so sums do not depend on threads.
template <bool kBackward, class Map, class Pooled, class T>
void roi_align(const Launch& launch, const RoiAlignSettings& settings, Map* map, const T* rois,
               Pooled* pooled) {
  const int64_t pixels = settings.height * settings.width, bins = settings.bins_down * settings.bins_across;
  std::vector<RoiGrid<T>> grids(settings.rois);
  std::vector<std::vector<int64_t>> rois_of(settings.images);
  for (int64_t roi = 0; roi < settings.rois; ++roi) {
    grids[roi] = RoiGrid<T>::from_row(rois + 6 * roi, settings);
    // A RoI that samples nothing still needs its zeros written.
    rois_of[std::max(grids[roi].image, 0)].push_back(roi);
  }
  if constexpr (kBackward)
    prefer_huge_pages(map, settings.images * settings.channels * pixels * sizeof(Map));
  else
    prefer_huge_pages(pooled, settings.rois * settings.channels * bins * sizeof(Pooled));

  ThreadSlabs<T> slabs(launch, pixels + bins);
  const int64_t slabs_per_image = ceil_div(settings.channels, kSlabChannels);
  in_parallel(launch, settings.images * slabs_per_image, 1, [&](int64_t task, int64_t) {
    const int64_t image = task / slabs_per_image, first = task % slabs_per_image * kSlabChannels;
    if (!kBackward && rois_of[image].empty()) return;
    SlabPixel<T>* const slab = slabs.mine();
    SlabPixel<T>* const sums = slab + pixels;
    const ChannelRange<Map> in_map(map, image, first, pixels, settings.channels, settings.map_channels_last);
    vectorised(launch, [&] {
      if constexpr (kBackward)
        memset(slab, 0, pixels * sizeof(*slab));
      else
        in_map.read(slab);
      for (const int64_t roi : rois_of[image]) {
        const ChannelRange<Pooled> in_pooled(pooled, roi, first, bins, settings.channels,
                                             settings.pooled_channels_last);
        if constexpr (kBackward) {
          in_pooled.read(sums);
          for_each_sample(grids[roi], settings, [&](int bin, const Taps<T>& taps) {
            RS_UNROLL
            for (int k = 0; k < 4; ++k) {
#pragma omp simd
              for (int c = 0; c < kSlabChannels; ++c)
                slab[taps.pixel[k]].channel[c] += taps.weight[k] * sums[bin].channel[c];
            }
          });
        } else {
          memset(sums, 0, bins * sizeof(*sums));
          for_each_sample(grids[roi], settings, [&](int bin, const Taps<T>& taps) {
#pragma omp simd
            for (int c = 0; c < kSlabChannels; ++c) {
              sums[bin].channel[c] += (taps.weight[0] * slab[taps.pixel[0]].channel[c] +
                                       taps.weight[1] * slab[taps.pixel[1]].channel[c]) +
                                      (taps.weight[2] * slab[taps.pixel[2]].channel[c] +
                                       taps.weight[3] * slab[taps.pixel[3]].channel[c]);
            }
          });
          in_pooled.write(sums);
        }
      }
      if constexpr (kBackward) in_map.write(slab);
    });
  });
}

}  // namespace

RS_KERNEL rs_cpu_roi_align(const Launch* launch, int64_t dtype, const RoiAlignSettings* settings,
                           const void* map, const void* rois, void* pooled) {
  return reporting_failure([&] {
    with_feature_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      roi_align<false>(*launch, *settings, (const S*)map, (const typename Accumulator<S>::type*)rois,
                       (S*)pooled);
    });
  });
}

RS_KERNEL rs_cpu_roi_align_backward(const Launch* launch, int64_t dtype, const RoiAlignSettings* settings,
                                    void* map, const void* rois, const void* pooled) {
  return reporting_failure([&] {
    with_feature_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      roi_align<true>(*launch, *settings, (S*)map, (const typename Accumulator<S>::type*)rois,
                      (const S*)pooled);
    });
  });
}

}  // namespace rs
