// Thrust launches its kernels from deep inside its own host templates.
#include <torch/all.h>

#include <thrust/device_ptr.h>
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/transform.h>

float sum_of_squares(at::Tensor& values) {
  const thrust::device_ptr<float> first(values.data_ptr<float>());
  const auto last = first + values.numel();
  thrust::transform(thrust::device, first, last, first, [] __device__(float value) -> float { return value * value; });
  return thrust::reduce(thrust::device, first, last);
}
