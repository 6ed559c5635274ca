// What every kernel needs, on the host and on the device.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define RS_INLINE __host__ __device__ __forceinline__
#define RS_UNROLL _Pragma("unroll")
#else
#define RS_INLINE inline __attribute__((always_inline))
#define RS_UNROLL _Pragma("GCC unroll 16")
#endif

// An entry point returns null, or an error message. Its arguments are pointers, int64_t and double
// only, and are declared for ctypes in SIGNATURES in rs_plugins/native.py.
#define RS_KERNEL extern "C" __attribute__((visibility("default"))) const char*

namespace rs {

// Mirrored in rs_plugins/native.py.
struct Launch {
  int64_t threads;
  int64_t vector_bits;
  int64_t device;
  void* stream;
};
enum DType : int64_t { kFloat32, kFloat64, kBFloat16, kFloat16 };

template <class T>
constexpr T kEpsilon = sizeof(T) == 4 ? T(1.1920929e-7) : T(2.220446049250313e-16);

// Written as selects, which compile to one vector instruction; std::fmin does not.
template <class T>
RS_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
RS_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}
template <class T>
RS_INLINE T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}
template <class T>
RS_INLINE bool is_finite(T value) {
  return value - value == 0;
}

RS_INLINE int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  RS_INLINE explicit BFloat16(float value) {
    uint32_t word;
    memcpy(&word, &value, 4);
    const uint32_t nearest_even = (word + 0x7fff + ((word >> 16) & 1)) >> 16;
    bits = uint16_t(value == value ? nearest_even : 0x7fc0);
  }
  RS_INLINE explicit operator float() const {
    const uint32_t word = uint32_t(bits) << 16;
    float value;
    memcpy(&value, &word, 4);
    return value;
  }
};

// The type in which values stored as S are summed.
template <class S>
struct Accumulator {
  using type = float;
};
template <>
struct Accumulator<double> {
  using type = double;
};

template <class Body>
void with_coordinate_type(int64_t dtype, Body body) {
  if (dtype == kFloat64)
    body(double());
  else
    body(float());
}

}  // namespace rs
