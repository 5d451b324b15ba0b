#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "registration.h"

at::Tensor silu(const at::Tensor& input);

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("silu(Tensor input) -> Tensor");
#if defined(CUDA_KERNEL)
  m.impl("silu", c10::kCUDA, &silu);
#else
  m.impl("silu", c10::kCPU, &silu);
#endif
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
