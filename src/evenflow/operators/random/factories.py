"""New tensors of random numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS, float64, int64
from evenflow.core.shapes import broadcast
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.dispatch.registry import BOTH, FUNCTION, op, write_out
from evenflow.engine.generator import Generator, generator_for
from evenflow.engine.tensor import Tensor
from evenflow.operators.arguments import listed_or_named
from evenflow.operators.creation.factories import Options, Sizes, finished, unfilled, unfilled_like
from evenflow.operators.random.in_place import bernoulli_, exact_integers, exponential_, normal_, random_, uniform_
from evenflow.operators.reductions.searching import searchsorted


def _drawn(
    name: str,
    fill: Callable[..., Tensor],
    size: Sequence[Sizes],
    generator: Generator | None,
    out: Tensor | None,
    options: Options,
) -> Tensor:
    # The numbers depend on the dtype, so they are drawn in the dtype of `out` rather than converted to it.
    dtype, device = (out.dtype, out.device) if isinstance(out, Tensor) else (None, None)
    result = fill(unfilled(name, size, options, dtype, device), generator=generator)
    return finished(result if out is None else write_out(name, result, out), options)


@op(FUNCTION)
def rand(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Samples that are uniform in [0, 1)."""
    return _drawn("rand", uniform_, listed_or_named("rand", sizes, "size", size), generator, out, options)


@op(FUNCTION)
def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`rand`, with the shape, layout, dtype and device of `input`."""
    return finished(uniform_(unfilled_like("rand_like", input, options), generator=generator), options)


@op(FUNCTION)
def randn(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Samples of the standard normal distribution."""
    return _drawn("randn", normal_, listed_or_named("randn", sizes, "size", size), generator, out, options)


@op(FUNCTION)
def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`randn`, with the shape, layout, dtype and device of `input`."""
    return finished(normal_(unfilled_like("randn_like", input, options), generator=generator), options)


def _with_low(name: str, *arguments: Any) -> list[Any]:
    """The given arguments as a list, with 0 in front if the first of them, `low`, was left out."""
    given = [each for each in arguments if each is not None]
    if len(given) < len(arguments) - 1:
        raise TypeError(f"{name}: an argument is missing; only `low` is optional")
    return [0, *given][-len(arguments) :]


@op(FUNCTION)
def randint(
    low: int | None = None,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers that are uniform in [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    start, stop, shape = _with_low("randint", low, high, size)
    result = unfilled("randint", [tuple(shape)], options, int64)
    return finished(random_(result, start, stop, generator=generator), options)


@op(FUNCTION)
def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint`, with the shape, layout, dtype and device of `input`."""
    start, stop = _with_low("randint_like", low, high)
    return finished(random_(unfilled_like("randint_like", input, options), start, stop, generator=generator), options)


@op(FUNCTION)
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers below `n`, shuffled."""
    n = operator.index(n)
    result = unfilled("randperm", [n], options, int64)
    if result.dtype not in dtypes.NUMBERS or n - 1 >= exact_integers(result.dtype).stop:
        raise RuntimeError(f"randperm: {result.dtype.name} cannot hold the integers below {n}; use int64")
    if result.is_meta:
        return finished(result, options)
    order = generator_for("randperm", generator)._permutation(n, result.device)
    return finished(order.to(result.device, result.dtype), options)


@differentiable(sources=lambda grad, sources_meta: [meta and grad.new_zeros(meta.shape) for meta in sources_meta])
def with_zero_gradient(sample: Tensor, sources: Sequence[Tensor | float]) -> Tensor:
    """`sample`, attached to the graph of its distribution's parameters, to which it passes a gradient of 0."""
    return sample


@op(FUNCTION)
def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal samples: one for each broadcast `mean` and `std`, or `size` of them if both are numbers."""
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if size is not None and not tensors:
        result = unfilled("normal", [size], options)
        return finished(normal_(result, float(mean), float(std), generator=generator), options)
    if not tensors or size is not None or options:
        raise TypeError("normal: it takes two numbers with a size and options, or a tensor for `mean` or `std` without")
    result = tensors[0].new_empty(broadcast("normal", *(each.shape for each in tensors)))
    if not isinstance(std, Tensor):
        normal_(result, 0.0, std, generator=generator)
    elif (std >= 0).all():
        normal_(result, generator=generator).mul_(std.detach())
    else:
        raise RuntimeError("normal: every element of `std` must be >= 0")
    return with_zero_gradient(result.add_(mean.detach() if isinstance(mean, Tensor) else mean), (mean, std))


@op(BOTH)
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability that `input` holds, or with `p` if it is given, and otherwise 0."""
    return with_zero_gradient(
        bernoulli_(input.new_empty(input.shape), input if p is None else p, generator=generator), [input]
    )


@op(BOTH, accepts=FLOATS, refusal=RuntimeError)
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices into each row of `input`, drawn in proportion to the weights there."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"multinomial: got shape {list(input.shape)}; it takes 1 or 2 dimensions")
    if num_samples <= 0 or (num_samples > input.shape[-1] and not replacement):
        raise RuntimeError(
            f"multinomial: cannot draw {num_samples} of {input.shape[-1]} categories with replacement={replacement}"
        )
    weights = input.detach()
    if not (((weights >= 0) & (weights < math.inf)).all() & (weights > 0).any(-1).all()):
        raise RuntimeError("multinomial: weights must be finite and >= 0, and each row needs one that is > 0")
    if replacement and num_samples > 1:
        totals = weights.to(dtypes.widened(weights.dtype)).cumsum(-1)
        picks = rand(*input.shape[:-1], num_samples, generator=generator, dtype=float64, device=input.device)
        return searchsorted((totals / totals[..., -1:]).to(float64), picks)
    # This is an exponential race: each category waits for a time whose rate is its weight, and the earliest win.
    speeds = weights / exponential_(unfilled_like("multinomial", weights, {}), generator=generator)
    return speeds.argmax(-1, keepdim=True) if num_samples == 1 else speeds.topk(num_samples).indices
