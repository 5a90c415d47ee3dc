"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import Ints, layer, variant
from evenflow.nn.modules.module import Module
from evenflow.nn.modules.utils import _ntuple, _single


@layer("kernel_size={kernel_size}, stride={stride}, padding={padding}, dilation={dilation}, ceil_mode={ceil_mode}")
class _MaxPoolNd(Module):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    dilation: Ints = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def __after_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride

    def forward(self, input: Tensor) -> Any:
        return self.__variant__.function(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


@variant(function=F.max_pool1d)
class MaxPool1d(_MaxPoolNd):
    """The largest value in each window of a sequence."""


@variant(function=F.max_pool2d)
class MaxPool2d(_MaxPoolNd):
    """The largest value in each window of an image."""


@variant(function=F.max_pool3d)
class MaxPool3d(_MaxPoolNd):
    """The largest value in each window of a volume."""


@layer("kernel_size={kernel_size}, stride={stride}, padding={padding}")
class _AvgPoolNd(Module):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def __after_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride

    def forward(self, input: Tensor) -> Any:
        divisor = getattr(self, "divisor_override", None)  # PyTorch pickles an AvgPool1d without it
        return self.__variant__.function(
            input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad, divisor
        )


@variant(function=F.avg_pool1d)
class AvgPool1d(_AvgPoolNd):
    """The mean of each window of a sequence."""

    def __after_init__(self) -> None:
        super().__after_init__()
        self.kernel_size, self.stride, self.padding = map(_single, (self.kernel_size, self.stride, self.padding))


@variant(function=F.avg_pool2d)
class AvgPool2d(_AvgPoolNd):
    """The mean of each window of an image."""


@variant(function=F.avg_pool3d)
class AvgPool3d(_AvgPoolNd):
    """The mean of each window of a volume."""


@layer()
class _LPPoolNd(Module):
    norm_type: float
    kernel_size: Ints
    stride: Ints | None = None
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Any:
        return self.__variant__.function(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


@variant(function=F.lp_pool1d)
class LPPool1d(_LPPoolNd):
    """The p-norm of each window of a sequence."""


@variant(function=F.lp_pool2d)
class LPPool2d(_LPPoolNd):
    """The p-norm of each window of an image."""


@variant(function=F.lp_pool3d)
class LPPool3d(_LPPoolNd):
    """The p-norm of each window of a volume."""


@layer("output_size={output_size}")
class _AdaptiveMaxPoolNd(Module):
    output_size: int | Sequence[int | None]
    return_indices: bool = False

    def forward(self, input: Tensor) -> Any:
        return self.__variant__.function(input, self.output_size, self.return_indices)


@variant(function=F.adaptive_max_pool1d)
class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Max pooling of a sequence to a given size."""


@variant(function=F.adaptive_max_pool2d)
class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Max pooling of an image to a given size."""


@variant(function=F.adaptive_max_pool3d)
class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Max pooling of a volume to a given size."""


@layer()
class _AdaptiveAvgPoolNd(Module):
    output_size: int | Sequence[int | None]

    def forward(self, input: Tensor) -> Any:
        return self.__variant__.function(input, self.output_size)


@variant(function=F.adaptive_avg_pool1d)
class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Average pooling of a sequence to a given size."""


@variant(function=F.adaptive_avg_pool2d)
class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Average pooling of an image to a given size."""


@variant(function=F.adaptive_avg_pool3d)
class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Average pooling of a volume to a given size."""


@layer()
class _MaxUnpoolNd(Module):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0

    def __after_init__(self) -> None:
        settings = self.kernel_size, self.stride or self.kernel_size, self.padding
        self.kernel_size, self.stride, self.padding = map(_ntuple(self.__variant__.rank), settings)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Any:
        return self.__variant__.function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


@variant(rank=1, function=F.max_unpool1d)
class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the maxima of a sequence back in their places, among zeros."""


@variant(rank=2, function=F.max_unpool2d)
class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the maxima of an image back in their places, among zeros."""


@variant(rank=3, function=F.max_unpool3d)
class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the maxima of a volume back in their places, among zeros."""


@layer("")
class _FractionalMaxPoolNd(Module):
    kernel_size: Ints
    output_size: Ints | None = None
    output_ratio: float | Sequence[float] | None = None
    return_indices: bool = False
    _random_samples: Tensor | None = None

    def __after_init__(self) -> None:
        name, each = type(self).__name__, _ntuple(self.__variant__.rank)
        if (self.output_size is None) == (self.output_ratio is None):
            raise ValueError(f"{name}: give one of `output_size` and `output_ratio`")
        for setting in ("kernel_size", "output_size" if self.output_ratio is None else "output_ratio"):
            setattr(self, setting, each(getattr(self, setting)))
        if self.output_ratio is not None and not all(0 < ratio < 1 for ratio in each(self.output_ratio)):
            raise ValueError(f"{name}: got output_ratio={self.output_ratio}; each must lie between 0 and 1")
        self.register_buffer("_random_samples", vars(self).pop("_random_samples"))

    def forward(self, input: Tensor) -> Any:
        pool = getattr(F, f"fractional_max_pool{self.__variant__.rank}d")  # found late, as it loads on first use
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return pool(input, *sizes, self.return_indices, _random_samples=self._random_samples)


@variant(rank=2)
class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """The largest value in each of the randomly spaced windows that shrink an image to a size, or by a ratio."""


@variant(rank=3)
class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """`FractionalMaxPool2d` for a volume."""
