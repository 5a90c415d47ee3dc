"""Layers with 8-bit weights that take and give float32, and quantize their input on each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from evenflow import nn
from evenflow.core import dtypes
from evenflow.core.namespaces import serve_lazily
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import ones, zeros
from evenflow.operators.nn import int8_linear


class Linear(nn.Module):
    """A linear layer for inference. Its `state_dict` has an int8 `weight`, a `scale` for each output, and a `bias`."""

    _codes: Tensor
    _scales: Tensor
    _biases: Tensor

    def __init__(self, in_features: int, out_features: int, bias_: bool = True, dtype: object = dtypes.qint8) -> None:
        super().__init__()
        if dtype is not dtypes.qint8:
            raise NotImplementedError(f"Linear: got {dtype}; weights are quantized to qint8 only")
        self.in_features, self.out_features, self._has_bias = in_features, out_features, bias_
        self.register_buffer("_codes", int8_linear.packed(zeros(out_features, in_features, dtype=dtypes.int8)), False)
        self.register_buffer("_scales", ones(out_features, dtype=dtypes.float32), False)
        self.register_buffer("_biases", zeros(out_features, dtype=dtypes.float32), False)

    @classmethod
    def from_float(cls, mod: nn.Linear, use_precomputed_fake_quant: bool = False) -> Self:
        """The quantized form of a float layer."""
        if not isinstance(mod, nn.Linear):
            raise AssertionError(f"from_float: got {type(mod).__name__}; it takes a Linear")
        codes, scales = int8_linear.quantized(mod.weight)
        if not scales.isfinite().all():
            raise RuntimeError("from_float: the weight has an infinity or a NaN, so it cannot be quantized")
        layer = cls(codes.shape[1], codes.shape[0], mod.bias is not None).to(codes.device)
        layer._codes, layer._scales = int8_linear.packed(codes), scales
        if mod.bias is not None:
            layer._biases.copy_(mod.bias.detach())
        return layer

    def forward(self, x: Tensor) -> Tensor:
        """The layer's output, which has no gradient."""
        return int8_linear.int8_linear(x, self._codes, self._scales, self._biases, self.in_features)

    def weight(self) -> Tensor:
        """The rounded weight, as a new float32 tensor."""
        return self._state()["weight"] * self._scales[:, None]

    def bias(self) -> Tensor | None:
        """The bias, if there is one."""
        return self._biases if self._has_bias else None

    def extra_repr(self) -> str:
        settings = f"dtype={dtypes.qint8}, qscheme=torch.per_channel_affine"
        return f"in_features={self.in_features}, out_features={self.out_features}, {settings}"

    def _get_name(self) -> str:
        return "DynamicQuantizedLinear"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The layer follows a move to another device, but keeps its dtypes and layout."""

        def moved(tensor: Tensor) -> Tensor:
            new = fn(tensor)
            return new if new.dtype is tensor.dtype and new.is_contiguous() else tensor.to(new.device)

        return super()._apply(moved, recurse)

    def _state(self) -> dict[str, Tensor]:
        weight = int8_linear.unpacked(self._codes, self.out_features, self.in_features)
        return {"weight": weight, "scale": self._scales, **({"bias": self._biases} if self._has_bias else {})}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: tensor.detach() for name, tensor in self._state().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # A plain module with these entries does the checking and the copying.
        plain = nn.Module()
        for name, tensor in self._state().items():
            plain.register_buffer(name, tensor)
        weight = state_dict.get(f"{prefix}weight")
        if isinstance(weight, Tensor) and weight.dtype is not dtypes.int8:
            error_msgs.append(f"{prefix}weight is {weight.dtype.name}; load float weights before quantize_dynamic")
            return
        plain._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        loaded = dict(plain.named_buffers())
        self._codes, self._scales = int8_linear.packed(loaded["weight"]), loaded["scale"].float()
        self._biases = loaded.get("bias", self._biases.new_zeros(len(self._biases), device=self._codes.device)).float()


serve_lazily(__name__)
