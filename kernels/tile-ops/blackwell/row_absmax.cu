#include "launch.h"

// One warp reduces one row. A warp-wide `redux` of floats exists only in the 10.x family, with `a` or `f`.
__global__ void row_absmax_kernel(const float* in, float* out, int64_t columns) {
  const float* row = in + blockIdx.x * columns;
  float own = 0.0f;
  for (int64_t column = threadIdx.x; column < columns; column += 32) {
    own = fmaxf(own, fabsf(row[column]));
  }
  float largest;
  asm volatile("redux.sync.max.f32 %0, %1, 0xffffffff;" : "=f"(largest) : "f"(own));
  if (threadIdx.x == 0) {
    out[blockIdx.x] = largest;
  }
}

cudaError_t launch_row_absmax(const float* in, float* out, int64_t rows, int64_t columns, cudaStream_t stream) {
  row_absmax_kernel<<<rows, 32, 0, stream>>>(in, out, columns);
  return cudaGetLastError();
}
