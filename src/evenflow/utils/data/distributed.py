"""Sharing a dataset among processes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

import evenflow
from evenflow import distributed
from evenflow.engine.generator import Generator
from evenflow.utils.data.sampler import Sampler, batch_count


class DistributedSampler(Sampler[int]):
    """One of `num_replicas` equal shares of the indices. Some repeat to even them out, unless `drop_last`."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas: int = distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank: int = distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"DistributedSampler: got rank {self.rank}; it must be from 0 to {self.num_replicas - 1}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which seeds the shuffle. The shuffle is the same in every process."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = evenflow.randperm(size, generator=generator).tolist() if self.shuffle else range(size)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
