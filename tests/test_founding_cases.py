"""The integer and scalar cases that other tensor libraries get wrong, with their answers written out."""

import operator

import pytest
from harness import INTEGERS

import evenflow as torch
from evenflow.engine import tensor as tensors

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.fixture
def a(device):
    return torch.tensor([-7, -7, 7, 7], device=device)


@pytest.fixture
def b(device):
    return torch.tensor([2, -2, 2, -2], device=device)


def answer(result):
    return result.tolist(), result.dtype


def test_floor_division_and_its_remainder(a, b):
    assert answer(a // b) == ([-4, 3, 3, -4], torch.int64)
    assert answer(a % b) == ([1, -1, 1, -1], torch.int64)
    assert torch.equal((a // b) * b + a % b, a)


def test_truncating_division_and_its_remainder(a, b):
    quotient, remainder = torch.div(a, b, rounding_mode="trunc"), torch.fmod(a, b)
    assert answer(quotient) == ([-3, 3, 3, -3], torch.int64)
    assert answer(remainder) == ([-1, -1, 1, 1], torch.int64)
    assert torch.equal(quotient * b + remainder, a)


def test_true_division(a, b):
    assert answer(a / b) == ([-3.5, 3.5, 3.5, -3.5], torch.float32)


@pytest.mark.parametrize(
    "divide",
    [operator.floordiv, operator.mod, operator.ifloordiv, torch.fmod, lambda a, b: a.div(b, rounding_mode="trunc")],
)
def test_division_by_zero_raises(a, divide):
    for divisor in (0, a.new_tensor([1, 1, 0, 1])):
        with pytest.raises(RuntimeError, match=r"^ZeroDivisionError$"):
            divide(a, divisor)


@pytest.mark.parametrize("dtype", INTEGERS[1:])
def test_abs_of_each_signed_dtype(device, dtype):
    dtype = getattr(torch, dtype)
    assert answer(torch.tensor([1, -2, 3, -4], dtype=dtype, device=device).abs()) == ([1, 2, 3, 4], dtype)


def test_mean_of_integers_needs_a_dtype(a):
    with pytest.raises(RuntimeError, match="int64"):
        a.mean()
    assert answer(a[1:].abs().mean(dtype=torch.float32)) == (7.0, torch.float32)


def test_int32_wraps(device):
    assert answer(torch.tensor([2**31 - 1], dtype=torch.int32, device=device) + 1) == ([-(2**31)], torch.int32)


def test_int32_sums_widen(device):
    x = torch.tensor([2**30, 2**30], dtype=torch.int32, device=device)
    assert answer(x.sum()) == answer(x.sum(dim=0)) == (2**31, torch.int64)
    assert answer(x.cumsum(0)) == ([2**30, 2**31], torch.int64)


@pytest.mark.parametrize("compare", COMPARISONS)
def test_comparison_with_a_scalar_on_either_side(device, compare):
    values = [2.0, 3.0, 4.0]
    x = torch.tensor(values, device=device, requires_grad=True)
    assert answer(compare(x, 3)) == ([compare(value, 3) for value in values], torch.bool)
    assert answer(compare(3, x)) == ([compare(3, value) for value in values], torch.bool)
    assert not compare(x, 3).requires_grad


@pytest.mark.parametrize("apply", [*COMPARISONS, operator.add, operator.floordiv, operator.and_, operator.pow])
def test_no_tensor_is_made_for_a_scalar(a, apply, monkeypatch):
    apply(a, 3), apply(3, a)
    made = []
    monkeypatch.setattr(tensors, "_new_instance", lambda kind: made.append(object.__new__(kind)) or made[-1])
    results = [apply(a, 3), apply(3, a)]
    assert list(map(id, made)) == list(map(id, results))


def test_surprises_that_programs_depend_on_are_kept(device):
    assert (torch.tensor([0, 200], dtype=torch.uint8, device=device) > -1).tolist() == [False, False]
    assert (torch.tensor([2**24 + 1], device=device) == float(2**24)).tolist() == [True]
