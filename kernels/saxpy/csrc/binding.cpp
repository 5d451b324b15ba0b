#include <ATen/core/Tensor.h>
#include <Python.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

cudaError_t launch_saxpy(float a, const float* x, float* y, int64_t size, cudaStream_t stream);

static at::Tensor saxpy(double a, const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.sizes() == y.sizes() && x.device() == y.device(), "x and y must have one shape and one device");
  const c10::cuda::CUDAGuard guard(x.device());
  const at::Tensor in = x.contiguous();
  at::Tensor out = y.clone(at::MemoryFormat::Contiguous);
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  C10_CUDA_CHECK(launch_saxpy(a, in.data_ptr<float>(), out.data_ptr<float>(), in.numel(), stream));
  return out;
}

TORCH_LIBRARY(saxpy, m) { m.def("saxpy(float a, Tensor x, Tensor y) -> Tensor"); }

TORCH_LIBRARY_IMPL(saxpy, CUDA, m) { m.impl("saxpy", &saxpy); }

// The module is empty. It exists so that Python can import the library.
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
