"""Gradient clipping. `foreach` chooses among PyTorch's implementations, and changes nothing here."""

from __future__ import annotations

import math
from collections.abc import Iterable

from evenflow import _functions as ops, linalg
from evenflow.core.containers import as_tuple
from evenflow.engine.autograd.grad_mode import no_grad
from evenflow.engine.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]


def _grads(parameters: Tensors) -> list[Tensor]:
    return [parameter.grad for parameter in as_tuple(parameters, Tensor) if parameter.grad is not None]


@no_grad()
def get_total_norm(
    tensors: Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the tensors' elements as one vector."""
    norms = [linalg.vector_norm(tensor, float(norm_type)) for tensor in as_tuple(tensors, Tensor)]
    if not norms:
        return ops.zeros(())
    total = linalg.vector_norm(ops.stack([norm.to(norms[0].device) for norm in norms]), float(norm_type))
    if error_if_nonfinite and not math.isfinite(total):
        raise RuntimeError(f"the total norm is {total.item()}, and `error_if_nonfinite` is set")
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale down gradients whose norm is `total_norm`, so that it is at most `max_norm`."""
    factor = (float(max_norm) / (total_norm + 1e-6)).item()
    if not factor >= 1:  # also true of a NaN norm, which then spreads to every gradient
        for grad in _grads(parameters):
            grad.mul_(factor)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale all gradients down together, to a norm of at most `max_norm`. Returns the norm that they had."""
    parameters = as_tuple(parameters, Tensor)
    total = get_total_norm(_grads(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


def clip_grad_norm(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The older name of `clip_grad_norm_`."""
    return clip_grad_norm_(parameters, max_norm, norm_type, error_if_nonfinite, foreach)


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of each gradient to within `clip_value` of 0."""
    for grad in _grads(parameters):
        grad.clamp_(-float(clip_value), float(clip_value))
