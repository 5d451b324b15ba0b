// Written as most real kernels are: on torch/all.h, which nvcc parses once for each architecture.
#include <ATen/OpMathType.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/all.h>

template <typename scalar_t>
__global__ void silu_kernel(scalar_t* __restrict__ out, const scalar_t* __restrict__ in, int64_t size) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < size; i += stride) {
    const at::opmath_type<scalar_t> x = in[i];
    out[i] = static_cast<scalar_t>(x / (1 + exp(-x)));
  }
}

at::Tensor silu(const at::Tensor& input) {
  const c10::cuda::CUDAGuard guard(input.device());
  const at::Tensor in = input.contiguous();
  at::Tensor out = at::empty_like(in);
  const int64_t blocks = std::clamp<int64_t>((in.numel() + 255) / 256, 1, 65535);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, in.scalar_type(), "silu", [&] {
    silu_kernel<<<blocks, 256, 0, at::cuda::getCurrentCUDAStream()>>>(out.data_ptr<scalar_t>(), in.data_ptr<scalar_t>(), in.numel());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
