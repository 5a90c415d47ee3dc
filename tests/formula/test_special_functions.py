"""The accuracy of the series behind the special functions, on both sides of each switch between them."""

import mpmath
import numpy as np
import pytest

import evenflow
from evenflow import special

SHAPES = [0.01, 0.5, 3, 9.9, 10, 200, 99_999, 100_000]
AROUND_THE_MEAN = [(a, max(a + deviations * a**0.5, a / 50)) for a in SHAPES for deviations in (-6, -0.1, 0, 1.1, 8)]
SIZES = [(x,) for x in (1e-9, -0.7, 8, 19.999, 20, -45, 700)]
CASES = {
    "i0": (SIZES, lambda x: mpmath.besseli(0, x), 1e-14),
    "i1e": (SIZES, lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), 1e-14),
    "zeta": ([(s, q) for s in (1.001, 2, 7.5, 60) for q in (1e-3, 1, 10, 55.5)], mpmath.zeta, 1e-13),
    "gammainc": (AROUND_THE_MEAN, lambda a, x: 1 - upper_gamma(a, x), 1e-11),
    "gammaincc": (AROUND_THE_MEAN, lambda a, x: upper_gamma(a, x), 1e-11),
}


def upper_gamma(a, x):
    return mpmath.gammainc(a, x, regularized=True)


@pytest.mark.parametrize("name", CASES)
def test_relative_error_in_float64(name, device):
    points, exact, bound = CASES[name]
    got = getattr(special, name)(*evenflow.tensor(points, dtype=evenflow.float64, device=device).T)
    with mpmath.workdps(150):
        np.testing.assert_allclose(got.tolist(), [float(exact(*point)) for point in points], rtol=bound)


def test_huge_arguments_take_no_long_loop(device):
    def tensor(*values):
        return evenflow.tensor(values, dtype=evenflow.float64, device=device)

    assert special.zeta(2, tensor(-1e15 - 0.5)).item() == pytest.approx(np.pi**2)
    assert special.gammainc(tensor(1e300, 1e300, 1), tensor(1e300, 1, 1e300)).tolist() == [0.5, 0, 1]
    assert special.chebyshev_polynomial_u(tensor(1, -1), 10**15 + 1).tolist() == [1e15 + 2, -1e15 - 2]
