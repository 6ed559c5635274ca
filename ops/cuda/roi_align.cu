#include "../roi_grid.h"
#include "runtime.h"

namespace rs {
namespace {

// A thread takes this many channels of one bin, so that each position is worked out once for all.
constexpr int kChannelsPerThread = 4;

// In the backward pass, `map` is the zeroed gradient in the accumulator's type.
template <bool kBackward, class Map, class Pooled, class T>
__global__ void roi_align(RoiAlignSettings settings, int blocks_per_roi, Map* map, const T* rois,
                          Pooled* pooled) {
  __shared__ RoiGrid<T> grid;
  const int64_t roi = blockIdx.x / blocks_per_roi;
  if (threadIdx.x == 0) grid = RoiGrid<T>::from_row(rois + 6 * roi, settings);
  __syncthreads();

  const int channels = int(settings.channels), bins_across = int(settings.bins_across),
            bins = int(settings.bins_down) * bins_across;
  const int lanes = int(ceil_div(channels, kChannelsPerThread));
  const int job = blockIdx.x % blocks_per_roi * blockDim.x + threadIdx.x;
  if (job >= lanes * bins) return;
  // Neighbouring threads read neighbouring memory in either layout.
  const int lane = settings.map_channels_last ? job % lanes : job / bins;
  const int bin = settings.map_channels_last ? job / lanes : job % bins;
  const int64_t pixels = settings.height * settings.width;
  const int64_t pixel_step = settings.map_channels_last ? channels : 1,
                channel_step = settings.map_channels_last ? 1 : pixels;
  Map* const image = map + greater(grid.image, 0) * pixels * channels;
  Pooled* const result =
      pooled + roi * bins * channels + (settings.pooled_channels_last ? bin * channels : bin);
  const int result_step = settings.pooled_channels_last ? 1 : bins;

  T value[kChannelsPerThread];
  RS_UNROLL
  for (int i = 0; i < kChannelsPerThread; ++i) {
    const int channel = lane + i * lanes;
    value[i] = kBackward && channel < channels ? T(result[channel * result_step]) * grid.sample_weight : T(0);
  }
  const int top = bin / bins_across * grid.down.per_bin, left = bin % bins_across * grid.across.per_bin;
  const int bottom = lesser(top + grid.down.per_bin, grid.down.end),
            right = lesser(left + grid.across.per_bin, grid.across.end);
  for (int row = greater(top, grid.down.first); row < bottom; ++row) {
    for (int column = greater(left, grid.across.first); column < right; ++column) {
      const Taps<T> taps = grid.taps(column, row, int(settings.width), int(settings.height));
      RS_UNROLL
      for (int i = 0; i < kChannelsPerThread; ++i) {
        const int channel = lane + i * lanes;
        if (channel >= channels) continue;
        RS_UNROLL
        for (int k = 0; k < 4; ++k) {
          Map* const pixel = image + taps.pixel[k] * pixel_step + channel * channel_step;
          if constexpr (!kBackward)
            value[i] += taps.weight[k] * T(*pixel);
          else if (taps.weight[k] != 0)
            atomicAdd(pixel, taps.weight[k] * value[i]);
        }
      }
    }
  }
  if constexpr (!kBackward) {
    RS_UNROLL
    for (int i = 0; i < kChannelsPerThread; ++i) {
      const int channel = lane + i * lanes;
      if (channel < channels) result[channel * result_step] = Pooled(value[i] * grid.sample_weight);
    }
  }
}

template <bool kBackward, class Map, class Pooled, class T>
void start(const Launch& launch, const RoiAlignSettings& settings, Map* map, const T* rois, Pooled* pooled) {
  const int blocks_per_roi = int(ceil_div(
      ceil_div(settings.channels, kChannelsPerThread) * settings.bins_down * settings.bins_across, kBlock));
  enqueue(launch, roi_align<kBackward, Map, Pooled, T>, settings.rois * blocks_per_roi, kBlock, settings,
          blocks_per_roi, map, rois, pooled);
}

}  // namespace

RS_KERNEL rs_cuda_roi_align(const Launch* launch, int64_t dtype, const RoiAlignSettings* settings,
                            const void* map, const void* rois, void* pooled) {
  return on_device(*launch, [&] {
    with_device_feature_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      start<false>(*launch, *settings, (const S*)map, (const typename Accumulator<S>::type*)rois, (S*)pooled);
    });
  });
}

RS_KERNEL rs_cuda_roi_align_backward(const Launch* launch, int64_t dtype, const RoiAlignSettings* settings,
                                     void* map, const void* rois, const void* pooled) {
  return on_device(*launch, [&] {
    with_device_feature_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      using T = typename Accumulator<S>::type;
      start<true>(*launch, *settings, (T*)map, (const T*)rois, (const S*)pooled);
    });
  });
}

}  // namespace rs
