// Where rotated RoIAlign samples.
#pragma once

#include "bilinear.h"

namespace rs {

// Mirrored in rs_plugins/ops/roi_align.py. Maps and results are each planar or channels-last.
struct RoiAlignSettings {
  int64_t images, channels, height, width, rois, bins_down, bins_across;
  int64_t sampling_ratio, aligned, clockwise, map_channels_last, pooled_channels_last;
  double spatial_scale;
};

// The samples along one side of a RoI.
template <class T>
struct SampleAxis {
  T start, step;
  int per_bin, first, end;

  // Only samples within `radius` of `map_centre` can hit the map. Skipping the rest bounds the
  // work by the map's size, however large the RoI is.
  RS_INLINE static SampleAxis over(T length, int bins, int sampling_ratio, T map_centre, T radius) {
    const int per_bin = sampling_ratio > 0 ? sampling_ratio : int(std::ceil(length / T(bins)));
    const T count = T(per_bin * bins);
    if (!(length > 0)) return {0, 0, per_bin, 0, per_bin * bins};
    const T step = length / count, start = (step - length) / 2;
    return {start, step, per_bin, int(clamp((map_centre - radius - start) / step, T(0), count)),
            int(clamp((map_centre + radius - start) / step + 1, T(0), count))};
  }

  RS_INLINE T at(int sample) const { return start + T(sample) * step; }
};

template <class T>
struct RoiGrid {
  // Sample numbers must stay exact in float32. Real RoIs are over a thousand times smaller.
  static constexpr int kLongestSide = 1 << 23;

  int image;  // -1 for a RoI that samples nothing
  T x, y, cos, sin, sample_weight;
  SampleAxis<T> across, down;

  RS_INLINE static RoiGrid from_row(const T* roi, const RoiAlignSettings& settings) {
    const T scale = T(settings.spatial_scale), shift = settings.aligned ? T(0.5) : T(0);
    const T x = roi[1] * scale - shift, y = roi[2] * scale - shift;
    const T angle = settings.clockwise ? roi[5] : -roi[5];
    T w = roi[3] * scale, h = roi[4] * scale;
    RoiGrid grid{};
    grid.image = -1;
    if (!(roi[0] >= 0 && roi[0] < T(settings.images) && is_finite(x + y + angle) && w >= 0 &&
          w <= T(kLongestSide) && h >= 0 && h <= T(kLongestSide)))
      return grid;
    if (!settings.aligned) w = greater(w, T(1)), h = greater(h, T(1));

    grid.image = int(roi[0]), grid.x = x, grid.y = y, grid.cos = std::cos(angle), grid.sin = std::sin(angle);
    const T half_w = T(settings.width) / 2, half_h = T(settings.height) / 2;
    const T dx = half_w - x, dy = half_h - y, radius = std::sqrt(half_w * half_w + half_h * half_h) + 4;
    grid.across = SampleAxis<T>::over(w, int(settings.bins_across), int(settings.sampling_ratio),
                                      dx * grid.cos + dy * grid.sin, radius);
    grid.down = SampleAxis<T>::over(h, int(settings.bins_down), int(settings.sampling_ratio),
                                    dy * grid.cos - dx * grid.sin, radius);
    grid.sample_weight = 1 / greater(T(grid.across.per_bin) * T(grid.down.per_bin), T(1));
    return grid;
  }

  RS_INLINE Taps<T> taps(int column, int row, int width, int height) const {
    const T u = across.at(column), v = down.at(row);
    return taps_with_edge_border(u * cos - v * sin + x, u * sin + v * cos + y, width, height);
  }
};

}  // namespace rs
