"""Division against Python's integers and C's `fmod`, in tensors long enough for the vector loop."""

import itertools
from math import inf, nan

import numpy as np
import pytest
from harness import DEVICES, INTEGERS, TAIL, agree
from hypothesis import given, strategies as st

import evenflow as torch

each_integer = pytest.mark.parametrize("dtype", INTEGERS)


def edges(dtype):
    """Powers of two, their neighbours and the limits, where a division through floats would be off by one."""
    info = np.iinfo(dtype)
    near = {sign * 2**bits + step for bits in range(info.bits + 1) for sign in (1, -1) for step in (-1, 0, 1)}
    return sorted(value for value in near | {3, 7, 10, -7, 10**9 + 7, info.max // 3} if info.min <= value <= info.max)


def wrapped(values, dtype):
    info = np.iinfo(dtype)
    return [(value - info.min) % 2**info.bits + info.min for value in values]


def assert_divides_as_python(dividends, divisors, dtype, device):
    """`divisors` is a list as long as the dividends, or one int."""
    is_scalar = isinstance(divisors, int)
    a = torch.tensor(dividends, dtype=getattr(torch, dtype), device=device)
    b = divisors if is_scalar else a.new_tensor(divisors)
    pairs = list(zip(dividends, [divisors] * len(dividends) if is_scalar else divisors, strict=True))
    floored = [x // y for x, y in pairs]
    truncated = [x // y if (x < 0) == (y < 0) else -(-x // y) for x, y in pairs]
    for quotient, remainder, wanted in (
        (a // b, a % b, floored),
        (a.div(b, rounding_mode="trunc"), a.fmod(b), truncated),
    ):
        assert quotient.tolist() == wrapped(wanted, dtype)
        assert remainder.tolist() == [x - q * y for (x, y), q in zip(pairs, wanted, strict=True)]
        assert torch.equal(quotient * b + remainder, a)


@each_integer
@pytest.mark.parametrize("device", DEVICES)
@given(data=st.data())
def test_identities_over_the_full_range(dtype, device, data):
    values = st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max) | st.sampled_from(edges(dtype))
    pairs = data.draw(st.lists(st.tuples(values, values.filter(bool)), min_size=1, max_size=8))
    dividends, divisors = map(list, zip(*itertools.islice(itertools.cycle(pairs), 2 * TAIL), strict=True))
    assert_divides_as_python(dividends, divisors, dtype, device)
    assert_divides_as_python(dividends, divisors[0], dtype, device)


@each_integer
def test_every_pair_of_edge_values(dtype, device):
    values = edges(dtype)
    dividends, divisors = map(list, zip(*itertools.product(values, filter(None, values)), strict=True))
    assert_divides_as_python(dividends, divisors, dtype, device)
    for divisor in list(filter(None, values))[::5]:
        assert_divides_as_python(values * 3, divisor, dtype, device)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_dividends_next_to_a_multiple(dtype, device):
    rng, top = np.random.default_rng(0), np.iinfo(dtype).max
    divisors = (rng.integers(1, top, 4000) >> rng.integers(0, np.iinfo(dtype).bits, 4000)).clip(1)
    multiples = rng.integers(-top, top, 4000) // divisors.clip(2) // 2 * divisors
    dividends = np.concatenate([multiples - 1, multiples, multiples + 1, top // divisors * divisors - 1])
    assert_divides_as_python(dividends.tolist(), [*divisors.tolist(), *(-divisors).tolist()] * 2, dtype, device)


def test_float32_fmod_is_exact(device):
    rng = np.random.default_rng(0)
    wild = rng.integers(-(2**31), 2**31, (2, 20000), dtype=np.int32).view(np.float32)
    divisors = rng.uniform(-9, 9, 20000).astype(np.float32)
    multiples = divisors * np.floor(2 ** rng.uniform(0, 30, 20000)).astype(np.float32)
    a, b = np.concatenate([wild[0], multiples]), np.concatenate([wild[1], divisors])
    with np.errstate(invalid="ignore"):
        want = np.fmod(a, b)
    got = torch.tensor(a, device=device).fmod(torch.tensor(b, device=device)).cpu().numpy()
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_special_floats(device, name, dtype):
    values = [0.0, -0.0, 1.0, -1.0, 0.1, -7.5, 1e9, inf, -inf, nan]

    def program(library):
        x = library.tensor(values, dtype=getattr(library, dtype), device=device if library is torch else "cpu")
        result = getattr(library, name)(x[:, None], x)
        return result, result.signbit() & (result == result)

    agree(program)
