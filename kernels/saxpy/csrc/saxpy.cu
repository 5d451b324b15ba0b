#include <stdint.h>

__global__ void saxpy_kernel(float a, const float* x, float* y, int64_t size) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < size) y[i] += a * x[i];
}

cudaError_t launch_saxpy(float a, const float* x, float* y, int64_t size, cudaStream_t stream) {
  saxpy_kernel<<<size / 256 + 1, 256, 0, stream>>>(a, x, y, size);
  return cudaGetLastError();
}
