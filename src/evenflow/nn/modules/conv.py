"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import Ints, empty_parameter, fill_uniform, non_default_settings, variant
from evenflow.nn.modules.module import Module
from evenflow.nn.modules.utils import _ntuple

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _check_settings(conv: _ConvNd) -> None:
    name = type(conv).__name__
    modes = ("zeros",) if conv.transposed else _PADDING_MODES
    if conv.groups <= 0 or conv.in_channels % conv.groups or conv.out_channels % conv.groups:
        raise ValueError(
            f"{name}: got groups={conv.groups}; it must be positive, "
            f"and divide both {conv.in_channels} and {conv.out_channels} channels"
        )
    if conv.padding_mode not in modes:
        raise ValueError(f"{name}: got padding_mode={conv.padding_mode!r}; it takes {', '.join(modes)}")
    if isinstance(conv.padding, str) and conv.padding not in ("same", "valid"):
        raise ValueError(f"{name}: got padding={conv.padding!r}; it takes numbers, 'same' or 'valid'")
    if conv.padding == "same" and set(conv.stride) != {1}:
        raise ValueError(f"{name}: got stride={conv.stride}; padding='same' needs a stride of 1")


def _reach(kernel_size: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """How far the last tap of the kernel lies from the first, in each dimension."""
    return [step * (size - 1) for step, size in zip(dilation, kernel_size, strict=False)]


def _borders(conv: _ConvNd) -> list[tuple[int, int]]:
    if conv.padding == "same":
        return [(reach // 2, reach - reach // 2) for reach in _reach(conv.kernel_size, conv.dilation)]
    return [(0, 0)] * len(conv.kernel_size) if conv.padding == "valid" else [(side, side) for side in conv.padding]


def weight_shape(conv: Module) -> tuple[int, ...]:
    outer, inner = (conv.in_channels, conv.out_channels) if conv.transposed else (conv.out_channels, conv.in_channels)
    return outer, inner // conv.groups, *conv.kernel_size


class _ConvNd(Module):
    """The settings and parameters of any convolution. Libraries subclass it, so its constructor is PyTorch's."""

    transposed = False  # earlier releases' pickles lack the instance's

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: Any,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation, self.transposed = kernel_size, stride, dilation, transposed
        self.padding, self.output_padding, self.padding_mode = padding, output_padding, padding_mode
        _check_settings(self)
        self._reversed_padding_repeated_twice = [side for sides in reversed(_borders(self)) for side in sides]
        self.register_parameter("weight", empty_parameter(weight_shape(self), device, dtype))
        self.register_parameter("bias", empty_parameter(out_channels, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters again, at random."""
        fill_uniform(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.padding), (1,) * len(self.dilation)
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
            + non_default_settings(
                self, padding=zeros, dilation=ones, output_padding=(0,) * len(self.output_padding), groups=1
            )
            + (", bias=False" if self.bias is None else "")
            + non_default_settings(self, padding_mode="zeros")
        )


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        each = _ntuple(self.__variant__.rank)
        window = each(kernel_size), each(stride), padding if isinstance(padding, str) else each(padding), each(dilation)
        super().__init__(in_channels, out_channels, *window, False, each(0), groups, bias, padding_mode, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return self.__variant__.function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)


@variant(rank=1, function=F.conv1d)
class Conv1d(_Conv):
    """Convolution over a sequence."""


@variant(rank=2, function=F.conv2d)
class Conv2d(_Conv):
    """Convolution over an image."""


@variant(rank=3, function=F.conv3d)
class Conv3d(_Conv):
    """Convolution over a volume."""


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The `output_padding` that gives a result of `output_size`."""
        if output_size is None:
            return self.output_padding
        reaches = _reach(kernel_size, dilation or [1] * num_spatial_dims)
        settings = zip(input.shape[-num_spatial_dims:], stride, padding, reaches, strict=True)
        least = [(size - 1) * step - 2 * border + reach + 1 for size, step, border, reach in settings]
        extra = [wanted - size for wanted, size in zip(output_size[-num_spatial_dims:], least, strict=False)]
        fits = all(0 <= each < step for each, step in zip(extra, stride, strict=False))
        if len(output_size) not in (num_spatial_dims, input.ndim) or not fits:
            raise ValueError(
                f"{type(self).__name__}: got output_size={list(output_size)}; "
                f"this input gives {least}, plus less than the stride {list(stride)}"
            )
        return extra


class _ConvTranspose(_ConvTransposeNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        each = _ntuple(self.__variant__.rank)
        window = each(kernel_size), each(stride), each(padding), each(dilation)
        extra = each(output_padding)
        super().__init__(in_channels, out_channels, *window, True, extra, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Any:
        rank = self.__variant__.rank
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, rank, self.dilation
        )
        return self.__variant__.function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


@variant(rank=1, function=F.conv_transpose1d)
class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`."""


@variant(rank=2, function=F.conv_transpose2d)
class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`."""


@variant(rank=3, function=F.conv_transpose3d)
class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`."""
