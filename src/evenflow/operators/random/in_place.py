"""Ops that fill a tensor with random numbers. Each consumes the generator's words as PyTorch's CPU build does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import EllipsisType

import numpy as np

from evenflow.core import dtypes
from evenflow.core.devices import CPU
from evenflow.core.dtypes import FLOATS, DType, float32, float64, int32, int64
from evenflow.core.meta import Meta, meta_like, packed_meta
from evenflow.engine import kernels
from evenflow.engine.autograd.derivatives import flat, mutating
from evenflow.engine.dispatch.registry import METHOD, op, require_dtype
from evenflow.engine.generator import Generator, generator_for
from evenflow.engine.kernels import Map
from evenflow.engine.overlap import pointwise_source, require_distinct_elements
from evenflow.engine.tensor import Tensor, allocate, raw_view, restrided, tensor_from_host
from evenflow.formula import elementary
from evenflow.formula.expr import Expr, where
from evenflow.formula.integers import truncated_divmod
from evenflow.formula.primitives import ceil, multiply_add, sqrt
from evenflow.operators.shape.complex_views import view_as_real
from evenflow.runtime import backend_of

_BLOCK = 16  # a contiguous tensor of at least this size gets its normal samples in blocks of this size
_WIDE_SPAN = 1 << 28  # for a range of at least this size, an integer is drawn from 64 random bits rather than 32


@mutating(input=flat)
def _random(input: Tensor, fill: Callable[[], object]) -> Tensor:
    if not input.is_meta:  # a meta tensor leaves the generator where it is
        fill()
    return input


def _filled(name: str, input: Tensor, fill: Callable[[], object]) -> Tensor:
    require_distinct_elements(name, input)
    return _random(input, fill)


def _words(generator: Generator, like: Meta, precision: DType) -> Tensor:
    """A random word for each element, in memory order, wide enough for a `_fraction` of this precision."""
    word = int64 if precision is float64 else int32
    return tensor_from_host(generator._words(like.numel, word.bits), meta_like(like, word))


def _steps(precision: DType) -> int:
    """How many values a `_fraction` of this precision can have."""
    return 2 << precision.fraction_bits


def _fraction(word: Expr) -> Expr:
    """A float that is uniform in [0, 1), made from the low bits of a random word."""
    dtype = float64 if word.dtype is int64 else float32
    return (word & (_steps(dtype) - 1)).to(dtype) * (1 / _steps(dtype))


@Map
def _uniform(word: Expr, low: Expr, high: Expr, *, stored: DType) -> Expr:
    fraction = _fraction(word)
    low, high = low.to(fraction.dtype), high.to(fraction.dtype)
    # In float64 a float32 product is exact, so backends agree whether or not they fuse the multiply and add.
    value = multiply_add(fraction.to(float64), (high - low).to(float64), low.to(float64))
    value, high = (each.to(stored).to(fraction.dtype) for each in (value, high))
    return where(value == high, low, value)


@op(METHOD, accepts=FLOATS + dtypes.COMPLEX)
def uniform_(input: Tensor, from_: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples that are uniform in [from_, to). The two parts of a complex number are drawn apart."""
    if input.dtype.is_complex:
        uniform_(view_as_real(input), from_, to, generator=generator)
        return input
    source, low, high, limit = generator_for("uniform_", generator), float(from_), float(to), dtypes.finfo(input.dtype)
    if not (limit.min <= low <= high <= limit.max and high - low <= limit.max):
        raise RuntimeError(f"uniform_: got [{low}, {high}); the ends must be in order and fit {input.dtype.name}")
    return _filled(
        "uniform_",
        input,
        lambda: _uniform(_words(source, input._meta, input.dtype), low, high, out=input, stored=input.dtype),
    )


@Map
def _normal_pair(radial: Expr, angular: Expr, mean: Expr, std: Expr) -> tuple[Expr, Expr]:
    """Two normal samples from two random words, by the Box-Muller transform."""
    radius, angle = sqrt(-2 * elementary.log(1 - _fraction(radial))), _fraction(angular) * math.tau
    return (
        multiply_add(radius * elementary.cos(angle), std, mean),
        multiply_add(radius * elementary.sin(angle), std, mean),
    )


_rescaled = Map(multiply_add)


