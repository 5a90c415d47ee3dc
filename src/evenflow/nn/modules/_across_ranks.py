"""Batch norm whose statistics are those of the batches of all ranks together."""

from __future__ import annotations

from typing import Any

from evenflow import _functions as ops, distributed
from evenflow.autograd.function import Function
from evenflow.core import dtypes
from evenflow.distributed._groups import Group
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor


class _SumOverRanks(Function):
    """Every rank's loss depends on the sum, so the gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, share: Tensor, group: Group) -> Tensor:
        ctx.group, total = group, share.clone()
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _SumOverRanks.apply(grads[0], ctx.group), None


def has_other_ranks(group: Group) -> bool:
    return distributed.is_initialized() and distributed.get_world_size(group) > 1


def batch_norm_across_ranks(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: Group,
) -> Tensor:
    """`batch_norm` in training. The ranks' batches may differ in size, and some may be empty."""
    dims, per_channel = [0, *range(2, input.ndim)], [-1] + [1] * (input.ndim - 2)
    count = int(_SumOverRanks.apply(ops.tensor(input.numel() // input.shape[1], device="cpu"), group))
    if count < 2:
        raise ValueError(f"SyncBatchNorm: all ranks together have {count} values per channel; training needs 2 or more")
    wide = input.to(dtypes.widened(input.dtype))
    mean = _SumOverRanks.apply(wide.sum(dims), group) / count
    centred = wide - mean.view(per_channel)
    squares = _SumOverRanks.apply((centred * centred).sum(dims), group)
    with no_grad():
        for running, value in ((running_mean, mean), (running_var, squares / (count - 1))):
            if running is not None:
                running.add_(value - running, alpha=momentum)
    scale = (squares / count + eps).rsqrt() * (1 if weight is None else weight)
    output: Tensor = centred * scale.view(per_channel) + (0 if bias is None else bias.view(per_channel))
    return output.to(input.dtype)
