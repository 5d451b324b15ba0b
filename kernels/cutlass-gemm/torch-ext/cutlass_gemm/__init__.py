"""A matrix product from CUTLASS."""

import torch

from ._ops import ops

__all__ = ["gemm", "ops"]


def gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b.T` of float16 matrices, in float32. The length of a row must be a multiple of 8, and b's rows of 4."""
    return ops.gemm(a.contiguous(), b.contiguous())
