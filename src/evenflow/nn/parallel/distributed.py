"""One replica of a model in each process, kept equal by averaging their gradients."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from evenflow import distributed
from evenflow.core.devices import DeviceLike
from evenflow.distributed._groups import group_of
from evenflow.engine.autograd.grad_mode import MODE
from evenflow.engine.tensor import Tensor
from evenflow.nn.modules.module import Module
from evenflow.nn.parallel._inputs import moved
from evenflow.nn.parallel._reducer import Reducer, buckets_of

_NAME = "DistributedDataParallel"
_MIB = 1 << 20


class DistributedDataParallel(Module):
    """Wraps `module`, so that `backward` leaves every rank with the average of the ranks' gradients.

    All ranks start from rank 0's parameters and buffers, and take its buffers again before each forward pass.
    With `device_ids`, inputs are moved to the module's device. `static_graph` implies `find_unused_parameters`.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[int | DeviceLike] | None = None,
        output_device: int | DeviceLike | None = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: distributed.ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        *,
        forward_sync_buffers: bool | None = None,
        **unsupported: object,
    ) -> None:
        super().__init__()
        if given := [name for name, value in unsupported.items() if value]:
            raise NotImplementedError(f"{_NAME}: got {', '.join(given)}; docs/distributed.md lists what it takes")
        self.process_group = group_of(_NAME, process_group)
        if device_ids and len(device_ids) > 1:
            raise ValueError(f"{_NAME}: got device_ids={device_ids}; a process has one device, so run one for each")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError(f"{_NAME}: no parameter requires grad, so there is nothing to average; use the module")
        self.module, self.device = module, next(module.parameters()).device
        self.device_ids, self.output_device, self.dim = device_ids, output_device, dim
        self.broadcast_buffers = (
            broadcast_buffers is not False if forward_sync_buffers is None else forward_sync_buffers
        )
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * _MIB)
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        if init_sync:
            self.__require_one_model()
            self.__take_from_first_rank(module.parameters())
            if broadcast_buffers is not False or forward_sync_buffers is not None:
                self.__take_from_first_rank(module.buffers())
        self.__attach_reducer()

    def __require_one_model(self) -> None:
        ours = {
            name: f"{each.dtype.name} {list(each.shape)}{'' if each.requires_grad else ', frozen'}"
            for name, each in self.module.named_parameters()
        }
        models: list[Any] = [None] * self.process_group.size()
        distributed.all_gather_object(models, list(ours.items()), self.process_group)
        for rank, model in enumerate(models):
            for first, other in itertools.zip_longest(models[0], model, fillvalue=("no", "more parameters")):
                if first[1] != other[1]:
                    raise RuntimeError(
                        f"{_NAME}: rank 0 has {' '.join(first)} where rank {rank} has {' '.join(other)}; "
                        "every rank must build the same model"
                    )

    def __take_from_first_rank(self, tensors: Iterable[Tensor]) -> None:
        # The write is hidden from autograd, as a graph from an earlier forward pass may have saved these tensors.
        is_source = self.process_group.rank() == 0
        for bucket in buckets_of((each.data for each in tensors), self.bucket_bytes_cap):
            pairs = list(zip(bucket.tensors, bucket.slots, strict=True))
            for tensor, slot in pairs if is_source else ():
                slot.copy_(tensor)
            distributed.broadcast(bucket.flat, group=self.process_group, group_src=0)
            for tensor, slot in () if is_source else pairs:
                tensor.copy_(slot)

    def __attach_reducer(self) -> None:
        self._reducer = Reducer(
            {name: each for name, each in self.module.named_parameters() if each.requires_grad},
            self.process_group,
            self.bucket_bytes_cap,
            allows_unused=self.find_unused_parameters or self.static_graph,
            gives_views=self.gradient_as_bucket_view,
        )
        weakref.finalize(self, self._reducer.detach)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self.require_forward_param_sync:
            self.__take_from_first_rank(self.module.buffers())
        if self.device_ids:
            inputs, kwargs = moved((inputs, kwargs), self.device)
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = MODE.enabled and self.require_backward_grad_sync
        self._reducer.is_armed |= bool(self.require_forward_param_sync)
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of the forward passes in this block stay local, and join the next average."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def join(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise NotImplementedError."""
        raise NotImplementedError(f"{_NAME}.join: give every rank as many batches, as DistributedSampler does")

    def register_comm_hook(self, state: object, hook: object) -> NoReturn:
        """Raise NotImplementedError."""
        raise NotImplementedError(f"{_NAME}.register_comm_hook: reduce the gradients yourself, under no_sync()")

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not distributed.group.WORLD:
            raise RuntimeError(f"{_NAME}: only one on the default group can be copied or pickled; take its `module`")
        return {name: value for name, value in vars(self).items() if name not in ("process_group", "_reducer")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = group_of(_NAME, None)
        self.__attach_reducer()
