// Threads, vector width and large buffers on the CPU.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "../common.h"

namespace rs {

// The body is inlined into a copy of this function for each width, so one binary serves every
// processor. Lanes never mix and nothing is fused or reordered, so all copies give the same bits.
#ifdef __x86_64__
template <class Body>
__attribute__((flatten, noinline,
               target("avx512f,avx512dq,avx512bw,avx512vl,bmi,bmi2"))) void at_512_bits(Body& body) {
  body();
}
template <class Body>
__attribute__((flatten, noinline, target("avx2,bmi,bmi2"))) void at_256_bits(Body& body) {
  body();
}
#endif
template <class Body>
__attribute__((flatten, noinline)) void at_128_bits(Body& body) {
  body();
}

template <class Body>
void vectorised(const Launch& launch, Body body) {
#ifdef __x86_64__
  if (launch.vector_bits == 512) return at_512_bits(body);
  if (launch.vector_bits == 256) return at_256_bits(body);
#endif
  at_128_bits(body);
}

inline int thread_number() {
#ifdef _OPENMP
  return omp_get_thread_num();
#else
  return 0;
#endif
}

// Calls body(begin, end) on ranges of `grain` items. A single range stays on the calling thread.
template <class Body>
void in_parallel(const Launch& launch, int64_t count, int64_t grain, Body body) {
  const int64_t ranges = ceil_div(count, grain);
  if (ranges <= 1 || launch.threads <= 1) {
    for (int64_t begin = 0; begin < count; begin += grain) body(begin, std::min(count, begin + grain));
    return;
  }
  // An exception may not leave an OpenMP region.
  std::atomic<bool> out_of_memory{false};
#pragma omp parallel for schedule(dynamic) num_threads(launch.threads)
  for (int64_t range = 0; range < ranges; ++range) {
    try {
      body(range * grain, std::min(count, (range + 1) * grain));
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  }
  if (out_of_memory) throw std::bad_alloc();
}

template <class Body>
void in_parallel_vectorised(const Launch& launch, int64_t count, int64_t grain, Body body) {
  in_parallel(launch, count, grain,
              [&](int64_t begin, int64_t end) { vectorised(launch, [&] { body(begin, end); }); });
}

// Page faults on fresh memory, 4 kB at a time, would cost more than most of these kernels do.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (uintptr_t(data) + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (uintptr_t(data) + bytes) & ~(kHugePage - 1);
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Unlike a vector this is not zeroed, so its page faults are spread over the threads that fill it.
template <class T>
std::unique_ptr<T[]> scratch(int64_t count) {
  std::unique_ptr<T[]> buffer(new T[count]);
  prefer_huge_pages(buffer.get(), count * sizeof(T));
  return buffer;
}

template <class Body>
const char* reporting_failure(Body body) {
  try {
    body();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return "out of memory";
  }
}

}  // namespace rs
