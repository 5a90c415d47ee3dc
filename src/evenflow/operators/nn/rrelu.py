"""The randomised leaky ReLU."""

from __future__ import annotations

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, op, require_dtype
from evenflow.engine.generator import Generator
from evenflow.engine.tensor import Tensor
from evenflow.operators.nn.activations import leaky_relu


def _rrelu(
    input: Tensor, lower: float, upper: float, training: bool, inplace: bool, generator: Generator | None = None
) -> Tensor:
    if not lower <= upper:
        raise RuntimeError(f"rrelu: got lower={lower} and upper={upper}; the first must not be above the second")
    require_dtype("rrelu", input.dtype, (dtypes.bfloat16, dtypes.float32, dtypes.float64) if training else FLOATS)
    if training:
        # PyTorch draws one double for each element that is not positive, in row-major order.
        leaks = input <= 0
        draws = input.new_empty(int(leaks.sum()), dtype=dtypes.float64).uniform_(lower, upper, generator=generator)
        slopes = input.new_ones(input.shape).masked_scatter_(leaks, draws.to(input.dtype))
        result = input.mul_(slopes) if inplace else input * slopes
    else:
        result = leaky_relu(input, (lower + upper) / 2, inplace)
    return result if inplace else result.contiguous()


@op(FUNCTIONAL)
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu` whose slope is drawn from [lower, upper) for each element in training, and is their mean if not."""
    return _rrelu(input, lower, upper, training, inplace)


@op(FUNCTION, name="rrelu")
def _rrelu_function(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`nn.functional.rrelu`, with a generator."""
    return _rrelu(input, lower, upper, training, False, generator)


@op(FUNCTION | FUNCTIONAL)
def rrelu_(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`rrelu`, in place."""
    return _rrelu(input, lower, upper, training, True, generator)
