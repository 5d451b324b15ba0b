#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "registration.h"

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

const char* launch_gemm(const void* a, const void* b, float* out, int m, int n, int k, void* stream);

static Tensor gemm(Tensor a, Tensor b) {
  for (const Tensor& matrix : {a, b}) {
    STD_TORCH_CHECK(matrix.is_cuda() && matrix.get_device_index() == a.get_device_index(), "expected one CUDA device");
    STD_TORCH_CHECK(matrix.dim() == 2 && matrix.is_contiguous() && matrix.scalar_type() == ScalarType::Half,
                    "expected a contiguous float16 matrix");
    STD_TORCH_CHECK(matrix.numel() > 0 && matrix.numel() <= INT32_MAX && matrix.size(1) == a.size(1), "unsupported shape");
  }
  const torch::stable::accelerator::DeviceGuard guard(a.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(a.get_device_index(), &stream));
  Tensor out = torch::stable::new_empty(a, {a.size(0), b.size(0)}, ScalarType::Float);
  const char* error = launch_gemm(a.data_ptr(), b.data_ptr(), static_cast<float*>(out.data_ptr()), a.size(0), b.size(0), a.size(1), stream);
  STD_TORCH_CHECK(error == nullptr, error);
  return out;
}

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) { m.def("gemm(Tensor a, Tensor b) -> Tensor"); }

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { m.impl("gemm", TORCH_BOX(&gemm)); }

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
