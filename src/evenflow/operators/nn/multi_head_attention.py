"""Multi-head attention: the input projection, attention for each head, and the output projection."""

from __future__ import annotations

import functools
import math
import operator

from evenflow.core import dtypes
from evenflow.engine.dispatch.registry import FUNCTIONAL, op
from evenflow.engine.tensor import Tensor
from evenflow.operators.linalg.matmul import linear
from evenflow.operators.nn.attention import scaled_dot_product_attention
from evenflow.operators.nn.dropout import dropout
from evenflow.operators.shape.joining import cat

Projection = tuple[Tensor, Tensor | None]  # a weight and a bias

_NAME = "multi_head_attention_forward"


def _require_shape(name: str, tensor: Tensor, refusal: type[Exception], *shapes: tuple[int, ...]) -> None:
    if tensor.shape not in shapes:
        taken = " or ".join(str(list(shape)) for shape in shapes)
        raise refusal(f"{_NAME}: `{name}` has shape {list(tensor.shape)}; it takes {taken}")


def _as_bias(mask: Tensor, query: Tensor) -> Tensor:
    """The mask as a bias to add to the scores. In a bool mask, True hides a key."""
    if mask.dtype is dtypes.bool_:
        return query.new_zeros(mask.shape).masked_fill_(mask, -math.inf)
    if not mask.dtype.is_floating_point:
        raise AssertionError(f"{_NAME}: got a mask of {mask.dtype.name}; it takes bool or a floating dtype")
    return mask.to(query.dtype)


def _score_bias(query: Tensor, keys: int, attn_mask: Tensor | None, key_padding_mask: Tensor | None) -> Tensor | None:
    """The sum of both masks as a bias, or None if there is no mask. `query` is `(batch, heads, length, features)`."""
    batch, heads, length, _ = query.shape
    parts = []
    if attn_mask is not None:
        _require_shape("attn_mask", attn_mask, RuntimeError, (length, keys), (batch * heads, length, keys))
        parts.append(attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, (batch, heads)))
    if key_padding_mask is not None:
        _require_shape("key_padding_mask", key_padding_mask, AssertionError, (batch, keys))
        parts.append(key_padding_mask[:, None, None])
    return functools.reduce(operator.add, [_as_bias(part, query) for part in parts]) if parts else None


def _projected(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    separate: list[Tensor | None] | None,
) -> list[Tensor]:
    weights = [each for each in separate or [weight] if each is not None]
    if len(weights) != (3 if separate else 1):
        raise AssertionError(f"{_NAME}: a weight of the input projection is None")
    if not separate and query is key is value:
        return list(linear(query, weights[0], bias).chunk(3, -1))
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return list(map(linear, (query, key, value), weights if separate else weights[0].chunk(3), biases))


def _extended(steps: Tensor, extra: Tensor) -> Tensor:
    """Keys or values of `(batch, heads, length, features)`, with `extra` appended to each sample's sequence."""
    batch, heads, _, width = steps.shape
    return cat([steps, extra.view(heads, 1, width).expand(batch, -1, -1, -1)], 2)


def _require_mask_if_causal(attn_mask: Tensor | None, is_causal: bool) -> None:
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_NAME}: `is_causal` describes `attn_mask`, so pass the mask too")


def self_attention(
    input: Tensor,
    heads: int,
    inward: Projection,
    outward: Projection,
    attn_mask: Tensor | None,
    key_padding_mask: Tensor | None,
    is_causal: bool,
) -> Tensor:
    """The usual case, for an input of `(batch, length, features)`. In that order of dimensions it needs no copy."""
    _require_mask_if_causal(attn_mask, is_causal)
    batch, length, features = input.shape
    q, k, v = linear(input, *inward).view(batch, length, 3, heads, features // heads).permute(2, 0, 3, 1, 4).unbind()
    is_causal = is_causal and key_padding_mask is None
    bias = None if is_causal else _score_bias(q, length, attn_mask, key_padding_mask)
    return linear(scaled_dot_product_attention(q, k, v, bias, 0.0, is_causal).transpose(1, 2).flatten(2), *outward)


@op(FUNCTIONAL)
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for inputs of `(length[, batch], features)`.

    `is_causal` is a promise that `attn_mask` is the causal mask.
    """
    if not (
        query.ndim == key.ndim in (2, 3)
        and key.shape[:-1] == value.shape[:-1]
        and query.shape[-1] == embed_dim_to_check
        and embed_dim_to_check % num_heads == 0
    ):
        raise AssertionError(
            f"{_NAME}: got shapes {[list(each.shape) for each in (query, key, value)]}; it takes a query of "
            f"(length[, batch], {embed_dim_to_check}) for {num_heads} heads, and as many keys as values"
        )
    if query.shape[1:-1] != key.shape[1:-1]:
        raise RuntimeError(f"{_NAME}: the query has a batch of {query.shape[1]}, and the key of {key.shape[1]}")
    _require_mask_if_causal(attn_mask, is_causal)
    if (bias_k is None) != (bias_v is None) or (bias_k is not None and (static_k is not None or static_v is not None)):
        raise AssertionError(
            f"{_NAME}: pass both `bias_k` and `bias_v` or neither, and neither with static keys or values"
        )
    batched, width = query.ndim == 3, embed_dim_to_check // num_heads

    def by_head(steps: Tensor) -> Tensor:
        return (steps if batched else steps.unsqueeze(1)).unflatten(2, (num_heads, width)).permute(1, 2, 0, 3)

    separate = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else None
    q, k, v = map(by_head, _projected(query, key, value, in_proj_weight, in_proj_bias, separate))
    if static_k is not None:
        k = static_k.unflatten(0, (-1, num_heads))
    if static_v is not None:
        v = static_v.unflatten(0, (-1, num_heads))
    if key_padding_mask is not None and not batched:
        key_padding_mask = key_padding_mask.unsqueeze(0)
    is_causal = is_causal and key_padding_mask is None and not need_weights
    bias = None if is_causal else _score_bias(q, k.shape[2], attn_mask, key_padding_mask)

    extras = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    if add_zero_attn:
        extras.append((q.new_zeros(embed_dim_to_check), q.new_zeros(embed_dim_to_check)))
    for extra_k, extra_v in extras:
        k, v = _extended(k, extra_k), _extended(v, extra_v)
        bias = None if bias is None else cat([bias, bias.new_zeros(*bias.shape[:-1], 1)], -1)

    weights, dropout_p = None, dropout_p if training else 0.0
    if need_weights:
        scores = (q * width**-0.5) @ k.transpose(2, 3)
        weights = dropout((scores if bias is None else scores + bias).softmax(-1), dropout_p)
        mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
        weights = weights if batched else weights.squeeze(0)
    else:
        mixed = scaled_dot_product_attention(q, k, v, bias, dropout_p, is_causal)
    return linear(mixed.permute(2, 0, 1, 3).reshape(query.shape), out_proj_weight, out_proj_bias), weights
