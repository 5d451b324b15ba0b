"""An extension with an ordinary `setup.py`, and nothing of cukiln's."""

import torch

from . import _C  # noqa: F401  Importing the library registers its op.


def saxpy(a: float, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`a * x + y`, for float32 tensors of one shape on one GPU."""
    return torch.ops.saxpy.saxpy(a, x, y)
