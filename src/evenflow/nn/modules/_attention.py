"""The attention layer. Programs import it from `activation`."""

from __future__ import annotations

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F, init
from evenflow.nn.modules._layer import empty_parameter
from evenflow.nn.modules.linear import NonDynamicallyQuantizableLinear
from evenflow.nn.modules.module import Module
from evenflow.operators.nn.multi_head_attention import self_attention


class MultiheadAttention(Module):
    """Projects queries, keys and values into several heads, attends in each, and projects the result back."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        if min(embed_dim, num_heads) <= 0:
            raise ValueError(f"MultiheadAttention: got {embed_dim=} and {num_heads=}; both must be positive")
        if embed_dim % num_heads:
            raise AssertionError(f"MultiheadAttention: {embed_dim} features do not divide among {num_heads} heads")
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self._qkv_same_embed_dim = joint = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", [3 * embed_dim, embed_dim], joint),
            ("q_proj_weight", [embed_dim, embed_dim], not joint),
            ("k_proj_weight", [embed_dim, self.kdim], not joint),
            ("v_proj_weight", [embed_dim, self.vdim], not joint),
            ("in_proj_bias", [3 * embed_dim], bias),
            ("bias_k", [1, 1, embed_dim], add_bias_kv),
            ("bias_v", [1, 1, embed_dim], add_bias_kv),
        ):
            self.register_parameter(name, empty_parameter(shape, device, dtype, wanted))
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            if parameter is self.in_proj_bias:
                init.zeros_(parameter)
            elif parameter is self.bias_k or parameter is self.bias_v:
                init.xavier_normal_(parameter)
            else:
                init.xavier_uniform_(parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the attention weights if they are needed. In a bool mask, True hides a key."""
        swaps = self.batch_first and query.ndim == 3
        if swaps and query is key is value and not need_weights and _is_plain_inference(self, query):
            inward, outward = (self.in_proj_weight, self.in_proj_bias), (self.out_proj.weight, self.out_proj.bias)
            return self_attention(query, self.num_heads, inward, outward, attn_mask, key_padding_mask, is_causal), None
        if swaps:
            # Inputs that are the same tensor stay the same tensor, so that self-attention needs only one projection.
            swapped = {id(each): each.transpose(0, 1) for each in (query, key, value)}
            query, key, value = (swapped[id(each)] for each in (query, key, value))
        output, weights = F.multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            training=self.training,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            use_separate_proj_weight=not self._qkv_same_embed_dim,
            q_proj_weight=self.q_proj_weight,
            k_proj_weight=self.k_proj_weight,
            v_proj_weight=self.v_proj_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        if not swaps:
            return output, weights
        # In inference, PyTorch's self-attention gives a contiguous result, and programs call `view` on it.
        infers = query is key is value and not (self.training or output.requires_grad)
        output = output.transpose(0, 1)
        return (output.contiguous() if infers else output), weights


def _is_plain_inference(layer: MultiheadAttention, input: Tensor) -> bool:
    """Whether self-attention needs none of the options of `multi_head_attention_forward`."""
    has_options = layer.training or layer.add_zero_attn or layer.bias_k is not None or not layer._qkv_same_embed_dim
    return not (has_options or MODE.enabled) and type(input) is Tensor and input.shape[-1] == layer.embed_dim
