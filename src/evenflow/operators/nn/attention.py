"""Scaled dot-product attention.

Where the backend has no fused kernel, or the backward pass needs the weights, queries are taken in blocks. That
bounds the memory, and a causal block skips the keys that it cannot see.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evenflow.core import dtypes
from evenflow.core.dtypes import FLOATS
from evenflow.core.meta import Meta, meta_like, packed_meta
from evenflow.core.shapes import Shape, broadcast, replaced
from evenflow.engine.autograd.backward import gradients_through
from evenflow.engine.autograd.derivatives import differentiable
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.contraction import contract
from evenflow.engine.dispatch.registry import FUNCTIONAL, op
from evenflow.engine.kernels import Map, Operand, Position, Reduction
from evenflow.engine.tensor import Tensor, allocate, restrided
from evenflow.formula.elementary import exp
from evenflow.formula.expr import Expr, constant, where
from evenflow.fusion.replay import replayed
from evenflow.operators.nn.dropout import dropout
from evenflow.operators.nn.fused_attention import fused
from evenflow.operators.reductions.softmax import DOT, higher, softmax_gradient

_NAME = "scaled_dot_product_attention"
_BLOCK_SCORES = 1 << 20  # elements; the passes over a block should stay in the cache
_FEWEST_ROWS = 64  # with fewer rows, packing the keys again for each block costs more than blocking saves
_CAUSAL_BLOCKS = 8  # 8 blocks skip 7/16 of the scores, and no number of blocks skips more than half
_KEPT_SCORES = 1 << 23  # elements; more weights than this are computed again in the backward pass


def _logit(score: Expr, scale: Expr, ahead: Expr, start: Expr, *masks: Expr, is_causal: bool) -> Expr:
    """The scaled and masked score of a query and a key.

    `ahead` is the key's index minus the query's index within its block. The block begins at query `start`.
    """
    logit = score * scale
    for mask in masks:
        logit = logit + (
            where(mask, constant(0, logit.dtype), -math.inf) if mask.dtype is dtypes.bool_ else mask.to(logit.dtype)
        )
    return where(ahead <= start, logit, -math.inf) if is_causal else logit


# For a query that sees no key, the maximum logit is minus infinity and the sum is 0. Its weights must come out as 0.
_MAX_LOGIT = Reduction(
    "attention", _logit, higher, [dtypes.lowest], lambda max_logit, _: where(max_logit == -math.inf, 0, max_logit)
)
_RECIPROCAL = Reduction("attention", lambda x: x, operator.add, [0], lambda total, _: where(total == 0, 0, 1 / total))

_exponential = Map(lambda max_logit, *operands, is_causal: exp(_logit(*operands, is_causal=is_causal) - max_logit))
_score_gradient = Map(lambda grad, weight, dot, scale: weight * (grad - dot) * scale)


def _normalise(scores: Tensor, mask: Tensor | None, scale: float, is_causal: bool, start: int = 0) -> Tensor:
    """Overwrite scores with their masked softmax."""
    last, ahead = (scores.ndim - 1,), Position(scores._meta.shape[-2:], (-1, 1))
    operands: list[Operand] = [scores, scale, ahead, start, *([] if mask is None else [mask])]
    (max_logit,) = _MAX_LOGIT.reduce(last, *operands, keepdim=True, is_causal=is_causal)
    _exponential(max_logit, *operands, out=scores, is_causal=is_causal)
    return scores.mul_(_RECIPROCAL.reduce(last, scores, keepdim=True)[0])


@differentiable(
    scores=lambda grad, result, scale: softmax_gradient(grad, result, (result.ndim - 1,)) * scale,
    mask=lambda grad, result: softmax_gradient(grad, result, (result.ndim - 1,)),
)
def _masked_softmax(scores: Tensor, mask: Tensor | None, scale: float, is_causal: bool) -> Tensor:
    return _normalise(scores.clone(), mask, scale, is_causal)


def _whole_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float, is_causal: bool) -> Tensor:
    """The whole matrix of attention weights, differentiable to any order."""
    return _masked_softmax(query @ key.transpose(-1, -2), mask, scale, is_causal)


class _Block(NamedTuple):
    """A block of `rows` queries from `start` on, which attend to no more than the first `columns` keys."""

    start: int
    rows: int
    columns: int

    def queries(self, tensor: Tensor) -> Tensor:
        return _part(tensor, -2, self.start, self.rows)

    def keys(self, tensor: Tensor, dim: int = -2) -> Tensor:
        return _part(tensor, dim, 0, self.columns)

    def dots(self, by_query: Tensor, by_key: Tensor) -> Tensor:
        shape = (*by_query._meta.shape[:-2], self.rows, self.columns)
        out = allocate(packed_meta(by_query.dtype, shape, by_query.device))
        return _multiply(out, "qk", self.queries(by_query), "qe", self.keys(by_key), "ke")

    def mix_keys(self, out: Tensor, weights: Tensor, by_key: Tensor) -> None:
        _multiply(self.queries(out), "qe", weights, "qk", self.keys(by_key), "ke")

    def mix_queries(self, out: Tensor, weights: Tensor, by_query: Tensor, is_first: bool) -> None:
        """Add the block's share to a total for each key. The first block sees the most keys, and starts the total."""
        seen = self.keys(out)
        share = seen if is_first else allocate(meta_like(seen._meta))
        _multiply(share, "ke", weights, "qk", self.queries(by_query), "qe")
        if is_first:
            _part(out, -2, self.columns, out.shape[-2] - self.columns).zero_()
        else:
            seen.add_(share)


