"""Lookup tables."""

from __future__ import annotations

from typing import Any, Self

from evenflow.core.devices import DeviceLike
from evenflow.core.dtypes import DType
from evenflow.engine.tensor import Tensor
from evenflow.nn import functional as F, init
from evenflow.nn.modules._layer import empty_parameter, non_default_settings
from evenflow.nn.modules.module import Module
from evenflow.nn.parameter import Parameter


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        shape = num_embeddings, embedding_dim
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(f"Embedding: padding_idx={padding_idx} is out of range for {num_embeddings} rows")
        if _weight is not None and _weight.shape != shape:
            raise AssertionError(f"Embedding: got a weight of shape {list(_weight.shape)}; it takes {list(shape)}")
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(empty_parameter(shape, device, dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the table again, at random."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()


class Embedding(_Table):
    """A learned vector for each index. That of `padding_idx` starts as zeros and gets no gradient."""

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *settings: Any, **named: Any) -> Self:
        """A table that shares the memory of a matrix. The other arguments are the constructor's, from `padding_idx`."""
        if embeddings.ndim != 2:
            raise AssertionError(f"from_pretrained: got shape {list(embeddings.shape)}; it takes a matrix")
        named.update(_weight=embeddings, _freeze=freeze)
        return cls(*embeddings.shape, *settings, **named)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        settings = non_default_settings(
            self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False
        )
        return f"{self.num_embeddings}, {self.embedding_dim}{settings}"


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of the vectors of each bag of indices."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        lookup = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *lookup, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A table that shares the memory of a matrix."""
        if embeddings.ndim != 2:
            raise AssertionError(f"from_pretrained: got shape {list(embeddings.shape)}; it takes a matrix")
        rows, width = embeddings.shape
        lookup = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        table = cls(rows, width, *lookup, embeddings, include_last_offset, padding_idx)
        table.weight.requires_grad_(not freeze)
        return table

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        lookup = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input, self.weight, offsets, *lookup, per_sample_weights, self.include_last_offset, self.padding_idx
        )

    def extra_repr(self) -> str:
        return (
            f"{self.num_embeddings}, {self.embedding_dim}"
            f"{non_default_settings(self, max_norm=None, norm_type=2, scale_grad_by_freq=False)}"
            f", mode={self.mode!r}{non_default_settings(self, padding_idx=None)}"
        )
