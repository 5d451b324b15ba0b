#include "launch.h"

// One warp sums one row.
__global__ void row_sum_kernel(const float* in, float* out, int64_t columns) {
  const float* row = in + blockIdx.x * columns;
  float sum = 0.0f;
  for (int64_t column = threadIdx.x; column < columns; column += 32) {
    sum += row[column];
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    sum += __shfl_down_sync(0xffffffff, sum, distance);
  }
  if (threadIdx.x == 0) {
    out[blockIdx.x] = sum;
  }
}

cudaError_t launch_row_sum(const float* in, float* out, int64_t rows, int64_t columns, cudaStream_t stream) {
  row_sum_kernel<<<rows, 32, 0, stream>>>(in, out, columns);
  return cudaGetLastError();
}
