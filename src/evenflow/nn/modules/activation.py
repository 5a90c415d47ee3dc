"""Activation functions as layers."""

from __future__ import annotations

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._attention import MultiheadAttention as MultiheadAttention
from evenflow.nn.modules._layer import empty_parameter, layer
from evenflow.nn.modules.module import Module


@layer()
class ReLU(Module):
    """`max(x, 0)`."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


@layer()
class LeakyReLU(Module):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@layer()
class Threshold(Module):
    """`x` above the threshold, and `value` elsewhere."""

    threshold: float
    value: float
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


@layer()
class Hardtanh(Module):
    """`x`, clamped to a range."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def __after_init__(self) -> None:
        if self.max_val <= self.min_val:
            raise AssertionError(f"Hardtanh: got the range {self.min_val} to {self.max_val}; it must rise")

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


@layer()
class ReLU6(Module):
    """`x`, clamped between 0 and 6."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


@layer()
class ELU(Module):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


@layer()
class CELU(Module):
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


@layer()
class SELU(Module):
    """`ELU`, scaled to keep a mean of 0 and a variance of 1."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


@layer()
class GELU(Module):
    """`x` times the normal distribution function of `x`, exact or by "tanh"."""

    approximate: str = "none"

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, approximate=self.approximate)


@layer()
class SiLU(Module):
    """`x * sigmoid(x)`."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


@layer()
class Mish(Module):
    """`x * tanh(softplus(x))`."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


@layer()
class GLU(Module):
    """The first half of a dimension, times the sigmoid of the second."""

    dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class LogSigmoid(Module):
    """`log(sigmoid(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


@layer("")
class Hardsigmoid(Module):
    """`relu6(x + 3) / 6`."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


@layer("")
class Hardswish(Module):
    """`x * hardsigmoid(x)`."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


@layer()
class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`, taken as `x` where `beta * x` passes the threshold."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Softsign(Module):
    """`x / (1 + abs(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


@layer("{lambd}")
class Hardshrink(Module):
    """`x`, or 0 where it is within `lambd` of 0."""

    lambd: float = 0.5

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


@layer("{lambd}")
class Softshrink(Module):
    """`x`, moved towards 0 by at most `lambd`."""

    lambd: float = 0.5

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class Tanhshrink(Module):
    """`x - tanh(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


@layer()
class Softmax(Module):
    """`exp(x)`, scaled to sum to 1 along a dimension."""

    dim: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class Softmax2d(Module):
    """`Softmax` over the channels of `([batch, ]channels, height, width)`."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: got shape {list(input.shape)}; it takes 3 or 4 dimensions")
        return F.softmax(input, -3)


@layer()
class RReLU(Module):
    """A leaky ReLU whose slope is drawn from `lower` to `upper` in training, and is their mean otherwise."""

    lower: float = 1 / 8
    upper: float = 1 / 3
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


@layer()
class Softmin(Module):
    """`softmax(-x)`."""

    dim: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.dim)


@layer()
class LogSoftmax(Module):
    """`log(softmax(x))`."""

    dim: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class PReLU(Module):
    """`LeakyReLU` with a learned slope: one, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike | None = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = empty_parameter(num_parameters, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the slopes to `init`."""
        self.weight.detach().fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
