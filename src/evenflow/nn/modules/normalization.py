"""Norms whose statistics come from each sample alone."""

from __future__ import annotations

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import Ints, empty_parameter, fill_affine, layer
from evenflow.nn.modules.module import Module
from evenflow.nn.modules.utils import _single


def _add_affine(norm: Module, shape: Ints, device: DeviceLike | None, dtype: DType | None, **wanted: bool) -> None:
    for name in wanted:
        norm.register_parameter(name, empty_parameter(shape, device, dtype, wanted[name]))
    norm.reset_parameters()


class _AffineNorm(Module):
    def reset_parameters(self) -> None:
        """Set the weight to 1, and any bias to 0."""
        fill_affine(self)


class LayerNorm(_AffineNorm):
    """Gives the last dimensions a mean of 0 and a variance of 1, and then scales and shifts each element."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = _single(normalized_shape), eps, elementwise_affine
        _add_affine(self, normalized_shape, device, dtype, weight=elementwise_affine, bias=elementwise_affine and bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        settings = f"eps={self.eps}, elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        return f"{self.normalized_shape}, {settings}"


class RMSNorm(_AffineNorm):
    """Divides the last dimensions by their root mean square, and then scales each element."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = _single(normalized_shape), eps, elementwise_affine
        _add_affine(self, normalized_shape, device, dtype, weight=elementwise_affine)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class GroupNorm(_AffineNorm):
    """Gives each group of channels a mean of 0 and a variance of 1, and then scales and shifts each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups")
        super().__init__()
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        _add_affine(self, num_channels, device, dtype, weight=affine, bias=affine and bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        settings = f"eps={self.eps}, affine={self.affine}, bias={self.bias is not None}"
        return f"{self.num_groups}, {self.num_channels}, {settings}"


@layer("{size}, alpha={alpha}, beta={beta}, k={k}")
class LocalResponseNorm(Module):
    """Divides each element by a power of the mean square of its neighbouring channels."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


@layer("{size}, alpha={alpha}, beta={beta}, k={k}")
class CrossMapLRN2d(Module):
    """`LocalResponseNorm` for images, from Torch7. As in PyTorch, every window includes the first channel."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4:
            raise ValueError(f"CrossMapLRN2d: got shape {list(input.shape)}; it takes 4 dimensions")
        reach, squares = (self.size - 1) // 2, input * input
        others = F.pad(squares[:, 1:], (0, 0, 0, 0, reach + 1, reach))
        sums = squares[:, :1] + others.unfold(1, 2 * reach + 1, 1).sum(-1)
        result: Tensor = input * (self.k + self.alpha / self.size * sums) ** -self.beta
        return result
