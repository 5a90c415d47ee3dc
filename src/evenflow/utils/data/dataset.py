"""Collections of samples, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from evenflow.engine.generator import Generator
from evenflow.engine.tensor import Tensor
from evenflow.utils.data.sampler import shuffled

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index. A subclass defines `__getitem__`, usually `__len__`, and perhaps `__getitems__` for batches."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of samples. Each worker process runs all of `__iter__`; `get_worker_info` lets it take a share."""

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ChainDataset([self, other])


def samples_at(dataset: Any, indices: Iterable[Any]) -> list[Any]:
    fetch_all = getattr(dataset, "__getitems__", None)
    return fetch_all(indices) if fetch_all else [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len(lengths := {tensor.size(0) for tensor in tensors}) > 1:
            raise AssertionError(f"TensorDataset: got tensors of {sorted(lengths)} rows; all must have the same number")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Sample `i` is a tuple of sample `i` of each dataset, or a dict if they are given by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        lengths = set(map(len, (*args, *kwargs.values())))
        if bool(args) == bool(kwargs) or len(lengths) > 1:
            raise ValueError("StackDataset: it takes datasets of one length, either all by position or all by keyword")
        self.datasets: Any = args or kwargs
        self._length = lengths.pop()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {key: dataset[index] for key, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        is_named = isinstance(self.datasets, dict)
        columns = [samples_at(each, indices) for each in (self.datasets.values() if is_named else self.datasets)]
        rows = zip(*columns, strict=True)
        return [dict(zip(self.datasets, row, strict=True)) for row in rows] if is_named else list(rows)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[T_co]):
    """Several indexed datasets, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        parts = list(datasets)
        if not parts or any(isinstance(part, IterableDataset) for part in parts):
            raise AssertionError("ConcatDataset: it takes one or more indexed datasets; ChainDataset joins streams")
        self.datasets: list[Dataset[T_co]] = parts
        self.cumulative_sizes = self.cumsum(parts)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        """The running totals of the datasets' lengths."""
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, index: int) -> T_co:
        if index < -len(self):
            raise ValueError(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        position = index + len(self) if index < 0 else index
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[T_co]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: int | list[int]) -> T_co:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass that changes its samples
            return [self[index] for index in indices]
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Deal the samples at random into subsets. `lengths` are counts, or fractions that add up to 1."""
    total, counts = len(dataset), [int(length) for length in lengths]
    if min(lengths, default=0) < 0:
        raise ValueError(f"random_split: got lengths {list(lengths)}; none can be negative")
    are_fractions = math.isclose(sum(lengths), 1) and sum(lengths) <= 1
    if are_fractions:
        counts = [math.floor(total * fraction) for fraction in lengths]
        for leftover in range(total - sum(counts)):
            counts[leftover % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: subset {counts.index(0)} is empty", stacklevel=2)
    if sum(counts) != total or not (are_fractions or counts == list(lengths)):
        raise ValueError(f"random_split: got lengths {list(lengths)}; they must add up to {total}, or to 1")
    order = shuffled(total, generator)
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise([0, *itertools.accumulate(counts)])]
