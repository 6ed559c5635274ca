// A slab is a copy of a few channels of one image, channels-last and in the accumulator's type.
// Bilinear sampling of it vectorises over the channels, whatever layout and type the tensor has,
// and a thread that owns a slab can add gradients to it without atomics.
#pragma once

#include "runtime.h"

namespace rs {

constexpr int kSlabChannels = 32;

template <class T>
struct alignas(64) SlabPixel {
  T channel[kSlabChannels];
};

// The channels [first, first + used) of one item in a planar or channels-last tensor.
template <class S>
struct ChannelRange {
  S* data;
  int64_t pixels, channels;
  int used;
  bool channels_last;

  ChannelRange(S* tensor, int64_t item, int64_t first, int64_t pixels, int64_t channels, bool channels_last)
      : data(tensor + item * pixels * channels + (channels_last ? first : first * pixels)),
        pixels(pixels),
        channels(channels),
        used(int(std::min<int64_t>(kSlabChannels, channels - first))),
        channels_last(channels_last) {}

  template <class T>
  RS_INLINE void read(SlabPixel<T>* slab) const {
    if (used < kSlabChannels) memset(slab, 0, pixels * sizeof(*slab));
    each(slab, [](T& held, const S& stored) { held = T(stored); });
  }

  template <class T>
  RS_INLINE void write(SlabPixel<T>* slab) const {
    each(slab, [](const T& held, S& stored) { stored = S(held); });
  }

 private:
  template <class T, class Move>
  RS_INLINE void each(SlabPixel<T>* __restrict slab, Move move) const {
    S* __restrict const tensor = data;
    if (channels_last) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        for (int c = 0; c < used; ++c) move(slab[pixel].channel[c], tensor[pixel * channels + c]);
      }
      return;
    }
    // Transposed in runs that stay in the first-level cache.
    constexpr int64_t kRun = 128;
    for (int64_t start = 0; start < pixels; start += kRun) {
      const int64_t end = std::min(pixels, start + kRun);
      for (int c = 0; c < used; ++c) {
        for (int64_t pixel = start; pixel < end; ++pixel)
          move(slab[pixel].channel[c], tensor[c * pixels + pixel]);
      }
    }
  }
};

// One buffer for each thread, made on first use.
template <class T>
class ThreadSlabs {
 public:
  ThreadSlabs(const Launch& launch, int64_t pixels) : pixels_(pixels), slabs_(launch.threads) {}

  SlabPixel<T>* mine() {
    auto& slab = slabs_[thread_number() % slabs_.size()];
    if (!slab) slab = scratch<SlabPixel<T>>(pixels_);
    return slab.get();
  }

 private:
  int64_t pixels_;
  std::vector<std::unique_ptr<SlabPixel<T>[]>> slabs_;
};

template <class Body>
void with_feature_type(int64_t dtype, Body body) {
  if (dtype == kBFloat16)
    body(BFloat16());
  else
    with_coordinate_type(dtype, body);
}

}  // namespace rs
