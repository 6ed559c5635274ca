// Just enough of CUDA to run the kernels' own source on a CPU. Blocks run one after another, and
// the threads of a block are coroutines that take turns between barriers. This checks indexing,
// barriers and arithmetic; it says nothing of speed, or of races between blocks.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, blockDim;

using cudaError_t = int;
constexpr cudaError_t cudaSuccess = 0;
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int*) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return ""; }

template <class T>
void atomicAdd(T* at, T value) {
  *at += value;
}
template <class T>
void atomicMax(T* at, T value) {
  *at = std::max(*at, value);
}
template <class T>
void atomicMin(T* at, T value) {
  *at = std::min(*at, value);
}
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline unsigned __float_as_uint(float value) {
  unsigned bits;
  memcpy(&bits, &value, 4);
  return bits;
}
inline long long __double_as_longlong(double value) {
  long long bits;
  memcpy(&bits, &value, 8);
  return bits;
}

struct Coroutine {
  ucontext_t context;
  bool done;
  char stack[32 << 10];
};
inline Coroutine coroutines[1024];
inline ucontext_t scheduler;
inline std::function<void()> kernel_call;

inline void __syncthreads() { swapcontext(&coroutines[threadIdx.x].context, &scheduler); }

inline void emulate_grid(int64_t blocks, int threads, std::function<void()> call) {
  kernel_call = call;
  blockDim.x = threads;
  for (int t = 0; t < threads; ++t) getcontext(&coroutines[t].context);
  for (int64_t block = 0; block < blocks; ++block) {
    blockIdx.x = block;
    for (int t = 0; t < threads; ++t) {
      Coroutine& thread = coroutines[t];
      thread.done = false;
      thread.context.uc_stack = {thread.stack, 0, sizeof(thread.stack)};
      thread.context.uc_link = &scheduler;
      makecontext(&thread.context, [] { kernel_call(), coroutines[threadIdx.x].done = true; }, 0);
    }
    for (int running = threads; running;) {
      for (int turn = 0; turn < threads; ++turn) {
        // Odd blocks run backwards, which exposes a missing barrier in either direction.
        threadIdx.x = block % 2 ? threads - 1 - turn : turn;
        Coroutine& thread = coroutines[threadIdx.x];
        if (thread.done) continue;
        swapcontext(&scheduler, &thread.context);
        running -= thread.done;
      }
    }
  }
}
