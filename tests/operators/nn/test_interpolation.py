import numpy as np
import pytest
import torch
from harness import agree, assert_same

import evenflow


def test_antialiasing_to_one_column_keeps_the_rows_apart(device):
    """PyTorch repeats the first row here, so the oracle is its answer for the transposed image."""
    image = np.arange(12.0).reshape(1, 1, 4, 3)
    got = evenflow.nn.functional.interpolate(
        evenflow.tensor(image, device=device), (3, 1), None, "bilinear", antialias=True
    )
    want = torch.nn.functional.interpolate(torch.tensor(image).mT, (1, 3), None, "bilinear", antialias=True)
    assert_same(got, want.mT)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_nan_reaches_only_the_windows_that_hold_it(mode, antialias):
    def program(library, width):
        # Each image has its NaN in another column.
        input = library.ones(9, 1, 1, 9).masked_fill(library.eye(9).bool().view(9, 1, 1, 9), float("nan"))
        result = library.nn.functional.interpolate(input.requires_grad_(), (1, width), mode=mode, antialias=antialias)
        seed = library.ones(9, 1, 1, width).index_fill(3, library.tensor([0, width - 1]), float("nan"))
        return result, library.autograd.grad(result, input, seed)

    for width in (4, 7, 20):
        agree(lambda library, width=width: program(library, width), strides=False)
