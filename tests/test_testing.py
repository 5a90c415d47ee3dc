"""`testing.assert_close` passes and fails where PyTorch's does."""

from math import inf, nan

import numpy as np
import pytest
from harness import agree, both_refuse

import evenflow

CLOSE = {
    "close": lambda t: (t([1.0, inf]), t([1.000001, inf]), {}),
    "halves are given more room": lambda t: (t([1.0]).bfloat16(), t([1.01]).bfloat16(), {}),
    "own tolerances": lambda t: (t([1.0]), t([1.05]), {"rtol": 0.1, "atol": 0}),
    "equal nan": lambda t: (t([nan]), t([nan]), {"equal_nan": True}),
    "any dtype": lambda t: (t([1.0]), t([1]), {"check_dtype": False}),
    "requires grad": lambda t: (t([1.0], requires_grad=True), t([1.0]), {}),
    "numbers": lambda t: (1.0, 1.0 + 1e-9, {}),
    "nested": lambda t: ({"a": [t(1.0), None]}, {"a": (t(1.0), None)}, {}),
}
FAR = {
    "far": lambda t: (t([1.0, 2.0]), t([1.0, 2.001]), {}),
    "0-dim": lambda t: (t(1.0), t(2.0), {}),
    "integers are exact": lambda t: (t([2**60]), t([2**60 + 1]), {}),
    "bools": lambda t: (t([True]), t([False]), {}),
    "nan": lambda t: (t([nan]), t([nan]), {}),
    "shape": lambda t: (t([1.0]), t([[1.0]]), {}),
    "dtype": lambda t: (t([1.0]), t([1]), {}),
    "stride": lambda t: (t([1, 1, 1, 1])[::2], t([1, 1]), {"check_stride": True}),
    "int and float": lambda t: (1, 1.0, {}),
    "arrays": lambda t: (np.ones(2), np.ones(2) + 1e-3, {}),
    "nested and far": lambda t: ({"a": [t(1.0)]}, {"a": [t(2.0)]}, {}),
    "lengths": lambda t: ([1], [1, 2], {}),
    "keys": lambda t: ({"a": 1}, {"b": 1}, {}),
}
INCOMPARABLE = {
    "one tolerance": lambda t: (t([1.0]), t([1.0]), {"rtol": 0.1}),
    "tensor and number": lambda t: (t(1.0), 1.0, {}),
    "text": lambda t: ("a", "a", {}),
}


def compare(case, library):
    actual, expected, options = case(library.tensor)
    return library.testing.assert_close(actual, expected, **options)


@pytest.mark.parametrize("name", CLOSE)
def test_close_values_pass(name):
    agree(lambda library: compare(CLOSE[name], library))


@pytest.mark.parametrize("name", FAR)
def test_far_values_fail(name):
    both_refuse(lambda library: compare(FAR[name], library), AssertionError)


@pytest.mark.parametrize("name", INCOMPARABLE)
def test_what_cannot_be_compared_is_refused(name):
    both_refuse(lambda library: compare(INCOMPARABLE[name], library))


def test_message_names_the_furthest_element():
    actual, expected = evenflow.tensor([[1.0, 2.5, 9.0]]), evenflow.tensor([[1.0, 2.0, 3.0]])
    with pytest.raises(AssertionError, match=r"^mine: .* 2 of 3 .* index \[0, 2\], is 9.0 and not 3.0 in item \['x'\]"):
        evenflow.testing.assert_close({"x": actual}, {"x": expected}, msg=lambda message: f"mine: {message}")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "complex64"])
@pytest.mark.parametrize("options", [{}, {"low": 0, "high": 2, "exclude_zero": True}, {"noncontiguous": True}])
def test_make_tensor(dtype, options):
    def program(library):
        library.manual_seed(0)
        return library.testing.make_tensor((2, 3), dtype=getattr(library, dtype), device="cpu", **options)

    agree(program)
