"""Making one batch, in whichever process does the work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from evenflow.utils.data.dataset import IterableDataset, samples_at
from evenflow.utils.data.sampler import batches


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool

    def start_epoch(self) -> Callable[[Any], Any]:
        """A function from what the sampler yields to a batch. It raises StopIteration at the end of a stream."""
        if not isinstance(self.dataset, IterableDataset):
            return self._indexed
        stream: Iterator[Any] = iter(self.dataset)
        if self.batch_size is not None:
            stream = batches(stream, self.batch_size, self.drop_last)
        return lambda _: self.collate(next(stream))

    def _indexed(self, index: Any) -> Any:
        return self.collate(samples_at(self.dataset, index) if self.is_batched else self.dataset[index])
