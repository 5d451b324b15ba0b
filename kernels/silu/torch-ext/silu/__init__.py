"""The SiLU activation, on the GPU or the CPU."""

import torch

from ._ops import ops

__all__ = ["ops", "silu"]


def silu(x: torch.Tensor) -> torch.Tensor:
    """`x * sigmoid(x)`."""
    return ops.silu(x)
