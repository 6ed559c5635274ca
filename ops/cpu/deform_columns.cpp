// The sampling half of the deformable-alignment convolution. The matrix products are torch's.
#include "../deform_grid.h"
#include "slab.h"

namespace rs {
namespace {

constexpr int kRun = 16;

// The four pixels of a sample, each a vector of channels.
template <class S>
struct Corners {
  const S* __restrict a;
  const S* __restrict b;
  const S* __restrict c;
  const S* __restrict d;

  template <class T>
  RS_INLINE Corners(const S* image, const Taps<T>& taps, int64_t channels)
      : a(image + taps.pixel[0] * channels),
        b(image + taps.pixel[1] * channels),
        c(image + taps.pixel[2] * channels),
        d(image + taps.pixel[3] * channels) {}

  template <class T>
  RS_INLINE T blend(const T (&weight)[4], int64_t i) const {
    return (weight[0] * T(a[i]) + weight[1] * T(b[i])) + (weight[2] * T(c[i]) + weight[3] * T(d[i]));
  }
};

// Sixteen samples side by side, so that their positions are worked out a vector at a time.
template <class T>
struct SampleRun {
  int pixel[4][kRun];
  T weight[4][kRun], by_x[4][kRun], by_y[4][kRun];

  RS_INLINE void set(int lane, const Sample<T>& sample) {
    RS_UNROLL
    for (int k = 0; k < 4; ++k) {
      pixel[k][lane] = sample.taps.pixel[k], weight[k][lane] = sample.taps.weight[k];
      by_x[k][lane] = sample.by_x[k], by_y[k][lane] = sample.by_y[k];
    }
  }

  RS_INLINE Sample<T> operator[](int lane) const {
    Sample<T> sample;
    RS_UNROLL
    for (int k = 0; k < 4; ++k) {
      sample.taps.pixel[k] = pixel[k][lane], sample.taps.weight[k] = weight[k][lane];
      sample.by_x[k] = by_x[k][lane], sample.by_y[k] = by_y[k][lane];
    }
    return sample;
  }
};

// Calls visit(sample's number in the block, start of its image, sample) for the cells [begin, end).
template <class T>
class Sampler {
 public:
  Sampler(const DeformSettings& settings, const T* boxes, const T* offsets)
      : settings_(settings),
        taps_(int(settings.kernel * settings.kernel)),
        boxes_(boxes),
        offsets_(offsets),
        columns_(taps_ + kRun),
        rows_(taps_ + kRun) {
    for (int tap = 0; tap < taps_; ++tap) {
      columns_[tap] = T(tap % settings.kernel - settings.kernel / 2),
      rows_[tap] = T(tap / settings.kernel - settings.kernel / 2);
    }
  }

  template <class Visit>
  RS_INLINE void for_each(int64_t begin, int64_t end, Visit visit) const {
    const int width = int(settings_.width), height = int(settings_.height), taps = taps_;
    const int64_t pixels = settings_.height * settings_.width;
    T moves[2 * kRun] = {};
    for (int64_t local = begin; local < end; ++local) {
      const int64_t cell = settings_.first_cell + local, image = cell / pixels * pixels * settings_.channels;
      const CellGrid<T> grid = CellGrid<T>::of(cell, boxes_, settings_);
      for (int start = 0; start < taps; start += kRun) {
        const int used = std::min(kRun, taps - start);
        if (offsets_) memcpy(moves, offsets_ + 2 * (cell * taps + start), 2 * used * sizeof(T));
        const T *const columns = &columns_[start], *const rows = &rows_[start];
        SampleRun<T> run;
        for (int lane = 0; lane < kRun; ++lane)
          run.set(lane, grid.sample(columns[lane], rows[lane], moves[2 * lane], moves[2 * lane + 1], width,
                                    height));
        for (int lane = 0; lane < used; ++lane) visit(local * taps + start + lane, image, run[lane]);
      }
    }
  }

  template <class Visit>
  void for_all(const Launch& launch, Visit visit) const {
    const int64_t grain = ceil_div(1 << 16, taps_ * settings_.channels);
    in_parallel_vectorised(launch, settings_.cells, grain,
                           [&](int64_t begin, int64_t end) { for_each(begin, end, visit); });
  }

