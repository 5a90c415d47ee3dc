"""Affine layers."""

from __future__ import annotations

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F
from evenflow.nn.modules._layer import empty_parameter, fill_uniform
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import Parameter


class Identity(Module):
    """Returns its input. It can stand in for any layer, as it ignores the constructor's arguments."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """`input @ weight.T + bias`."""

    weight: Parameter

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.register_parameter("weight", empty_parameter((out_features, in_features), device, dtype))
        self.register_parameter("bias", empty_parameter(out_features, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters again, at random."""
        fill_uniform(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """A `Linear` under the name that PyTorch gives to the output projection of attention."""


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.register_parameter("weight", empty_parameter((out_features, in1_features, in2_features), device, dtype))
        self.register_parameter("bias", empty_parameter(out_features, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters again, at random."""
        fill_uniform(self.in1_features, self.weight, self.bias)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in1_features={self.in1_features}, in2_features={self.in2_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"
