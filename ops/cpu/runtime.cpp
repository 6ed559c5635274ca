#include "runtime.h"

RS_KERNEL rs_widest_vector(int64_t* bits) {
  *bits = 128;
#ifdef __x86_64__
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))) return nullptr;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  *bits = avx512 ? 512 : 256;
#endif
  return nullptr;
}

RS_KERNEL rs_has_bfloat16(int64_t* answer) {
  *answer = 0;
#ifdef __x86_64__
  *answer = __builtin_cpu_supports("avx512bf16") != 0;
#endif
  return nullptr;
}

RS_KERNEL rs_default_threads(int64_t* threads) {
  *threads = 1;
#ifdef _OPENMP
  *threads = omp_get_max_threads();
#endif
  return nullptr;
}
