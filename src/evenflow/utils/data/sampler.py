"""Orders in which to visit a dataset. They use random numbers as PyTorch's do, so one seed gives the same order.

Indices are wanted on the host, so they are drawn there whatever the default device is.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Generic, TypeVar

import evenflow
from evenflow.core.shapes import ceil_div
from evenflow.engine.generator import Generator

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_DRAWN_AT_ONCE = 32


def drawn_seed(generator: Generator | None) -> int:
    return int(evenflow.empty((), dtype=evenflow.int64, device="cpu").random_(generator=generator))


def shuffled(count: int, generator: Generator | None) -> list[int]:
    order: list[int] = evenflow.randperm(count, generator=generator, device="cpu").tolist()
    return order


def next_items(iterator: Iterator[T], count: int) -> list[T]:
    """Up to `count` more items. Unlike `islice`, this does not call `iter`, which rewinds some iterators."""
    return list(map(next, itertools.repeat(iterator, count)))


def length(items: Iterable[object]) -> int:
    if not isinstance(items, Sized):
        raise TypeError(f"the number of batches is unknown, as {type(items).__name__} has no len()")
    return len(items)


def batch_count(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else ceil_div(items, size)


def require_positive(owner: str, name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{owner}: `{name}` must be a positive integer, not {value!r}")


class Sampler(Generic[T_co]):
    """A subclass defines `__iter__`, which yields indices, and usually `__len__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Shuffled passes over the indices or, with `replacement`, independent draws. They are made as they are needed."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        require_positive("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch: by default, the dataset's current length."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.data_source), self.generator or Generator().manual_seed(drawn_seed(None))
        step = _DRAWN_AT_ONCE if self.replacement else size
        # The last round is drawn even if it is empty, which moves the generator on as PyTorch does.
        for start in range(0, self.num_samples + 1, step):
            count = min(step, self.num_samples - start)
            if self.replacement:
                yield from evenflow.randint(size, (count,), generator=generator, device="cpu").tolist()
            else:
                yield from shuffled(size, generator)[:count]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in shuffled(len(self.indices), self.generator):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        require_positive("WeightedRandomSampler", "num_samples", num_samples)
        self.weights = evenflow.as_tensor(weights, dtype=evenflow.float64, device="cpu")
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: got weights of shape {list(self.weights.shape)}; it takes a list")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from self.weights.multinomial(self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        require_positive("BatchSampler", "batch_size", batch_size)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        indices, full = iter(self.sampler), self.batch_size
        while batch := next_items(indices, size := full if self.drop_last else self.batch_size):
            if len(batch) == size or not self.drop_last:
                yield batch
            if len(batch) < size:
                return

    def __len__(self) -> int:
        return batch_count(length(self.sampler), self.batch_size, self.drop_last)
