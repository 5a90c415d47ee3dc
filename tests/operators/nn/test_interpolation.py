import numpy as np
import torch
from harness import assert_same

import evenflow


def test_antialiasing_to_one_column_keeps_the_rows_apart(device):
    """PyTorch repeats the first row here, so the oracle is its answer for the transposed image."""
    image = np.arange(12.0).reshape(1, 1, 4, 3)
    got = evenflow.nn.functional.interpolate(
        evenflow.tensor(image, device=device), (3, 1), None, "bilinear", antialias=True
    )
    want = torch.nn.functional.interpolate(torch.tensor(image).mT, (1, 3), None, "bilinear", antialias=True)
    assert_same(got, want.mT)
