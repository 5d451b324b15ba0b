// A matrix product on Hopper's warpgroup instruction, which needs 9.0a. It is written to be short, not fast.
#include "launch.h"

namespace {

constexpr int kTileM = 64, kTileN = 8, kTileK = 16, kThreads = 128;

// wgmma reads blocks of 8 rows by 8 halves. Here the two blocks along k are 128 bytes apart, and the next 8 rows 256.
__device__ void load_tile(uint16_t* tile, int tile_rows, const uint16_t* matrix, int64_t row0, int64_t rows, int64_t k0,
                          int64_t k) {
  for (int i = threadIdx.x; i < tile_rows * kTileK; i += kThreads) {
    const int row = i / kTileK, column = i % kTileK;
    const bool inside = row0 + row < rows && k0 + column < k;
    tile[row / 8 * 128 + column / 8 * 64 + row % 8 * 8 + column % 8] = inside ? matrix[(row0 + row) * k + k0 + column] : 0;
  }
}

// The tile's address and those two distances, each in units of 16 bytes.
__device__ uint64_t describe(const uint16_t* tile) {
  return (__cvta_generic_to_shared(tile) & 0x3ffff) / 16 | uint64_t{128 / 16} << 16 | uint64_t{256 / 16} << 32;
}

__global__ void matmul_kernel(const uint16_t* a, const uint16_t* b, float* out, int64_t m, int64_t n, int64_t k) {
  __shared__ alignas(128) uint16_t a_tile[kTileM * kTileK];
  __shared__ alignas(128) uint16_t b_tile[kTileN * kTileK];
  const int64_t column_tiles = (n + kTileN - 1) / kTileN;
  const int64_t row0 = blockIdx.x / column_tiles * kTileM, column0 = blockIdx.x % column_tiles * kTileN;
  float sum[4] = {};
  for (int64_t k0 = 0; k0 < k; k0 += kTileK) {
    load_tile(a_tile, kTileM, a, row0, m, k0, k);
    load_tile(b_tile, kTileN, b, column0, n, k0, k);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    asm volatile(
        "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;\n"
        "wgmma.commit_group.sync.aligned;\n"
        "wgmma.wait_group.sync.aligned 0;"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "l"(describe(a_tile)), "l"(describe(b_tile))
        : "memory");
    __syncthreads();
  }
  // Each warp has 16 rows. A lane has two neighbouring columns, in two rows that are 8 apart.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    const int64_t row = row0 + warp * 16 + lane / 4 + i / 2 * 8, column = column0 + lane % 4 * 2 + i % 2;
    if (row < m && column < n) {
      out[row * n + column] = sum[i];
    }
  }
}

}  // namespace

cudaError_t launch_matmul(const void* a, const void* b, float* out, int64_t m, int64_t n, int64_t k, cudaStream_t stream) {
  const int64_t tiles = (m + kTileM - 1) / kTileM * ((n + kTileN - 1) / kTileN);
  matmul_kernel<<<tiles, kThreads, 0, stream>>>(static_cast<const uint16_t*>(a), static_cast<const uint16_t*>(b), out, m, n, k);
  return cudaGetLastError();
}
