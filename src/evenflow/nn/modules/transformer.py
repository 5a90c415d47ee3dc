"""The transformer of Vaswani et al., and its parts. An `is_causal` argument is a promise that the mask is causal."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from evenflow import _functions as ops
from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F, init
from evenflow.nn.modules._attention import MultiheadAttention
from evenflow.nn.modules._layer import variant
from evenflow.nn.modules.container import ModuleList
from evenflow.nn.modules.dropout import Dropout
from evenflow.nn.modules.linear import Linear
from evenflow.nn.modules.module import Module
from evenflow.nn.modules.normalization import LayerNorm

Activation = Callable[[Tensor], Tensor]
Mask = Tensor | None


def _get_activation_fn(activation: str) -> Activation:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"got {activation=}; it takes 'relu', 'gelu' or a function")
    return F.relu if activation == "relu" else F.gelu


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList(copy.deepcopy(module) for _ in range(N))


def _attend(layer: Module, x: Tensor, source: Tensor, mask: Mask, padding: Mask, is_causal: bool) -> Any:
    output, _ = layer(
        x, source, source, attn_mask=mask, key_padding_mask=padding, need_weights=False, is_causal=is_causal
    )
    return output


def _residual(layer: Module, norm: Activation, block: Callable[..., Tensor], x: Tensor, *rest: Any) -> Tensor:
    return x + block(norm(x), *rest) if layer.norm_first else norm(x + block(x, *rest))


def _through(stack: Module, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    for layer in stack.layers:
        x = layer(x, *args, **kwargs)
    return x if stack.norm is None else stack.norm(x)


class _Layer(Module):
    """Some attention blocks and then a feed-forward block, each with a norm, dropout and a residual connection."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self.__variant__.attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared))
        self.linear1, self.dropout = Linear(d_model, dim_feedforward, **shared), Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        blocks = range(1, len(self.__variant__.attentions) + 2)
        for number in blocks:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **shared))
        for number in blocks:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _get_activation_fn(activation) if isinstance(activation, str) else activation

    def _sa_block(self, x: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Any:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Any:
        hidden = self.dropout(self.activation(self.linear1(x)))
        return getattr(self, f"dropout{len(self.__variant__.attentions) + 1}")(self.linear2(hidden))


@variant(attentions=("self_attn",))
class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward network."""

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        x = _residual(self, self.norm1, self._sa_block, src, src_mask, src_key_padding_mask, is_causal)
        return _residual(self, self.norm2, self._ff_block, x)


@variant(attentions=("self_attn", "multihead_attn"))
class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output, and a feed-forward network."""

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Any:
        return self.dropout2(_attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = _residual(self, self.norm1, self._sa_block, tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = _residual(
            self, self.norm2, self._mha_block, x, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return _residual(self, self.norm3, self._ff_block, x)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(layer, num_layers), num_layers, norm


class TransformerEncoder(_Stack):
    """Copies of an encoder layer, and an optional last norm.

    Padded positions are computed like any others, so `enable_nested_tensor` and `mask_check` change nothing.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        return _through(self, src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))


class TransformerDecoder(_Stack):
    """Copies of a decoder layer, and an optional last norm."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return _through(
            self,
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder of the source, and a decoder of the target that attends to it."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

        def stack(custom: Module | None, stack_class: Callable[..., Module], layer: type[_Layer], depth: int) -> Module:
            if custom is not None:
                return custom
            shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
            first = layer(
                d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, **shared
            )
            return stack_class(first, depth, LayerNorm(d_model, layer_norm_eps, **shared))

        self.encoder = stack(custom_encoder, TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        self.decoder = stack(custom_decoder, TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for matrix in (parameter for parameter in self.parameters() if parameter.ndim > 1):
            init.xavier_uniform_(matrix)

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike | None = None, dtype: DType | None = None
    ) -> Tensor:
        """The causal mask: -inf above the diagonal, and 0 elsewhere."""
        return ops.full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        if not src.shape[-1] == tgt.shape[-1] == self.d_model:
            raise RuntimeError(
                f"Transformer: got {src.shape[-1]} and {tgt.shape[-1]} features; it takes {self.d_model}"
            )
        return self.decoder(
            tgt,
            self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