def _part(tensor: Tensor, dim: int, start: int, length: int) -> Tensor:
    shape, strides = tensor._meta.shape, tensor._meta.strides
    return restrided(tensor, replaced(shape, len(shape) + dim, length), strides, start * strides[dim])


def _multiply(out: Tensor, labels: str, left: Tensor, left_labels: str, right: Tensor, right_labels: str) -> Tensor:
    """The product of each pair of matrices. Where `out` has a batch size of 1, the products along it are summed."""
    batch = range(out.ndim - 2)
    kept = [dim if out.shape[dim] > 1 else -1 - dim for dim in batch]
    return contract(out, (*kept, *labels), left, (*batch, *left_labels), right, (*batch, *right_labels))


def _blocks(query: Tensor, key: Tensor, is_causal: bool) -> list[_Block]:
    """The blocks of queries, last one first, because the last block sees the most keys."""
    (*batch, queries, _), keys = query._meta.shape, key._meta.shape[-2]
    step = _BLOCK_SCORES // (math.prod(batch) * keys)
    step = max(min(step, queries // _CAUSAL_BLOCKS) if is_causal else step, _FEWEST_ROWS)
    spans = [(start, min(start + step, queries)) for start in reversed(range(0, queries, step))]
    return [_Block(start, stop - start, min(stop, keys) if is_causal else keys) for start, stop in spans]


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float, is_causal: bool) -> Iterator[Tensor]:
    """Yield the attention weights of each block, in the order of `_blocks`."""
    for block in _blocks(query, key, is_causal):
        own_mask = None if mask is None else block.keys(block.queries(mask), -1)
        yield _normalise(block.dots(query, key), own_mask, scale, is_causal, block.start)


def _gradients(
    grad: Tensor,
    needs: Sequence[bool],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    is_causal: bool,
    kept: Sequence[Tensor],
) -> Sequence[Tensor | None]:
    if MODE.enabled:
        inputs = (query, key, value)
        return gradients_through(lambda q, k, v: _whole_weights(q, k, mask, scale, is_causal) @ v, inputs, grad, needs)
    return _fused_gradients(grad, tuple(needs), query, key, value, mask, scale, is_causal, *kept)


@replayed
def _fused_gradients(
    grad: Tensor,
    needs: Sequence[bool],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    is_causal: bool,
    *kept: Tensor,
) -> Sequence[Tensor | None]:
    inputs = (query, key, value)
    found = [allocate(meta_like(each._meta)) if needed else None for each, needed in zip(inputs, needs, strict=True)]
    for_query, for_key, for_value = found
    blocks = _blocks(query, key, is_causal)
    for block, weights in zip(blocks, kept or _weights(query, key, mask, scale, is_causal), strict=True):
        if for_value is not None:
            block.mix_queries(for_value, weights, grad, block is blocks[0])
        score_grads = block.dots(grad, value)
        (dot,) = DOT.reduce((score_grads.ndim - 1,), score_grads, weights, keepdim=True)
        _score_gradient(score_grads, weights, dot, scale, out=score_grads)
        if for_query is not None:
            block.mix_keys(for_query, score_grads, key)
        if for_key is not None:
            block.mix_queries(for_key, score_grads, query, block is blocks[0])
    return found


@differentiable({("query", "key", "value"): _gradients})
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    is_causal: bool,
    kept: Sequence[Tensor],
    meta: Meta,
) -> Tensor:
    """The attention output. `kept` holds the `_weights` of every block, or is empty if they are to be computed.

    The query has the whole batch shape, and the mask that of the scores. Keys and values broadcast, with no copy.
    """
    if not kept and (result := fused(meta, query, key, value, mask, scale, is_causal)) is not None:
        return result
    return _output(meta, query, key, value, mask, scale, is_causal, *kept)


