"""Convolution and transposed convolution in one to three dimensions."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from evenflow.core import dtypes
from evenflow.core.dtypes import COMPLEX, NUMBERS
from evenflow.core.meta import Meta, shape_cache
from evenflow.core.settings import get_float32_matmul_precision
from evenflow.core.shapes import Shape
from evenflow.core.strides import MemoryFormat
from evenflow.engine.dispatch.registry import FUNCTION, FUNCTIONAL, PUBLISHED, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.nn.convolution_kernels import Geometry, correlate, spread_back
from evenflow.operators.nn.sliding_windows import Ints, Slide, each_dim, slides_over
from evenflow.runtime.observer import CURRENT, OBSERVERS


def _require_compatible(name: str, input: Meta, weight: Meta, groups: int, channels: int) -> MemoryFormat:
    """Check the operands, and return the memory format of the result."""
    if (
        len(input.shape) != len(weight.shape)
        or 0 in weight.shape[2:]
        or (0 in input.shape[2:] and all(input.shape[:2]))
    ):
        raise RuntimeError(
            f"{name}: got an input of {list(input.shape)} and a weight of {list(weight.shape)}; "
            "both need two leading dimensions and the same number of spatial ones, none empty"
        )
    if groups < 1 or weight.shape[0] % groups or weight.shape[0] < groups or input.shape[1] != channels:
        raise RuntimeError(
            f"{name}: a weight of {list(weight.shape)} in {groups} groups does not fit an input of "
            f"{list(input.shape)}; the groups must divide its first size, and the input have {channels} channels"
        )
    if input.dtype is not weight.dtype:
        raise RuntimeError(
            f"{name}: the input is {input.dtype.name} and the weight {weight.dtype.name}; they must be one dtype"
        )
    formats = [meta.memory_format for meta in (input, weight)]
    return next((each for each in formats if each is not MemoryFormat.contiguous_format), formats[0])


def _may_leak(input: Meta, precision: str) -> bool:
    return precision != "highest" and input.dtype is not dtypes.float64


@shape_cache
def _geometry(
    name: str,
    input: Meta,
    weight: Meta,
    stride: Shape,
    padding: Shape | str,
    dilation: Shape,
    groups: int,
    precision: str,
) -> Geometry:
    memory_format = _require_compatible(name, input, weight, groups, weight.shape[1] * groups)
    sizes, taps = input.shape[2:], weight.shape[2:]
    if padding == "same" and set(stride) == {1}:
        each = zip(sizes, taps, dilation, strict=True)
        slides = tuple(Slide(count, 1, gap, (count - 1) * gap // 2, size) for size, count, gap in each)
    elif isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"{name}: got padding {padding!r}; it takes numbers, 'valid', or 'same' with a stride of 1")
    else:
        slides = slides_over(
            name, sizes, taps, stride, dilation, (0,) * len(sizes) if isinstance(padding, str) else padding
        )
    return Geometry(input.shape, weight.shape, slides, groups, memory_format, _may_leak(input, precision))


@shape_cache
def _transposed_geometry(
    name: str,
    input: Meta,
    weight: Meta,
    stride: Shape,
    padding: Shape,
    extra: Shape,
    dilation: Shape,
    groups: int,
    precision: str,
) -> Geometry:
    """The geometry of the convolution whose input gradient is this transposed convolution."""
    memory_format = _require_compatible(name, input, weight, groups, weight.shape[0])
    slides = tuple(map(Slide, weight.shape[2:], stride, dilation, padding, input.shape[2:]))
    sizes = [(s.positions - 1) * s.stride + s.span - 2 * s.before + more for s, more in zip(slides, extra, strict=True)]
    if min(sizes) < 1 or any(more >= max(s.stride, s.dilation) for s, more in zip(slides, extra, strict=True)):
        raise RuntimeError(
            f"{name}: got output_padding {list(extra)} and an output of {sizes}; the first must be below the stride "
            "or the dilation, and the second positive"
        )
    shape = (input.shape[0], weight.shape[1] * groups, *sizes)
    return Geometry(shape, weight.shape, slides, groups, memory_format, _may_leak(input, precision))


def _as_batch(name: str, rank: int, input: Tensor, weight: Tensor) -> Tensor:
    if not len(input._meta.shape) == len(weight._meta.shape) == rank + 2:
        if input.ndim == rank + 1 and weight.ndim == rank + 2:
            return input.unsqueeze(0)
        raise RuntimeError(
            f"{name}: got an input of {list(input.shape)} and a weight of {list(weight.shape)}; "
            f"they take {rank + 1} or {rank + 2} dimensions, and {rank + 2}"
        )
    return input


def _require_bias(name: str, bias: Meta, input: Meta, channels: int) -> None:
    if bias.shape != (channels,) or bias.dtype is not input.dtype:
        raise RuntimeError(f"{name}: got a bias of {bias}; it must be {input.dtype.name}[{channels}]")


def _transposed(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if bias is None:
        return spread_back(input, weight, geometry)
    # Halves are widened, so that the result is rounded once, after the bias.
    wide = dtypes.widened(input.dtype)
    result = spread_back(input.to(wide), weight.to(wide), geometry)
    return result.add_(bias.view(bias.shape + (1,) * len(geometry.slides))).to(input.dtype)


def _declare(rank: int) -> None:
    forward, transposed = f"conv{rank}d", f"conv_transpose{rank}d"

    @op(FUNCTION | FUNCTIONAL, accepts=NUMBERS + COMPLEX, name=forward, overflows=True)
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        """The convolution of [batch,] channels, *sizes with a weight of [out channels, channels / groups, *kernel]."""
        steps, gaps = each_dim(forward, "stride", stride, rank, 1), each_dim(forward, "dilation", dilation, rank, 1)
        pads = padding if isinstance(padding, str) else each_dim(forward, "padding", padding, rank, 0)
        images, precision = _as_batch(forward, rank, input, weight), get_float32_matmul_precision()
        geometry = _geometry(forward, images._meta, weight._meta, steps, pads, gaps, operator.index(groups), precision)
        if bias is not None:
            _require_bias(forward, bias._meta, input._meta, geometry.weight[0])
        if OBSERVERS and CURRENT.observer.packs_weights and input.dtype is dtypes.float32:
            geometry = geometry._replace(is_direct=True)  # so that what follows can fuse with it
        result = correlate(images, weight, bias, geometry)
        return result if images is input else result.squeeze(0)

    @op(FUNCTION | FUNCTIONAL, accepts=NUMBERS + COMPLEX, name=transposed, overflows=True)
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        """The transposed convolution, with a weight of [channels, out channels / groups, *kernel]."""
        steps, dilations = (
            each_dim(transposed, "stride", stride, rank, 1),
            each_dim(transposed, "dilation", dilation, rank, 1),
        )
        pads, extra = (each_dim(transposed, "padding", each, rank, 0) for each in (padding, output_padding))
        images, precision = _as_batch(transposed, rank, input, weight), get_float32_matmul_precision()
        geometry = _transposed_geometry(
            transposed, images._meta, weight._meta, steps, pads, extra, dilations, operator.index(groups), precision
        )
        if bias is not None:
            _require_bias(transposed, bias._meta, input._meta, geometry.input[1])
        result = _transposed(images, weight, bias, geometry)
        return result if images is input else result.squeeze(0)


for _rank in (1, 2, 3):
    _declare(_rank)


@op(FUNCTION | FUNCTIONAL, accepts=NUMBERS + COMPLEX)
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` for an input of [time, batch, channels] and a weight of [kernel, channels, out channels]."""
    result: Tensor = PUBLISHED[FUNCTION]["conv1d"](input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad)
    return result.permute(2, 0, 1).clone(memory_format=MemoryFormat.contiguous_format)


@op(FUNCTIONAL)
def assert_int_or_pair(arg: int | Sequence[int], arg_name: str, message: str) -> None:
    """Raise AssertionError unless `arg` is an integer or has two entries. `message` is formatted with `arg_name`."""
    if not isinstance(arg, int) and len(arg) != 2:
        raise AssertionError(message.format(arg_name))
