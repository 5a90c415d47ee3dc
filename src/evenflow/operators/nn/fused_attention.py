"""Hands attention to the backend's tuned kernel. `attention.py` has the definition, and computes what this does not."""

from __future__ import annotations

from collections.abc import Hashable

from evenflow.core.meta import Meta
from evenflow.core.shapes import Shape
from evenflow.engine.dispatch import plans
from evenflow.engine.kernels import device_of
from evenflow.engine.tensor import Tensor, allocate
from evenflow.runtime import backend_of
from evenflow.runtime.interface import Access, Attention, Launch

_PLANS: dict[Hashable, list[Launch]] = plans.new_cache()


def fused(
    meta: Meta, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, is_causal: bool
) -> Tensor | None:
    """The output, or None if the backend has no kernel for it. The arguments have been checked, and are not empty.

    Each operand broadcasts to the batch of `meta`, except that keys and values may have a head for a group of heads.
    """
    masks = () if mask is None else (mask,)
    metas = (meta, query._meta, key._meta, value._meta, *[each._meta for each in masks])
    if (launches := _PLANS.get((is_causal, metas))) is None:
        launches = plans.remember(_PLANS, (is_causal, metas), _plan(is_causal, *metas))
    for launch in launches:
        launch(result := allocate(meta), query, key, value, scale, *masks)
        return result
    return None


def _plan(is_causal: bool, out: Meta, query: Meta, key: Meta, value: Meta, *mask: Meta) -> list[Launch]:
    backend = backend_of(device_of("scaled_dot_product_attention", (out, query, key, value, *mask)))
    batch, queries, keys = out.shape[:-2], out.shape[-2], key.shape[-2]
    groups = key.shape[-3] if len(key.shape) > 2 and 1 < key.shape[-3] < batch[-1] else 0

    def access(meta: Meta, matrix: Shape, is_shared: bool = False) -> Access:
        """With groups, the heads are split into [group, head of the group]."""
        if not groups:
            return Access(meta.dtype, meta.strides_as(batch + matrix))
        *outer, head, down, across = meta.strides_as((*batch[:-1], groups if is_shared else batch[-1], *matrix))
        return Access(
            meta.dtype, (*outer, *((head, 0) if is_shared else (head * batch[-1] // groups, head)), down, across)
        )

    launch = backend.attention(
        Attention(
            (*batch[:-1], groups, batch[-1] // groups) if groups else batch,
            queries,
            keys,
            query.shape[-1],
            value.shape[-1],
            is_causal,
            access(out, out.shape[-2:]),
            access(query, query.shape[-2:]),
            access(key, key.shape[-2:], is_shared=True),
            access(value, value.shape[-2:], is_shared=True),
            access(mask[0], (queries, keys)) if mask else None,
        )
    )
    return [backend.expecting(launch, (out, query, key, value, float, *mask))] if launch else []
