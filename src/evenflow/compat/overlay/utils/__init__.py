"""Additions to `utils`."""

from evenflow.engine.tensor import Tensor as _Tensor


def swap_tensors(t1: _Tensor, t2: _Tensor) -> None:
    """Exchange everything about two leaves but their identities, so that references to one now reach the other."""
    if not (t1.is_leaf and t2.is_leaf):
        raise RuntimeError("swap_tensors: a tensor is the result of a recorded op; only leaves can be swapped")
    states = [(each.data, each.requires_grad, each.grad, type(each), dict(vars(each))) for each in (t2, t1)]
    for tensor, (data, requires_grad, grad, cls, attributes) in zip((t1, t2), states, strict=True):
        tensor.requires_grad_(False).data = data
        tensor.requires_grad, tensor.grad, tensor.__class__, tensor.__dict__ = requires_grad, grad, cls, attributes
