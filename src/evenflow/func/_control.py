"""Functions that PyTorch has for the sake of graph capture. With nothing captured, each is plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflow.core.pytree import tree_map
from evenflow.engine.tensor import Tensor
from evenflow.func._batched import Batched
from evenflow.operators.pointwise.masking import where


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """`func` itself. The transform keeps a function's results and its writes to inputs, and only a tracer can tell."""
    if remove not in ("mutations", "mutations_and_views"):
        raise RuntimeError(f"functionalize: got remove={remove!r}; it takes 'mutations' or 'mutations_and_views'")
    return func


def cond(
    pred: bool | Tensor, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    """`true_fn(*operands)` if `pred` holds, and else `false_fn(*operands)`. Under `vmap`, both run."""
    if isinstance(pred, Batched):
        mask = pred.reshape(()).bool()
        return tree_map(lambda yes, no: where(mask, yes, no), true_fn(*operands), false_fn(*operands))
    return (true_fn if pred else false_fn)(*operands)
