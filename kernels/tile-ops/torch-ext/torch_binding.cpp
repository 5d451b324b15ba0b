#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "launch.h"
#include "registration.h"

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

void check_matrix(const Tensor& tensor, ScalarType type) {
  STD_TORCH_CHECK(tensor.is_cuda() && tensor.dim() == 2 && tensor.is_contiguous(), "expected a contiguous CUDA matrix");
  STD_TORCH_CHECK(tensor.scalar_type() == type, "expected ", type, ", not ", tensor.scalar_type());
}

// Calls a launcher on the device and the current stream of `out`.
template <typename Launch>
Tensor fill(Tensor out, Launch launch) {
  const torch::stable::accelerator::DeviceGuard guard(out.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(out.get_device_index(), &stream));
  if (out.numel() > 0) {
    const cudaError_t status = launch(static_cast<float*>(out.data_ptr()), static_cast<cudaStream_t>(stream));
    STD_TORCH_CHECK(status == cudaSuccess, cudaGetErrorString(status));
  }
  return out;
}

template <auto launch>
Tensor reduce_rows(Tensor input) {
  check_matrix(input, ScalarType::Float);
  return fill(torch::stable::new_empty(input, {input.size(0)}), [&](float* out, cudaStream_t stream) {
    return launch(static_cast<const float*>(input.data_ptr()), out, input.size(0), input.size(1), stream);
  });
}

Tensor matmul(Tensor a, Tensor b) {
  check_matrix(a, ScalarType::Half);
  check_matrix(b, ScalarType::Half);
  STD_TORCH_CHECK(a.size(1) == b.size(1), "the rows of a and b differ in length");
  STD_TORCH_CHECK(a.get_device_index() == b.get_device_index(), "a and b are on different devices");
  return fill(torch::stable::new_empty(a, {a.size(0), b.size(0)}, ScalarType::Float), [&](float* out, cudaStream_t stream) {
    return launch_matmul(a.data_ptr(), b.data_ptr(), out, a.size(0), b.size(0), a.size(1), stream);
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
  m.def("row_sum(Tensor input) -> Tensor");
  m.def("row_absmax(Tensor input) -> Tensor");
  m.def("matmul(Tensor a, Tensor b) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) {
  m.impl("row_sum", TORCH_BOX(&reduce_rows<launch_row_sum>));
  m.impl("matmul", TORCH_BOX(&matmul));
  // The Blackwell section is skipped below its `cuda-minver`, and its launcher with it.
#if CUDART_VERSION >= 12080
  m.impl("row_absmax", TORCH_BOX(&reduce_rows<launch_row_absmax>));
#endif
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
