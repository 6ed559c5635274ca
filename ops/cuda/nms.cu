// Greedy NMS, a chunk of rows at a time: run NMS within the chunk from its bit matrix, then suppress
// every later row that overlaps one that was kept. Memory is fixed, and the host never synchronises.
#include "scorer.h"

namespace rs {
namespace {

constexpr int kWordBits = 64, kWords = 64, kChunk = kWords * kWordBits;
using Word = unsigned long long;

struct Workspace {
  Word covers[kChunk][kWords];
  int kept_rows[kChunk];
  int kept_count;
};
static_assert(sizeof(Workspace) <= 3 << 20, "rs_plugins/ops/nms.py allocates 3 MiB");

template <class S>
struct Problem {
  const S* rows;
  const int64_t* labels;
  int64_t count;
  double threshold;
  bool* keep;
  Workspace* workspace;

  __device__ int64_t label(int64_t row) const { return labels && row < count ? labels[row] : 0; }
};

template <class Score, class S>
__global__ void compare_within_chunk(Problem<S> problem, int64_t start, int words) {
  __shared__ typename Score::Entry tile[kWordBits];
  __shared__ int64_t tile_label[kWordBits];
  const int row_word = blockIdx.x / words, column_word = blockIdx.x % words;
  if (column_word < row_word) return;
  const int64_t column = start + column_word * kWordBits + threadIdx.x;
  tile[threadIdx.x] = Score::load(problem.rows, column, problem.count);
  tile_label[threadIdx.x] = problem.label(column);
  __syncthreads();

  const int local = row_word * kWordBits + threadIdx.x;
  Word covered = 0;
  if (start + local < problem.count && problem.keep[start + local]) {
    const typename Score::Entry mine = Score::load(problem.rows, start + local, problem.count);
    const int64_t label = problem.label(start + local);
    const S rounded = S(problem.threshold);
    for (int i = column_word == row_word ? threadIdx.x + 1 : 0; i < kWordBits; ++i) {
      if (tile_label[i] == label && Score{kUnion}.exceeds(mine, tile[i], problem.threshold, rounded))
        covered |= Word(1) << i;
    }
  }
  problem.workspace->covers[local][column_word] = covered;
}

// One block of kWords threads. Thread t holds word t of the removed set.
__global__ void settle_chunk(bool* keep, int size, Workspace* workspace) {
  __shared__ Word diagonal[kWordBits];
  __shared__ Word kept_in_word;
  const int me = threadIdx.x, words = int(ceil_div(size, kWordBits));
  Word removed = 0;
  for (int bit = 0; bit < kWordBits; ++bit) {
    const int row = me * kWordBits + bit;
    if (row >= size || !keep[row]) removed |= Word(1) << bit;
  }
  int count = 0;
  for (int word = 0; word < words; ++word) {
    const int row = word * kWordBits + me;
    diagonal[me] = workspace->covers[row][word];
    __syncthreads();
    if (me == word) {
      for (int bit = 0; bit < kWordBits; ++bit) {
        if (!(removed >> bit & 1)) removed |= diagonal[bit];
      }
      kept_in_word = ~removed;
    }
    __syncthreads();
    const Word kept = kept_in_word;
    if (row < size) keep[row] = kept >> me & 1;
    if (kept >> me & 1) workspace->kept_rows[count + __popcll(kept & ((Word(1) << me) - 1))] = row;
    count += __popcll(kept);
    if (me > word && me < words) {
      // Unconditional loads do not depend on each other, so their latencies overlap.
      RS_UNROLL
      for (int bit = 0; bit < kWordBits; ++bit)
        removed |= workspace->covers[word * kWordBits + bit][me] & (Word(0) - (kept >> bit & 1));
    }
  }
  if (me == 0) workspace->kept_count = count;
}

// A block compares kBlock later rows with kBlock of the rows that the chunk kept.
template <class Score, class S>
__global__ void strike_later_rows(Problem<S> problem, int64_t start) {
  __shared__ typename Score::Entry tile[kBlock];
  __shared__ int64_t tile_label[kBlock];
  constexpr int kTiles = kChunk / kBlock;
  const int tile_start = blockIdx.x % kTiles * kBlock;
  const int used = lesser(kBlock, problem.workspace->kept_count - tile_start);
  const int64_t first_row = start + kChunk + int64_t(blockIdx.x / kTiles) * kBlock;
  if (used <= 0 || problem.label(first_row) != problem.label(start + kChunk - 1)) return;
  if (int(threadIdx.x) < used) {
    const int64_t kept_row = start + problem.workspace->kept_rows[tile_start + threadIdx.x];
    tile[threadIdx.x] = Score::load(problem.rows, kept_row, problem.count);
    tile_label[threadIdx.x] = problem.label(kept_row);
  }
  __syncthreads();

  const int64_t row = first_row + threadIdx.x;
  if (row >= problem.count || !problem.keep[row]) return;
  const typename Score::Entry mine = Score::load(problem.rows, row, problem.count);
  const int64_t label = problem.label(row);
  const S rounded = S(problem.threshold);
  for (int i = 0; i < used; ++i) {
    if (tile_label[i] == label && Score{kUnion}.exceeds(tile[i], mine, problem.threshold, rounded)) {
      problem.keep[row] = false;
      return;
    }
  }
}

template <class Score, class S>
void suppress(const Launch& launch, const Problem<S>& problem) {
  for (int64_t start = 0; start < problem.count; start += kChunk) {
    const int size = int(lesser<int64_t>(kChunk, problem.count - start)),
              words = int(ceil_div(size, kWordBits));
    enqueue(launch, compare_within_chunk<Score, S>, words * words, kWordBits, problem, start, words);
    enqueue(launch, settle_chunk, 1, kWords, problem.keep + start, size, problem.workspace);
    enqueue(launch, strike_later_rows<Score, S>,
            ceil_div(problem.count - start - size, kBlock) * (kChunk / kBlock), kBlock, problem, start);
  }
}

}  // namespace

// Rows arrive grouped by label, best first within each; `keep` starts all true. `labels` may be null.
RS_KERNEL rs_cuda_nms(const Launch* launch, int64_t dtype, int64_t geometry, const void* rows,
                      const int64_t* labels, int64_t count, double threshold, void* workspace, bool* keep) {
  return on_device(*launch, [&] {
    with_coordinate_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      const Problem<S> problem{(const S*)rows, labels, count, threshold, keep, (Workspace*)workspace};
      if (geometry == kRotated)
        suppress<Scorer<MeasureTag<RotatedOverlap, double>, S>>(*launch, problem);
      else
        suppress<Scorer<MeasureTag<QuadOverlap, double>, S>>(*launch, problem);
    });
  });
}

}  // namespace rs
