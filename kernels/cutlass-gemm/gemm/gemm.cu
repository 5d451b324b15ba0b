// out[m, n] = a[m, k] times the transpose of b[n, k], from half precision into float, on Ampere's tensor cores.
#include <cutlass/gemm/device/gemm.h>

using Half = cutlass::half_t;
using Gemm = cutlass::gemm::device::Gemm<Half, cutlass::layout::RowMajor, Half, cutlass::layout::ColumnMajor, float,
                                         cutlass::layout::RowMajor, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
                                         cutlass::gemm::GemmShape<128, 128, 32>, cutlass::gemm::GemmShape<64, 64, 32>>;

// Returns what went wrong, or null.
const char* launch_gemm(const void* a, const void* b, float* out, int m, int n, int k, void* stream) {
  const Gemm::Arguments arguments({m, n, k}, {static_cast<const Half*>(a), k}, {static_cast<const Half*>(b), k}, {out, n},
                                  {out, n}, {1.0f, 0.0f});
  cutlass::Status status = Gemm::can_implement(arguments);
  if (status == cutlass::Status::kSuccess) {
    status = Gemm()(arguments, nullptr, static_cast<cudaStream_t>(stream));
  }
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}
