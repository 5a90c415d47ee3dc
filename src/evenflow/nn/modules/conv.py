"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import Ints, empty_parameter, fill_uniform, non_default_settings
from evenflow.nn.modules.module import Module
from evenflow.nn.modules.utils import _ntuple

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    transposed = False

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
        super().__init__()
        each = _ntuple(self._rank)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = each(kernel_size), each(stride), each(dilation)
        self.padding: Any = padding if isinstance(padding, str) else each(padding)
        self.output_padding, self.padding_mode = each(0), padding_mode
        self._check_settings()
        self._reversed_padding_repeated_twice = [side for sides in reversed(self._borders()) for side in sides]
        outer, inner = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.register_parameter("weight", empty_parameter((outer, inner // groups, *self.kernel_size), device, dtype))
        self.register_parameter("bias", empty_parameter(out_channels, device, dtype, bias))
        self.reset_parameters()

    def _check_settings(self) -> None:
        name = type(self).__name__
        modes = ("zeros",) if self.transposed else _PADDING_MODES
        if self.groups <= 0 or self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"{name}: got groups={self.groups}; it must be positive, "
                f"and divide both {self.in_channels} and {self.out_channels} channels"
            )
        if self.padding_mode not in modes:
            raise ValueError(f"{name}: got padding_mode={self.padding_mode!r}; it takes {', '.join(modes)}")
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(f"{name}: got padding={self.padding!r}; it takes numbers, 'same' or 'valid'")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: got stride={self.stride}; padding='same' needs a stride of 1")

    def _reach(self) -> list[int]:
        """How far the last tap of the kernel lies from the first, in each dimension."""
        return [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size, strict=False)]

    def _borders(self) -> list[tuple[int, int]]:
        if self.padding == "same":
            return [(reach // 2, reach - reach // 2) for reach in self._reach()]
        return [(0, 0)] * self._rank if self.padding == "valid" else [(side, side) for side in self.padding]

    def reset_parameters(self) -> None:
        """Initialise the parameters again, at random."""
        fill_uniform(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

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


class Conv1d(_ConvNd):
    """Convolution over a sequence."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_ConvNd):
    """Convolution over an image."""

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_ConvNd):
    """Convolution over a volume."""

    _rank, _function = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    transposed = True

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
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = _ntuple(self._rank)(output_padding)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        """The `output_padding` that gives a result of this size."""
        settings = zip(input.shape[-self._rank :], self.stride, self.padding, self._reach(), strict=True)
        least = [(size - 1) * stride - 2 * padding + reach + 1 for size, stride, padding, reach in settings]
        extra = [wanted - size for wanted, size in zip(output_size[-self._rank :], least, strict=False)]
        fits = all(0 <= each < stride for each, stride in zip(extra, self.stride, strict=False))
        if len(output_size) not in (self._rank, input.ndim) or not fits:
            raise ValueError(
                f"{type(self).__name__}: got output_size={list(output_size)}; "
                f"this input gives {least}, plus less than the stride {list(self.stride)}"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)
