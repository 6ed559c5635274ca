// Launching on the caller's stream. Nothing here allocates or waits for the device.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "../common.h"

namespace rs {

constexpr int kBlock = 256;

// Grids are one-dimensional: the other two dimensions stop at 65,535 blocks.
template <class... Parameters, class... Arguments>
void enqueue(const Launch& launch, void (*kernel)(Parameters...), int64_t blocks, int threads,
             Arguments... arguments) {
  if (blocks == 0) return;
#ifdef __CUDACC__
  kernel<<<unsigned(blocks), threads, 0, static_cast<cudaStream_t>(launch.stream)>>>(arguments...);
#else
  // The tests compile these kernels for the host, and supply this function.
  emulate_grid(blocks, threads, [&] { kernel(arguments...); });
#endif
}

template <class Body>
const char* on_device(const Launch& launch, Body body) {
  int before = 0;
  cudaError_t status = cudaGetDevice(&before);
  if (status == cudaSuccess) status = cudaSetDevice(int(launch.device));
  if (status == cudaSuccess) {
    body();
    status = cudaGetLastError();
    if (before != launch.device) cudaSetDevice(before);
  }
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

__device__ inline int64_t thread_in_grid() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

template <class Body>
void with_device_feature_type(int64_t dtype, Body body) {
  if (dtype == kBFloat16)
    body(BFloat16());
  else if (dtype == kFloat16)
    body(__half());
  else
    with_coordinate_type(dtype, body);
}

}  // namespace rs
