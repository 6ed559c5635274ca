#include "scorer.h"

namespace rs {
namespace {

constexpr int kTileRows = 32;

// A thread keeps one column in registers and walks a tile of rows in shared memory, so each
// shape is prepared once a tile and a warp writes one contiguous line.
template <class Score, class S>
__global__ void all_pairs(Score score, const S* first, int64_t rows, const S* second, int64_t columns,
                          S* out) {
  __shared__ typename Score::Entry tile[kTileRows];
  const int64_t tiles_across = ceil_div(columns, blockDim.x);
  const int64_t top = blockIdx.x / tiles_across * kTileRows;
  const int64_t column = blockIdx.x % tiles_across * blockDim.x + threadIdx.x;
  if (threadIdx.x < kTileRows) tile[threadIdx.x] = Score::load(first, top + threadIdx.x, rows);
  __syncthreads();
  if (column >= columns) return;
  const typename Score::Entry mine = Score::load(second, column, columns);
  const int used = int(lesser<int64_t>(kTileRows, rows - top));
  for (int row = 0; row < used; ++row) out[(top + row) * columns + column] = score(tile[row], mine);
}

template <class Score, class S>
__global__ void row_by_row(Score score, const S* first, const S* second, int64_t rows, S* out) {
  const int64_t row = thread_in_grid();
  if (row < rows) out[row] = score(Score::load(first, row, rows), Score::load(second, row, rows));
}

}  // namespace

RS_KERNEL rs_cuda_overlaps(const Launch* launch, int64_t dtype, int64_t geometry, int64_t divisor,
                           int64_t aligned, const void* first, int64_t rows, const void* second,
                           int64_t columns, void* out) {
  return on_device(*launch, [&] {
    with_measure(dtype, geometry, [&](auto stored, auto tag) {
      using S = decltype(stored);
      using Score = Scorer<decltype(tag), S>;
      if (aligned) {
        enqueue(*launch, row_by_row<Score, S>, ceil_div(rows, kBlock), kBlock, Score{divisor},
                (const S*)first, (const S*)second, rows, (S*)out);
        return;
      }
      const int threads = int(clamp<int64_t>(ceil_div(columns, 32) * 32, kTileRows, kBlock));
      enqueue(*launch, all_pairs<Score, S>, ceil_div(rows, kTileRows) * ceil_div(columns, threads), threads,
              Score{divisor}, (const S*)first, rows, (const S*)second, columns, (S*)out);
    });
  });
}

}  // namespace rs
