"""Row reductions and a matrix product. Where a GPU lacks a kernel's section, torch does the work."""

import torch

from ._ops import ops, runs_on

__all__ = ["matmul", "ops", "row_absmax", "row_sum", "runs_on"]


def row_sum(x: torch.Tensor) -> torch.Tensor:
    """The sum of each row of a float32 matrix."""
    return ops.row_sum(x.contiguous())


def row_absmax(x: torch.Tensor) -> torch.Tensor:
    """The largest magnitude in each row of a float32 matrix."""
    return ops.row_absmax(x.contiguous()) if runs_on("blackwell", x.device) else x.abs().amax(dim=1)


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b.T` of float16 matrices, in float32."""
    return ops.matmul(a.contiguous(), b.contiguous()) if runs_on("hopper", a.device) else a.float() @ b.float().T