def _normal_blocks(target: Tensor, generator: Generator, mean: float, std: float) -> None:
    """Fill `target` with normal samples in blocks, where element `j` of a block is paired with element `j + 8`.

    If the size is not a multiple of the block's, one more block overlaps the others to cover the end.
    """

    def fill(blocks: int, start: int, unused: int) -> None:
        words = _words(generator, packed_meta(int32, (blocks * _BLOCK + unused,), target.device), target.dtype)
        layout, half = ((blocks, _BLOCK // 2), (_BLOCK, 1)), _BLOCK // 2
        halves = [restrided(target, *layout, start + shift) for shift in (0, half)]
        _normal_pair.several(restrided(words, *layout), restrided(words, *layout, half), mean, std, out=halves)

    blocks, rest = divmod(target._meta.numel, _BLOCK)
    fill(blocks, 0, 0 if target.dtype in dtypes.HALVES else rest)
    if rest:
        fill(1, target._meta.numel - _BLOCK, 0)
    target._write_counter()[0] += 1


def _normal_singles(target: Tensor, generator: Generator, mean: float, std: float) -> None:
    """Fill `target` with normal samples, drawn in float64 for pairs of neighbours.

    If a sample is left over, the generator keeps it for the next call.
    """
    if not backend_of(target.device).is_host:  # reading the spare back would wait for the GPU, which may lack float64
        _normal_singles(drawn := allocate(meta_like(target._meta, device=CPU)), generator, mean, std)
        kernels.copy(drawn.to(target.device), out=target)
        return
    count, spare = target._meta.numel, generator._spare_normal
    start = int(spare is not None)
    pairs = (count - start + 1) // 2
    samples = allocate(packed_meta(float64, (start + 2 * pairs,), target.device))
    if spare is not None:
        kernels.copy(spare, out=restrided(samples, (), ()))
    words = _words(generator, packed_meta(int64, (2 * pairs,), target.device), float64)
    angular, radial = (restrided(words, (pairs,), (2,), shift) for shift in (0, 1))
    _normal_pair.several(radial, angular, 0.0, 1.0, out=[restrided(samples, (pairs,), (2,), start + n) for n in (0, 1)])
    generator._spare_normal = restrided(samples, (), (), count).item() if samples._meta.numel > count else None
    _rescaled(raw_view(samples, meta_like(target._meta, float64), 0), std, mean, out=target)


@op(METHOD, accepts=FLOATS + dtypes.COMPLEX)
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normally distributed samples. Each part of a complex number gets half of the variance."""
    if input.dtype.is_complex:
        normal_(view_as_real(input), mean, std / math.sqrt(2), generator=generator)
        return input
    if not std >= 0:
        raise RuntimeError(f"normal_: got std {std}; it must be >= 0")
    source, meta = generator_for("normal_", generator), input._meta
    fill = _normal_blocks if meta.numel >= _BLOCK and meta.is_contiguous else _normal_singles
    with source._lock:  # or two threads could take the same spare sample
        return _filled("normal_", input, lambda: fill(input, source, float(mean), float(std)))


@Map
def _exponential(word: Expr, rate: Expr) -> Expr:
    return -1 / rate * elementary.log1p(-_fraction(word))


@op(METHOD, accepts=FLOATS, refusal=RuntimeError)
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponentially distributed samples, whose mean is `1 / lambd`."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: got lambd {lambd}; it must be > 0")
    source = generator_for("exponential_", generator)
    return _filled(
        "exponential_", input, lambda: _exponential(_words(source, input._meta, float64), float(lambd), out=input)
    )


@Map
def _cauchy(word: Expr, median: Expr, sigma: Expr) -> Expr:
    return median + sigma * elementary.tan(math.pi * (_fraction(word) - 0.5))


@op(METHOD, accepts=FLOATS, refusal=RuntimeError)
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with Cauchy samples, half of which lie within `sigma` of `median`."""
    if not sigma > 0:
        raise RuntimeError(f"cauchy_: got sigma {sigma}; it must be > 0")
    source, settings = generator_for("cauchy_", generator), (float(median), float(sigma))
    return _filled("cauchy_", input, lambda: _cauchy(_words(source, input._meta, float64), *settings, out=input))


@Map
def _geometric(word: Expr, log_failure: Expr) -> Expr:
    return ceil(elementary.log(_fraction(word)) / log_failure)


@op(METHOD, accepts=(*dtypes.INTEGERS, *FLOATS))
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and including the first success, which each has with probability `p`."""
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: got the probability {p}; it must lie in (0, 1)")
    source, meta = generator_for("geometric_", generator), input._meta
    return _filled("geometric_", input, lambda: _geometric(_words(source, meta, float64), math.log1p(-p), out=input))


@op(METHOD, accepts=FLOATS)
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples whose logarithms are normal, with this `mean` and `std`."""
    if not std > 0:
        raise RuntimeError(f"log_normal_: got std {std}; it must be > 0")
    source = generator_for("log_normal_", generator)

    def fill() -> None:
        _normal_singles(logs := allocate(meta_like(input._meta, float64, CPU)), source, float(mean), float(std))
        kernels.copy(logs.exp().to(input.device, input.dtype), out=input)

    with source._lock:
        return _filled("log_normal_", input, fill)


_is_below = Map(lambda word, p: _fraction(word) < p)
_is_among_first = Map(lambda word, count: (word & (_steps(float64) - 1)) < count)


@op(METHOD, accepts=dtypes.STANDARD)
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Set each element to 1 with probability `p`, and otherwise to 0."""
    source, meta = generator_for("bernoulli_", generator), input._meta
    if not isinstance(p, Tensor):
        if not 0 <= float(p) <= 1:
            raise RuntimeError(f"bernoulli_: got the probability {p}; it must lie in [0, 1]")
        # This equals comparing a float64 fraction, but it uses integers, which every device supports.
        count = math.ceil(float(p) * _steps(float64))
        return _filled("bernoulli_", input, lambda: _is_among_first(_words(source, meta, float64), count, out=input))
    require_dtype("bernoulli_", p.dtype, FLOATS)
    chances = pointwise_source("bernoulli_", input, p.detach().to(input.device))
    if not ((chances >= 0) & (chances <= 1)).all():
        raise RuntimeError("bernoulli_: a probability lies outside [0, 1]")
    return _filled("bernoulli_", input, lambda: _is_below(_words(source, meta, p.dtype), chances, out=input))


def exact_integers(dtype: DType) -> range:
    """The range of consecutive integers that a dtype holds exactly."""
    if dtype.is_floating_point:
        return range(-(2 << dtype.fraction_bits), (2 << dtype.fraction_bits) + 1)
    return range(int(dtypes.lowest(dtype)), int(dtypes.highest(dtype)) + 1)


_in_range = Map(lambda word, low, span: truncated_divmod(word.to(int64) & 0xFFFFFFFF, span)[1] + low)


def _integers(target: Tensor, generator: Generator, low: int, span: int, bits: int) -> None:
    if bits == 32 and span < 2**63 and low < 2**63:
        _in_range(_words(generator, target._meta, float32), low, span, out=target)
        return
    words = generator._words(target._meta.numel, bits)
    # NumPy has the unsigned 64-bit remainder that formulas lack.
    values = words if span == 2**64 else (words % span).astype(np.uint64) + np.uint64(low % 2**64)
    kernels.copy(tensor_from_host(values, meta_like(target._meta, int64)), out=target)


@op(METHOD, accepts=dtypes.STANDARD + dtypes.WIDE_UNSIGNED)
def random_(
    input: Tensor,
    from_: int | None = None,
    to: int | EllipsisType | None = ...,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with integers that are uniform in [from_, to). A single bound is `to`, and None is the dtype's limit."""
    source, dtype, exact = generator_for("random_", generator), input.dtype, exact_integers(input.dtype)
    if to is ...:
        from_, to = None, from_
    low, high = operator.index(from_ or 0), exact.stop if to is None else operator.index(to)
    if low >= high:
        raise RuntimeError(f"random_: got [{low}, {high}); the range must not be empty")
    if input._meta.numel and not (low in exact and high - 1 in exact):
        raise (NotImplementedError if dtype.is_floating_point else RuntimeError)(
            f"random_: got [{low}, {high}), but {dtype.name} holds only the integers in [{exact.start}, {exact.stop})"
        )
    is_wide = dtype.bits == 64 if from_ is None and to is None else high - low >= _WIDE_SPAN
    return _filled("random_", input, lambda: _integers(input, source, low, high - low, 64 if is_wide else 32))
