"""Padding layers. `padding` is one number, or two for each dimension, from the last dimension back."""

from __future__ import annotations

from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import Ints, variant
from evenflow.nn.modules.module import Module
from evenflow.nn.modules.utils import _ntuple


class _Pad(Module):
    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self.__variant__.rank)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self.__variant__.mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_Pad):
    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self.__variant__.mode, self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


@variant(rank=1, mode="constant")
class ZeroPad1d(_Pad):
    """Pads a sequence with zeros."""


@variant(rank=2, mode="constant")
class ZeroPad2d(_Pad):
    """Pads an image with zeros."""


@variant(rank=3, mode="constant")
class ZeroPad3d(_Pad):
    """Pads a volume with zeros."""


@variant(rank=1, mode="constant")
class ConstantPad1d(_ConstantPadNd):
    """Pads a sequence with a value."""


@variant(rank=2, mode="constant")
class ConstantPad2d(_ConstantPadNd):
    """Pads an image with a value."""


@variant(rank=3, mode="constant")
class ConstantPad3d(_ConstantPadNd):
    """Pads a volume with a value."""


@variant(rank=1, mode="reflect")
class ReflectionPad1d(_Pad):
    """Pads a sequence with its mirror image."""


@variant(rank=2, mode="reflect")
class ReflectionPad2d(_Pad):
    """Pads an image with its mirror image."""


@variant(rank=3, mode="reflect")
class ReflectionPad3d(_Pad):
    """Pads a volume with its mirror image."""


@variant(rank=1, mode="replicate")
class ReplicationPad1d(_Pad):
    """Pads a sequence with its edge values."""


@variant(rank=2, mode="replicate")
class ReplicationPad2d(_Pad):
    """Pads an image with its edge values."""


@variant(rank=3, mode="replicate")
class ReplicationPad3d(_Pad):
    """Pads a volume with its edge values."""


@variant(rank=1, mode="circular")
class CircularPad1d(_Pad):
    """Pads a sequence with values from its other side."""


@variant(rank=2, mode="circular")
class CircularPad2d(_Pad):
    """Pads an image with values from its other side."""


@variant(rank=3, mode="circular")
class CircularPad3d(_Pad):
    """Pads a volume with values from its other side."""
