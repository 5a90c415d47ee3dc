"""Autocast's rules: the dtype that each listed op runs in. They are PyTorch's for a CPU, on every device."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from evenflow.core import dtypes
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor

# Maps the block's half dtype and a call's arguments to the dtype for its floating tensors, or to None for no cast.
Rule = Callable[[DType, tuple[Any, ...]], DType | None]


class _State(threading.local):
    dtype: DType | None = None  # None while autocast is off
    cache_enabled = True
    nesting = 0

    def __init__(self) -> None:
        self.chosen: dict[str, DType] = {}  # for a type of device, the dtype that it gets when autocast is on
        self.outer: list[tuple[DType | None, dict[str, DType], bool]] = []  # what each open block will restore


AUTOCAST = _State()


@contextlib.contextmanager
def casting_to(half: DType | None) -> Iterator[None]:
    before, AUTOCAST.dtype = AUTOCAST.dtype, half
    try:
        yield
    finally:
        AUTOCAST.dtype = before


_IN_HALF = """
    addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d inner linear
    matmul mm prelu scaled_dot_product_attention tensordot vecdot
"""
_IN_FLOAT32 = """
    adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy binary_cross_entropy_with_logits cdist
    cosine_embedding_loss cross_entropy ctc_loss grid_sample hinge_embedding_loss huber_loss kl_div l1_loss
    margin_ranking_loss max_pool3d max_unpool1d max_unpool2d max_unpool3d mse_loss multi_margin_loss
    multilabel_margin_loss nanquantile nll_loss poisson_nll_loss prod quantile smooth_l1_loss soft_margin_loss trace
    triplet_margin_loss
"""


def unchanged(half: DType, arguments: tuple[Any, ...]) -> None:
    return None


def _padding(half: DType, arguments: tuple[Any, ...]) -> DType | None:
    return dtypes.float32 if any(isinstance(a, str) and a in ("reflect", "replicate") for a in arguments) else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IN_HALF.split(), lambda half, _: half),
    **dict.fromkeys(_IN_FLOAT32.split(), lambda *_: dtypes.float32),
    "bilinear": unchanged,  # here it is made of ops that are cast
    "pad": _padding,
}


def cast(value: Any, target: DType | None) -> Any:
    """An argument in the target dtype, if there is one and it is a floating tensor narrower than float64."""
    if target and isinstance(value, Tensor) and value.dtype in (dtypes.float32, *dtypes.HALVES):
        return value.to(target)
    return value


def call_cast(rule: Rule, half: DType, op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call an op on cast arguments. The ops that it is made of are not cast again."""
    target = None if kwargs.get("out") is not None else rule(half, (*args, *kwargs.values()))

    with casting_to(None):
        return op(
            *[cast(each, target) for each in args], **{name: cast(value, target) for name, value in kwargs.items()}
        )
