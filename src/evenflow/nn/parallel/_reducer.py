"""Averaging gradients over the ranks while the backward pass goes on."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from evenflow import distributed
from evenflow._functions import div
from evenflow.core.dtypes import int32
from evenflow.engine.autograd.backward import epilogue
from evenflow.engine.tensor import Tensor
from evenflow.operators.creation.factories import empty_like
from evenflow.operators.creation.from_data import tensor


class Bucket:
    """One flat tensor with a slot for each of several tensors, so that they travel in one message."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        sizes = [each.numel() for each in tensors]
        self.tensors, self.flat = tensors, tensors[0].new_empty(sum(sizes))
        self.slots = [part.view(each.shape).data for part, each in zip(self.flat.split(sizes), tensors, strict=True)]


def buckets_of(tensors: Iterable[Tensor], capacity: float) -> Iterator[Bucket]:
    """Group tensors into buckets by dtype and device. A bucket is yielded as soon as it reaches `capacity` bytes."""
    filling: dict[object, list[Tensor]] = {}
    used: Counter[object] = Counter()
    for each in tensors:
        key = each.dtype, each.device
        filling.setdefault(key, []).append(each)
        used[key] += each.numel() * each.dtype.itemsize
        if used[key] >= capacity:
            del used[key]
            yield Bucket(filling.pop(key))
    yield from map(Bucket, filling.values())


class Reducer:
    """Starts each bucket's all-reduce once its gradients are complete, and waits for them all as the pass ends.

    The first pass starts none early. It shows in what order the gradients come, and how often each is added to.
    """

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        group: distributed.ProcessGroup,
        capacity: float,
        allows_unused: bool,
        gives_views: bool,
    ) -> None:
        self.is_armed = False  # whether the next backward pass is to be averaged
        self._names, self._parameters = list(parameters), list(parameters.values())
        self._group, self._capacity = group, capacity
        self._allows_unused, self._gives_views = allows_unused, gives_views
        self._numbers = {id(each): number for number, each in enumerate(self._parameters)}
        self._buckets: list[Bucket] = []
        self._members: list[set[int]] = []  # the indices of each bucket's parameters
        self._expected: Counter[int] = Counter()  # how often the first pass added to each gradient
        # The parameters that got a gradient since the last average, including in passes under `no_sync`.
        self._used: set[int] = set()
        self._started: list[distributed.Work | None] = []
        self._begin()
        self._handles = [
            each.register_post_accumulate_grad_hook(functools.partial(self._on_gradient, number))
            for number, each in enumerate(self._parameters)
        ]

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _begin(self) -> None:
        self._await_buckets()  # a pass that raised may have left some in flight
        self._arrivals: Counter[int] = Counter()  # gradients added to each parameter, in the order of the latest
        self._complete: set[int] = set()
        self._sent: set[int] = set()

    def _on_gradient(self, number: int, parameter: Tensor) -> None:
        self._used.add(number)
        if not self.is_armed:
            return
        if self._finish not in (at_end := epilogue()):
            at_end.append(self._finish)
            self._begin()
        if number in self._sent:
            raise RuntimeError(
                f"DistributedDataParallel: the gradient of {self._names[number]} was added to after it was sent, by "
                "more nested backward passes than in the first step; checkpoint with use_reentrant=False"
            )
        self._arrivals[number] = self._arrivals.pop(number, 0) + 1
        if self._arrivals[number] >= self._expected[number]:
            self._complete.add(number)
        # Buckets start in one order on every rank, whatever order they fill in.
        while len(self._started) < len(self._buckets) and self._members[len(self._started)] <= self._complete:
            self._start_next_bucket()

    def _start_next_bucket(self) -> None:
        bucket = self._buckets[len(self._started)]
        self._sent |= self._members[len(self._started)]
        for parameter, slot in zip(bucket.tensors, bucket.slots, strict=True):
            if parameter.grad is None:
                slot.zero_()
            else:  # dividing first keeps a half-precision sum from overflowing
                div(parameter.grad.data, self._group.size(), out=slot)
        self._started.append(distributed.all_reduce(bucket.flat, group=self._group, async_op=True))

    def _await_buckets(self) -> None:
        started, self._started = self._started, []
        for work in filter(None, started):
            work.wait()

    def _finish(self) -> None:
        self.is_armed = False
        if not self._buckets:
            self._lay_out_buckets()
        while len(self._started) < len(self._buckets):
            self._start_next_bucket()
        is_used = [number in self._used for number in range(len(self._parameters))]
        users = tensor(is_used, dtype=int32, device="cpu")
        self._used.clear()
        distributed.all_reduce(users, group=self._group)
        self._await_buckets()
        counts = users.tolist()
        if not self._allows_unused:
            self._require_all_used(counts)
        for bucket in self._buckets:
            for parameter, average in zip(bucket.tensors, bucket.slots, strict=True):
                if counts[self._numbers[id(parameter)]]:
                    self._deliver(parameter, average)

    def _lay_out_buckets(self) -> None:
        """Order the buckets as the gradients arrived in rank 0's first pass. Parameters that got none go last."""
        self._expected = self._arrivals
        unreached = (number for number in reversed(range(len(self._parameters))) if number not in self._arrivals)
        order = [*self._arrivals, *unreached]
        distributed.broadcast_object_list(order, group=self._group, group_src=0)
        self._buckets = list(buckets_of((self._parameters[number] for number in order), self._capacity))
        self._members = [{self._numbers[id(each)] for each in bucket.tensors} for bucket in self._buckets]

    def _require_all_used(self, counts: Sequence[int]) -> None:
        named = zip(self._names, self._parameters, counts, strict=True)
        if unused := [name for name, each, count in named if each.requires_grad and count < self._group.size()]:
            listed = ", ".join(unused[:5]) + (f" and {len(unused) - 5} more" if unused[5:] else "")
            raise RuntimeError(
                f"DistributedDataParallel: on some rank the backward pass gave no gradient to {listed}; "
                "pass find_unused_parameters=True, or freeze what the loss does not use"
            )

    def _deliver(self, parameter: Tensor, average: Tensor) -> None:
        if self._gives_views:
            parameter.grad = average.data
            return
        if parameter.grad is None:
            parameter.grad = empty_like(parameter)
        parameter.grad.data.copy_(average)
