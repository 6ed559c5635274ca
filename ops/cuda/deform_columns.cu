// The sampling half of the deformable-alignment convolution. The matrix products are torch's.
#include "../deform_grid.h"
#include "runtime.h"

namespace rs {
namespace {

constexpr int kWarp = 32, kSamplesPerBlock = 32;

// A block works out its samples' positions once. Each warp then takes a sample at a time, with its
// lanes along the channels, so that every read, write and atomic addition is contiguous.
template <bool kBackward, class S, class T>
__global__ void deform_columns(DeformSettings settings, const S* map, const T* boxes, const T* offsets,
                               S* columns, T* by_map, T* by_offsets) {
  __shared__ Sample<T> samples[kSamplesPerBlock];
  __shared__ int64_t image_of[kSamplesPerBlock];
  // Rows are padded by one, to avoid shared-memory bank conflicts in the final sums.
  __shared__ T partial[kBackward ? 2 * kSamplesPerBlock : 1][kWarp + 1];
  const int64_t taps = settings.kernel * settings.kernel, channels = settings.channels,
                pixels = settings.height * settings.width;
  const int64_t first = int64_t(blockIdx.x) * kSamplesPerBlock;
  const int used = int(lesser<int64_t>(kSamplesPerBlock, settings.cells * taps - first)), me = threadIdx.x,
            lane = me % kWarp;
  if (me < used) {
    const int64_t cell = settings.first_cell + (first + me) / taps;
    const int tap = int((first + me) % taps), kernel = int(settings.kernel);
    const T dy = offsets ? offsets[2 * (cell * taps + tap)] : T(0),
            dx = offsets ? offsets[2 * (cell * taps + tap) + 1] : T(0);
    samples[me] = CellGrid<T>::of(cell, boxes, settings)
                      .sample(T(tap % kernel - kernel / 2), T(tap / kernel - kernel / 2), dy, dx,
                              int(settings.width), int(settings.height));
    image_of[me] = cell / pixels * pixels * channels;
  }
  __syncthreads();

  for (int local = me / kWarp; local < used; local += kBlock / kWarp) {
    const Sample<T> sample = samples[local];
    S* const column = columns + (first + local) * channels;
    T by_y = 0, by_x = 0;
    for (int channel = lane; channel < channels; channel += kWarp) {
      const T upstream = kBackward ? T(column[channel]) : T(0);
      T value = 0;
      RS_UNROLL
      for (int k = 0; k < 4; ++k) {
        const int64_t at = image_of[local] + sample.taps.pixel[k] * channels + channel;
        const T pixel = T(map[at]);
        value += sample.taps.weight[k] * pixel;
        if constexpr (kBackward) {
          by_y += upstream * pixel * sample.by_y[k], by_x += upstream * pixel * sample.by_x[k];
          if (sample.taps.weight[k] != 0) atomicAdd(by_map + at, sample.taps.weight[k] * upstream);
        }
      }
      column[channel] = S(value);
    }
    if constexpr (kBackward) partial[2 * local][lane] = by_y, partial[2 * local + 1][lane] = by_x;
  }

  if constexpr (kBackward) {
    __syncthreads();
    if (!by_offsets || me >= 2 * used) return;
    T sum = 0;
    for (int i = 0; i < kWarp; ++i) sum += partial[me][i];
    by_offsets[2 * (settings.first_cell * taps + first) + me] = sum;
  }
}

template <bool kBackward>
const char* start(const Launch& launch, int64_t dtype, const DeformSettings& settings, const void* map,
                  const void* boxes, const void* offsets, void* columns, void* by_map, void* by_offsets) {
  return on_device(launch, [&] {
    with_device_feature_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      using T = typename Accumulator<S>::type;
      enqueue(launch, deform_columns<kBackward, S, T>,
              ceil_div(settings.cells * settings.kernel * settings.kernel, kSamplesPerBlock), kBlock,
              settings, (const S*)map, (const T*)boxes, (const T*)offsets, (S*)columns, (T*)by_map,
              (T*)by_offsets);
    });
  });
}

}  // namespace

RS_KERNEL rs_cuda_deform_columns(const Launch* launch, int64_t dtype, const DeformSettings* settings,
                                 const void* map, const void* boxes, const void* offsets, void* columns) {
  return start<false>(*launch, dtype, *settings, map, boxes, offsets, columns, nullptr, nullptr);
}

// The arguments are as on the CPU.
RS_KERNEL rs_cuda_deform_columns_backward(const Launch* launch, int64_t dtype, const DeformSettings* settings,
                                          const void* map, const void* boxes, const void* offsets,
                                          void* columns, void* by_map, void* by_offsets) {
  return start<true>(*launch, dtype, *settings, map, boxes, offsets, columns, by_map, by_offsets);
}

}  // namespace rs
