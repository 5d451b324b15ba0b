// CUB's block and device algorithms after torch's headers, launched from a function template.
#include <ATen/cuda/CUDAContext.h>
#include <torch/all.h>

#include <cub/cub.cuh>

template <class T, int Threads>
__global__ void block_sum(const T* in, T* out) {
  using Reduce = cub::BlockReduce<T, Threads>;
  __shared__ typename Reduce::TempStorage storage;
  const T sum = Reduce(storage).Sum(in[threadIdx.x]);
  if (threadIdx.x == 0) *out = sum;
}

template <class T>
void sum_twice(const at::Tensor& in, at::Tensor& out, void* scratch, size_t bytes) {
  block_sum<T, 128><<<1, 128, 0, at::cuda::getCurrentCUDAStream()>>>(in.data_ptr<T>(), out.data_ptr<T>());
  cub::DeviceReduce::Sum(scratch, bytes, in.data_ptr<T>(), out.data_ptr<T>(), 128);
}

void sum(const at::Tensor& in, at::Tensor& out, void* scratch, size_t bytes) { sum_twice<float>(in, out, scratch, bytes); }