@replayed
def _all_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float, is_causal: bool) -> Sequence[Tensor]:
    return [*_weights(query, key, mask, scale, is_causal)]


@replayed
def _output(
    meta: Meta,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    is_causal: bool,
    *kept: Tensor,
) -> Tensor:
    result, blocks = allocate(meta), _blocks(query, key, is_causal)
    for block, weights in zip(blocks, kept or _weights(query, key, mask, scale, is_causal), strict=True):
        block.mix_keys(result, weights, value)
    return result


def _in_blocks(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, is_causal: bool, meta: Meta
) -> Tensor:
    *batch, queries, _ = meta.shape
    scores = (*batch, queries, key.shape[-2])
    query = _expanded(query, (*batch, *query._meta.shape[-2:]))
    key, value = (_expanded(each, (1,) * (query.ndim - each.ndim) + each._meta.shape) for each in (key, value))
    mask = None if mask is None else _expanded(mask, scores)
    is_recorded = MODE.enabled and (query.requires_grad or key.requires_grad or value.requires_grad)
    is_kept = is_recorded and math.prod(scores) <= _KEPT_SCORES
    kept = _all_weights(query, key, mask, scale, is_causal) if is_kept else ()
    return _attention(query, key, value, mask, scale, is_causal, kept, meta)


def _expanded(tensor: Tensor, shape: Shape) -> Tensor:
    return tensor if tensor._meta.shape == shape else tensor.expand(shape)


