"""Making one batch, in whichever process does the work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import evenflow
from evenflow.engine.tensor import Tensor
from evenflow.utils.data._collation import collate_tensor_fn, default_collate, default_collate_fn_map
from evenflow.utils.data.dataset import IterableDataset, TensorDataset, samples_at
from evenflow.utils.data.sampler import next_items


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    drop_last: bool

    def start_epoch(self) -> Callable[[Any], Any]:
        """A function from what the sampler yields to a batch. It raises StopIteration at the end of a stream."""
        if not isinstance(self.dataset, IterableDataset):
            return self._indexed
        stream, has_ended = iter(self.dataset), False

        def next_batch(placeholders: Any) -> Any:
            nonlocal has_ended
            samples = [] if has_ended else next_items(stream, len(placeholders))
            has_ended = len(samples) < len(placeholders)
            if not samples or (has_ended and self.drop_last):
                raise StopIteration
            return self.collate(samples)

        return next_batch if self.is_batched else lambda _: self.collate(next(stream))

    def _indexed(self, index: Any) -> Any:
        if self.is_batched and self._stacks_rows(index):
            rows = evenflow.tensor(index, device="cpu")
            return [tensor[rows] for tensor in self.dataset.tensors]
        return self.collate(samples_at(self.dataset, index) if self.is_batched else self.dataset[index])

    def _stacks_rows(self, indices: Any) -> bool:
        """Whether the batch is just rows of plain tensors, which one gather each can fetch."""
        return (
            type(self.dataset) is TensorDataset
            and self.collate is default_collate
            and default_collate_fn_map.get(Tensor) is collate_tensor_fn
            and type(indices) is list
            and set(map(type, indices)) == {int}
            and all(type(t) is Tensor and t.is_contiguous() and not t.requires_grad for t in self.dataset.tensors)
        )
