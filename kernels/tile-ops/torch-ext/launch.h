// The kernels' launchers. They read no torch header, so each compiles once per toolkit, in seconds.
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

// out[r] is the sum of row r.
cudaError_t launch_row_sum(const float* in, float* out, int64_t rows, int64_t columns, cudaStream_t stream);

// out[r] is the largest magnitude in row r.
cudaError_t launch_row_absmax(const float* in, float* out, int64_t rows, int64_t columns, cudaStream_t stream);

// out[m, n] = a[m, k] times the transpose of b[n, k], with a and b in half precision.
cudaError_t launch_matmul(const void* a, const void* b, float* out, int64_t m, int64_t n, int64_t k, cudaStream_t stream);