 private:
  const DeformSettings settings_;
  const int taps_;
  const T *const boxes_, *const offsets_;
  std::vector<T> columns_, rows_;
};

// Calls body(lane, channel). Runs of a known length become straight vector code with no set-up,
// which matters when there are only a few of them.
template <class Body>
RS_INLINE void for_each_channel(int64_t begin, int64_t end, Body body) {
#pragma GCC unroll 1
  for (; begin + 2 * kRun <= end; begin += 2 * kRun) {
#pragma omp simd
    for (int lane = 0; lane < 2 * kRun; ++lane) body(lane, begin + lane);
  }
  if (begin + kRun <= end) {
#pragma omp simd
    for (int lane = 0; lane < kRun; ++lane) body(lane, begin + lane);
    begin += kRun;
  }
#pragma GCC unroll 1
  for (int lane = 0; begin + lane < end; ++lane) body(lane, begin + lane);
}

template <class S, class T>
RS_INLINE void gather(const Corners<S> corners, const Taps<T> taps, int64_t channels, S* __restrict out) {
  for_each_channel(0, channels, [=](int, int64_t i) { out[i] = S(corners.blend(taps.weight, i)); });
}

// The number of partial sums is fixed, so the order of additions is the same at every vector width.
template <class S, class T>
RS_INLINE void offset_gradient(const Corners<S> corners, const Sample<T> sample, const S* __restrict upstream,
                               int64_t channels, T* out) {
  T by_y[2 * kRun] = {}, by_x[2 * kRun] = {};
  for_each_channel(0, channels, [&](int lane, int64_t i) {
    by_y[lane] += T(upstream[i]) * corners.blend(sample.by_y, i);
    by_x[lane] += T(upstream[i]) * corners.blend(sample.by_x, i);
  });
  RS_UNROLL
  for (int halvings = 0; halvings < 5; ++halvings) {
    const int half = kRun >> halvings;
#pragma omp simd
    for (int lane = 0; lane < half; ++lane) by_y[lane] += by_y[lane + half], by_x[lane] += by_x[lane + half];
  }
  out[0] = by_y[0], out[1] = by_x[0];
}

// A task owns one image's share of the block, or some channels of it, so it needs no atomics.
template <class S, class T>
void scatter(const Launch& launch, const DeformSettings& settings, const Sampler<T>& sampler,
             const S* by_columns, T* by_map) {
  const int64_t channels = settings.channels, pixels = settings.height * settings.width;
  const int64_t before = settings.first_cell % pixels, images = ceil_div(before + settings.cells, pixels);
  const int64_t share = ceil_div(ceil_div(channels, launch.threads), kRun) * kRun,
                shares = ceil_div(channels, share);
  in_parallel_vectorised(launch, images * shares, 1, [&](int64_t task, int64_t) {
    const int64_t first_cell = task / shares * pixels - before, begin = task % shares * share,
                  end = std::min(channels, begin + share);
    sampler.for_each(std::max<int64_t>(first_cell, 0), std::min(first_cell + pixels, settings.cells),
                     [=](int64_t number, int64_t image, const Sample<T>& sample) {
                       const S* __restrict const upstream = by_columns + number * channels;
                       RS_UNROLL
                       for (int k = 0; k < 4; ++k) {
                         const T weight = sample.taps.weight[k];
                         T* __restrict const pixel = by_map + image + sample.taps.pixel[k] * channels;
                         for_each_channel(begin, end,
                                          [=](int, int64_t i) { pixel[i] += weight * T(upstream[i]); });
                       }
                     });
  });
}

}  // namespace

RS_KERNEL rs_cpu_deform_columns(const Launch* launch, int64_t dtype, const DeformSettings* settings,
                                const void* map, const void* boxes, const void* offsets, void* columns) {
  return reporting_failure([&] {
    with_feature_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      using T = typename Accumulator<S>::type;
      const int64_t channels = settings->channels;
      Sampler<T>(*settings, (const T*)boxes, (const T*)offsets)
          .for_all(*launch, [=](int64_t number, int64_t image, const Sample<T>& sample) {
            gather(Corners<S>((const S*)map + image, sample.taps, channels), sample.taps, channels,
                   (S*)columns + number * channels);
          });
    });
  });
}

// On entry `columns` holds the columns' gradient. On return it holds the samples, which the weight's
// gradient needs. The map's gradient is added to `by_map`. `by_offsets` is null when `offsets` is.
RS_KERNEL rs_cpu_deform_columns_backward(const Launch* launch, int64_t dtype, const DeformSettings* settings,
                                         const void* map, const void* boxes, const void* offsets,
                                         void* columns, void* by_map, void* by_offsets) {
  return reporting_failure([&] {
    with_feature_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      using T = typename Accumulator<S>::type;
      const int64_t channels = settings->channels, taps = settings->kernel * settings->kernel,
                    first = settings->first_cell * taps;
      const Sampler<T> sampler(*settings, (const T*)boxes, (const T*)offsets);
      scatter(*launch, *settings, sampler, (const S*)columns, (T*)by_map);
      sampler.for_all(*launch, [=](int64_t number, int64_t image, const Sample<T>& sample) {
        const Corners<S> corners((const S*)map + image, sample.taps, channels);
        S* const column = (S*)columns + number * channels;
        if (by_offsets)
          offset_gradient(corners, sample, column, channels, (T*)by_offsets + 2 * (first + number));
        gather(corners, sample.taps, channels, column);
      });
    });
  });
}

}  // namespace rs
