"""`freeze`. It stores each weight as the packed kernel reads it, so that a graph needs no second copy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from evenflow import nn
from evenflow.core.dtypes import float32
from evenflow.core.shapes import ceil_div
from evenflow.engine.tensor import Tensor
from evenflow.jit._module import TopLevelTracedModule, structural_copy
from evenflow.runtime import backend_of
from evenflow.runtime.interface import PACKED_REACH

M = TypeVar("M", bound=nn.Module)


def freeze(mod: M, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True) -> M:
    """A traced module whose parameters need no gradients, so that it replays outside `no_grad` too.

    It keeps all of the original's attributes, and shares those weights that it does not store anew.
    """
    if not isinstance(mod, nn.Module) or mod.training:
        raise RuntimeError("freeze: it takes a traced module in evaluation mode; call eval() before tracing")
    owners = Counter(id(each) for module in mod.modules() for each in module.parameters(recurse=False))
    traced = mod.modules() if isinstance(mod, TopLevelTracedModule) else ()  # eager kernels prefer the usual order
    own = (each for module in traced if _multiplies(module) for each in module.parameters(recurse=False))
    # A tied weight may be an embedding's too, which reads it by rows.
    factors = {id(each) for each in own if each.ndim > 1 and owners[id(each)] == 1}

    def frozen(parameter: nn.Parameter) -> nn.Parameter:
        weight = parameter.detach()
        return nn.Parameter(_with_outputs_last(weight) if id(parameter) in factors else weight, requires_grad=False)

    return structural_copy(mod, frozen, {})


def optimize_for_inference(mod: M, other_methods: Sequence[str] | None = None) -> M:
    """`freeze` of the module in evaluation mode. Every trace is fused already."""
    if not isinstance(mod, nn.Module):
        raise RuntimeError(f"optimize_for_inference: got {type(mod).__name__}; it takes a traced module")
    return freeze(mod.eval())


def _multiplies(module: nn.Module) -> bool:
    """Whether the module's weights go to the packed kernel."""
    if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return module.groups == 1 or module.groups == module.in_channels == module.out_channels
    return isinstance(module, nn.Linear | nn.MultiheadAttention)


def _with_outputs_last(weight: Tensor) -> Tensor:
    """The same [outputs, inputs, *taps], stored as [*taps, inputs, outputs]."""
    (outputs, inputs, *taps), rank = weight.shape, weight.ndim
    if weight.dtype is not float32 or not backend_of(weight.device).panel_width() or weight.stride(0) == 1:
        return weight
    backend_of(weight.device).retire(weight._buffer)
    # With an odd number of cache lines in a row, a column falls in all the cache's sets.
    pitch = (ceil_div(outputs, PACKED_REACH) | 1) * PACKED_REACH
    stored = weight.new_zeros(*taps, inputs, pitch)[..., :outputs]
    return stored.permute(rank - 1, rank - 2, *range(rank - 2)).copy_(weight)
