from math import inf, nan

import numpy as np

import evenflow as torch


def test_float32_power_is_the_float64_one_rounded(device):
    special = [0.0, 1.0, 0.5, 2.0, 3.0, 2.5, 1e-40, 2.0**24 - 1, 1e30, inf, nan]
    values = np.float32([*special, *np.negative(special), *np.random.default_rng(0).uniform(-30, 30, 100)])
    with np.errstate(all="ignore"):
        want = (values[:, None].astype(float) ** values.astype(float)).astype(np.float32)
    x = torch.tensor(values, device=device)
    got = (x[:, None] ** x).cpu().numpy()
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
