"""A linear layer with int8 weights, whose input is quantized on each call. It has no gradient.

Each output channel of the weight has a scale. So has each block of neighbouring features in a row of the input, so a
large activation costs precision only in its own block, and no row depends on another.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from evenflow.core.dtypes import float32, int8
from evenflow.core.meta import Meta, packed_meta
from evenflow.core.shapes import ceil_div
from evenflow.engine.contraction import contract
from evenflow.engine.dispatch import interception, plans
from evenflow.engine.dispatch.autocast import casting_to
from evenflow.engine.dispatch.registry import require_tensor
from evenflow.engine.kernels import Map, Reduction, copy, device_of
from evenflow.engine.tensor import Tensor, allocate
from evenflow.formula.primitives import maximum, multiply_add
from evenflow.formula.quantization import code_of, scale_for
from evenflow.runtime import backend_of
from evenflow.runtime.interface import INT8_BLOCK, INT8_GROUP, INT8_PANEL, Int8Linear, Launch
from evenflow.runtime.shared.contractions import converting

_PLANS: dict[Hashable, tuple[Launch | None, Meta]] = plans.new_cache()

_SCALES = Reduction("quantize", abs, maximum, [0], lambda largest, count: scale_for(largest))
_codes, _scaled = Map(code_of), Map(multiply_add)
_rounded = Map(lambda value, scale: code_of(value, scale).to(float32) * scale)


def quantized(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The codes of a matrix, and the float32 scale of each row."""
    backend_of(weight.device).retire(weight._buffer)
    (scales,) = _SCALES.reduce((1,), weight := weight.detach().float(), keepdim=True)
    return _codes(weight, scales), scales.view(-1)


def packed(codes: Tensor) -> Tensor:
    """A matrix of codes in the layout of `Int8Linear`."""
    panels, groups, *_ = _packed_shape(*codes.shape)
    whole = _zero_padded(codes, panels * INT8_PANEL, groups * INT8_GROUP)
    return whole.view(panels, INT8_PANEL, groups, INT8_GROUP).transpose(1, 2).contiguous()


def unpacked(weight: Tensor, outputs: int, features: int) -> Tensor:
    """The matrix that was `packed`."""
    return weight.transpose(1, 2).flatten(2).flatten(0, 1)[:outputs, :features].contiguous()


def int8_linear(input: Tensor, weight: Tensor, scales: Tensor, bias: Tensor, features: int) -> Tensor:
    """`linear` of a float32 input, for a `packed` weight with that many features."""
    require_tensor("Linear", "input", input)
    operands = [input.contiguous(), weight.contiguous(), scales.contiguous(), bias.contiguous()]
    key = features, operands[0]._meta, operands[1]._meta, operands[2]._meta, operands[3]._meta
    launch, meta = _PLANS.get(key) or plans.remember(_PLANS, key, _plan(*key))
    result = allocate(meta)
    if launch:
        launch(result, *operands)
    elif meta.numel:
        with casting_to(None):
            _plainly(result, *[each.detach() for each in operands])
    return result


interception.register(int8_linear, "int8_linear")


def _plan(features: int, input: Meta, weight: Meta, scales: Meta, bias: Meta) -> tuple[Launch | None, Meta]:
    outputs = scales.numel
    if input.dtype is not float32 or input.shape[-1:] != (features,):
        raise RuntimeError(f"Linear: got {input}; this quantized layer takes float32[..., {features}]")
    expected = [(int8, _packed_shape(outputs, features)), (float32, (outputs,)), (float32, (outputs,))]
    if [(meta.dtype, meta.shape) for meta in (weight, scales, bias)] != expected:
        raise RuntimeError(f"Linear: a quantized layer cannot have a weight of {weight}, with scales of {scales}")
    device = device_of("Linear", (input, weight, scales, bias))
    result, backend = packed_meta(float32, (*input.shape[:-1], outputs), device), backend_of(device)
    linear = Int8Linear(math.prod(input.shape[:-1]), features, outputs, converting(float32, float32))
    launch = backend.int8_linear(linear) if result.numel and features else None
    return launch and backend.expecting(launch, (result, input, weight, scales, bias)), result


def _plainly(out: Tensor, input: Tensor, weight: Tensor, scales: Tensor, bias: Tensor) -> None:
    """The definition: a float32 product of the rounded input and the weight's codes."""
    outputs, blocks = len(scales), weight.shape[1] * INT8_GROUP // INT8_BLOCK
    rows, width = out.numel() // outputs, blocks * INT8_BLOCK
    values = _zero_padded(input.view(rows, input.shape[-1]), rows, width).view(rows, blocks, INT8_BLOCK)
    values = _rounded(values, *_SCALES.reduce((2,), values, keepdim=True)).view(rows, width)
    codes, sums = copy(unpacked(weight, outputs, width), dtype=float32), out.data.view(rows, outputs)
    _scaled(contract(sums, "mn", values, "mk", codes, "nk"), scales, bias, out=sums)


def _packed_shape(outputs: int, features: int) -> tuple[int, ...]:
    return (
        ceil_div(outputs, INT8_PANEL),
        ceil_div(features, INT8_BLOCK) * INT8_BLOCK // INT8_GROUP,
        INT8_PANEL,
        INT8_GROUP,
    )


def _zero_padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    if matrix.shape == (rows, columns):
        return matrix.contiguous()
    whole = matrix.new_zeros(rows, columns)
    whole[: matrix.shape[0], : matrix.shape[1]] = matrix
    return whole
