import torch
from saxpy import saxpy


def test_it_agrees_with_torch():
    x, y = torch.randn(2, 1000, device="cuda")
    torch.testing.assert_close(saxpy(2.5, x, y), 2.5 * x + y)