def _with_heads(tensor: Tensor, heads: int) -> Tensor:
    """Keys or values with `heads` heads: each head is repeated for the query heads that share it."""
    if (own := tensor.size(-3)) == heads:
        return tensor
    if not own or heads % own:
        raise RuntimeError(f"{_NAME}: {own} heads of keys or values cannot be shared evenly by {heads} of queries")
    return tensor.unsqueeze(-3).expand(replaced(tensor.shape, tensor.ndim - 3, own, heads // own)).flatten(-4, -3)


def _in_groups(tensor: Tensor, groups: int) -> Tensor:
    """A view with the heads split into [group, head of the group]. A single head serves all groups."""
    if tensor.ndim < 3:
        return tensor
    return tensor.unsqueeze(-3) if tensor.shape[-3] == 1 else tensor.unflatten(-3, (groups, -1))


def _scores_shape(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Shape:
    q, k, v = query._meta.shape, key._meta.shape, value._meta.shape
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{_NAME}: got shapes {list(q)}, {list(k)} and {list(v)}; "
            "they must be (..., L, E), (..., S, E), (..., S, V)"
        )
    if query.dtype not in FLOATS or not query.dtype is key.dtype is value.dtype:
        given = dtypes.listed((query.dtype, key.dtype, value.dtype))
        raise RuntimeError(f"{_NAME}: got {given}; query, key and value must have one floating dtype")
    scores = (*broadcast(_NAME, q[:-2], k[:-2]), q[-2], k[-2])
    if mask is not None and mask.dtype not in (dtypes.bool_, dtypes.float32, query.dtype):
        raise RuntimeError(f"{_NAME}: got a {mask.dtype.name} mask; it must be bool, float32 or of the query's dtype")
    if mask is not None and broadcast(_NAME, scores, mask.shape) != scores:
        raise RuntimeError(f"{_NAME}: a mask of shape {list(mask.shape)} does not expand to {list(scores)}")
    return scores


def _pytorch_fuses(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool) -> bool:
    """Whether PyTorch would use its fused kernel.

    That kernel lays its result out like the query, and accepts a mask together with `is_causal`.
    """
    q, k = query._meta.shape, key._meta.shape
    return (
        len(q) == len(k) == 4
        and k == value._meta.shape
        and (q[:2] == k[:2] or (enable_gqa and q[0] == k[0]))
        and query._meta.strides[-1] == key._meta.strides[-1] == value._meta.strides[-1] == 1
        and (mask is None or (mask.ndim in (2, 4) and not mask.requires_grad))
    )


def _is_regular(query: Meta, key: Meta, value: Meta, mask: Meta | None) -> bool:
    """Whether arguments that `_pytorch_fuses` are valid and not empty, so that they need no other checks or views."""
    (batch, heads, queries, features), (_, groups, keys, key_features) = query.shape, key.shape
    if not (query.numel and key.numel and features == key_features and heads % groups == 0):
        return False
    if not (query.dtype is key.dtype is value.dtype and query.dtype in FLOATS):
        return False
    if mask is None:
        return True
    sizes = zip(mask.shape[::-1], (keys, queries, heads, batch), strict=False)
    return mask.dtype in (dtypes.bool_, query.dtype) and all(own in (1, size) for own, size in sizes)


def _factor(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query._meta.shape[-1] or 1) if scale is None else float(scale)


@op(FUNCTIONAL)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A bool mask is True where a query sees a key."""
    if dropout_p > 1:
        raise RuntimeError(f"{_NAME}: got dropout_p={dropout_p}; it must lie in [0, 1]")
    follows_query = dropout_p == 0 and _pytorch_fuses(query, key, value, attn_mask, enable_gqa)
    if is_causal and attn_mask is not None and not follows_query:
        raise RuntimeError(f"{_NAME}: got both `attn_mask` and is_causal=True; put the causal condition in the mask")
    is_recorded = MODE.enabled and (query.requires_grad or key.requires_grad or value.requires_grad)
    if (
        follows_query
        and not is_recorded
        and _is_regular(query._meta, key._meta, value._meta, None if attn_mask is None else attn_mask._meta)
    ):
        factor = _factor(query, scale)
        if (result := fused(meta_like(query._meta), query, key, value, attn_mask, factor, bool(is_causal))) is not None:
            return result
    if enable_gqa and 0 < (groups := key.size(-3)) == value.size(-3) < query.size(-3) and not query.size(-3) % groups:
        # The mask must suit the heads as they are before the split.
        _scores_shape(query, key.narrow(-3, 0, 1), value, attn_mask)
        query, key, value = (_in_groups(each, groups) for each in (query, key, value))
        mask = None if attn_mask is None else _in_groups(attn_mask, groups)
        return _attend(query, key, value, mask, dropout_p, is_causal, scale, follows_query).flatten(-4, -3)
    if enable_gqa:
        key, value = _with_heads(key, query.size(-3)), _with_heads(value, query.size(-3))
    return _attend(query, key, value, attn_mask, dropout_p, is_causal, scale, follows_query)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    follows_query: bool,
) -> Tensor:
    scores = _scores_shape(query, key, value, attn_mask)
    shape = (*broadcast(_NAME, scores[:-2], value._meta.shape[:-2]), scores[-2], value.shape[-1])
    factor = _factor(query, scale)

    dtype, wide = query.dtype, dtypes.widened(query.dtype)
    if dtype is not wide:
        query, key, value = query.to(wide), key.to(wide), value.to(wide)
    if MODE.enabled and (query.requires_grad or key.requires_grad or value.requires_grad):
        # PyTorch saves copies of these, so a program may write to them before the backward pass.
        if not follows_query:
            query, key, value = query.clone(), key.clone(), value.clone()
        if attn_mask is not None and (not follows_query or attn_mask.dtype is dtypes.bool_):
            attn_mask = attn_mask.clone()
    if dropout_p > 0 or 0 in (*scores, *shape) or (attn_mask is not None and attn_mask.requires_grad):
        weights = _whole_weights(query, key, attn_mask, factor, bool(is_causal))
        return (dropout(weights, dropout_p) if dropout_p > 0 else weights).matmul(value).to(dtype)
    meta = meta_like(query._meta) if follows_query else packed_meta(wide, shape, query.device)
    return _in_blocks(query, key, value, attn_mask, factor, bool(is_causal), meta).to(dtype)
