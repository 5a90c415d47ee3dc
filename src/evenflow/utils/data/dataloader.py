"""`DataLoader`: a dataset and an order, as batches."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any, Generic, TypeVar

from evenflow.core import system
from evenflow.engine.generator import Generator
from evenflow.runtime import pinning_driver
from evenflow.utils.data._collation import default_collate as default_collate, default_convert
from evenflow.utils.data._fetching import Fetcher
from evenflow.utils.data._pinning import pinned
from evenflow.utils.data._pool import WorkerPool
from evenflow.utils.data._worker import WorkerInfo
from evenflow.utils.data.dataset import IterableDataset
from evenflow.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, batch_count, drawn_seed, length

T_co = TypeVar("T_co", covariant=True)

# These cannot be set later: the samplers and workers are built from them, and would not see the change.
_FIXED_SETTINGS = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


class DataLoader(Generic[T_co]):
    """Batches of a dataset, made here or, with `num_workers`, ahead of time in other processes.

    A worker's error is raised here, and so is its death. Batches always come in order.
    """

    __initialized = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream, is_ordered = isinstance(dataset, IterableDataset), bool(shuffle) or sampler is not None
        has_worker_options = persistent_workers or prefetch_factor is not None or multiprocessing_context is not None
        for is_wrong, reason in (
            (num_workers < 0 or timeout < 0, "`num_workers` and `timeout` cannot be negative"),
            (prefetch_factor is not None and prefetch_factor < 1, "`prefetch_factor` must be 1 or more"),
            (has_worker_options and not num_workers, "the options for workers need `num_workers` above 0"),
            (is_stream and (is_ordered or batch_sampler is not None), "an IterableDataset chooses its own order"),
            (shuffle and sampler is not None, "give `shuffle` or `sampler`, not both"),
            (batch_size is None and drop_last, "`drop_last` needs a `batch_size`"),
            (
                batch_sampler is not None and (is_ordered or drop_last or batch_size != 1),
                "`batch_sampler` replaces `batch_size`, `shuffle`, `sampler` and `drop_last`",
            ),
        ):
            if is_wrong:
                raise ValueError(f"DataLoader: {reason}")
        self.dataset = dataset
        if is_stream:
            sampler = itertools.repeat(None)
        elif sampler is None:
            sampler = RandomSampler(self.dataset, generator=generator) if shuffle else SequentialSampler(self.dataset)
        self.sampler, self.generator, self.drop_last = sampler, generator, drop_last
        self.batch_size = batch_size if batch_sampler is None else None
        self.batch_sampler = (
            batch_sampler if self.batch_size is None else BatchSampler(sampler, self.batch_size, drop_last)
        )
        self.collate_fn = collate_fn or (default_convert if self.batch_sampler is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = (prefetch_factor or 2) if num_workers else None
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self._iterator: _Epoch | None = None  # kept only with persistent workers
        self.__initialized = True

    def __setattr__(self, name: str, value: object) -> None:
        if self.__initialized and name in _FIXED_SETTINGS:
            raise ValueError(f"DataLoader: `{name}` cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return _batches_per_epoch(self.dataset, self.batch_size, self.drop_last, self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        kept = vars(self).get("_iterator")  # an earlier release's pickle has none
        if isinstance(kept, _WorkersEpoch) and kept.pool.close.alive:
            kept.pool.start_epoch(iter(self._index_sampler))
            return kept
        epoch = self._get_iterator()
        self._iterator = epoch if self.persistent_workers else None
        return epoch

    def _get_iterator(self) -> _Epoch:
        # The seed is drawn even with no workers, so that `num_workers` does not change later random numbers.
        indices, seed = iter(self._index_sampler), drawn_seed(self.generator)
        fetcher = Fetcher(self.dataset, self.collate_fn, self._auto_collation, self.drop_last)
        if not self.num_workers:
            fetch = fetcher.start_epoch()
            return _Epoch(self, lambda: fetch(next(indices)))
        pool = WorkerPool(self.prefetch_factor or 2, self.timeout, self.persistent_workers)
        context = self.multiprocessing_context or multiprocessing.get_context(system.default_start_method())
        for number in range(self.num_workers):
            info = WorkerInfo(number, self.num_workers, seed + number, self.dataset)
            pool.add_worker(context, info, fetcher, self.worker_init_fn)
        # PyTorch asks the sampler for a second iterator here, which matters if asking draws random numbers.
        pool.start_epoch(iter(self._index_sampler))
        return _WorkersEpoch(self, pool)

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Iterable[Any]:
        return self.sampler if self.batch_sampler is None else self.batch_sampler


def _batches_per_epoch(dataset: Any, batch_size: int | None, drop_last: bool, order: Iterable[Any]) -> int:
    if isinstance(dataset, IterableDataset):
        return batch_count(length(dataset), batch_size or 1, drop_last)
    return length(order)


class _Epoch:
    """An iterator with a length, which progress bars ask for."""

    def __init__(self, loader: DataLoader[Any], next_batch: Callable[[], Any]) -> None:
        # It does not refer to the loader, so that dropping a loader stops its persistent workers at once.
        self._sizes = loader.dataset, loader.batch_size, loader.drop_last, loader._index_sampler
        self._next_batch, self._pins = next_batch, loader.pin_memory and pinning_driver() is not None

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        return pinned(self._next_batch()) if self._pins else self._next_batch()

    def __len__(self) -> int:
        return _batches_per_epoch(*self._sizes)


class _WorkersEpoch(_Epoch):
    def __init__(self, loader: DataLoader[Any], pool: WorkerPool) -> None:
        super().__init__(loader, pool.__next__)
        self.pool = pool

    def _shutdown_workers(self) -> None:
        self.pool.close()


# Lightning tells a loader's iterators from others by these names.
_BaseDataLoaderIter, _MultiProcessingDataLoaderIter = _Epoch, _WorkersEpoch
