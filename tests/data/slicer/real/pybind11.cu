// A kernel and its pybind11 binding in one file.
#undef Py_LIMITED_API
#include <torch/extension.h>

template <class T>
__global__ void twice(T* values) {
  values[threadIdx.x] *= T(2);
}

PYBIND11_MODULE(twice_module, module) {
  module.def("twice", [](at::Tensor values) {
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(values.scalar_type(), "twice", [&] { twice<<<1, 32>>>(values.data_ptr<scalar_t>()); });
  });
}
