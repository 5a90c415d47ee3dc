"""float64 in integers against the processor's own, to the bit."""

import numpy as np
import pytest

import evenflow
from evenflow.engine.kernels import Map
from evenflow.formula import doubles

REFERENCES = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "multiply_add": lambda a, b, c: a * b + c,
    "sqrt": np.sqrt,
    "neg": np.negative,
    "abs": np.abs,
    "copysign": np.copysign,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "trunc": np.trunc,
    "floor": np.floor,
    "ceil": np.ceil,
    "round_even": np.rint,
}
EDGES = [0, 5e-324, 1.5e-323, 1e-310, 2.0**-1022, 2.0**-150, 2.0**-53, 0.5, 1, 1 + 2.0**-52, 1.5, 2.5, 3]
EDGES += [2.0**52 - 0.5, 2.0**53, 2.0**128 - 2.0**103, 1e154, np.finfo(float).max, np.inf, np.nan]


def operands():
    """Every pair of edges, then any bits at all, then values that are close and have few digits, and so tie."""
    rng, edges = np.random.default_rng(0), np.array([*EDGES, *np.negative(EDGES)])
    pairs = [*(grid.ravel() for grid in np.meshgrid(edges, edges)), np.ones(len(edges) ** 2)]
    wild = rng.integers(-(2**63), 2**63, (3, 20_000)).view(float)
    close = rng.standard_normal((3, 20_000)) * 2.0 ** rng.integers(-3, 56, (3, 20_000))
    short = (close.view(np.int64) & -(1 << rng.integers(0, 52, close.shape))).view(float)
    return np.concatenate([pairs, wild, close, short, close * 2.0**-1050], axis=1)


def computed(formula, *arrays):
    given = (each.view(np.int64) if each.dtype == float else each for each in arrays)
    return Map(formula)(*(evenflow.tensor(each, device="numpy") for each in given)).numpy()


def assert_same_bits(got, want):
    got = got.view(want.dtype)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("opcode", doubles.OPERATIONS)
@np.errstate(all="ignore")
def test_operations(opcode):
    given = operands()[: getattr(REFERENCES[opcode], "nin", 3)]
    assert_same_bits(computed(doubles.OPERATIONS[opcode], *given), REFERENCES[opcode](*given))


@np.errstate(all="ignore")
def test_conversions():
    values = operands()[0]
    assert_same_bits(computed(lambda x: doubles.to_dtype(x, evenflow.float32), values), values.astype(np.float32))
    fitting = np.append(values[abs(values) < 2.0**63], -(2.0**63))
    assert_same_bits(computed(lambda x: doubles.to_dtype(x, evenflow.int64), fitting), fitting.astype(np.int64))
    for narrow in (values.view(np.float32), values.astype(np.float32), values.view(np.int64), fitting.astype(np.int64)):
        assert_same_bits(computed(doubles.from_dtype, narrow), narrow.astype(float))
