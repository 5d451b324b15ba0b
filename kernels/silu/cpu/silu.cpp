#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>

#include <cmath>

at::Tensor silu(const at::Tensor& input) {
  const at::Tensor in = input.contiguous();
  at::Tensor out = at::empty_like(in);
  const auto apply = [size = in.numel()](auto* to, const auto* from) {
    using scalar_t = std::remove_pointer_t<decltype(to)>;
#pragma omp parallel for if (size > 32768)
    for (int64_t i = 0; i < size; ++i) {
      const at::opmath_type<scalar_t> x = from[i];
      to[i] = static_cast<scalar_t>(x / (1 + std::exp(-x)));
    }
  };
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, in.scalar_type(), "silu",
                                  [&] { apply(out.data_ptr<scalar_t>(), in.data_ptr<scalar_t>()); });
  return out;
}
